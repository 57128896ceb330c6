"""From paths to checked `Detections`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Flags, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, RBOX, Boxes, check_boxes, check_finite, flat_corners
from obbtool.core.class_numbers import name_classes, with_declared_numbering
from obbtool.core.class_table import Numbering
from obbtool.core.coordinates import check_can_be_joined, systems_by_row
from obbtool.core.detections import Detections, numbers_in, with_image_keys_absorbed
from obbtool.core.errors import Locate, ObbError, quoted, warn, worded
from obbtool.core.images import CRS_KEY, ImageTable
from obbtool.core.names import as_text
from obbtool.core.pairing import FILE_NAME_KEY
from obbtool.core.units import (
    TOO_FAR_FOR_NORMALISED,
    Unit,
    common_unit,
    max_coordinates,
    proved_unit,
    unit_of_pixels,
)
from obbtool.io.classes import ClassList
from obbtool.io.files.guard import note_format
from obbtool.io.files.inputs import files_of
from obbtool.io.files.source import STDIN, InputFile
from obbtool.io.files.trees import Search, Selection
from obbtool.io.formats import registry
from obbtool.io.formats.base import Format
from obbtool.io.images.sizes import in_pixels, known_sizes, with_sizes
from obbtool.io.options import _FOR_FILES_ALONE, ReadOptions, read_options
from obbtool.io.selections import raw_table
from obbtool.io.tables.keys import (
    IMAGE_BOX,
    UNIT_KEY,
    has_fixed_angles,
    outlines_with_a_bbox,
    stated_values,
    with_bboxes,
)
from obbtool.io.tables.leftovers import with_leftovers_used
from obbtool.ops.rounding import in_precision
from obbtool.ops.tables import TableLike, check_is_table_like

# JOINED from io.units: Setting a table's unit, once, where its boxes come in.


def with_declared_unit(table: Detections, unit: Unit) -> Detections:
    """Pixels, normalised or not, are on no map, whatever system a tool has put on them."""
    if unit is Unit.METRES:
        return replace(table, unit=unit)
    columns = {key: column for key, column in table.extra_columns.items() if key != CRS_KEY}
    known = table.image_table.replace(crs={}) if table.image_table.crs else table.image_table
    return replace(table, unit=unit, extra_columns=columns, image_table=known)


def with_default_unit(table: Detections, options: ReadOptions) -> Detections:
    is_open = options.default_unit and table.unit.is_in_doubt
    return replace(table, unit=Unit(str(options.default_unit))) if is_open else table


def with_unit(table: Detections, options: ReadOptions) -> Detections:
    """From the option; else from the records' key or the format; else from what the boxes prove.

    The reader has left the format's unit in the table, or UNSTATED if the format can hold any.
    """
    column = table.extra_columns.get(UNIT_KEY)
    if stated := stated_values(column, Unit):
        rest = {key: own for key, own in table.extra_columns.items() if key != UNIT_KEY}
        table = replace(table, extra_columns=rest)
    if options.unit:
        return with_declared_unit(table, Unit(options.unit))
    if column is None or not stated:
        return with_default_unit(replace(table, unit=_unit_without_a_key(table, options)), options)

    parts = {unit: np.flatnonzero(column == unit.value) for unit in stated}
    if len(others := np.flatnonzero(column == UNSET)):
        unit = _unit_without_a_key(table[others], options)
        parts[unit] = np.union1d(parts.get(unit, others), others)
    if Unit.NORMALISED not in parts or parts.keys() <= {Unit.NORMALISED, Unit.UNSTATED, Unit.MAP}:
        return with_default_unit(replace(table, unit=common_unit(parts)), options)
    rows = parts.pop(Unit.NORMALISED)
    if not (options.image_size or options.images):
        raise ObbError(
            f"{table.origins.locate(rows[0])}: this box is normalised, but others in the input are "
            f"not. Pass {options.spell('image_size')} or {options.spell('images')} to scale it."
        )
    return replace(_scaled_in_part(table, rows, options), unit=common_unit(parts))


def _unit_without_a_key(table: Detections, options: ReadOptions) -> Unit:
    systems, codes = systems_by_row(table)
    if None not in systems:
        return Unit.MAP
    boxes = table if codes is None else table[codes == systems.index(None)]
    if table.unit is Unit.PIXELS:
        return unit_of_pixels(boxes.geometry, [boxes.origins.places, boxes.images], Unit.UNKNOWN)
    if table.unit is not Unit.NORMALISED:
        return proved_unit(boxes.geometry)
    for some in boxes.geometry[:1], boxes.geometry:
        if not len(some) or max_coordinates(some).min() <= TOO_FAR_FOR_NORMALISED:
            return Unit.NORMALISED
    raise ObbError(
        f"{table.origins.locate(0)}: this format's coordinates are normalised, but every box lies "
        f"far beyond 1. If they are pixels, pass {options.spell('unit', 'pixels')}."
    )


def _scaled_in_part(table: Detections, rows: Indices, options: ReadOptions) -> Detections:
    sized = replace(
        table[rows], image_table=ImageTable(sizes=known_sizes(table.images.table, options))
    )
    return replace(table, geometry=table.geometry.replace_rows(rows, in_pixels(sized).geometry))


# JOINED from io.shards: Several inputs that are meant as parts of one detector's output.


def warn_of_overlap(shards: Sequence[Detections]) -> None:
    """Parts are split by image or by class. Two that share both are likely two detectors."""
    homes: dict[tuple[object, object], tuple[Detections, int]] = {}
    for shard in shards:
        rows = np.unique(shard.labels.within(shard.images.codes), return_index=True)[1]
        for row, image, label in zip(rows, shard.images[rows], shard.labels[rows], strict=True):
            first, place = homes.setdefault((as_text(image), as_text(label)), (shard, row))
            if first is not shard and image is not None:
                compare = worded(command_line="obbtool compare", python="obbtool.compare")
                warn(
                    f"{first.origins.locate(place)} and {shard.origins.locate(row)} have the same "
                    f"class on the image {quoted(image)}, and are scored as one detector's. For "
                    f"two detectors, use `{compare}`."
                )
                return


# JOINED from io.reading: From paths to checked `Detections`.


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
) -> Detections:
    """Read detections or ground truth in any supported format.

    The format is recognised from the extension and the first record. The keywords say what a file
    cannot say itself.

    Parameters
    ----------
    path : path or list of paths
        A file, a folder, a zip, a data set's data.yaml or root, a run's folder, or "-" for standard
        input. A file may be gzipped. Several paths are read as one table.
    format : str, optional
        The format's name, such as "dota", "task1", "yolo" or "coco" (`--from`).
    box : {"hbox", "rbox", "quad", "poly", "box3d"}, optional
        The kind of box in a bare array. "quad" or "poly" also settles whether ten numbers on a line
        of ICDAR or YOLO text are four corners or five. "hbox" chooses the upright box of a COCO or
        KITTI file.
    columns : str or list of str, optional
        The order of the columns of a bare array or of text rows, such as "label,score,box". Single
        numbers may be named, as in "label,cx/W,cy/H,w/W,h/H,angle".
    angle : str, optional
        The unit and direction of rbox angles: "rad-cw" (the default), "rad-ccw", "deg-cw",
        "deg-ccw", or a tool's name such as "detectron2".
    classes : path, list of str or dict of int to str, optional
        The names of class indices: a file with one on each line, a data.yaml, or the names,
        which may be one text such as "car,ship".
    first_class_id : int, optional
        The number of the first class in the input, whose class numbers are then indices.
    fields : dict, optional
        Which field of a table, a JSON record or an XML element is what, such as {"score": "conf"}.
        A dotted name is nested. The key "_" takes a name, or a list of names, to pass over.
    image_size : (width, height), optional
        The size of every image. Normalised coordinates are scaled up to it.
    images : path, optional
        A folder of the image files, which gives each image's own size.
    precision : {"float16", "float32", "float64"}, optional
        Narrow the numbers first, to see what a device of that precision would.
    undo : str or list of str, optional
        Mistaken conventions to undo, as `evaluate` names them, such as "xy-swapped".
    recursive : bool, optional
        Read a folder's subfolders too, or leave them out. By default, one with boxes is an error.
    split : str, optional
        Which split of a data set to read, such as "val". The default is the only one on disk.
    layer : str, optional
        Which layer of a GeoPackage to read, if it has several.
    crs : str or int, optional
        The coordinate system of map coordinates, or of world files, that name none.
    to_crs : str or int, optional
        Move the boxes into this system, such as "EPSG:32632", or into their images' own pixels
        with "pixel". Pixels are placed by the georeferenced pictures of `images`.
    unit : {"pixels", "normalised", "metres"}, optional
        What the coordinates count, whatever the format or the numbers suggest.
    class_numbers : {"index", "id"}, optional
        Whether class numbers are positions in a list of classes, or COCO's category ids.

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
    options = read_options(
        format=format,
        box=box,
        columns=columns,
        angle=angle,
        classes=classes,
        first_class_id=first_class_id,
        fields=fields,
        image_size=image_size,
        images=images,
        precision=precision,
        undo=undo,
        recursive=recursive,
        split=split,
        layer=layer,
        crs=crs,
        to_crs=to_crs,
        unit=unit,
        class_numbers=class_numbers,
    )
    return read_sources([path] if isinstance(path, str | os.PathLike) else path, options)


