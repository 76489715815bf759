"""What is done to every scan of a batch."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from octa_rt.core.errors import InputError
from octa_rt.inference.model_set import MANIFEST, ModelSet, load_model_set
from octa_rt.pipelines.base import BasePipeline, pipeline_class
from octa_rt.results.summary import plain
from octa_rt.study.batch.eye_table import EyeTable
from octa_rt.study.batch.source import checksum_of


@dataclass(frozen=True)
class Recipe:
    pipeline: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of the pipeline's class."""

    run: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of its `run`."""

    exports: Sequence[str] = ()
    overwrite: bool = False
    name: str = "cortex"
    allow_mixed: bool = False

    earlier_voxels_um: Sequence[Sequence[float]] = ()
    """The voxel sizes of the results that a study held before. A new result must have one of them."""

    table: EyeTable | None = None
    """Further keywords of `run` for each scan."""

    def __post_init__(self) -> None:
        kind = pipeline_class(self.name)
        unused = {name for name in kind.unused_settings if self.run.get(name)}
        if unused := unused | (self.run.keys() - kind.keywords()):
            raise InputError(f"{min(unused)} does not apply to a {self.name} analysis. Leave it out.")

    def of(self, source: Path) -> "Recipe":
        """For one scan, with its row of the table. That states its field, so any voxel size may follow from it."""
        if self.table is None:
            return self
        own = self.table.options_of(source)
        common = {
            key: each
            for key, each in self.run.items()
            if not (key == "spacing_um" and "field_mm" in own and len(each) > 1)
        }
        return replace(self, run=common | own, table=None, earlier_voxels_um=())

    def open(self) -> BasePipeline:
        return pipeline_class(self.name)(**self.pipeline)

    @property
    def files(self) -> list[Path]:
        """Those that are read beside the scan, such as an eye's OCT."""
        return [value for value in self.run.values() if isinstance(value, Path)]

    @cached_property
    def models(self) -> ModelSet | None:
        default, given = pipeline_class(self.name).default_models, self.pipeline.get("models")
        return load_model_set(default if given in (None, "bundled") else given) if default else None

    @cached_property
    def choices(self) -> dict[str, Any]:
        """Those that change what the folder holds. A file is known by its content, since its path may be private."""
        networks = {}
        if self.models:
            networks = {
                "manifest_sha256": hashlib.sha256((self.models.folder / MANIFEST).read_bytes()).hexdigest(),
                "precision": self.pipeline.get("precision", "exact"),
            }
        run = {
            key: {"crc32": checksum_of(each)} if isinstance(each, Path) else each
            for key, each in self.run.items()
        }
        return dict(plain({"pipeline": self.name, **networks, **run, "exports": sorted(set(self.exports))}))


def split_choices(choices: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The method, which a study's scans should share, and the rest, which may differ, such as the eye or the axes."""
    rest = dict(choices)
    method = {"the pipeline": (name := rest.pop("pipeline", "cortex"))}
    method |= {"the models": rest.pop("manifest_sha256", None), "the precision": rest.pop("precision", None)}
    for setting in fields(pipeline_class(name).settings_class):
        value = rest.pop(setting.name, plain(setting.default))
        method[f"the setting {setting.name}"] = value
    return method, rest
