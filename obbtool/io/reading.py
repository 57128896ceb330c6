"""Read paths as checked `Detections`, and decide what their numbers mean."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Indices, Mask
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, RBOX, Boxes
from obbtool.core.class_numbers import declare_numbering, name_classes
from obbtool.core.classes import Numbering
from obbtool.core.coordinates import check_can_concatenate, systems_by_row
from obbtool.core.detections import Detections, extra_as_numbers, image_keys_to_table
from obbtool.core.errors import ObbError, RowLocator
from obbtool.core.grouping import FILE_NAME_KEY
from obbtool.core.images import CRS_KEY, ImageTable
from obbtool.core.units import (
    TOO_FAR_FOR_NORMALISED,
    Unit,
    common_unit,
    infer_unit,
    infer_unit_assuming_pixels,
    max_coordinates,
)
from obbtool.core.validation import check_boxes, check_finite, flatten_corners
from obbtool.io.class_renames import rename_both
from obbtool.io.classes import ClassList
from obbtool.io.files.guard import note_format
from obbtool.io.files.source import STDIN, InputFile
from obbtool.io.files.trees import Search, Selection
from obbtool.io.formats import registry
from obbtool.io.formats.base import Format
from obbtool.io.images.sizes import in_pixels, known_sizes, with_sizes
from obbtool.io.options import ReadOptions, Role, parse_read_options
from obbtool.io.selections import find_files, options_for_data_set, read_selection, with_data_set
from obbtool.io.tables.coco_annotations import (
    has_fixed_angles,
    non_hbox_rows_with_bbox,
    with_bboxes,
)
from obbtool.io.tables.keys import IMAGE_BOX_KEY, UNIT_KEY, distinct_values_as
from obbtool.io.tables.leftovers import resolve_leftovers
from obbtool.ops.rounding import in_precision
from obbtool.ops.tables import TableLike, check_is_table_like

_FILE_ONLY_KEYWORDS = ("format", "box", "columns", "angle", "fields", "split", "layer")
_TablesCheck = Callable[[Sequence[Detections]], None]


def read(
    path: FilePath | Sequence[FilePath],
    *,
    format: str | None = None,
    box: str | None = None,
    columns: str | Sequence[str] | None = None,
    angle: str | None = None,
    classes: ClassList | None = None,
    first_class_id: int | None = None,
    fields: Mapping[str, str | Sequence[str]] | None = None,
    image_size: tuple[float, float] | None = None,
    images: FilePath | None = None,
    precision: str | None = None,
    undo: str | Sequence[str] | None = None,
    recursive: bool | None = None,
    split: str | None = None,
    layer: str | None = None,
    crs: str | int | None = None,
    to_crs: str | int | None = None,
    unit: str | None = None,
    class_numbers: str | None = None,
    rename_classes: str | Sequence[str] | Mapping[Any, str | int] | None = None,
) -> Detections:
    """Read detections or ground truth in any supported format.

    The format is recognised from the extension and the first record. Use the keywords for what
    the file does not state, such as the unit of its angles.

    Parameters
    ----------
    path : path or list of paths
        A file, a folder, a zip, a data set (its data.yaml or root folder), the folder of a run, or
        "-" for standard input.

        A file may be gzipped. Several paths are read as one table.
    format : str, optional
        The format of the input, such as dota, task1, yolo or coco. By default, it is recognised
        from the file.
    box : {"hbox", "rbox", "quad", "poly", "box3d"}, optional
        The kind of box in the input. It is needed only if that is ambiguous, as with six columns
        and no header.

        In ICDAR or YOLO text, "quad" or "poly" decides whether ten numbers are four corners or
        five. In a COCO or KITTI file, "hbox" selects the axis-aligned box.
    columns : str or list of str, optional
        The order of the columns in an array, or in text without a header, such as label,score,box
        or label,cx,cy,w,h,angle. By default, box,score,label.

        Write _ for a column to skip. Add /W or /H to a number that is normalised by the image's
        width or height, as in "label,cx/W,cy/H,w/W,h/H,angle".
    angle : {"rad-cw", "rad-ccw", "deg-cw", "deg-ccw", "cvat", "detectron2", "mmcv", "mmrotate", \
"opencv", "torchvision", "ultralytics"}, optional
        The unit and direction of the input's angles, or the name of the tool that wrote them. By
        default, clockwise radians.
    classes : path, list of str or dict of int to str, optional
        The class names in index order, such as car,ship. Or a file that lists them: a data.yaml,
        or text with one name on each line.
    first_class_id : int, optional
        The number that the input uses for the first class, such as 1. The class numbers are then
        read as positions in `classes`, counted from this number.
    fields : dict, optional
        Which field or column holds the image, label, score or box, such as score=conf. Use _=NAME
        to ignore a field.

        In Python, pass a dict such as {"score": "conf", "_": ["tilt", "outline"]}. A name with
        dots, such as "attributes.rotation", is a nested field. An empty name means that the input
        has no such field. This applies to tables, JSON records and XML elements.
    image_size : (width, height), optional
        The width and height of every image, in pixels. Normalised coordinates are scaled to this
        size.
    images : path, optional
        The folder of image files, from which the size of each image is read.
    precision : {"float16", "float32", "float64"}, optional
        Round boxes and scores to this floating-point type, to simulate a device that uses it.
    undo : str or list of str, optional
        Convention errors to correct in the input, such as xy-swapped or scale=0.5. If an
        evaluation finds such an error, its warning says which value to pass.

        Several are corrected in the order given.
    recursive : bool, optional
        Also read the subfolders of a folder. By default, a subfolder that holds boxes is an error.

        Pass False to skip the subfolders.
    split : str, optional
        The split of a data set to read, such as train or val. By default, evaluation reads val,
        and other commands read the split on disk if there is only one.
    layer : str, optional
        The layer to read from a GeoPackage that has several.
    crs : str or int, optional
        The coordinate reference system, such as EPSG:32632, to assume for map coordinates or world
        files that do not state one.
    to_crs : str or int, optional
        Transform the boxes to this coordinate reference system, such as EPSG:32632, or to image
        pixels with "pixel". To convert to or from pixels, also pass `images` with the folder of
        georeferenced images.
    unit : {"pixels", "normalised", "metres"}, optional
        The unit of the coordinates. By default, it is inferred from the format and the values.
    class_numbers : {"index", "id"}, optional
        Whether class numbers are indices into the list of classes, or COCO category ids. By
        default, this is inferred from the format and the values.
    rename_classes : dict or str, optional
        Rename or merge classes, such as car=vehicle,truck=vehicle. As the old name, * is every
        other class.

        Class numbers are first named by `classes` or by the data set. In Python, you can also pass
        a dict such as {"*": "ship"}.

    Returns
    -------
    Detections
        With angles in clockwise radians.

    Examples
    --------
    >>> _ = Path("boxes.csv").write_text("cx,cy,w,h,angle,conf\\n9,9,4,2,90,0.8")
    >>> read("boxes.csv", angle="deg-cw").boxes.round(3)
    array([[9.   , 9.   , 4.   , 2.   , 1.571]])
    """
    keywords = dict(locals())
    del keywords["path"]
    paths = [path] if isinstance(path, str | os.PathLike) else path
    return read_sources(paths, parse_read_options(keywords))


class Source:
    """An input of a function: a table, or paths that have not been read yet, with its options."""

    def __init__(
        self, given: Detections | Sequence[FilePath | InputFile], options: ReadOptions
    ) -> None:
        self.given, self.options = given, options

    @classmethod
    def of(cls, value: TableLike | Source, options: ReadOptions | None = None) -> Source:
        """Wrap a user's argument. A `Source` is returned unchanged."""
        if isinstance(value, Source):
            return value
        if isinstance(value, Detections):
            return cls(value, options or ReadOptions())
        check_is_table_like(value)
        paths = [value] if isinstance(value, str | os.PathLike) else value
        return cls(paths, options or ReadOptions())

    @property
    def paths(self) -> list[str]:
        """The paths as text, or an empty list for a table."""
        given = () if isinstance(self.given, Detections) else self.given
        return [path.name if isinstance(path, InputFile) else os.fspath(path) for path in given]

    def read(self, check: _TablesCheck | None = None) -> Detections:
        """Read the paths, or apply the options to the table."""
        options = self.options
        if not isinstance(self.given, Detections):
            return read_sources(self.given, options, check)
        for keyword in _FILE_ONLY_KEYWORDS:
            if getattr(options, keyword) is not None:
                raise ObbError(
                    f"{options.spell(keyword)} applies only to reading a file, but this input is "
                    "already a table in memory. Pass the option to obbtool.read when you read the "
                    "file."
                )
        table = _with_class_numbering(self.given, options)
        if options.unit:
            table = _with_declared_unit(table, Unit(options.unit))
        table = with_sizes(_with_default_unit(table, options), options, {})
        return _apply_table_options(table, options)


