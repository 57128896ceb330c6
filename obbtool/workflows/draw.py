"""Fill a folder with painted pictures, or with crops."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from obbtool.backends import get_backend
from obbtool.core import progress
from obbtool.core.arguments import FilePath, as_count, as_number
from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import QUAD, RBOX, Boxes
from obbtool.core.coordinates import is_on_a_map
from obbtool.core.detections import Detections, only_on_images, with_images_renamed
from obbtool.core.errors import ObbError, OptionError, counted, listed, option, printable, warn
from obbtool.core.images import Size, bare_name, folder_of
from obbtool.core.names import NAMELESS, Name
from obbtool.core.polygons import signed_areas, untangled
from obbtool.io.files.sink import check_is_new, new_folder
from obbtool.io.formats import jsonl
from obbtool.io.images.backdrops import Outlines, on_backdrops
from obbtool.io.images.pixels import Pixels, in_parallel
from obbtool.io.images.sizes import all_pictures, with_sizes
from obbtool.io.options import ReadOptions, described
from obbtool.io.reading import Source
from obbtool.io.results.model import Block
from obbtool.io.results.result import Result
from obbtool.ops.ordering import argsort_descending
from obbtool.ops.tables import TableLike

# JOINED from workflows.painting: Paint boxes on a picture, each in the colour of its verdict or of
# its class.


_CLASS_COLOURS = (
    *("#56b4e9", "#ffb000", "#2fd6a4", "#ff6ec7", "#f0e442", "#ff7043"),
    *("#b39dff", "#9ee04a", "#ffffff", "#6f8cff", "#ffc9a3", "#7ff5ff"),
)
_HIT, _FALSE_POSITIVE, _MISSED, _IGNORED = "#56b4e9", "#ffb000", "#ff5cc8", "#c4c9cf"
_VERDICT_COLOURS = {"hit": _HIT, "missed": _MISSED, "ignored": _IGNORED, "capped": _IGNORED}


class Mark(NamedTuple):
    colour: str
    caption: str


def marks_of(table: Detections) -> list[Mark]:
    """A class has the same colour in every run, unless two would then share one."""
    colours = _class_colours(sorted(map(str, table.labels.used())))
    nothing = [None] * len(table)
    verdicts = table.extras["verdict"].tolist() if "verdict" in table.extras else nothing
    scores = nothing if table.scores is None else table.scores.tolist()

    def mark(label: object, score: float | None, verdict: object) -> Mark:
        words = [label, None if score is None or score != score else f"{score:.2f}"]
        words += [None if verdict == "hit" else verdict]
        caption = printable(" ".join(str(word) for word in words if word is not None))
        if verdict is None:
            return Mark(colours[str(label)], caption)
        return Mark(_VERDICT_COLOURS.get(str(verdict), _FALSE_POSITIVE), caption)

    return list(map(mark, table.labels, scores, verdicts))


def _class_colours(names: Sequence[str]) -> dict[str, str]:
    colours: dict[str, str] = {}
    free: list[str] = []
    for name in names:
        free = free or list(_CLASS_COLOURS)
        start = zlib.crc32(name.encode(errors="replace")) % len(_CLASS_COLOURS)
        colours[name] = next(c for c in _CLASS_COLOURS[start:] + _CLASS_COLOURS if c in free)
        free.remove(colours[name])
    return colours


def painted(
    picture: Image.Image, outlines: Sequence[Floats], marks: Sequence[Mark], captions: bool
) -> Image.Image:
    """Earlier boxes lie on top. A caption that would cover an earlier one is left out."""
    canvas = picture.convert("RGB")
    draw, side = ImageDraw.Draw(canvas), max(canvas.size)
    width = 2 + side // 4000
    # Pillow counts from the centre of the first pixel, and its coordinates overflow far outside.
    rings = [
        (np.vstack([own, own[:2]]) - 0.5).clip(-8 * side, 8 * side).round() for own in outlines
    ]
    for ring in rings:
        draw.line(ring.ravel().tolist(), "black", width + 2)
    for ring, mark in zip(rings[::-1], marks[::-1], strict=True):
        draw.line(ring.ravel().tolist(), mark.colour, width)
    if not captions:
        return canvas

    font, taken = ImageFont.load_default(6 * width), Image.new("1", canvas.size)
    for ring, mark in zip(rings, marks, strict=True):
        (low, high), (x, y) = (ring.min(axis=0), ring.max(axis=0)), ring[ring[:, 1].argmin()]
        if not mark.caption or (high < 0).any() or (low > canvas.size).any():
            continue
        length, height = round(font.getlength(mark.caption[:80])) + 4, 7 * width + 1
        left = int(max(min(x - length / 2, canvas.width - length), 0))
        top = int(max(y - height - 1, 0))
        if not taken.crop(place := (left, top, left + length, top + height)).getbbox():
            taken.paste(1, place)
            canvas.paste(mark.colour, place)
            draw.text((left + 2, top), mark.caption[:80], "black", font)
    return canvas


# JOINED from workflows.crops: Cut a box out of its picture, upright.


MAX_CROP_PIXELS = 1 << 26
_REACH = 3
"""How far bicubic sampling looks beyond a point."""


def frames(boxes: Boxes, is_y_up: bool) -> Boxes:
    """Four corners for each box, of which the first becomes the top left of its crop.

    The top is an rbox's width, a quad's own first edge, or the long side of a polygon's rectangle.
    """
    wide = boxes.astype(np.float64)
    if not boxes.kind.is_rectangle and boxes.width == 8:
        return wide
    corners = (wide if boxes.kind.is_rectangle else wide.converted(RBOX)).corners()
    return Boxes(corners[:, [6, 7, 4, 5, 2, 3, 0, 1]] if is_y_up else corners, QUAD)


def cropped(pixels: Pixels, size: Size, frame: Floats, margin: int) -> Image.Image | None:
    """What lies beyond the picture is black. None for a box outside it, or one too large."""
    corners = untangled(frame.reshape(1, 8))
    # Read anticlockwise, the corners would mirror the crop.
    a, b, c, d = corners.reshape(4, 2)[[0, 3, 2, 1] if signed_areas(corners)[0] < 0 else slice(4)]
    sides = np.linalg.norm([[b - a, c - d], [d - a, c - b]], axis=2).mean(axis=1).round().clip(1)
    is_outside = (frame.min(axis=0) >= size).any() or (frame.max(axis=0) <= 0).any()
    if is_outside or (sides + 2 * margin).prod() > MAX_CROP_PIXELS:
        return None

    # Pillow's QUAD mapping is bilinear, so the margin's corners are found by extending that.
    outer = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
    u, v = (outer + (2 * outer - 1) * margin / sides).T[:, :, None]
    source = (1 - v) * ((1 - u) * a + u * b) + v * ((1 - u) * d + u * c)
    left, top = np.floor(source.min(axis=0) - _REACH).clip(0, size).astype(int).tolist()
    right, bottom = np.ceil(source.max(axis=0) + _REACH).clip(0, size).astype(int).tolist()
    width, height = (sides + 2 * margin).astype(int).tolist()
    return pixels.window((left, top, right, bottom)).transform(
        (width, height),
        Image.Transform.QUAD,
        (source - (left, top)).ravel().tolist(),
        Image.Resampling.BICUBIC,
    )


# JOINED from workflows.draw: Fill a folder with painted pictures, or with crops.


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


# JOINED from workflows.drawing: `draw`: boxes painted on their pictures, or cut out of them.


SCHEMA_VERSION = 1
MAX_MARGIN = 4096


class Drawing(Result):
    """What `draw` wrote. `save` writes .json.

    Attributes
    ----------
    images, boxes : int
        How many pictures were used, and how many boxes were painted or cut out.
    """

    def __init__(self, folder: str, images: int, boxes: int, are_crops: bool) -> None:
        self.images, self.boxes, self._folder, self._are_crops = images, boxes, folder, are_crops

    def to_dict(self) -> dict[str, Any]:
        """The two counts, as `obbtool draw --json` prints them."""
        return {"schema_version": SCHEMA_VERSION, "images": self.images, "boxes": self.boxes}

    def _blocks(self, decimals: int | None) -> list[Block]:
        boxes, pictures = counted(self.boxes, "box"), counted(self.images, "picture")
        if self._are_crops:
            return [
                f"Cut {boxes} out of {pictures}; {os.path.join(self._folder, INDEX)} lists them."
            ]
        return [f"Painted {boxes} on {pictures} in {self._folder}"]


def draw(
    boxes: TableLike,
    output: FilePath,
    *,
    crops: bool = False,
    margin: int = 0,
    captions: bool = True,
    score_threshold: float | None = None,
    **reading: Any,
) -> Drawing:
    """Paint labels, detections or verdicts on their pictures, or cut each box out upright.

    Parameters
    ----------
    boxes : Detections or path
        Coloured by their `verdict` if they have one, as `evaluate(...).verdicts` do, else by class.
    output : path
        A new or empty folder, which gets PNG files.
    crops : bool, default False
        Write each box as CLASS/IMAGE_ROW.png, and their records as crops.jsonl.
    margin : int, default 0
        More pixels on each side of a crop.
    captions : bool, default True
        Paint each box's class and score too.
    score_threshold : float, optional
        Leave out the boxes that score this or less.
    **reading
        The keywords of `read`. `images`, the folder of pictures, is needed unless the table was
        read with it.

    Returns
    -------
    Drawing

    Examples
    --------
    >>> from PIL import Image
    >>> Image.new("RGB", (90, 60)).save("yard.png")
    >>> boat = Detections.from_arrays([[40, 30, 24, 8, 0.5]], labels="boat", images="yard")
    >>> draw(boat, "crops", images=".", crops=True).boxes
    1
    >>> Image.open("crops/boat/yard_0.png").convert("L").size
    (24, 8)
    """
    if as_count(margin, "margin", 0, MAX_MARGIN) and not crops:
        raise OptionError(f"{option('margin')} is for crops. Pass {option('crops', True)} too.")
    check_is_new(output)
    options = described(reading)
    table = _on_pictures(Source.of(boxes, options).read(), options)
    if score_threshold is not None and table.scores is not None:
        table = table[~(table.scores <= as_number(score_threshold, "score_threshold"))]
    threads = getattr(get_backend("cpu"), "threads", 1)
    with new_folder(output) as folder:
        if crops:
            counts = write_crops(table, folder, margin, threads)
        else:
            counts = write_paintings(table, folder, captions, threads)
    return Drawing(os.fspath(output), *counts, crops)


def _on_pictures(table: Detections, options: ReadOptions) -> Detections:
    """Boxes that name no image belong to the only picture there is."""
    if not (len(table) or table.images.table):
        raise ObbError("there is nothing to draw, which is what a failed earlier stage sends.")
    if not table.image_table.folder:
        raise OptionError(f"drawing needs the pictures. Pass {option('images')} with their folder.")
    if table.geometry.is_3d:
        raise ObbError(
            "3D boxes do not lie in a picture. For the upright boxes of KITTI's files, pass "
            f"{option('box', 'hbox')}."
        )
    if None not in table.images.used():
        return table
    options = options.replace(images=table.image_table.folder)
    only, *others = all_pictures(options)
    if others:
        raise ObbError(
            f"{table.origins.locate(table.images.first_row(None))}: this box names no image, and "
            f'{options.images} has several pictures. Give each box its "image"; or for a map, pass '
            f"{option('to_crs', 'pixel')}."
        )
    return with_sizes(with_images_renamed(table, lambda n: only if n is None else n), options, {})
