"""`nms` and `merge` on shards: each task writes its own file."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from obbtool import progress
from obbtool.cluster.tasks import Scheduler, Shard, check_whole_images, connected
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted
from obbtool.formats.reading import read_sources
from obbtool.formats.sink import staged_folder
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
    with staged_folder(folder, names) as staging, connected(scheduler.address) as cluster:
        targets = [str(staging.resolve() / name) for name in names]
        counts = cluster.map(
            "Suppressing in", partial(_run, scheduler, suppress, write), shards, targets
        )
        check_whole_images(shards, (images for *_, images in counts))
    kept, given = sum(count[0] for count in counts), sum(count[1] for count in counts)
    progress.note(
        f"Kept {kept:,} of {counted(given, 'detection')} in {counted(len(shards), 'shard')}."
    )


def _run(
    scheduler: Scheduler, suppress: Suppress, write: Write, shard: Shard, target: str
) -> tuple[int, int, tuple[Name, ...]]:
    given = read_sources([shard.path], shard.reading)
    kept = suppress(given, backend=scheduler.backend())
    write(kept, target)
    return len(kept), len(given), kept.images.table if len(given) else ()