def read_sources(
    sources: Sequence[FilePath | InputFile], options: ReadOptions, check: _TablesCheck | None = None
) -> Detections:
    """Read all the sources in order, and join them. `check` first gets the table of each."""
    tables = [_read_source(source, options, has_others=len(sources) > 1) for source in sources]
    if check:
        check(tables)
    check_can_concatenate(tables)
    unnamed = sum(None in table.images.table and table.unit is not Unit.MAP for table in tables)
    detections = Detections.concatenate(tables)
    del tables  # Frees their memory before the steps below copy the boxes.
    if unnamed > 1 and "image" not in options.named_fields:
        # Several inputs that name no image may be one image, or one image each.
        detections = replace(detections, undecided={"image": (), **detections.undecided})
    return _apply_table_options(detections, options)


def read_boxes(file: InputFile, angle: str | None) -> NDArray[Any]:
    """Read boxes without scores or names, such as anchors. An array keeps its dtype."""
    from obbtool.io import arrays

    options = ReadOptions(angle=angle)
    if not arrays.holds_an_array(file):
        return read_sources([file], options).boxes
    array = arrays.read_array(file)
    if flatten_corners(array)[1] is not RBOX:
        return array
    floats = array if array.dtype.kind == "f" else array.astype(np.float64)
    boxes = Boxes(floats.reshape(-1, array.shape[-1]), RBOX)
    boxes = _convert_angles(boxes, options, lambda row: f"{file.name}, row {row + 1}")
    return np.asarray(boxes.numbers)


