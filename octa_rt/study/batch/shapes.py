"""Telling a scan that the instrument has only paused in from a whole one, by the shape that it should have."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from octa_rt.core.job import Job
from octa_rt.io.layout import shape_text
from octa_rt.io.options import split_keywords
from octa_rt.io.read import view_file
from octa_rt.io.volume import Volume
from octa_rt.results.folder import entries_of
from octa_rt.study.batch.recipe import Recipe
from octa_rt.study.batch.task import summary_in

Shape = tuple[int, ...]


class _HeaderRead(BaseException):
    """Stops a reader before the voxels, past its handling of damaged files."""


class Shapes:
    """The (z, y, x) shapes of a study's scans. Without an `expected` one, the usual one is learnt from them."""

    def __init__(self, study: Path, recipe: Recipe, expected: Shape | None) -> None:
        self._recipe, self._expected = recipe, expected
        inputs = (summary["input"] for folder in entries_of(study) if (summary := summary_in(folder)))
        self._by_name: dict[str, Shape] = {each.get("name"): tuple(each["shape"]) for each in inputs}
        self._counts = Counter(self._by_name.values())
        self._now: dict[Path, Shape] = {}

    def note(self, source: Path) -> None:
        """Read the scan's shape from its header. What is wrong with a file is left for the pipeline to say."""

        def inspect(volume: Volume) -> Volume:
            self._now[source] = volume.data.shape
            raise _HeaderRead

        run = self._recipe.run
        self._now.pop(source, None)
        with suppress(_HeaderRead, Exception):
            view_file(source, run.get("axes"), split_keywords(run)[0], Job(threads=1), inspect, "either")
        # An instrument that writes each scan over the last must not teach us the shape of half of one.
        shape, before = self._now.get(source), self._by_name.get(source.name, ())
        if shape and not _is_part(shape, before):
            self._counts[before] -= 1
            self._counts[shape] += 1
            self._by_name[source.name] = shape

    def shortfall(self, source: Path) -> str:
        """A sentence if the noted scan is smaller than it should be."""
        if (shape := self._now.get(source)) is None:
            return ""
        if whole := self._expected:
            is_short, which = any(size < full for size, full in zip(shape, whole, strict=True)), "expected"
        else:
            larger = (each for each in self._counts if _is_part(shape, each))
            whole = max(larger, key=lambda each: (self._counts[each], each), default=shape)
            is_short, which = whole != shape and self._counts[shape] <= self._counts[whole] > 0, "usual"
        if not is_short:
            return ""
        return f"The scan has {shape_text(shape)} voxels, less than the {which} {shape_text(whole)}."


def _is_part(shape: Shape, whole: Shape) -> bool:
    """A scan grows along one axis."""
    lacking = [full - size for size, full in zip(shape, whole, strict=False) if size != full]
    return len(lacking) == 1 and lacking[0] > 0
