"""The worker's messages and their JSON Schema. docs/worker.md describes them."""

import inspect
import json
from typing import IO, Annotated, Any, Literal, Union, get_type_hints

import msgspec

from octa_rt.core.errors import Cancelled, InputError
from octa_rt.core.retina_settings import RetinaSettings
from octa_rt.io.mapped import MappedArray
from octa_rt.io.options import ReadOptions
from octa_rt.output.exports import EXPORTS
from octa_rt.pipelines.base import FILE_KEYWORDS, PIPELINES, pipeline_class

PROTOCOL = 1

Id = str | int
FilePath = Annotated[str, msgspec.Meta(min_length=1)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Message(msgspec.Struct, tag=str.lower):
    """One line of JSON, whose "type" is the name of its class."""


class Job(Message):
    """Analyse the scan in `input` or `array`. Further fields are keywords of the pipeline's `run`."""

    id: Id
    pipeline: str | None = None
    input: FilePath | None = None
    array: dict[str, Any] | None = None
    output: FilePath | None = None
    overwrite: bool = False
    exports: list[str] = []
    pushed: bool = False


class Push(Message):
    """The first so many B-scans of a `pushed` job's array have been written."""

    id: Id
    b_scans: Annotated[int, msgspec.Meta(ge=0)]


class Cancel(Message):
    """Stop a running or waiting job."""

    id: Id


class Ping(Message):
    """Ask for a `pong`, which comes at once, also during a job."""

    id: Id | None = None


class Ready(Message):
    """The networks are loaded."""

    protocol: int
    version: str
    device: str
    why_not_cuda: str | None


class Pong(Message):
    """The answer to the `ping` with this `id`. The first of the `open_jobs` is the one that runs."""

    id: Id | None
    open_jobs: list[Id]


class Progress(Message):
    """The `fraction` of a stage that is done, and the `overall` one of the job."""

    id: Id
    stage: str
    fraction: Fraction
    overall: Fraction


class Result(Message):
    """A job has succeeded."""

    id: Id
    output: str | None
    notice: str | None
    summary: dict[str, Any]


class Error(Message):
    """A job has failed or, if the `id` is null, a line was not understood."""

    id: Id | None
    kind: Literal["input", "cancelled", "other"]
    message: str

    @classmethod
    def of(cls, name: Id | None, error: Exception) -> "Error":
        if isinstance(error, Cancelled | InputError):
            return cls(name, "cancelled" if isinstance(error, Cancelled) else "input", str(error))
        return cls(name, "other", f"{type(error).__name__}: {error}")


def send(message: Message, stream: IO[bytes]) -> None:
    fields = {"type": message.__struct_config__.tag, **msgspec.structs.asdict(message)}
    stream.write(json.dumps(fields, allow_nan=False).encode() + b"\n")
    stream.flush()


def schema() -> dict[str, Any]:
    """Any message is valid against it, and those of one direction against `Request` or `Reply` in its `$defs`."""
    directions = Union[_whole_job(), Push, Cancel, Ping], Ready | Pong | Progress | Result | Error  # noqa: UP007
    (request, reply), parts = msgspec.json.schema_components(directions, ref_template="#/$defs/{name}")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"octa-rt worker, protocol {PROTOCOL}",
        "anyOf": [{"$ref": "#/$defs/Request"}, {"$ref": "#/$defs/Reply"}],
        "$defs": {"Request": request, "Reply": reply, **parts},
    }


def _whole_job() -> Any:
    """`Job` with the keywords of every pipeline, in the forms that JSON can give them."""
    classes: Any = [pipeline_class(name) for name in PIPELINES]
    types = get_type_hints(RetinaSettings) | get_type_hints(ReadOptions)
    for each in classes:
        types |= {name: part.annotation for name, part in inspect.signature(each.run).parameters.items()}
    types |= dict.fromkeys(FILE_KEYWORDS, FilePath)
    fields = {name: types[name] for name in sorted(set().union(*(each.keywords() for each in classes)))}
    literal: Any = Literal
    own = {"pipeline": literal[*PIPELINES], "array": MappedArray, "exports": list[literal[*EXPORTS]]}
    optional = get_type_hints(Job, include_extras=True) | own | fields
    return msgspec.defstruct(
        "Job",
        [("id", optional.pop("id")), *((name, kind | None, None) for name, kind in optional.items())],
        bases=(Message,),
        namespace={"__doc__": Job.__doc__},
        forbid_unknown_fields=True,
    )
