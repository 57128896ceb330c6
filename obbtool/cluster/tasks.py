"""Reaching a scheduler, and running one function on every shard."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from obbtool import progress
from obbtool.backends import Backend
from obbtool.errors import ObbError, collected_warnings, counted, quoted, warn
from obbtool.formats import registry
from obbtool.formats.base import ReadOptions
from obbtool.formats.folders import folder_files
from obbtool.formats.sink import is_stream
from obbtool.names import Name

T = TypeVar("T")
LOCAL = "local"
_CONNECT_SECONDS = 10
_EMBEDDED = {
    "host": "127.0.0.1",
    # Even without a dashboard there is a web server, which would take a fixed port.
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
    "silence_logs": logging.CRITICAL,
}


@dataclass(frozen=True)
class Scheduler:
    address: str
    backend: Callable[[], Backend]
    """Called on the workers, which may have a device that the client lacks."""


@dataclass(frozen=True)
class Shard:
    """What a worker needs in order to read it as one machine would."""

    path: str
    reading: ReadOptions


def shards_of(paths: Sequence[str], reading: ReadOptions) -> list[Shard]:
    """A file or a zip is a shard, and a folder stands for its files."""
    if reading.images:
        reading = replace(reading, images=os.path.abspath(reading.images))
    shards = []
    for path in paths:
        if is_stream(path):
            raise ObbError("workers cannot read a pipe. Name shards that all of them can reach.")
        if Path(path).is_dir():
            files = folder_files(Path(path), *registry.suffixes_in_folders(reading.format))
            in_folder = replace(reading, files_are_images=True)
            shards += [Shard(os.path.abspath(file.name), in_folder) for file in files]
        else:
            shards.append(Shard(os.path.abspath(path), reading))
    return shards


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
                    "images. Split the detections by image, or leave out --scheduler."
                )


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def map(
        self, title: str, work: Callable[..., T], shards: Sequence[Shard], *more: Iterable[Any]
    ) -> list[T]:
        """`work(shard, ...)` for each, in order. Dask repeats a task whose worker is lost."""
        from distributed import KilledWorker, as_completed

        calls = (_Call(work, arguments) for arguments in zip(shards, *more, strict=False))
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
        for _, cautions in outcomes:
            for caution in cautions:
                warn(caution)
        return [result for result, _ in outcomes]


@dataclass(frozen=True)
class _Call:
    """Opaque, since Dask would look through plain arguments for tasks of its own."""

    work: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self) -> tuple[Any, list[str]]:
        with collected_warnings() as cautions:
            return self.work(*self.arguments), cautions


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    """To a scheduler, or to one of this process's own that has a worker for each core."""
    try:
        from distributed import Client
        from distributed.comm import CommClosedError
    except ModuleNotFoundError:
        raise ObbError(
            "--scheduler needs Dask. Install it with `pip install '.[cluster]'` in obbtool's "
            "source."
        ) from None
    try:
        client = (
            Client(**_EMBEDDED) if address == LOCAL else Client(address, timeout=_CONNECT_SECONDS)
        )
    except (OSError, ValueError):
        raise ObbError(
            f"no Dask scheduler answers at {quoted(address)}. Give its address, as in "
            f"tcp://HOST:8786, or {LOCAL}."
        ) from None
    with client:
        try:
            yield Cluster(client)
        except (CancelledError, CommClosedError):
            raise ObbError(
                f"the scheduler at {address} was lost. Start it, and run this again."
            ) from None
