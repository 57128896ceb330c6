"""`nms` and `merge` on a cluster. Each task reads one shard and writes one file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from obbtool.backends import get_backend
from obbtool.core import progress
from obbtool.core.classes import ClassTable
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, plural, quote_list, warn
from obbtool.core.names import Name
from obbtool.io.files.sink import check_targets, staged_folder
from obbtool.io.files.source import stem_of
from obbtool.io.formats import registry
from obbtool.io.reading import read_sources
from obbtool.workflows.cluster.tasks import Scheduler, Shard, check_whole_images, connect
from obbtool.workflows.merge import TileSummary, Tiling
from obbtool.workflows.suppress import NmsOptions, suppress_tables


class Job(NamedTuple):
    """What to do with each shard."""

    tiling: Tiling | None
    """How to move the boxes from tiles into whole images. None for plain NMS."""
    options: NmsOptions
    format: str
    write: Callable[[Detections, str], None]


def suppress_shards(
    scheduler: Scheduler, shards: Sequence[Shard], job: Job, folder: str, existing: str | None
) -> None:
    """Run NMS on each shard. The outputs are named after the shards, and appear all at once."""
    names = _output_names(shards, job.format)
    if Path(folder).is_dir():
        check_targets([Path(folder, name) for name in names], [shard.path for shard in shards])
    with (
        staged_folder(folder, names, existing, is_a_run=True) as staging,
        connect(scheduler.address) as cluster,
    ):
        targets = [str(staging.resolve() / name) for name in names]
        task = partial(_suppress_shard, scheduler, job)
        summaries = cluster.map("Running NMS on", task, shards, targets)
        check_whole_images(shards, (summary.images for summary in summaries))

    classes = [name for summary in summaries for name in summary.classes]
    class_table = summaries[0].class_table if summaries else ClassTable()
    for message in _unknown_class_warnings(classes, class_table, job.options):
        warn(message)
    for shard in shards[:1]:
        old_names = (name for summary in summaries for name in summary.classes_before_renaming)
        shard.reading.renames.warn_of_unknown(old_names)
    if job.tiling:
        job.tiling.report([summary.tiles for summary in summaries])
    kept = sum(summary.kept for summary in summaries)
    total = sum(summary.total for summary in summaries)
    progress.note(
        f"Kept {kept:,} of {plural(total, 'detection')} in {plural(len(shards), 'shard')}."
    )


def _output_names(shards: Sequence[Shard], format: str) -> list[str]:
    suffix = ".zip" if registry.load_format(format).split else registry.FORMATS[format].suffix
    by_name: dict[str, Shard] = {}
    for shard in shards:
        name = stem_of(Path(shard.path).name) + suffix
        if (first := by_name.setdefault(name, shard)) is not shard:
            raise ObbError(
                f"{first.path} and {shard.path} would both be written to {name}. Rename one of "
                "the two inputs."
            )
    return list(by_name)


class _Summary(NamedTuple):
    """What a task reports about its shard."""

    kept: int
    total: int
    images: Sequence[Name]
    classes: Sequence[Name]
    class_table: ClassTable
    tiles: TileSummary
    classes_before_renaming: Sequence[Name]


def _suppress_shard(scheduler: Scheduler, job: Job, shard: Shard, target: str) -> _Summary:
    as_read = read_sources([shard.path], shard.reading.without_renames())
    table, backend = shard.reading.renames.apply(as_read), scheduler.backend()
    in_scenes, tiles = table, TileSummary()
    if job.tiling:
        in_scenes, tiles = job.tiling.untile([table], shard.reading, backend)
    with (messages := progress.DeferredMessages()).collect():
        kept = suppress_tables([in_scenes], job.options, backend)
    # A class that this shard lacks may be in another, so the client warns about classes.
    for_client = _unknown_class_warnings(table.labels.table, table.class_table, job.options)
    messages.warnings = [text for text in messages.warnings if text not in for_client]
    messages.replay()
    if registry.load_format(job.format).numbers_classes:
        _check_classes_are_listed(kept, job.format)
    job.write(kept, target)
    images = kept.images.table if len(table) else ()
    return _Summary(
        len(kept),
        len(table),
        images,
        table.labels.table,
        table.class_table,
        tiles,
        as_read.labels.table,
    )


def _unknown_class_warnings(
    classes: Sequence[Name], class_table: ClassTable, options: NmsOptions
) -> list[str]:
    """The warnings that NMS gives if the options name a class that is not among `classes`."""
    empty = Detections.from_arrays([], scores=[])
    with (messages := progress.DeferredMessages()).collect():
        table = replace(
            empty, labels=empty.labels.with_names_first(classes), class_table=class_table
        )
        suppress_tables([table], options, get_backend("cpu"))
    return messages.warnings


def _check_classes_are_listed(table: Detections, format: str) -> None:
    known = table.class_table.listed
    if unlisted := [n for n in table.labels.used() if isinstance(n, str) and n not in known]:
        raise ObbError(
            f"{format} stores classes as numbers, and each shard (input file) would number them "
            f"differently. Pass {option('classes')} with all the class names, such as "
            f"{quote_list(unlisted, 3)}. Or write JSON Lines, which stores the names."
        )
