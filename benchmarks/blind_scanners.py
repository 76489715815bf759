"""Scanner models written without sight of the training simulator. Never train or tune on them."""

from collections.abc import Callable

from numpy.random import Generator

from octa_rt.core.arrays import Array
from octa_rt.simulate.drawing import Drawing

SCANNERS: dict[str, Callable[[Drawing, Generator], Array]] = {}
