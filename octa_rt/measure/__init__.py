"""Measures of cross-sections, segments and the whole network."""
