"""`draw`: draw boxes on their images, or crop each box out of its image."""

from __future__ import annotations

import math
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

from obbtool.backends import default_threads
from obbtool.backends.host import argsort_descending
from obbtool.core import progress
from obbtool.core.arguments import FilePath, as_count, as_number
from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import QUAD, RBOX, Boxes
from obbtool.core.coordinates import is_on_a_map
from obbtool.core.detections import Detections, rename_images, select_images
from obbtool.core.errors import ObbError, OptionError, option, plural, printable, quote_list, warn
from obbtool.core.images import Size, folder_of, image_stem
from obbtool.core.names import Name, text_or_default
from obbtool.core.polygons import signed_areas, untangle_quads
from obbtool.io.files.sink import check_is_new, new_folder
from obbtool.io.formats import jsonl
from obbtool.io.images.backdrops import Outlines, on_backdrops
from obbtool.io.images.pixels import Pixels, in_parallel, open_pixels
from obbtool.io.images.sizes import list_image_files, with_sizes
from obbtool.io.options import ReadOptions, parse_read_options
from obbtool.io.reading import Source
from obbtool.io.results.model import Block
from obbtool.io.results.result import Result
from obbtool.ops.tables import TableLike

MAX_MARGIN = 4096
_MAX_SIDE = 16384
_MAX_CROP_PIXELS = 1 << 26
_BICUBIC_RADIUS = 3
"""How many pixels around a point bicubic sampling may read."""
_CROP_INDEX = "crops.jsonl"
_SCHEMA_VERSION = 1
_CLASS_COLOURS = (
    *("#56b4e9", "#ffb000", "#2fd6a4", "#ff6ec7", "#f0e442", "#ff7043"),
    *("#b39dff", "#9ee04a", "#ffffff", "#6f8cff", "#ffc9a3", "#7ff5ff"),
)
_VERDICT_COLOURS = {
    "hit": "#56b4e9",
    "missed": "#ff5cc8",
    "ignored": "#c4c9cf",
    "capped": "#c4c9cf",
}
_FALSE_POSITIVE_COLOUR = "#ffb000"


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
    """Draw boxes on their images, or crop each one out.

    Boxes are coloured by their verdict, if they have one, and otherwise by their class.

    Parameters
    ----------
    boxes : Detections or path
        Labels, detections, or the verdicts of `evaluate`.
    output : path
        A new or empty folder, which gets PNG files.
    crops : bool, default False
        Save each box as a straightened crop, in one folder for each class. A crop is named after
        its image and the box's position in the input, counted from 0, as in ship/P0003_12.png. The
        file crops.jsonl lists the crops.
    margin : int, default 0
        Extra pixels on each side of a crop.
    captions : bool, default True
        Write the class and the score next to each box.
    score_threshold : float, optional
        Leave out the boxes that score this or less.
    **reading
        The keywords of `read`. `images`, the folder of images, is required unless the table was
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
        raise OptionError(
            f"{option('margin')} applies only when boxes are cropped. Pass "
            f"{option('crops', True)} too."
        )
    if score_threshold is not None:
        score_threshold = as_number(score_threshold, "score_threshold")
    options = parse_read_options(reading)
    check_is_new(output)
    table = _read_boxes(boxes, options)
    if score_threshold is not None and table.scores is not None:
        table = table[~(table.scores <= score_threshold)]  # A box without a score stays.
    with new_folder(output) as folder:
        if crops:
            image_count, box_count = _write_crops(table, folder, margin)
        else:
            image_count, box_count = _write_drawings(table, folder, captions)
    return Drawing(os.fspath(output), image_count, box_count, crops)


class Drawing(Result):
    """The result of `draw`. `save` writes .json.

    Attributes
    ----------
    images, boxes : int
        The number of images used, and the number of boxes drawn or cropped.
    """

    def __init__(self, folder: str, images: int, boxes: int, are_crops: bool) -> None:
        self.images, self.boxes, self._folder, self._are_crops = images, boxes, folder, are_crops

    def to_dict(self) -> dict[str, Any]:
        """The two counts, as `obbtool draw --json` prints them."""
        return {"schema_version": _SCHEMA_VERSION, "images": self.images, "boxes": self.boxes}

    def _blocks(self, decimals: int | None) -> list[Block]:
        boxes, images = plural(self.boxes, "box"), plural(self.images, "image")
        if self._are_crops:
            index = os.path.join(self._folder, _CROP_INDEX)
            return [f"Cropped {boxes} from {images}; {index} lists them."]
        return [f"Drew {boxes} on {images} in {self._folder}"]


def _read_boxes(boxes: TableLike, options: ReadOptions) -> Detections:
    """Read the boxes. If the folder has one image, boxes that name no image are put on it."""
    table = Source.of(boxes, options).read()
    if not (len(table) or table.images.table):
        raise ObbError("the input is empty. Did the previous command fail?")
    if not table.image_table.folder:
        raise OptionError(f"drawing needs the images. Pass {option('images')} with their folder.")
    if table.geometry.is_3d:
        raise ObbError(
            "3D boxes cannot be drawn on an image. For the 2D boxes in KITTI's files, pass "
            f"{option('box', 'hbox')}."
        )
    if None not in table.images.used():
        return table
    options = options.replace(images=table.image_table.folder)
    only, *others = list_image_files(options)
    if others:
        raise ObbError(
            f"{table.origins.locate(table.images.first_row(None))}: this box has no image name, "
            f'and {options.images} has several images. Give each box an "image" field. If the '
            f"boxes are in map coordinates, pass {option('to_crs', 'pixel')}."
        )
    return with_sizes(rename_images(table, lambda n: only if n is None else n), options, {})


class _ImageFile(NamedTuple):
    """An image that has a file, and the rows of its boxes."""

    name: Name
    rows: Indices
    size: Size
    path: Path


def _find_images(geometry: BoxColumn, table: Detections) -> tuple[Outlines, list[_ImageFile]]:
    """The outlines of the boxes in pixels, and the table's images that have a file."""
    outlines, images = on_backdrops(Outlines.of([geometry]), table.images, table)
    files = [
        _ImageFile(name, rows, size, path) for name, rows, size, path in images if path and size
    ]
    if not files:
        raise ObbError(
            f"{table.image_table.folder} has no file for any of these images: "
            f"{quote_list(table.images.table, 3)}. Check the folder, and the images' names."
        )
    return outlines, files


