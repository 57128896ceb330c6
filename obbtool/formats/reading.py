"""From paths to checked `Detections`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool import progress
from obbtool.arrays import Indices
from obbtool.boxes.angles import FULL_TURN, radians_per_unit
from obbtool.boxes.checking import check_boxes, check_finite, flat_corners
from obbtool.boxes.kinds import RBOX, Boxes
from obbtool.detections import Detections, with_image_keys_absorbed, with_images_renamed
from obbtool.errors import Locate, ObbError, warn
from obbtool.files.folders import folder_files
from obbtool.files.source import FilePath, InputFile
from obbtool.formats import registry
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.image_sizes import with_sizes
from obbtool.formats.shared.leftovers import Leftovers
from obbtool.joining.classes import counted_from, name_classes
from obbtool.ops.precision import in_precision

_BLOCK_ROWS = 1 << 19


def read_sources(sources: Sequence[FilePath | InputFile], options: ReadOptions) -> Detections:
    """Read and check all the sources, in order."""
    inputs = [_read_source(source, options) for source in sources]
    if sum(None in table.images.table for table in inputs) > 1:
        warn(
            "these inputs name no image, so they count as one. To keep each file apart, name "
            "their folder instead."
        )
    if sum(table.images.table[:2] == (0, 1) for table in inputs) > 1:
        warn("these inputs each number their images from 0, and equal numbers count as one image.")
    detections = Detections.concatenate(inputs)
    del inputs
    return with_classes_and_precision(detections, options)


def with_classes_and_precision(detections: Detections, options: ReadOptions) -> Detections:
    if options.precision is not None:
        detections = in_precision(detections, options.precision)
    if options.first_class_id is not None:
        detections = counted_from(detections, options.first_class_id)
    if options.classes is None:
        return detections
    return name_classes(
        detections, options.classes, respell=not options.is_lenient, prefix=options.prefix
    )


def _read_source(source: FilePath | InputFile, options: ReadOptions) -> Detections:
    given = source if isinstance(source, InputFile) else InputFile(source)
    files = [given]
    if given.is_collection():
        files, options = _files_in(given, options), options.replace(files_are_images=True)
    if not files:
        return Detections.concatenate([])
    format = registry.recognise(files, options)
    leftovers = Leftovers(options)
    raw = _joined(_parts(files, format, options, given.name, leftovers))

    def checked(rows: Indices, boxes: Boxes) -> Boxes:
        locate = raw.origins.locator(rows)
        if options.is_lenient:
            check_finite(boxes.numbers, locate)
        else:
            check_boxes(boxes, locate)
        return boxes if format.fixes_angles else _in_radians(boxes, options, locate)

    table = with_image_keys_absorbed(replace(raw, geometry=raw.geometry.map(checked)))
    table = leftovers.settled(table)
    return with_sizes(table, options, stated=raw.image_table.sizes)


def _files_in(given: InputFile, options: ReadOptions) -> list[InputFile]:
    choices = registry.suffixes_in_folders(options.format)
    if given.is_folder():
        return folder_files(Path(given.name), *choices)
    from obbtool.files import zips

    if archive := given.enclosing_zip():
        return zips.members(
            InputFile(archive), Path(given.name).relative_to(archive).as_posix(), *choices
        )
    return zips.members(given, "", *choices)


def read_boxes(file: InputFile, angle: str | None) -> NDArray[Any]:
    """Read boxes without scores or names, such as anchors. An array keeps its dtype."""
    from obbtool.formats.shared import arrays

    options = ReadOptions(angle=angle)
    if not arrays.holds_an_array(file):
        return read_sources([file], options).boxes
    boxes = arrays.read_array(file)
    if flat_corners(boxes)[1] is not RBOX:
        return boxes
    rows = (boxes if boxes.dtype.kind == "f" else boxes.astype(np.float64)).reshape(
        -1, boxes.shape[-1]
    )
    return np.asarray(
        _in_radians(Boxes(rows, RBOX), options, lambda row: f"{file.name}, row {row + 1}").numbers
    )


def _in_radians(boxes: Boxes, options: ReadOptions, locate: Locate) -> Boxes:
    if (angles := boxes.angles) is None:
        return boxes
    if not options.angle:
        options.in_radians(angles, locate)
        return boxes
    return boxes.with_angles(lambda given: options.in_radians(given, locate))


def _parts(
    files: list[InputFile], format: Format, options: ReadOptions, title: str, leftovers: Leftovers
) -> Iterator[Detections]:
    sizes = [file.size() for file in files]
    with progress.stage(f"Reading {title}", sum(sizes) or None) as stage:
        for file, size in zip(files, sizes, strict=True):
            file.stage, end = stage, stage.done + size
            # Line-based text formats are detected once per folder, and the others per file.
            own = format if format.split or len(files) == 1 else registry.recognise([file], options)
            parts = leftovers.gathered(file, own.read(file, options))
            yield from _named_after(file, parts) if options.files_are_images else parts
            file.release()
            stage.done = end


def _named_after(file: InputFile, parts: Iterator[Detections]) -> Iterator[Detections]:
    """Give the file's name to boxes that name no image. An empty file is an image without boxes."""
    part = None
    for part in parts:
        if None in part.images.table:
            part = with_images_renamed(part, lambda name: file.stem if name is None else name)
        yield part
    if part is None:
        yield Detections.from_arrays([], images=file.stem)


def _joined(parts: Iterator[Detections]) -> Detections:
    """Concatenate parts in blocks as they arrive. Freed all at once, their memory is retained."""
    blocks: list[Detections] = []
    waiting, rows = [], 0
    for part in parts:
        waiting.append(part)
        if (rows := rows + len(part)) > _BLOCK_ROWS:
            blocks, waiting, rows = [*blocks, Detections.concatenate(waiting)], [], 0
    return Detections.concatenate(blocks + waiting)
