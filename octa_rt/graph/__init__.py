"""From centrelines to nodes and segments."""
