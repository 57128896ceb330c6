"""Shards, and running one function on every shard."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.errors import ObbError, counted, naming_flags, on_command_line, option, quoted
from obbtool.core.names import Name
from obbtool.io.files.inputs import files_of
from obbtool.io.files.sink import is_stream
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import ReadOptions
from obbtool.io.reading import search_for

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
