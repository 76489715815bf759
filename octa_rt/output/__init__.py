"""A result as files: its folder, the exports and the report."""
