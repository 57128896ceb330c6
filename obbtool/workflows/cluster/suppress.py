"""`nms` and `merge` on shards: each task writes its own file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from obbtool.backends import get_backend
from obbtool.core import progress
from obbtool.core.class_table import ClassTable
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, listed, option, warn
from obbtool.core.names import Name
from obbtool.io.files.sink import check_targets, staged_folder
from obbtool.io.files.source import stem_of
from obbtool.io.formats import registry
from obbtool.io.reading import read_sources
from obbtool.workflows.cluster.tasks import Scheduler, Shard, check_whole_images, connected
from obbtool.workflows.suppress import NmsOptions, suppress_tables


class Job(NamedTuple):
    """What is done with each shard."""

    place: Callable[[Detections], Detections] | None
    """For tiles: moves the boxes into their whole images."""
    options: NmsOptions
    format: str
    write: Callable[[Detections, str], None]


def suppress_shards(
    scheduler: Scheduler,
    shards: Sequence[Shard],
    job: Job,
    folder: str,
    existing: str | None,
) -> None:
    """Run NMS on each shard. The outputs, named after the shards, appear once all are done."""
    suffix = ".zip" if registry.named(job.format).split else registry.FORMATS[job.format].suffix
    names: dict[str, Shard] = {}
    for shard in shards:
        if (
            twin := names.setdefault(name := stem_of(Path(shard.path).name) + suffix, shard)
        ) is not shard:
            raise ObbError(f"{twin.path} and {shard.path} would both become {name}. Rename one.")
    if Path(folder).is_dir():
        check_targets([Path(folder, name) for name in names], [shard.path for shard in shards])
    with (
        staged_folder(folder, names, existing, is_a_run=True) as staging,
        connected(scheduler.address) as cluster,
    ):
        targets = [str(staging.resolve() / name) for name in names]
        done = cluster.map("Suppressing in", partial(_run, scheduler, job), shards, targets)
        check_whole_images(shards, (own.images for own in done))
    for caution in _cautions_about(
        [name for own in done for name in own.classes],
        done[0].class_table if done else ClassTable(),
        job.options,
    ):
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
    class_table: ClassTable


def _run(scheduler: Scheduler, job: Job, shard: Shard, target: str) -> _Done:
    given = read_sources([shard.path], shard.reading)
    placed = job.place(given) if job.place else given
    with (remarks := progress.DeferredMessages()).collecting():
        kept = suppress_tables([placed], job.options, scheduler.backend())
    # A class that this shard lacks may well be in another.
    doubts = _cautions_about(given.labels.table, given.class_table, job.options)
    remarks.cautions = [caution for caution in remarks.cautions if caution not in doubts]
    remarks.pass_on()
    if registry.named(job.format).numbers_classes:
        _check_classes_are_listed(kept, job.format)
    job.write(kept, target)
    return _Done(
        len(kept),
        len(given),
        kept.images.table if len(given) else (),
        given.labels.table,
        given.class_table,
    )


def _cautions_about(classes: Sequence[Name], known: ClassTable, options: NmsOptions) -> list[str]:
    """The warnings that NMS gives for these class names alone, without any boxes."""
    nothing = Detections.from_arrays([], scores=[])
    with (remarks := progress.DeferredMessages()).collecting():
        named = replace(nothing, labels=nothing.labels.listing(classes), class_table=known)
        suppress_tables([named], options, get_backend("cpu"))
    return remarks.cautions


def _check_classes_are_listed(shard: Detections, format: str) -> None:
    known = shard.class_table.listed
    if unlisted := [n for n in shard.labels.used() if isinstance(n, str) and n not in known]:
        raise ObbError(
            f"{format} holds classes as numbers, which would differ from shard to shard. Pass "
            f"{option('classes')} with all the names, such as {listed(unlisted, 3)}, or write JSON "
            "Lines."
        )
