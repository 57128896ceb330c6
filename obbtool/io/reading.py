"""From paths to checked `Detections`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import Flags, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, RBOX, Boxes
from obbtool.core.checking import check_boxes, check_finite, flat_corners
from obbtool.core.class_numbers import name_classes, with_declared_numbering
from obbtool.core.class_table import Numbering
from obbtool.core.coordinates import check_can_be_joined
from obbtool.core.detections import Detections, numbers_in, with_image_keys_absorbed
from obbtool.core.errors import Locate, ObbError
from obbtool.core.pairing import FILE_NAME_KEY
from obbtool.core.units import Unit
from obbtool.io.files.guard import note_format
from obbtool.io.files.inputs import files_of
from obbtool.io.files.selection import Search, Selection
from obbtool.io.files.source import STDIN, FilePath, InputFile
from obbtool.io.formats import registry
from obbtool.io.formats.base import Format, ReadOptions
from obbtool.io.images.sizes import with_sizes
from obbtool.io.selections import raw_table
from obbtool.io.tables.camera import IMAGE_BOX
from obbtool.io.tables.keys import has_fixed_angles, outlines_with_a_bbox, with_bboxes
from obbtool.io.tables.leftovers import with_leftovers_used
from obbtool.io.units import with_unit
from obbtool.ops.precision import in_precision


def read_sources(sources: Sequence[FilePath | InputFile], options: ReadOptions) -> Detections:
    """Read and check all the sources, in order."""
    inputs = [_read_source(source, options, has_others=bool(sources[1:])) for source in sources]
    if options.are_shards and inputs[1:]:
        from obbtool.io.shards import warn_of_overlap

        warn_of_overlap(inputs)
    check_can_be_joined(inputs)
    are_nameless = (
        sum(None in table.images.table and table.unit is not Unit.MAP for table in inputs) > 1
    )
    detections = Detections.concatenate(inputs)
    del inputs
    if are_nameless and "image" not in options.told_fields:
        detections = replace(detections, undecided={"image": (), **detections.undecided})
    return with_classes_and_precision(detections, options)


def with_declared_classes(detections: Detections, options: ReadOptions) -> Detections:
    if options.first_class_id is None and options.class_numbers is None:
        return detections
    numbering = Numbering(options.class_numbers or Numbering.INDEX)
    return with_declared_numbering(detections, numbering, options.first_class_id)


def with_classes_and_precision(detections: Detections, options: ReadOptions) -> Detections:
    if options.undo:
        from obbtool.io.undo import Known, undone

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
    from obbtool.io.maps.maps import in_chosen_system

    return in_chosen_system(detections, options)


def _read_source(
    source: FilePath | InputFile, options: ReadOptions, has_others: bool
) -> Detections:
    given = source if isinstance(source, InputFile) else InputFile(source)
    selection = files_of(given, search_for(options))
    if not selection.files:
        return Detections.concatenate([])
    format = registry.recognise(selection.files, options)
    _refuse_other_formats(selection, options)
    if options.layer is not None and format is not registry.named("gpkg"):
        raise ObbError(
            f"{given.name}: only a GeoPackage has layers. Leave out {options.spell('layer')}."
        )
    options = options.replace(
        files_are_images=options.files_are_images or selection.is_collection,
        has_other_inputs=has_others,
    )
    if selection.images:
        from obbtool.io.splits import for_data_set

        options = for_data_set(selection.images, options)
    note_format(given.path or STDIN, None)  # A zip may hold more than its boxes.
    raw = raw_table(selection, format, options, given.name)
    table = _interpreted(raw, format, options)
    if selection.images or selection.classes:
        from obbtool.io.splits import with_data_set

        table = with_data_set(table, selection, options)
    return with_sizes(table, options, stated=raw.image_table.sizes)


def _interpreted(raw: Detections, format: Format, options: ReadOptions) -> Detections:
    """Check the boxes as a reader left them, and settle what they mean."""
    if raw.extra_columns:
        from obbtool.io.tables.facts import with_facts_read

        raw, options = with_facts_read(raw, options)
    is_fixed = has_fixed_angles(raw)

    def checked(rows: Indices, boxes: Boxes) -> Boxes:
        locate = raw.origins.locator(rows)
        if options.is_lenient:
            check_finite(boxes.numbers, locate)
        else:
            check_boxes(boxes, locate)
        if format.fixes_angles:
            return boxes
        return _in_radians(boxes, options, locate, None if is_fixed is None else is_fixed[rows])

    table = with_image_keys_absorbed(replace(raw, geometry=raw.geometry.map(checked)))
    if options.box == HBOX.name:
        table = _as_stated_hboxes(table)
    if FILE_NAME_KEY in options.ignored_fields & table.extra_columns.keys():
        # Under its own name, it would be held against the image's id at every later stage.
        columns = {
            f"source_{k}" if k == FILE_NAME_KEY else k: c for k, c in table.extra_columns.items()
        }
        table = replace(table, extra_columns=columns)
    table = with_unit(with_leftovers_used(table, options), options)
    return with_declared_classes(table, options)


def _as_stated_hboxes(table: Detections) -> Detections:
    """Records of COCO's or KITTI's objects have the axis-aligned box that their file had."""
    if len(rows := outlines_with_a_bbox(table)):
        return with_bboxes(table, rows)
    if not (table.geometry.is_3d and IMAGE_BOX in table.extra_columns):
        return table
    boxes = Boxes(numbers_in(table, IMAGE_BOX, [np.nan] * 4), HBOX)
    check_boxes(boxes, table.origins.locate)
    rest = {key: column for key, column in table.extra_columns.items() if key != IMAGE_BOX}
    return replace(table, geometry=BoxColumn(boxes), extra_columns=rest)


def _refuse_other_formats(selection: Selection, options: ReadOptions) -> None:
    """A folder's files in a second format are left out, unless they are more of its boxes."""
    stems = {file.stem for file in selection.files} if selection.left_out else set()
    for file in (file for file in selection.left_out if file.stem not in stems):
        if name := registry.proved_name(file):
            raise ObbError(
                f"{file.name} holds boxes too, in another format than {selection.files[0].name}. "
                f"Name each as an input to read both, or choose with {options.spell('format')}, "
                f"as in {options.spell('format', name)}."
            )


def search_for(options: ReadOptions) -> Search:
    return Search(
        registry.suffixes_in_folders(options.format),
        known=registry.suffixes_in_folders(None)[-1],
        recursive=options.recursive,
        offers_recursive=True,
        split=options.split,
        default_split=options.default_split,
        prefers_labels=options.prefers_labels,
        prefix=options.prefix,
    )


def read_boxes(file: InputFile, angle: str | None) -> NDArray[Any]:
    """Read boxes without scores or names, such as anchors. An array keeps its dtype."""
    from obbtool.io import arrays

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


def _in_radians(
    boxes: Boxes, options: ReadOptions, locate: Locate, is_fixed: Flags | None = None
) -> Boxes:
    """The angles that are `is_fixed` are in radians already."""
    if (angles := boxes.angles) is None:
        return boxes
    if not options.angle:
        options.in_radians(angles, locate)
        return boxes
    kept = False if is_fixed is None else is_fixed
    return boxes.with_angles(lambda given: np.where(kept, given, options.in_radians(given, locate)))
