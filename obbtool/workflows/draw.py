"""Fill a folder with painted pictures, or with crops."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from obbtool.core import progress
from obbtool.core.arrays import Indices
from obbtool.core.detections import Detections, only_on_images
from obbtool.core.errors import ObbError, counted, listed, warn
from obbtool.core.image_names import bare_name, folder_of
from obbtool.core.images import Size
from obbtool.core.names import NAMELESS, Name
from obbtool.core.spaces import is_on_a_map
from obbtool.io.formats import jsonl
from obbtool.io.images.backdrops import on_backdrops
from obbtool.io.images.outlines import Outlines
from obbtool.io.images.picture_pool import in_parallel
from obbtool.io.images.pixels import Pixels
from obbtool.ops.ordering import argsort_descending
from obbtool.workflows.crops import MAX_CROP_PIXELS, cropped, frames
from obbtool.workflows.painting import marks_of, painted

MAX_SIDE = 16384
INDEX = "crops.jsonl"


class _Pictured(NamedTuple):
    """A `Backdrop` that has its picture."""

    name: Name
    rows: Indices
    size: Size
    path: Path


def write_paintings(
    table: Detections, folder: Path, captions: bool, threads: int
) -> tuple[int, int]:
    """Returns how many pictures were written, and how many boxes are on them."""
    outlines, backdrops = _with_pictures(Outlines.of([table.geometry]), table)
    marks, scores = marks_of(table), table.scores

    def paint(backdrop: _Pictured, stem: str) -> Indices:
        picture, rows = Pixels(backdrop.path).reduced(MAX_SIDE), backdrop.rows
        if scores is not None:
            rows = rows[argsort_descending(np.nan_to_num(scores[rows], nan=np.inf))]
        scale = np.divide(picture.size, backdrop.size)
        shapes = [outlines.corners(row) * scale for row in rows]
        _save(
            painted(picture, shapes, [marks[row] for row in rows], captions), folder / f"{stem}.png"
        )
        return rows

    if large := [own.name for own in backdrops if max(own.size) > MAX_SIDE]:
        warn(f"these pictures are reduced to {MAX_SIDE:,} pixels a side: {listed(large, 3)}.")
    return len(backdrops), len(_for_each(paint, backdrops, threads))


def write_crops(table: Detections, folder: Path, margin: int, threads: int) -> tuple[int, int]:
    """Returns how many pictures were cut, and into how many crops."""
    is_y_up = is_on_a_map(table)
    upright = table.geometry.map(lambda _, boxes: frames(boxes, is_y_up))
    outlines, backdrops = _with_pictures(Outlines.of([upright]), table)
    backdrops = [own for own in backdrops if len(own.rows)]
    classes, files = file_stems(table.labels.table), np.full(len(table), None)

    def cut(backdrop: _Pictured, stem: str) -> Indices:
        pixels = Pixels(backdrop.path)
        for row in backdrop.rows.tolist():
            if crop := cropped(pixels, backdrop.size, outlines.corners(row), margin):
                files[row] = f"{classes[table.labels.codes[row]]}/{stem}_{row}.png"
                _save(crop, folder / files[row])
        return backdrop.rows

    tried = np.sort(_for_each(cut, backdrops, threads))
    is_cut = files[tried].astype(bool)
    if len(lost := tried[~is_cut]):
        warn(
            f"{table.origins.locate(lost[0])}: no crop for {counted(len(lost), 'box')} such as "
            f"this one, which lies outside its picture or has over {MAX_CROP_PIXELS:,} pixels."
        )
    index = replace(table, extra_columns={**table.extra_columns, "crop": files})[tried[is_cut]]
    with (folder / INDEX).open("wb") as file:
        file.writelines(jsonl.encode(only_on_images(index, index.images.used())))
    return len(backdrops), len(index)


def file_stems(names: Iterable[Name]) -> list[str]:
    """Names that are safe as files on any system, and that differ whatever their case.

    >>> file_stems(["val/P1.png", "ship/boat", "Ship_boat", "..", None])
    ['val_P1', 'ship_boat', 'Ship_boat-2', '_', 'object']
    """
    stems, taken = [], set()
    for name in map(str, (NAMELESS if own is None else own for own in names)):
        whole = "_".join(filter(None, [folder_of(name), bare_name(name)]))
        safe = (
            re.sub(r"[^\w .+()-]|^[. -]+|[. ]+$|^$", "_", whole)
            .encode()[:160]
            .decode(errors="ignore")
        )
        stem, copy = safe, 1
        while stem.casefold() in taken:
            stem = f"{safe}-{(copy := copy + 1)}"
        taken.add(stem.casefold())
        stems.append(stem)
    return stems


def _with_pictures(outlines: Outlines, table: Detections) -> tuple[Outlines, list[_Pictured]]:
    outlines, backdrops = on_backdrops(outlines, table.images, table)
    found = [
        _Pictured(name, rows, size, path) for name, rows, size, path in backdrops if path and size
    ]
    if not found:
        raise ObbError(
            f"{table.image_table.folder} has no picture for any of these images: "
            f"{listed(table.images.table, 3)}. Check the folder, and the images' names."
        )
    return outlines, found


def _for_each(
    work: Callable[[_Pictured, str], Indices], backdrops: Sequence[_Pictured], threads: int
) -> Indices:
    stems, rows = file_stems(own.name for own in backdrops), [np.empty(0, np.int64)]
    calls = (partial(work, *own) for own in zip(backdrops, stems, strict=True))
    with progress.stage("Drawing", len(backdrops)) as stage, in_parallel(calls, threads) as results:
        for own in results:
            rows.append(own)
            stage.done += 1
    return np.concatenate(rows)


def _save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    picture.save(path, compress_level=1)
