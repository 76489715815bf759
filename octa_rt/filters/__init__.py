"""Whole-volume filters before, between and after the networks."""
