"""`nms` and `merge` on shards: each task writes its own file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from obbtool import progress
from obbtool.cluster.connection import connected
from obbtool.cluster.tasks import Scheduler, Shard, check_whole_images
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, warn
from obbtool.files.sink import check_targets, staged_folder
from obbtool.formats.reading import read_sources
from obbtool.names import Name

Suppress = Callable[..., Detections]
Write = Callable[[Detections, str], None]


def suppress_shards(
    scheduler: Scheduler,
    shards: Sequence[Shard],
    suppress: Suppress,
    write: Write,
    folder: str,
    suffix: str,
) -> None:
    """The files appear in the folder, named after their shards, once all are complete."""
    names: dict[str, Shard] = {}
    for shard in shards:
        if (twin := names.setdefault(name := Path(shard.path).stem + suffix, shard)) is not shard:
            raise ObbError(f"{twin.path} and {shard.path} would both become {name}. Rename one.")
    if Path(folder).is_dir():
        check_targets([Path(folder, name) for name in names], [shard.path for shard in shards])
    with staged_folder(folder, names) as staging, connected(scheduler.address) as cluster:
        targets = [str(staging.resolve() / name) for name in names]
        done = cluster.map(
            "Suppressing in", partial(_run, scheduler, suppress, write), shards, targets
        )
        check_whole_images(shards, (own.images for own in done))
    for caution in _cautions_about([name for own in done for name in own.classes], suppress):
        warn(caution)
    kept, given = sum(own.kept for own in done), sum(own.given for own in done)
    progress.note(
        f"Kept {kept:,} of {counted(given, 'detection')} in {counted(len(shards), 'shard')}."
    )


class _Done(NamedTuple):
    kept: int
    given: int
    images: Sequence[Name]
    classes: Sequence[Name]


def _run(
    scheduler: Scheduler, suppress: Suppress, write: Write, shard: Shard, target: str
) -> _Done:
    given = read_sources([shard.path], shard.reading)
    with (remarks := progress.DeferredMessages()).collecting():
        kept = suppress(given, backend=scheduler.backend())
    # A class that this shard lacks may well be in another.
    doubts = _cautions_about(given.labels.table, suppress)
    remarks.cautions = [caution for caution in remarks.cautions if caution not in doubts]
    remarks.pass_on()
    write(kept, target)
    return _Done(len(kept), len(given), kept.images.table if len(given) else (), given.labels.table)


def _cautions_about(classes: Sequence[Name], suppress: Suppress) -> list[str]:
    """The warnings that these classes give by their names alone."""
    nothing = Detections.from_arrays([], scores=[])
    with (remarks := progress.DeferredMessages()).collecting():
        suppress(replace(nothing, labels=nothing.labels.listing(classes)), backend="cpu")
    return remarks.cautions
