"""Serving other programs: JSON lines in, JSON lines out. docs/worker.md describes the messages."""

import json
import queue
import threading
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import IO, Any

from octa_rt.core.errors import Cancelled, InputError
from octa_rt.core.settings import Settings
from octa_rt.io.mapped import map_array
from octa_rt.io.options import ReadOptions
from octa_rt.output.exports import EXPORTS
from octa_rt.pipelines.cortex import Pipeline
from octa_rt.results.folder import check_target
from octa_rt.version import __version__

PROTOCOL = 1

_JOB_FIELDS: dict[str, type | tuple[type, ...]] = {
    "type": str,
    "id": (str, int),
    "input": str,
    "array": dict,
    "output": str,
    "overwrite": bool,
    "exports": list,
}
_KEYWORDS = {"spacing_um", "axes", *ReadOptions.__annotations__, *(field.name for field in fields(Settings))}

Message = Mapping[str, Any]


class Worker:
    """Runs jobs one at a time, in order. Each ends in exactly one `result` or `error`."""

    def __init__(self, pipeline: Pipeline, replies: IO[bytes]) -> None:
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
            return {"type": "result", "id": job["id"], "output": job.get("output"), "summary": self._run(job)}
        except Exception as error:
            return error_message(job["id"], error)

    def _run(self, job: Message) -> Message:
        cancel = self._cancels[job["id"]]
        if cancel.is_set():
            raise Cancelled("The job was cancelled.")
        job = {key: value for key, value in job.items() if value is not None}
        _check_fields(job)
        path = Path(job["input"] if "input" in job else str(job["array"].get("path")))
        output, overwrite = job.get("output"), job.get("overwrite", False)
        if output is not None:
            check_target(output, overwrite, [path])
        last = ("", -1)

        def progress(stage: str, fraction: float) -> None:
            nonlocal last
            if last != (last := (stage, int(100 * fraction))):
                self._send({"type": "progress", "id": job["id"], "stage": stage, "fraction": fraction})

        keywords = {key: _frozen(value) for key, value in job.items() if key in _KEYWORDS}
        source = path if "input" in job else map_array(job["array"])
        result = self._pipeline.run(source, progress=progress, cancel=cancel, **keywords)
        if output is not None:
            progress("write", 0.0)
            result.save(output, overwrite, exports=job.get("exports", ()), cancel=cancel)
        return result.summary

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


def _check_fields(job: Message) -> None:
    if unknown := job.keys() - _JOB_FIELDS.keys() - _KEYWORDS:
        known = ", ".join([*_JOB_FIELDS, *sorted(_KEYWORDS)])
        raise InputError(f"A job has no field {', '.join(sorted(unknown))}. Its fields are {known}.")
    for key, kind in _JOB_FIELDS.items():
        if key in job and (not isinstance(job[key], kind) or (key, job[key]) == ("output", "")):
            raise InputError(f'The job\'s "{key}" cannot be {json.dumps(job[key])}.')
    if unknown_exports := [kind for kind in job.get("exports", ()) if kind not in list(EXPORTS)]:
        raise InputError(f'"exports" takes {", ".join(EXPORTS)}, not {unknown_exports[0]!r}.')
    if ("input" in job) == ("array" in job):
        raise InputError('A job needs either "input", the path of a scan, or "array".')


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
