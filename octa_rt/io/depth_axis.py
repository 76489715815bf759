"""Telling the depth axis from the data."""

from octa_rt.arrays import Array


def contradicting_axis(data: Array) -> int | None:
    return None
