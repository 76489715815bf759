"""Serving other programs: JSON lines in, JSON lines out. docs/worker.md describes the messages."""

import json
import queue
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec

from octa_rt.core.errors import Cancelled, InputError
from octa_rt.io.mapped import map_array
from octa_rt.output.exports import EXPORTS
from octa_rt.pipelines.base import FILE_KEYWORDS, BasePipeline, pipeline_class
from octa_rt.results.cohort import renew_cohort_of
from octa_rt.results.folder import check_target
from octa_rt.results.journal import notice
from octa_rt.version import __version__

PROTOCOL = 1

Message = Mapping[str, Any]

_Path = Annotated[str, msgspec.Meta(min_length=1)]


class _Job(msgspec.Struct):
    """A job's own fields. Its others are keywords of the pipeline's `run`."""

    type: str
    id: str | int
    pipeline: str | None = None
    input: _Path | None = None
    array: dict[str, Any] | None = None
    output: _Path | None = None
    overwrite: bool = False
    exports: list[str] = []


class Worker:
    """Runs jobs one at a time, in order. Each ends in exactly one `result` or `error`.

    `pipeline` serves the jobs that name none. Another is opened with `keywords` when a job first asks for it.
    """

    def __init__(self, pipeline: BasePipeline, keywords: Mapping[str, Any], replies: IO[bytes]) -> None:
        self._pipelines, self._keywords = {pipeline.name: pipeline}, keywords
        self._pipeline, self._replies = pipeline, replies
        self._jobs: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._cancels: dict[str | int, threading.Event] = {}
        self._sending = threading.Lock()
        self._host_left = False

    def serve(self, requests: Iterable[bytes]) -> None:
        """Return when `requests` has ended and its jobs are done."""
        device = {"device": self._pipeline.device, "why_not_cuda": self._pipeline.why_not_cuda}
        self._send({"type": "ready", "protocol": PROTOCOL, "version": __version__, **device})
        threading.Thread(target=self._listen, args=(requests,), daemon=True, name="octa_rt-listen").start()
        while (job := self._jobs.get()) is not None:
            # Sent once the job's frames are gone, so that the host may delete the file that was mapped.
            reply = self._reply_to(job)
            del self._cancels[job["id"]]
            self._send(reply)

    def _listen(self, requests: Iterable[bytes]) -> None:
        try:
            for line in requests:
                if line.strip():
                    self._accept(line)
        finally:
            self._jobs.put(None)

    def _accept(self, line: bytes) -> None:
        name = None
        try:
            message = json.loads(line)
            if not isinstance(message, dict) or not isinstance(message.get("id"), str | int):
                raise InputError('Expected a JSON object with an "id" that is a string or an integer.')
            cancel = self._cancels.get(message["id"])
            # An error with the id of an open job would seem to end that job.
            name = None if cancel else message["id"]
            if message.get("type") == "cancel":
                if cancel:
                    cancel.set()
            elif message.get("type") != "job":
                raise InputError(f'The "type" must be "job" or "cancel", not {message.get("type")!r}.')
            elif cancel:
                raise InputError(f"A job with the id {message['id']!r} is still open.")
            else:
                self._cancels[message["id"]] = threading.Event()
                self._jobs.put(message)
        except (ValueError, RecursionError) as error:
            text = str(error) if isinstance(error, InputError) else f"The line is not JSON: {error}"
            self._send(error_message(name, InputError(text)))

    def _reply_to(self, job: Message) -> Message:
        try:
            return {"type": "result", "id": job["id"], **self._run(job)}
        except Exception as error:
            return error_message(job["id"], error)

    def _run(self, message: Message) -> Message:
        cancel = self._cancels[message["id"]]
        if cancel.is_set():
            raise Cancelled("The job was cancelled.")
        job, name, keywords = _checked(message, self._pipeline.name)
        path = Path(job.input or str((job.array or {}).get("path")))
        if job.output:
            files = [each for key, each in keywords.items() if key in FILE_KEYWORDS and isinstance(each, str)]
            check_target(job.output, job.overwrite, [path, *files])
        last = ("", -1)

        def progress(stage: str, fraction: float) -> None:
            nonlocal last
            if last != (last := (stage, int(100 * fraction))):
                self._send({"type": "progress", "id": job.id, "stage": stage, "fraction": fraction})

        if name not in self._pipelines:
            self._pipelines[name] = pipeline_class(name)(**self._keywords)
        source = path if job.array is None else map_array(job.array)
        result = self._pipelines[name].run(source, progress=progress, cancel=cancel, **keywords)
        if job.output:
            progress("write", 0.0)
            result.save(job.output, job.overwrite, exports=job.exports, cancel=cancel)
            renew_cohort_of(Path(job.output), path if job.input else None)
        said = notice(Path(job.output)) if job.output else ""
        return {"output": job.output, "notice": said or None, "summary": result.summary}

    def _send(self, message: Message) -> None:
        """If the host has gone, the jobs that it left still run and save their results."""
        with self._sending:
            try:
                if not self._host_left:
                    send(message, self._replies)
            except OSError:
                self._host_left = True


def send(message: Message, stream: IO[bytes]) -> None:
    stream.write(json.dumps(message, allow_nan=False).encode() + b"\n")
    stream.flush()


def error_message(name: str | int | None, error: Exception) -> Message:
    kind = (
        "cancelled" if isinstance(error, Cancelled) else "input" if isinstance(error, InputError) else "other"
    )
    text = f"{type(error).__name__}: {error}" if kind == "other" else str(error)
    return {"type": "error", "id": name, "kind": kind, "message": text}


def _checked(message: Message, usual_pipeline: str) -> tuple[_Job, str, dict[str, Any]]:
    """The job, its pipeline's name, and the keywords of its `run`. A null is the same as no field."""
    given = {key: value for key, value in message.items() if value is not None}
    try:
        job = msgspec.convert(given, _Job)
    except msgspec.ValidationError as error:
        raise InputError(f"The job is not valid: {error}.") from None
    name = usual_pipeline if job.pipeline is None else job.pipeline
    keywords = {key: _frozen(value) for key, value in given.items() if key not in _Job.__struct_fields__}
    if unknown := keywords.keys() - (known := pipeline_class(name).keywords()):
        fields = ", ".join([*_Job.__struct_fields__, *sorted(known)])
        raise InputError(f"A {name} job has no field {', '.join(sorted(unknown))}. Its fields are {fields}.")
    if unknown_exports := [kind for kind in job.exports if kind not in EXPORTS]:
        raise InputError(f'"exports" takes {", ".join(EXPORTS)}, not {unknown_exports[0]!r}.')
    if (job.input is None) == (job.array is None):
        raise InputError('A job needs either "input", the path of a scan, or "array".')
    return job, name, keywords


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
