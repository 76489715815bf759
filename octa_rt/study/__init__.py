"""Many results: batches, watching a folder, and statistics between groups."""