def file_search_rules(options: ReadOptions) -> Search:
    """The rules for choosing files in a folder, a zip or a data set."""
    return Search(
        registry.suffixes_in_folders(options.format),
        known=registry.suffixes_in_folders(None)[-1],
        recursive=options.recursive,
        offers_recursive=True,
        split=options.split,
        default_split=options.default_split,
        # An Ultralytics run saves both labels and JSON. Its labels use the same class numbers and
        # units as YOLO ground truth.
        prefers_labels=options.truth_numbering is Numbering.INDEX,
        prefix=options.prefix,
    )


def apply_crs_options(detections: Detections, options: ReadOptions) -> Detections:
    """Apply the options `crs` and `to_crs`, if either is given."""
    if not (options.crs or options.to_crs):
        return detections
    from obbtool.io.maps.placing import in_chosen_system

    return in_chosen_system(detections, options)


def _apply_table_options(table: Detections, options: ReadOptions) -> Detections:
    """Apply the options that act on a whole table: undo, precision, the CRS and the classes."""
    if options.undo:
        from obbtool.io.undo import UndoContext, undo_convention_errors

        table = undo_convention_errors(
            table, options.undo, UndoContext(options.classes or (), options.truth)
        )
    if options.precision is not None:
        table = in_precision(table, options.precision)
    if options.role is not Role.TILES:
        table = apply_crs_options(table, options)
    if options.classes is not None:
        table = name_classes(
            table, options.classes, respell=not options.is_audited, prefix=options.prefix
        )
    options.renames.warn_of_unknown(table.labels.table)
    return options.renames.apply(table)


def read_both(known: Source, other: Source) -> tuple[Detections, Detections]:
    """Read two inputs whose classes are compared. The first may name the numbers of the second."""
    renames = known.options.renames, other.options.renames
    a, b = (Source(side.given, side.options.without_renames()).read() for side in (known, other))
    return rename_both(a, b, renames) if renames[0].pairs or renames[1].pairs else (a, b)


# Reading one source


