"""Vessel networks with known graphs, and scans of them."""