def read_sources(sources: Sequence[FilePath | InputFile], options: ReadOptions) -> Detections:
    """Read and check all the sources, in order."""
    inputs = [_read_source(source, options, has_others=bool(sources[1:])) for source in sources]
    if options.are_shards and inputs[1:]:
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
    from obbtool.io.maps.placing import in_chosen_system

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
        from obbtool.io.selections import for_data_set

        options = for_data_set(selection.images, options)
    note_format(given.path or STDIN, None)  # A zip may hold more than its boxes.
    raw = raw_table(selection, format, options, given.name)
    table = _interpreted(raw, format, options)
    if selection.images or selection.classes:
        from obbtool.io.selections import with_data_set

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


class Source:
    """A table, or paths that have not been read yet, with the options that describe them."""

    def __init__(
        self, given: Detections | Sequence[FilePath | InputFile], options: ReadOptions
    ) -> None:
        self.given, self.options = given, options

    @classmethod
    def of(cls, value: TableLike | Source, options: ReadOptions | None = None) -> Source:
        if isinstance(value, Source):
            return value
        if isinstance(value, Detections):
            return cls(value, options or ReadOptions())
        check_is_table_like(value)
        paths = [value] if isinstance(value, str | os.PathLike) else value
        return cls(paths, options or ReadOptions())

    @property
    def paths(self) -> list[str]:
        """Empty for a table."""
        given = () if isinstance(self.given, Detections) else self.given
        return [path.name if isinstance(path, InputFile) else os.fspath(path) for path in given]

    def read(self) -> Detections:
        if not isinstance(self.given, Detections):
            return read_sources(self.given, self.options)
        for keyword in _FOR_FILES_ALONE:
            if getattr(self.options, keyword) is not None:
                raise ObbError(
                    f"{self.options.spell(keyword)} describes a file, but this input is a table. "
                    "Pass it to obbtool.read instead."
                )
        table = with_declared_classes(self.given, self.options)
        if self.options.unit:
            table = with_declared_unit(table, Unit(self.options.unit))
        table = with_default_unit(table, self.options)
        return with_classes_and_precision(with_sizes(table, self.options, {}), self.options)


def title_of(value: TableLike | Source) -> str:
    """What a report calls an input: its paths as they were given."""
    paths = [InputFile(path).name for path in Source.of(value).paths]
    more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    return ", ".join(paths[:3]) + more or "in memory"