def _read_source(
    source: FilePath | InputFile, options: ReadOptions, has_others: bool
) -> Detections:
    """Read one file, folder, zip or data set."""
    file = source if isinstance(source, InputFile) else InputFile(source)
    selection = find_files(file, file_search_rules(options))
    if not selection.files:
        return Detections.concatenate([])
    format = registry.recognise(selection.files, options)
    _refuse_other_formats(selection, options)
    if options.layer is not None and format is not registry.load_format("gpkg"):
        raise ObbError(
            f"{file.name}: only a GeoPackage has layers. Leave out {options.spell('layer')}."
        )
    for selected in selection.files:
        selected.has_other_inputs = has_others
    if selection.is_collection:
        options = options.replace(files_are_images=True)
    if selection.images:
        options = options_for_data_set(selection.images, options)
    note_format(file.path or STDIN, None)  # A zip may hold more than its boxes.
    raw = read_selection(selection, format, options, file.name)
    table = with_data_set(_interpret(raw, format, options), selection, options)
    return with_sizes(table, options, stated=raw.image_table.sizes)


def _refuse_other_formats(selection: Selection, options: ReadOptions) -> None:
    """Refuse to skip a file in a second format, unless a file with the same stem is being read."""
    stems = {file.stem for file in selection.files} if selection.left_out else set()
    for file in selection.left_out:
        if file.stem not in stems and (name := registry.detect_by_content(file)):
            raise ObbError(
                f"{file.name} also holds boxes, but in a different format from "
                f"{selection.files[0].name}. To read both files, pass each as a separate input. "
                f"To read only one format, choose it with {options.spell('format')}, as in "
                f"{options.spell('format', name)}."
            )


def _interpret(raw: Detections, format: Format, options: ReadOptions) -> Detections:
    """Check the boxes that a reader returned, and set their angles, unit and class numbering."""
    if raw.extra_columns:
        from obbtool.io.tables.facts import read_fact_keys

        raw, options = read_fact_keys(raw, options)
    are_radians = has_fixed_angles(raw)

    def check_and_convert(rows: Indices, boxes: Boxes) -> Boxes:
        locate = raw.origins.locator(rows)
        if options.is_audited:
            check_finite(boxes.numbers, locate)
        else:
            check_boxes(boxes, locate)
        if format.fixes_angles:
            return boxes
        keep = False if are_radians is None else are_radians[rows]
        return _convert_angles(boxes, options, locate, keep)

    table = image_keys_to_table(replace(raw, geometry=raw.geometry.map(check_and_convert)))
    if options.box == HBOX.name:
        table = _with_stated_hboxes(table)
    if FILE_NAME_KEY in options.ignored_fields & table.extra_columns.keys():
        # Without a new name, later steps would still use this field to pair the images.
        columns = {
            f"source_{key}" if key == FILE_NAME_KEY else key: column
            for key, column in table.extra_columns.items()
        }
        table = replace(table, extra_columns=columns)
    table = _with_unit(resolve_leftovers(table, options), options)
    return _with_class_numbering(table, options)


def _convert_angles(
    boxes: Boxes, options: ReadOptions, locate: RowLocator, keep: Mask | bool = False
) -> Boxes:
    """Convert the angles to clockwise radians, except in the rows to `keep`."""
    if (angles := boxes.angles) is None:
        return boxes
    if not options.angle:
        options.in_radians(angles, locate)  # Refuses angles that must be degrees.
        return boxes
    return boxes.with_angles(lambda old: np.where(keep, old, options.in_radians(old, locate)))


def _with_stated_hboxes(table: Detections) -> Detections:
    """Replace each box with the axis-aligned box that its COCO or KITTI file stated beside it."""
    if len(rows := non_hbox_rows_with_bbox(table)):
        return with_bboxes(table, rows)
    if not (table.geometry.is_3d and IMAGE_BOX_KEY in table.extra_columns):
        return table
    boxes = Boxes(extra_as_numbers(table, IMAGE_BOX_KEY, [np.nan] * 4), HBOX)
    check_boxes(boxes, table.origins.locate)
    return replace(
        table, geometry=BoxColumn(boxes), extra_columns=_extras_except(table, IMAGE_BOX_KEY)
    )