def _for_each_image(write: Callable[[_ImageFile, str], None], files: Sequence[_ImageFile]) -> None:
    """Call `write(file, stem)` for each image, in parallel."""
    stems = _safe_stems(file.name for file in files)
    calls = (partial(write, file, stem) for file, stem in zip(files, stems, strict=True))
    with (
        progress.stage("Drawing", len(files)) as stage,
        in_parallel(calls, default_threads()) as results,
    ):
        for _ in results:
            stage.done += 1


def _safe_stems(names: Iterable[Name]) -> list[str]:
    """File names that are valid on every system, and that differ by more than letter case.

    >>> _safe_stems(["val/P1.png", "ship/boat", "Ship_boat", "..", None])
    ['val_P1', 'ship_boat', 'Ship_boat-2', '_', 'object']
    """
    stems, taken = [], set()
    for name in map(text_or_default, names):
        flat = "_".join(filter(None, [folder_of(name), image_stem(name)]))
        safe = re.sub(r"[^\w .+()-]|^[. -]+|[. ]+$|^$", "_", flat)
        safe = safe.encode()[:160].decode(errors="ignore")
        stem, copy = safe, 1
        while stem.casefold() in taken:
            copy += 1
            stem = f"{safe}-{copy}"
        taken.add(stem.casefold())
        stems.append(stem)
    return stems


