"""Serving other programs: JSON lines in, JSON lines out. docs/worker.md describes the messages."""

import json
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec

from octa_rt.cli.protocol import PROTOCOL, Error, Id, Job, Message, Pong, Progress, Push, Ready, Result, send
from octa_rt.core.errors import Cancelled, InputError
from octa_rt.io.mapped import map_array
from octa_rt.output.cohort import renew_cohort_of
from octa_rt.output.exports import EXPORTS
from octa_rt.pipelines.base import FILE_KEYWORDS, BasePipeline, pipeline_class
from octa_rt.results.folder import check_target
from octa_rt.results.journal import notice
from octa_rt.version import __version__

Request = Mapping[str, Any]


class Worker:
    """Runs jobs one at a time, in order. Each ends in exactly one `result` or `error`.

    `pipeline` serves the jobs that name none. Another is opened with `keywords` when a job first asks for it.
    """

    def __init__(self, pipeline: BasePipeline, keywords: Mapping[str, Any], replies: IO[bytes]) -> None:
        self._pipelines, self._keywords = {pipeline.name: pipeline}, keywords
        self._pipeline, self._replies = pipeline, replies
        self._jobs: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._cancels: dict[Id, threading.Event] = {}
        self._pushes: dict[Id, queue.SimpleQueue[Request | None]] = {}
        self._sending = threading.Lock()
        self._host_left = False

    def serve(self, requests: Iterable[bytes]) -> None:
        """Return when `requests` has ended and its jobs are done."""
        self._send(Ready(PROTOCOL, __version__, self._pipeline.device, self._pipeline.why_not_cuda))
        threading.Thread(target=self._listen, args=(requests,), daemon=True, name="octa_rt-listen").start()
        while (job := _next(self._jobs)) is not None:
            # Sent once the job's frames are gone, so that the host may delete the file that was mapped.
            reply = self._reply_to(job)
            del self._pushes[job["id"]], self._cancels[job["id"]]
            self._send(reply)

    def _listen(self, requests: Iterable[bytes]) -> None:
        try:
            for line in requests:
                if line.strip():
                    self._accept(line)
        finally:
            for pushes in list(self._pushes.values()):
                pushes.put(None)
            self._jobs.put(None)

    def _accept(self, line: bytes) -> None:
        name = None
        try:
            message = json.loads(line)
            is_ping = isinstance(message, dict) and message.get("type") == "ping"
            if is_ping and isinstance(message.get("id"), Id | None):
                return self._send(Pong(message.get("id"), list(self._cancels)))
            if not isinstance(message, dict) or not isinstance(message.get("id"), Id):
                raise InputError('Expected a JSON object with an "id" that is a string or an integer.')
            cancel = self._cancels.get(message["id"])
            # An error with the id of an open job would seem to end that job.
            name = None if cancel else message["id"]
            pushes = self._pushes.get(message["id"])
            if message.get("type") == "cancel":
                if cancel and pushes:
                    cancel.set()
                    pushes.put(None)
            elif message.get("type") == "push":
                if pushes:  # A job that has failed must not get an error for each push that is on its way.
                    pushes.put(message)
            elif message.get("type") != "job":
                raise InputError(
                    f'The "type" must be "job", "push", "cancel" or "ping", not {message.get("type")!r}.'
                )
            elif cancel:
                raise InputError(f"A job with the id {message['id']!r} is still open.")
            else:
                self._cancels[message["id"]] = threading.Event()
                self._pushes[message["id"]] = queue.SimpleQueue()
                self._jobs.put(message)
        except (ValueError, RecursionError) as error:
            text = str(error) if isinstance(error, InputError) else f"The line is not JSON: {error}"
            self._send(Error.of(name, InputError(text)))

    def _reply_to(self, job: Request) -> Message:
        try:
            return self._run(job)
        except Exception as error:
            return Error.of(job["id"], error)

    def _run(self, message: Request) -> Result:
        cancel = self._cancels[message["id"]]
        if cancel.is_set():
            raise Cancelled("The job was cancelled.")
        job, name, keywords = _checked(message, self._pipeline.name)
        path = Path(job.input or str((job.array or {}).get("path")))
        if job.output:
            files = [each for key, each in keywords.items() if key in FILE_KEYWORDS and isinstance(each, str)]
            check_target(job.output, job.overwrite, [path, *files])
        if name not in self._pipelines:
            self._pipelines[name] = pipeline_class(name)(**self._keywords)
        pipeline = self._pipelines[name]
        source = path if job.array is None else map_array(job.array, read_only=name == "cortex")
        run = partial(_run_pushed, pipeline, self._pushes[job.id]) if job.pushed else pipeline.run
        with self._reporting(job.id, pipeline) as progress:
            result = run(source, progress=progress, cancel=cancel, **keywords)
            if job.output:
                progress("write", 0.0)
                result.save(job.output, job.overwrite, exports=job.exports, cancel=cancel)
                if job.input:
                    renew_cohort_of(Path(job.output), path)
                progress("write", 1.0)
        said = notice(Path(job.output)) if job.output else ""
        return Result(job.id, job.output, said or None, result.summary)

    @contextmanager
    def _reporting(self, name: Id, pipeline: BasePipeline) -> Iterator[Callable[[str, float], None]]:
        """A `progress` that sends a message for each per cent of a stage, and one when all is done."""
        now, sent = ("", 0.0), ("", -1, False)

        def show(overall: float) -> None:
            nonlocal sent
            if sent != (sent := (now[0], int(100 * now[1]), overall == 1)):
                self._send(Progress(name, *now, overall))

        def progress(stage: str, fraction: float) -> None:
            nonlocal now
            now = stage, fraction
            add(stage, fraction)

        with pipeline.overall_progress(show) as add:
            yield progress

    def _send(self, message: Message) -> None:
        """If the host has gone, the jobs that it left still run and save their results."""
        with self._sending:
            try:
                if not self._host_left:
                    send(message, self._replies)
            except OSError:
                self._host_left = True


