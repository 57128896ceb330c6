"""From paths to checked `Detections`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool import progress
from obbtool.arrays import Indices
from obbtool.boxes.checking import check_boxes, check_finite, flat_corners
from obbtool.boxes.kinds import RBOX, Boxes
from obbtool.detections import Detections, with_image_keys_absorbed, with_images_renamed
from obbtool.errors import Locate, ObbError, quoted, warn
from obbtool.files.inputs import files_of
from obbtool.files.selection import Search, Selection
from obbtool.files.source import FilePath, InputFile
from obbtool.formats import registry
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.image_sizes import with_sizes
from obbtool.formats.shared.leftovers import Leftovers
from obbtool.formats.shared.peers import Peers
from obbtool.image_names import image_key
from obbtool.joining.classes import counted_from, name_classes
from obbtool.joining.coordinates import check_can_be_joined
from obbtool.memory import ALWAYS_FITS, check_input_fits
from obbtool.names import Name
from obbtool.ops.precision import in_precision

_BLOCK_ROWS = 1 << 19
_BATCH_BYTES, _BATCH_FILES = 1 << 22, 1000
_ROW_BYTES = 32
"""The least that a row takes beside its box: its image, class and place."""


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
    if options.are_shards and inputs[1:]:
        from obbtool.joining.shards import warn_of_overlap

        warn_of_overlap(inputs)
    check_can_be_joined(inputs)
    detections = Detections.concatenate(inputs)
    del inputs
    return with_classes_and_precision(detections, options)


def with_classes_and_precision(detections: Detections, options: ReadOptions) -> Detections:
    if options.first_class_id is not None:
        detections = counted_from(detections, options.first_class_id)
    if options.undo:
        from obbtool.joining.slips import Known, undone

        detections = undone(detections, options.undo, Known(options.classes or (), options.truth))
    if options.precision is not None:
        detections = in_precision(detections, options.precision)
    detections = detections if options.are_tiles else on_chosen_map(detections, options)
    if options.classes is None:
        return detections
    return name_classes(
        detections, options.classes, respell=not options.is_lenient, prefix=options.prefix
    )


def on_chosen_map(detections: Detections, options: ReadOptions) -> Detections:
    if not (options.crs or options.to_crs):
        return detections
    from obbtool.formats.shared.maps import in_chosen_system

    return in_chosen_system(detections, options)


def _read_source(source: FilePath | InputFile, options: ReadOptions) -> Detections:
    given = source if isinstance(source, InputFile) else InputFile(source)
    selection = files_of(given, search_for(options))
    if selection.is_collection:
        options = options.replace(files_are_images=True, peers=Peers(selection.files))
    files = selection.files
    if not files:
        return Detections.concatenate([])
    format = registry.recognise(files, options)
    if options.layer is not None and format is not registry.named("gpkg"):
        raise ObbError(
            f"{given.name}: only a GeoPackage has layers. Leave out {options.spell('layer')}."
        )
    leftovers = Leftovers(options)
    raw = _joined(_parts(selection, format, options, given.name, leftovers))

    def checked(rows: Indices, boxes: Boxes) -> Boxes:
        locate = raw.origins.locator(rows)
        if options.is_lenient:
            check_finite(boxes.numbers, locate)
        else:
            check_boxes(boxes, locate)
        return boxes if format.fixes_angles else _in_radians(boxes, options, locate)

    table = with_image_keys_absorbed(replace(raw, geometry=raw.geometry.map(checked)))
    table = leftovers.settled(table)
    if selection.images or selection.classes:
        from obbtool.formats.shared.splits import with_data_set

        table = with_data_set(table, selection, options)
    return with_sizes(table, options, stated=raw.image_table.sizes)


def search_for(options: ReadOptions) -> Search:
    return Search(
        registry.suffixes_in_folders(options.format),
        known=registry.suffixes_in_folders(None)[-1],
        recursive=options.recursive,
        split=options.split,
        default_split=options.default_split,
        prefers_labels=options.prefers_labels,
        prefix=options.prefix,
    )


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
    selection: Selection, format: Format, options: ReadOptions, title: str, leftovers: Leftovers
) -> Iterator[Detections]:
    files, nesting = selection.files, _Nesting(selection) if selection.subfolders else None
    if format.read_together and not nesting:
        with progress.stage(f"Reading {title}"):
            yield format.read_together(files, options)
        return

    def of_file(file: InputFile) -> Iterator[Detections]:
        # Line-based text formats are detected once per folder, and the others per file.
        is_alike = len(files) == 1 or file.suffix in (".txt", ".gt")
        own = (
            format
            if is_alike or (format.split and file.suffix != ".json")
            else registry.recognise([file], options)
        )
        parts = leftovers.gathered(file, own.read(file, options))
        parts = _named_after(file, parts) if options.files_are_images else parts
        return nesting.kept_apart(file, parts) if nesting else parts

    read_several = None if nesting or len(files) == 1 else format.read_several

    def of_all(stage: progress.Stage) -> Iterator[Detections]:
        for batch, size in _in_batches(files):
            end, whole = stage.done + size, read_several(batch, options) if read_several else None
            if whole is not None:
                yield from leftovers.gathered(batch[0], iter([whole]))
            for file in batch:
                file.stage = stage
                if whole is None:
                    yield from of_file(file)
                file.release()
            stage.done = end

    with progress.stage(f"Reading {title}", sum(file.size() for file in files) or None) as stage:
        yield from _within_memory(of_all(stage), stage, title)


def _within_memory(
    parts: Iterator[Detections], stage: progress.Stage, name: str
) -> Iterator[Detections]:
    """Refuse an input as soon as its first parts show that the whole will not fit.

    Joining the parts takes their size again. Of a pipe, only what has come is known.
    """
    held = checked = 0
    for part in parts:
        if held > checked + ALWAYS_FITS:
            share = min(stage.done / stage.total, 1) if stage.total and stage.done else 1
            check_input_fits(name, int(2 * held / share), checked := held)
        held += len(part) * _ROW_BYTES + sum(own.numbers.nbytes for own in part.geometry.parts)
        yield part


def _in_batches(files: Sequence[InputFile]) -> Iterator[tuple[list[InputFile], int]]:
    """A few files at a time, with their size. One of unknown size counts as small."""
    batch, size = [], 0
    for file in files:
        batch.append(file)
        if (size := size + file.size()) > _BATCH_BYTES or len(batch) == _BATCH_FILES:
            yield batch, size
            batch, size = [], 0
    if batch:
        yield batch, size


def _named_after(file: InputFile, parts: Iterator[Detections]) -> Iterator[Detections]:
    """Give the file's name to boxes that name no image. An empty file is an image without boxes."""
    part = None
    for part in parts:
        if None in part.images.table:
            part = with_images_renamed(part, lambda name: file.stem if name is None else name)
        yield part
    if part is None:
        yield Detections.from_arrays([], images=file.stem)


