"""The boundaries of the inner retina, and the layer files that give them."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from octa_rt.core.arrays import Array, Box
from octa_rt.core.errors import InputError
from octa_rt.io.layout import shape_text
from octa_rt.io.read import read_volume

PLEXUSES = ("superficial", "deep")
MOST_LEFT_OUT = 0.2
"""The share of A-lines that may lack their layers. With more, the densities would not stand for the field."""
_MOST_SURFACES = 16
"""More than any segmentation has: such a file is a volume, given by mistake."""
_BESIDE_UM = (20, 40)
"""How far outside the inner retina its flow is compared: past a small error, and short of the choroid."""
_CHOROID_UM = (120, 240)
"""How far under the OPL its upper part lies."""
_MOST_FLOW_BESIDE = 1.25
"""Against the flow within. Tails can bring it to 1, but only misplaced layers above that."""


@dataclass(frozen=True)
class Layers:
    depths: Array
    """(3, y, x) int32: the first voxel under the ILM, under the IPL and under the OPL. 0 where `found` is not."""

    found: Array
    """(y, x) bool: the A-lines that are analysed."""

    source: str

    @classmethod
    def where(cls, found: Array, depths: Array, source: str) -> "Layers":
        ordered = np.maximum.accumulate(np.rint(np.where(found, depths, 0)).astype(np.int32))
        found = found & (ordered[2] > ordered[0])
        return cls(np.ascontiguousarray(ordered * found), found, source)

    @property
    def left_out(self) -> float:
        return float(1 - self.found.mean())

    def slab(self) -> Array:
        """(2, y, x): the inner retina's first voxel and one past its last."""
        return self.depths[::2].copy()

    def within(self, box: Box) -> "Layers":
        """Counted from the corner of a (z, y, x) `box`, without the A-lines whose inner retina leaves it."""
        depths = self.depths[:, box[1], box[2]] - box[0].start
        inside = (depths[0] >= 0) & (depths[2] <= box[0].stop - box[0].start)
        return self.where(self.found[box[1:]] & inside, depths, self.source)

    def has_choroid(self, flow: Array, depth_um: float) -> bool:
        """Whether the (z, y, x) angiogram has more flow where the choroid should be than in the inner retina."""
        flow, (ilm, opl), found = flow[:, ::4, ::4], self.slab()[:, ::4, ::4], self.found[::4, ::4]
        choroid = band_mean(flow, *(opl + um / depth_um for um in _CHOROID_UM))
        return bool(choroid[found].sum() > band_mean(flow, ilm, opl)[found].sum())

    def depth_range(self, depth: int) -> slice:
        """The depths that hold the inner retina, with an empty one on either side where the scan has it."""
        return slice(
            max(int(self.depths[0][self.found].min()) - 1, 0), min(int(self.depths.max()) + 1, depth)
        )

    def summary(self) -> dict[str, object]:
        return {
            "source": self.source,
            "a_lines": self.found.size,
            "a_lines_left_out": np.count_nonzero(~self.found),
            "left_out_fraction": self.left_out,
        }


@dataclass(frozen=True)
class EnFace:
    """The (y, x) image of the slab between two layers, from 0 to 1, and its vessels."""

    image: Array
    mask: Array


def band_mean(volume: Array, top: Array, bottom: Array) -> Array:
    """The (y, x) mean of a few voxels between two surfaces."""
    depths = np.linspace(top, bottom, 13, dtype=np.float32)[1::2].astype(np.intp).clip(0, len(volume) - 1)
    return np.asarray(np.take_along_axis(volume, depths, 0).mean(0, dtype=np.float32))


def given_layers(source: str | os.PathLike[str] | Array, flow: Array, depth_um: float) -> Layers:
    """Layers as OCTA-500 stores them, (surface, B-scan, A-line) in voxels, for the (z, y, x) angiogram `flow`.

    The first three surfaces are the ILM and the outer boundaries of the IPL and the OPL.
    """
    shape = flow.shape
    if isinstance(source, str | os.PathLike):
        name, depths = Path(source).name, read_volume(source, "zyx").data
    else:
        name, depths = "the layer array", np.asarray(source)
    if (
        depths.dtype.kind not in "iuf"
        or depths.shape[1:] != shape[1:]
        or not 3 <= len(depths) <= _MOST_SURFACES
    ):
        raise InputError(
            f"Expected 3 to {_MOST_SURFACES} surfaces of {shape_text(shape[1:])} depths each (ILM, IPL and OPL "
            f"first), but {name} is {shape_text(depths.shape)} {depths.dtype}. Give the layers of this scan, or none."
        )
    ilm, ipl, opl = depths = depths[:3].astype(np.float64)
    layers = Layers.where((ilm >= 0) & (ilm <= ipl) & (ipl <= opl) & (opl <= shape[0]), depths, "given")
    if layers.left_out > MOST_LEFT_OUT:
        raise InputError(
            f"In {layers.left_out:.0%} of the A-lines, the surfaces in {name} are missing, out of order or beyond "
            f"the scan's {shape[0]} depths, and at most {MOST_LEFT_OUT:.0%} may be. They must count this scan's "
            "voxels from its top. Give its own layers, or none to have them found."
        )
    _check_fit(layers, flow, depth_um, name)
    return layers


def _check_fit(layers: Layers, flow: Array, depth_um: float, name: str) -> None:
    """Neither the vitreous nor the outer nuclear layer has more flow than the inner retina."""
    (ilm, opl), near, far = layers.slab(), *(um / depth_um for um in _BESIDE_UM)
    bands = ((ilm, opl), (ilm - far, ilm - near), (opl + near, opl + far))
    inner, *beside = (band_mean(flow, *band)[layers.found].mean() - flow[:, ::8, ::8].min() for band in bands)
    if max(beside) > _MOST_FLOW_BESIDE * inner:
        raise InputError(
            f"The layers in {name} do not fit the angiogram: there is more flow just outside the inner retina than "
            "in it. Check --axes, and that they are this scan's, counted from its top. Or give none to have them found."
        )
