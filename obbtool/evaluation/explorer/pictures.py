"""The pictures of a page, as JPEG: within it up to a budget, or all beside it."""

import base64
import io
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from obbtool.backends import get_backend
from obbtool.core import progress
from obbtool.core.errors import ObbError, counted, warn, worded
from obbtool.io.images.picture_pool import in_parallel
from obbtool.io.images.pixels import Pixels

BUDGET = 15_000_000
"""The bytes of embedded pictures. With the rest of the page, that passes most mail servers."""
EMBEDDED_SIDE, FOLDER_SIDE = 2048, 8192

Sources = dict[int, str]
"""The URL of each picture, by the number of its image."""


def embedded(paths: Mapping[int, Path]) -> tuple[Sources, str]:
    """As many as fit, in the order given; and a remark that says what was left out."""
    sources, room, left_out = {}, BUDGET, 0
    with closing(_encoded(paths, EMBEDDED_SIDE)) as each:
        for done, (number, data) in enumerate(each):
            source = f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"
            if (room := room - len(source)) < 0:
                left_out = len(paths) - done
                break
            if data:
                sources[number] = source
    remark = f"Pictures are reduced to at most {EMBEDDED_SIDE:,} pixels a side." if sources else ""
    if left_out:
        folder = worded(command_line="-o report/", python='save("report/")')
        lack = (
            f"One file holds {BUDGET / 1e6:g} MB of pictures, so this page has the "
            f"{len(sources):,} with the most mistakes, and leaves out "
            f"{counted(left_out, 'picture')}. {folder} writes a folder with them all."
        )
        progress.note(lack)
        remark = f"{lack} {remark}"
    return sources, remark


def written(paths: Mapping[int, Path], folder: Path) -> tuple[Sources, str]:
    sources = {}
    for number, data in _encoded(paths, FOLDER_SIDE):
        (folder / file_name(number)).write_bytes(data)
        if data:
            sources[number] = file_name(number)
    return (
        sources,
        f"Pictures are reduced to at most {FOLDER_SIDE:,} pixels a side." if sources else "",
    )


def file_name(number: int) -> str:
    return f"picture-{number}.jpeg"


def _encoded(paths: Mapping[int, Path], side: int) -> Generator[tuple[int, bytes], None, None]:
    """A picture that cannot be read is empty, and named in a warning."""
    calls = (partial(_as_jpeg, path, side) for path in paths.values())
    threads = getattr(get_backend("cpu"), "threads", 1)
    with (
        progress.stage("Encoding the pictures", len(paths)) as stage,
        in_parallel(calls, threads) as results,
    ):
        for number, result in zip(paths, results, strict=True):
            stage.done += 1
            if isinstance(result, ObbError):
                warn(f"{result} Until then, only its boxes are drawn.")
            yield number, b"" if isinstance(result, ObbError) else result


def _as_jpeg(path: Path, side: int) -> bytes | ObbError:
    try:
        Pixels(path).reduced(side).save(data := io.BytesIO(), "JPEG", quality=80)
    except ObbError as error:
        return error
    return data.getvalue()
