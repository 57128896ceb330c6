"""Shards, and running one function on every shard."""

import asyncio
import logging
import os
import signal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.errors import ObbError, counted, naming_flags, on_command_line, option, quoted
from obbtool.core.names import Name
from obbtool.io.files.inputs import files_of
from obbtool.io.files.sink import is_stream
from obbtool.io.files.source import InputFile
from obbtool.io.options import ReadOptions
from obbtool.io.reading import search_for

# JOINED from workflows.cluster.tasks: Shards, and running one function on every shard.


T = TypeVar("T")


class Scheduler(NamedTuple):
    address: str
    backend_name: str | None = None
    threads: int = 1
    """Threads per task. A worker already runs one task on each core."""

    def backend(self) -> Backend:
        """Called on the workers, which may have a device that the client lacks."""
        return get_backend(self.backend_name, self.threads)


@dataclass(frozen=True)
class Shard:
    """A shard's path, and the options that make a worker read it as a single machine would."""

    path: str
    reading: ReadOptions


def shards_of(paths: Sequence[str], reading: ReadOptions) -> list[Shard]:
    """List the shards: each file or zip is one, and so is each file in a folder."""
    if reading.images:
        reading = reading.replace(images=os.path.abspath(reading.images))
    shards = []
    for path in paths:
        if is_stream(path):
            raise ObbError("workers cannot read a pipe. Name shards that all of them can reach.")
        shards += _shards_in(path, reading)
    if twice := [path for path, n in Counter(shard.path for shard in shards).items() if n > 1]:
        raise ObbError(f"{twice[0]} is named twice. Name each shard once.")
    return shards


def _shards_in(path: str, reading: ReadOptions) -> list[Shard]:
    whole = [Shard(os.path.abspath(path), reading)]
    if not Path(path).is_dir():
        return whole
    search = search_for(reading)
    choices = [*search.choices, {*search.choices[-1], ".zip"}]
    found = files_of(InputFile(path), search.replace(choices=choices))
    if found.images or found.classes or found.names_repeat:
        return whole  # A file alone would lack its image's size or full name, or its classes.
    in_folder = reading.replace(files_are_images=True, split=None)
    return [Shard(os.path.abspath(file.name), in_folder) for file in found.files]


def check_whole_images(shards: Sequence[Shard], images: Iterable[Iterable[Name]]) -> None:
    homes: dict[Name, Shard] = {}
    for shard, names in zip(shards, images, strict=True):
        for name in names:
            if (home := homes.setdefault(name if name is None else str(name), shard)) is not shard:
                what = (
                    "boxes that name no image are"
                    if name is None
                    else f"the image {quoted(name)} is"
                )
                raise ObbError(
                    f"{what} in both {home.path} and {shard.path}, but a shard must hold whole "
                    "images. Split the detections by image, zip the files that belong together, or "
                    f"leave out {option('scheduler')}."
                )


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def map(
        self, title: str, work: Callable[..., T], shards: Sequence[Shard], *more: Iterable[Any]
    ) -> list[T]:
        """Run `work(shard, ...)` for each shard; results are in order. Dask retries lost tasks."""
        from distributed import KilledWorker, as_completed

        calls = (
            _Call(work, arguments, on_command_line.get())
            for arguments in zip(shards, *more, strict=False)
        )
        places = {self._client.submit(call, pure=False): n for n, call in enumerate(calls)}
        outcomes: list[Any] = [None] * len(shards)
        waiting = as_completed(places)
        with progress.stage(f"{title} {counted(len(shards), 'shard')}", len(shards)) as stage:
            for future in waiting:
                place = places.pop(future)
                try:
                    outcomes[place] = future.result()
                except KilledWorker:
                    raise ObbError(
                        f"{shards[place].path}: every worker that took this shard died, most "
                        "likely for lack of memory. Split it, or give the workers more."
                    ) from None
                future.release()
                stage.done += 1
        remarks = progress.DeferredMessages()
        for _, own in outcomes:
            remarks.notes += own.notes
            remarks.cautions += own.cautions
        remarks.pass_on()
        return [result for result, _ in outcomes]


@dataclass(frozen=True)
class _Call:
    """A call wrapped in an object, since Dask would search plain arguments for nested tasks."""

    work: Callable[..., Any]
    arguments: tuple[Any, ...]
    names_flags: bool

    def __call__(self) -> tuple[Any, progress.DeferredMessages]:
        with naming_flags(self.names_flags), (remarks := progress.DeferredMessages()).collecting():
            return self.work(*self.arguments), remarks


# JOINED from workflows.cluster.connection: Reaching a scheduler, or starting one.


LOCAL = "local"
_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 0.3
_EMBEDDED = {
    "host": "127.0.0.1",
    # Even without a dashboard there is a web server, which would take a fixed port.
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
    "silence_logs": logging.CRITICAL,
}


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    """Connect to a scheduler or, for LOCAL, start one in this process with a worker per core."""
    try:
        from distributed import Client
        from distributed.comm import CommClosedError
    except ModuleNotFoundError:
        raise ObbError(
            f"{option('scheduler')} needs Dask. Install it with `pip install '.[cluster]'` in "
            "obbtool's source."
        ) from None
    with ExitStack() as stack:
        scheduler = stack.enter_context(_embedded()) if address == LOCAL else address
        try:
            client = Client(scheduler, timeout=_CONNECT_SECONDS)
            stack.callback(_close, client)
            with progress.stage("Waiting for a worker"):
                client.wait_for_workers(1)
        except (OSError, ValueError):
            raise ObbError(
                f"no Dask scheduler answers at {quoted(address)}. Give its address, as in "
                f"tcp://HOST:8786, or {LOCAL}."
            ) from None
        try:
            yield Cluster(client)
        except (CancelledError, CommClosedError, ConnectionError, TimeoutError):
            raise ObbError(
                f"the scheduler at {address} was lost. Start it, and run this again."
            ) from None


@contextmanager
def _embedded() -> Iterator[Any]:
    from dask.system import CPU_COUNT
    from distributed import LocalCluster, Nanny

    class ImpatientNanny(Nanny):  # type: ignore[misc]
        """Closes quickly. Dask would give a busy worker four seconds to finish cancelled work."""

        async def kill(self, timeout: float = 0, **options: Any) -> None:
            worker = self.process
            try:
                await super().kill(_CLOSE_SECONDS, **options)
            except TimeoutError:  # It has been killed, but a busy machine is slow to clear it away.
                with suppress(TimeoutError):
                    await asyncio.wait_for(worker.stopped.wait(), _CONNECT_SECONDS)

    with ExitStack() as stack:
        with _sigint_blocked():
            cluster = LocalCluster(n_workers=0, worker_class=ImpatientNanny, **_EMBEDDED)
            stack.callback(_close, cluster)
        cluster.scale(CPU_COUNT)
        yield cluster


def _close(client_or_cluster: Any) -> None:
    """By now the work has its result or its own error, which a slow goodbye must not replace."""
    with suppress(OSError):
        client_or_cluster.close()


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block SIGINT. Threads and processes started meanwhile inherit that, so print no traceback."""
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # If it started later, it would unblock SIGINT.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