def _with_class_numbering(table: Detections, options: ReadOptions) -> Detections:
    """Apply the options `class_numbers` and `first_class_id`, if either is given."""
    if options.first_class_id is None and options.class_numbers is None:
        return table
    numbering = Numbering(options.class_numbers or Numbering.INDEX)
    return declare_numbering(table, numbering, options.first_class_id)


def _extras_except(table: Detections, name: str) -> dict[str, NDArray[Any]]:
    return {key: column for key, column in table.extra_columns.items() if key != name}


# Deciding the unit


def _with_unit(table: Detections, options: ReadOptions) -> Detections:
    """Set the unit from the option, the records, the format or the values, in that order.

    The reader has left the format's unit in the table, or UNSTATED if the format can hold any.
    """
    column = table.extra_columns.get(UNIT_KEY)
    if stated := distinct_values_as(column, Unit):
        table = replace(table, extra_columns=_extras_except(table, UNIT_KEY))
    if options.unit:
        return _with_declared_unit(table, Unit(options.unit))
    if column is None or not stated:
        return _with_default_unit(replace(table, unit=_infer_unit(table, options)), options)

    rows_by_unit = {unit: np.flatnonzero(column == unit.value) for unit in stated}
    if len(unstated := np.flatnonzero(column == UNSET)):
        unit = _infer_unit(table[unstated], options)
        rows_by_unit[unit] = np.union1d(rows_by_unit.get(unit, unstated), unstated)
    conflicting = rows_by_unit.keys() - {Unit.NORMALISED, Unit.UNSTATED, Unit.MAP}
    if not (Unit.NORMALISED in rows_by_unit and conflicting):
        return _with_default_unit(replace(table, unit=common_unit(rows_by_unit)), options)
    table = _scale_rows_to_pixels(table, rows_by_unit.pop(Unit.NORMALISED), options)
    return replace(table, unit=common_unit(rows_by_unit))


def _with_declared_unit(table: Detections, unit: Unit) -> Detections:
    """Set the unit. Boxes in pixels or normalised units lose any stated coordinate system."""
    if unit is Unit.METRES:
        return replace(table, unit=unit)
    images = table.image_table.replace(crs={}) if table.image_table.crs else table.image_table
    columns = _extras_except(table, CRS_KEY)
    return replace(table, unit=unit, extra_columns=columns, image_table=images)


def _with_default_unit(table: Detections, options: ReadOptions) -> Detections:
    if options.default_unit and table.unit.is_uncertain:
        return replace(table, unit=Unit(options.default_unit))
    return table


def _infer_unit(table: Detections, options: ReadOptions) -> Unit:
    """The unit of boxes that do not state one, from their format and their values."""
    systems, codes = systems_by_row(table)
    if None not in systems:
        return Unit.MAP
    boxes = table if codes is None else table[codes == systems.index(None)]
    if table.unit is Unit.PIXELS:
        return infer_unit_assuming_pixels(
            boxes.geometry, [boxes.origins.places, boxes.images], Unit.UNKNOWN
        )
    if table.unit is not Unit.NORMALISED:
        return infer_unit(boxes.geometry)
    for geometry in boxes.geometry[:1], boxes.geometry:  # The first box is usually enough.
        if not len(geometry) or max_coordinates(geometry).min() <= TOO_FAR_FOR_NORMALISED:
            return Unit.NORMALISED
    raise ObbError(
        f"{table.origins.locate(0)}: this format has normalised coordinates (0 to 1), but every "
        "box has coordinates far above 1. If they are pixels, pass "
        f"{options.spell('unit', 'pixels')}."
    )


def _scale_rows_to_pixels(table: Detections, rows: Indices, options: ReadOptions) -> Detections:
    """Scale the normalised rows of a table whose other rows are not normalised."""
    if not (options.image_size or options.images):
        raise ObbError(
            f"{table.origins.locate(rows[0])}: this box is normalised, but others in the input are "
            f"not. Pass {options.spell('image_size')} or {options.spell('images')} to scale it."
        )
    sizes = ImageTable(sizes=known_sizes(table.images.table, options))
    scaled = in_pixels(replace(table[rows], image_table=sizes))
    return replace(table, geometry=table.geometry.replace_rows(rows, scaled.geometry))
