"""Statistics between groups of saved results."""
