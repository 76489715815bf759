"""Correcting a saved result's graph, in the browser or from Python."""