def _next(requests: queue.SimpleQueue[Request | None]) -> Request | None:
    while True:
        with suppress(queue.Empty):
            return requests.get(timeout=0.5)  # On Windows, Ctrl-C does not end a wait.


def _checked(message: Request, usual_pipeline: str) -> tuple[Job, str, dict[str, Any]]:
    """The job, its pipeline's name, and the keywords of its `run`. A null is the same as no field."""
    given = {key: value for key, value in message.items() if value is not None and key != "type"}
    try:
        job = msgspec.convert(given, Job)
    except msgspec.ValidationError as error:
        raise InputError(f"The job is not valid: {error}.") from None
    name = usual_pipeline if job.pipeline is None else job.pipeline
    keywords = {key: _frozen(value) for key, value in given.items() if key not in Job.__struct_fields__}
    if unknown := keywords.keys() - (known := pipeline_class(name).keywords()):
        fields = ", ".join([*Job.__struct_fields__, *sorted(known)])
        raise InputError(f"A {name} job has no field {', '.join(sorted(unknown))}. Its fields are {fields}.")
    if unknown_exports := [kind for kind in job.exports if kind not in EXPORTS]:
        raise InputError(f'"exports" takes {", ".join(EXPORTS)}, not {unknown_exports[0]!r}.')
    if (job.input is None) == (job.array is None):
        raise InputError('A job needs either "input", the path of a scan, or "array".')
    if job.pushed and (name != "cortex" or job.array is None):
        raise InputError('Only a cortex job can be "pushed", and its B-scans come through an "array".')
    return job, name, keywords


def _run_pushed(
    pipeline: Any,
    pushes: queue.SimpleQueue[Request | None],
    array: Any,
    spacing_um: Any = None,
    **keywords: Any,
) -> Any:
    """Hand on the B-scans of `array` as the host announces them. None among the `pushes` says that no more come."""
    with pipeline.start(array.shape, spacing_um, **keywords) as scan:
        while scan.pushed < len(array) and (message := _next(pushes)) is not None:
            try:
                count = msgspec.convert(message, Push).b_scans
            except msgspec.ValidationError as error:
                raise InputError(f"The push is not valid: {error}.") from None
            if not scan.pushed <= count <= len(array):
                raise InputError(
                    f'"b_scans" counts all that have been written, so it must be from {scan.pushed} to {len(array)}, '
                    f"not {count}."
                )
            scan.push(array[scan.pushed : count])
        return scan.finish()


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