class _Nesting:
    """Keeps images of one name in two subfolders apart, or says that they count as one."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._has_warned = selection, False
        self._homes: dict[Name, str] = {}

    def kept_apart(self, file: InputFile, parts: Iterator[Detections]) -> Iterator[Detections]:
        home, key = self._selection.subfolders[file.name], image_key(file.stem)
        for part in parts:
            if self._selection.names_repeat:
                part = with_images_renamed(
                    part, lambda name: f"{home}/{name}" if image_key(name) == key else name
                )
            for name in part.images.table:
                if (first := self._homes.setdefault(name, home)) != home and not self._has_warned:
                    self._has_warned = True
                    warn(
                        f"{file.name}: the subfolder {first} has the image {quoted(name)} too, and "
                        "the two count as one. If they are two, read each subfolder by itself."
                    )
            yield part


def _joined(parts: Iterator[Detections]) -> Detections:
    """Concatenate parts in blocks as they arrive. Freed all at once, their memory is retained."""
    blocks: list[Detections] = []
    waiting, rows = [], 0
    for part in parts:
        waiting.append(part)
        if (rows := rows + len(part)) > _BLOCK_ROWS:
            blocks, waiting, rows = [*blocks, Detections.concatenate(waiting)], [], 0
    return Detections.concatenate(blocks + waiting)
