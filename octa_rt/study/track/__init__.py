"""Following the vessels of one place through several results."""
