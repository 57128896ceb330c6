"""Connect to a Dask cluster, and run one function on every shard of the input."""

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
from obbtool.core.errors import ObbError, on_command_line, option, plural, quote, use_flag_names
from obbtool.core.names import Name
from obbtool.core.optional import require
from obbtool.io.files.sink import is_stream
from obbtool.io.files.source import InputFile
from obbtool.io.options import ReadOptions
from obbtool.io.reading import file_search_rules
from obbtool.io.selections import find_files

T = TypeVar("T")
LOCAL = "local"
_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 0.3
_LOCAL_SETTINGS = {
    "host": "127.0.0.1",
    # Even without a dashboard there is a web server, which by default takes a fixed port.
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
    "silence_logs": logging.CRITICAL,
}


class Scheduler(NamedTuple):
    """The address of a cluster, and how its workers should compute."""

    address: str
    backend_name: str | None = None
    threads: int = 1
    """Threads per task. A worker already runs one task on each core."""

    def backend(self) -> Backend:
        """Create the backend. Only workers call this, since the client may lack their device."""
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
            raise ObbError("workers cannot read a pipe. Give files that every worker can open.")
        shards += _list_shards_in(path, reading)
    counts = Counter(shard.path for shard in shards)
    if repeated := [path for path, count in counts.items() if count > 1]:
        raise ObbError(f"{repeated[0]} is given twice. Give each shard (input file) only once.")
    return shards


def _list_shards_in(path: str, reading: ReadOptions) -> list[Shard]:
    whole = [Shard(os.path.abspath(path), reading)]
    if not Path(path).is_dir():
        return whole
    search = file_search_rules(reading)
    choices = [*search.choices, {*search.choices[-1], ".zip"}]
    found = find_files(InputFile(path), search.replace(choices=choices))
    if found.images or found.classes or found.names_repeat:
        # Read alone, a file would lack its image's size, its image's full name or its classes.
        return whole
    in_folder = reading.replace(files_are_images=True, split=None)
    return [Shard(os.path.abspath(file.name), in_folder) for file in found.files]


def check_whole_images(shards: Sequence[Shard], images: Iterable[Iterable[Name]]) -> None:
    """Refuse an image whose boxes are in two shards. `images` lists each shard's images."""
    first_shards: dict[Name, Shard] = {}
    for shard, names in zip(shards, images, strict=True):
        for name in names:
            first = first_shards.setdefault(name if name is None else str(name), shard)
            if first is not shard:
                which = "without an image" if name is None else f"of the image {quote(name)}"
                raise ObbError(
                    f"there are boxes {which} in both {first.path} and {shard.path}, but on a "
                    "cluster all the boxes of an image must be in one shard (input file). Split "
                    "the detections by image, or put the files that belong together in one zip. "
                    f"To run without a cluster, leave out {option('scheduler')}."
                )


class Cluster:
    """A connection to a scheduler that has at least one worker."""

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
        positions = {self._client.submit(call, pure=False): n for n, call in enumerate(calls)}
        outcomes: list[Any] = [None] * len(shards)
        waiting = as_completed(positions)
        with progress.stage(f"{title} {plural(len(shards), 'shard')}", len(shards)) as stage:
            for future in waiting:
                position = positions.pop(future)
                try:
                    outcomes[position] = future.result()
                except KilledWorker:
                    raise ObbError(
                        f"{shards[position].path}: every worker that tried this shard (input "
                        "file) died, most likely for lack of memory. Split the file into smaller "
                        "ones, or give the workers more memory."
                    ) from None
                future.release()
                stage.done += 1
        messages = progress.DeferredMessages()
        for _, from_task in outcomes:
            messages.notes += from_task.notes
            messages.warnings += from_task.warnings
        messages.replay()
        return [result for result, _ in outcomes]


@dataclass(frozen=True)
class _Call:
    """A call wrapped in an object, since Dask would search plain arguments for nested tasks."""

    work: Callable[..., Any]
    arguments: tuple[Any, ...]
    names_flags: bool

    def __call__(self) -> tuple[Any, progress.DeferredMessages]:
        messages = progress.DeferredMessages()
        with use_flag_names(self.names_flags), messages.collect():
            return self.work(*self.arguments), messages


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Connect to a scheduler or, for LOCAL, start one in this process with a worker per core."""
    distributed = require("distributed", option("scheduler"))
    with ExitStack() as stack:
        scheduler = stack.enter_context(_local_cluster()) if address == LOCAL else address
        try:
            client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS)
            stack.callback(_close, client)
            with progress.stage("Waiting for a worker"):
                client.wait_for_workers(1)
        except (OSError, ValueError):
            raise ObbError(
                f"no Dask scheduler answers at {quote(address)}. Give the scheduler's address, as "
                f"in tcp://HOST:8786. To start a cluster on this machine, give '{LOCAL}'."
            ) from None
        try:
            yield Cluster(client)
        except (CancelledError, distributed.comm.CommClosedError, ConnectionError, TimeoutError):
            raise ObbError(
                f"the connection to the scheduler at {address} was lost. Start the scheduler, and "
                "try again."
            ) from None


@contextmanager
def _local_cluster() -> Iterator[Any]:
    from dask.system import CPU_COUNT
    from distributed import LocalCluster, Nanny

    class FastClosingNanny(Nanny):  # type: ignore[misc]
        """Closes quickly. Dask would give a busy worker four seconds to finish cancelled work."""

        async def kill(self, timeout: float = 0, **options: Any) -> None:
            worker = self.process
            try:
                await super().kill(_CLOSE_SECONDS, **options)
            except TimeoutError:  # The worker was killed, but it may be slow to exit.
                with suppress(TimeoutError):
                    await asyncio.wait_for(worker.stopped.wait(), _CONNECT_SECONDS)

    with ExitStack() as stack:
        with _block_sigint():
            cluster = LocalCluster(n_workers=0, worker_class=FastClosingNanny, **_LOCAL_SETTINGS)
            stack.callback(_close, cluster)
        cluster.scale(CPU_COUNT)
        yield cluster


def _close(client_or_cluster: Any) -> None:
    """Ignore errors on closing, which must not replace the work's result or its error."""
    with suppress(OSError):
        client_or_cluster.close()


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT. Threads and processes started inside inherit that, and so ignore Ctrl-C."""
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # If it started later, it would unblock SIGINT.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