def _save_png(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    image.save(path, compress_level=1)


def _write_drawings(table: Detections, folder: Path, captions: bool) -> tuple[int, int]:
    """Write each image with its boxes drawn on it. Returns the numbers of images and of boxes."""
    outlines, files = _find_images(table.geometry, table)
    styles, scores = _box_styles(table), table.scores

    def write(file: _ImageFile, stem: str) -> None:
        image, rows = open_pixels(file.path).scale_down(_MAX_SIDE), file.rows
        if scores is not None:
            rows = rows[argsort_descending(np.nan_to_num(scores[rows], nan=np.inf))]
        scale = np.divide(image.size, file.size)
        corners = [outlines.corners(row) * scale for row in rows]
        canvas = _draw_boxes(image, corners, [styles[row] for row in rows], captions)
        _save_png(canvas, folder / f"{stem}.png")

    if large := [file.name for file in files if max(file.size) > _MAX_SIDE]:
        warn(
            f"these images are scaled down to {_MAX_SIDE:,} pixels on their longer side: "
            f"{quote_list(large, 3)}."
        )
    _for_each_image(write, files)
    return len(files), sum(len(file.rows) for file in files)


class _BoxStyle(NamedTuple):
    colour: str
    caption: str


def _box_styles(table: Detections) -> list[_BoxStyle]:
    colours = _class_colours(sorted(map(str, table.labels.used())))
    absent = [None] * len(table)
    verdicts = table.extras["verdict"].tolist() if "verdict" in table.extras else absent
    scores = absent if table.scores is None else table.scores.tolist()

    def style(label: object, score: float | None, verdict: object) -> _BoxStyle:
        score_text = None if score is None or math.isnan(score) else f"{score:.2f}"
        words = label, score_text, None if verdict == "hit" else verdict
        caption = printable(" ".join(str(word) for word in words if word is not None))
        if verdict is None:
            return _BoxStyle(colours[str(label)], caption)
        return _BoxStyle(_VERDICT_COLOURS.get(str(verdict), _FALSE_POSITIVE_COLOUR), caption)

    return list(map(style, table.labels, scores, verdicts))


def _class_colours(names: Sequence[str]) -> dict[str, str]:
    """Give a class the same colour in every run, unless another class has already taken it."""
    colours: dict[str, str] = {}
    free: list[str] = []
    for name in names:
        free = free or list(_CLASS_COLOURS)
        start = zlib.crc32(name.encode(errors="replace")) % len(_CLASS_COLOURS)
        colours[name] = next(c for c in _CLASS_COLOURS[start:] + _CLASS_COLOURS if c in free)
        free.remove(colours[name])
    return colours


def _draw_boxes(
    image: Image.Image, outlines: Sequence[Floats], styles: Sequence[_BoxStyle], captions: bool
) -> Image.Image:
    """Draw on a copy of the image, with earlier boxes on top. Captions never overlap."""
    canvas = image.convert("RGB")
    pen, side = ImageDraw.Draw(canvas), max(canvas.size)
    width = 2 + side // 4000
    # Pillow counts from the centre of the first pixel, and its coordinates overflow far outside.
    rings = [
        (np.vstack([corners, corners[:2]]) - 0.5).clip(-8 * side, 8 * side).round()
        for corners in outlines
    ]
    for ring in rings:
        pen.line(ring.ravel().tolist(), "black", width + 2)
    for ring, style in zip(rings[::-1], styles[::-1], strict=True):
        pen.line(ring.ravel().tolist(), style.colour, width)
    if not captions:
        return canvas

    font, occupied = ImageFont.load_default(6 * width), Image.new("1", canvas.size)
    for ring, (colour, caption) in zip(rings, styles, strict=True):
        if not caption or (ring.max(axis=0) < 0).any() or (ring.min(axis=0) > canvas.size).any():
            continue
        x, y = ring[ring[:, 1].argmin()]  # The highest corner.
        length, height = round(font.getlength(caption[:80])) + 4, 7 * width + 1
        left = int(max(min(x - length / 2, canvas.width - length), 0))
        top = int(max(y - height - 1, 0))
        if not occupied.crop(area := (left, top, left + length, top + height)).getbbox():
            occupied.paste(1, area)
            canvas.paste(colour, area)
            pen.text((left + 2, top), caption[:80], "black", font)
    return canvas


def _write_crops(table: Detections, folder: Path, margin: int) -> tuple[int, int]:
    """Write a crop of each box, and an index. Returns the numbers of images and of crops."""
    is_y_up = is_on_a_map(table)
    quads = table.geometry.map(lambda _, boxes: _crop_corners(boxes, is_y_up))
    outlines, files = _find_images(quads, table)
    files = [file for file in files if len(file.rows)]
    classes, crop_paths = _safe_stems(table.labels.table), np.full(len(table), None)

    def write(file: _ImageFile, stem: str) -> None:
        pixels = open_pixels(file.path)
        for row in file.rows.tolist():
            if crop := _crop(pixels, file.size, outlines.corners(row), margin):
                crop_paths[row] = f"{classes[table.labels.codes[row]]}/{stem}_{row}.png"
                _save_png(crop, folder / crop_paths[row])

    _for_each_image(write, files)
    rows = np.sort(np.concatenate([np.empty(0, np.int64), *(file.rows for file in files)]))
    has_crop = crop_paths[rows].astype(bool)
    if len(skipped := rows[~has_crop]):
        warn(
            f"{table.origins.locate(skipped[0])}: this box was not cropped, because it lies "
            f"outside its image or its crop would have over {_MAX_CROP_PIXELS:,} pixels. This "
            f"applies to {plural(len(skipped), 'box')} in total."
        )
    index = replace(table, extra_columns={**table.extra_columns, "crop": crop_paths})
    index = index[rows[has_crop]]
    with (folder / _CROP_INDEX).open("wb") as stream:
        stream.writelines(jsonl.encode(select_images(index, index.images.used())))
    return len(files), len(index)


def _crop_corners(boxes: Boxes, is_y_up: bool) -> Boxes:
    """Four corners for each box, of which the first becomes the top left of its crop.

    The top of the crop is an rbox's width, a quad's first edge, or the long side of the rectangle
    around a polygon.
    """
    boxes = boxes.astype(np.float64)
    if not boxes.kind.is_rectangle and boxes.width == 8:
        return boxes
    corners = (boxes if boxes.kind.is_rectangle else boxes.convert(RBOX)).corners()
    return Boxes(corners[:, [6, 7, 4, 5, 2, 3, 0, 1]] if is_y_up else corners, QUAD)


def _crop(pixels: Pixels, size: Size, quad: Floats, margin: int) -> Image.Image | None:
    """Warp a quad to a rectangle, with black beyond the image. None if outside or too large."""
    corners = untangle_quads(quad.reshape(1, 8))
    # Anticlockwise corners are reversed, because they would mirror the crop.
    a, b, c, d = corners.reshape(4, 2)[[0, 3, 2, 1] if signed_areas(corners)[0] < 0 else slice(4)]
    sides = np.linalg.norm([[b - a, c - d], [d - a, c - b]], axis=2).mean(axis=1).round().clip(1)
    is_outside = (quad.min(axis=0) >= size).any() or (quad.max(axis=0) <= 0).any()
    if is_outside or (sides + 2 * margin).prod() > _MAX_CROP_PIXELS:
        return None

    # Pillow's QUAD mapping is bilinear, so the margin's corners are extrapolated bilinearly.
    outer = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
    u, v = (outer + (2 * outer - 1) * margin / sides).T[:, :, None]
    source = (1 - v) * ((1 - u) * a + u * b) + v * ((1 - u) * d + u * c)
    left, top = np.floor(source.min(axis=0) - _BICUBIC_RADIUS).clip(0, size).astype(int).tolist()
    right, bottom = np.ceil(source.max(axis=0) + _BICUBIC_RADIUS).clip(0, size).astype(int).tolist()
    width, height = (sides + 2 * margin).astype(int).tolist()
    return pixels.crop((left, top, right, bottom)).transform(
        (width, height),
        Image.Transform.QUAD,
        (source - (left, top)).ravel().tolist(),
        Image.Resampling.BICUBIC,
    )
