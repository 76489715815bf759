"""Freezing octa_rt into a folder that runs without Python."""
