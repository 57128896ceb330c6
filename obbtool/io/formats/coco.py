"""COCO: ground truth is one JSON document, and results are a JSON list of annotations.

COCO has no standard for rotated boxes, so tools differ. They give an `obb`, a `bbox` of five
numbers (detectron2, mmrotate), a `poly`, a `segmentation`, or a `bbox` with a rotation (CVAT).
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, Struct
from numpy.typing import NDArray

from obbtool.core import progress
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.boxes import HBOX, KINDS, QUAD, RBOX, Boxes
from obbtool.core.class_numbers import name_classes
from obbtool.core.classes import ClassTable, Numbering, name_normaliser
from obbtool.core.detections import Detections, as_objects, rename_images, to_extra_key
from obbtool.core.errors import ObbError, option_name, plural, quote, quote_list, warn
from obbtool.core.images import IMAGE_KEYS, SIZE_KEY, as_size, image_size_advice
from obbtool.core.names import Name, Origins, text_or_default
from obbtool.io.classes import category_ids
from obbtool.io.files import json
from obbtool.io.files.columns import (
    Coded,
    Column,
    Columns,
    as_coded,
    as_values,
    choose,
    columns_of,
    is_given,
    reshape,
    shapes_of,
    take_rows,
)
from obbtool.io.files.json import (
    beyond,
    convert_value,
    document,
    encode_items,
    first_object,
    members,
)
from obbtool.io.files.scanning import Objects, objects_in_array
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, records
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.coco_annotations import (
    ROTATED_MODE,
    AreasAndBboxes,
    as_xywh,
    has_fixed_angles,
    image_ids,
    stated_areas_and_bboxes,
    unique_annotation_ids,
    with_annotations,
)
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.keys import (
    COCO_CROWD_KEY,
    COCO_IGNORE_KEY,
    IGNORED_FIELDS_KEY,
    NUMBERING_KEY,
    UNIT_KEY,
)
from obbtool.io.tables.leftovers import with_unread_fields
from obbtool.io.tables.records import BoxParts, NumberLists

_NUMERIC_KEYS = ("score", "area", "bbox", "obb", "poly", "segmentation")
_RESERVED_KEYS = {
    *("id", "image_id", "category_id", "category_name"),
    *("bbox", "bbox_mode", "obb", "segmentation", "area"),
}
_XYXY, _XYWH = 0, 1
_BBOX_MODES = {"XYXY_ABS": _XYXY, "XYWH_ABS": _XYWH, "XYWHA_ABS": ROTATED_MODE}
"""detectron2's values of `bbox_mode`."""
_MASK = "mask or polygon in several parts (the annotation's bbox is read instead)"
_SODA_REGION_ID, _SODA_REGION_NAME = "9", "ignore"


class _Image(Struct):
    id: int | str
    file_name: str | None = None
    filename: str | None = None
    width: Any = None
    height: Any = None


class _Category(Struct):
    id: int
    name: str | int
    supercategory: Any = None


class _Document(Struct):
    annotations: list[dict[str, Any]]
    images: list[_Image] | _Image = []
    """A SODA-A file has one image, which is not in a list."""
    categories: list[_Category] = []


class _Detectron2Image(Struct):
    annotations: list[dict[str, Any]]


def _recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    is_result = "image_id" in keys and not keys.isdisjoint(["bbox", "obb", "segmentation"])
    # obbtool's records have a key such as `rbox`. COCO annotations may have `poly` too.
    is_coco_poly = "poly" in keys and keys.isdisjoint(["image", "label"])
    return (keys.isdisjoint(KINDS) or is_coco_poly) and ("annotations" in keys or is_result)


def _recognises_soda(file: InputFile) -> bool:
    content = first_object(file)
    return isinstance(content.get("images"), dict) and "annotations" in content


# Reading the document


def _read(
    file: InputFile,
    options: ReadOptions,
    numbering: Numbering = Numbering.ID,
    skips_regions: bool = False,
) -> Iterator[Detections]:
    content, scanned = _scan(file) or (document(file), None)
    if is_list := isinstance(content, list):
        content = _list_to_document(content, file)
    coco = convert_value(content, _Document, file.name)
    columns = scanned.columns if scanned else columns_of(coco.annotations)
    builder = TableBuilder(file, "record" if is_list else "annotation", options)
    origins = builder.origins(scanned.rows if scanned else len(coco.annotations))
    images = _declare_images(_as_list(coco.images), builder)
    used_ids = as_coded(columns["category_id"]).values if "category_id" in columns else ()
    classes = _class_names(coco.categories, used_ids)
    if skips_regions and classes.get(_SODA_REGION_ID) == _SODA_REGION_NAME:
        del classes[_SODA_REGION_ID]
        categories = [c for c in content["categories"] if str(c["id"]) != _SODA_REGION_ID]
        content = content | {"categories": categories}
        columns, origins = _without_regions(columns, origins, builder)

    table = builder.table(
        _unknown_members(content), _read_annotations(columns, origins, images, classes, builder)
    )
    if options.box == HBOX.name:
        table = replace(table, geometry=table.geometry.map(lambda _, boxes: boxes.convert(HBOX)))
    # Writing would not give these files back, so they may not be replaced in place.
    is_document_with_scores = table.scores is not None and not is_list
    if is_document_with_scores or options.box or has_fixed_angles(table) is not None:
        file.is_read_whole = False

    # mmrotate's results look like any others, but their category ids are class indices.
    may_be_mmrotate = "angle" in table.undecided and str in map(type, table.images.table)
    if classes or NUMBERING_KEY in table.extra_columns:
        class_table = ClassTable({int(id): n for id, n in classes.items() if isinstance(n, str)})
    elif may_be_mmrotate and numbering is Numbering.ID:
        class_table = ClassTable(numbering=Numbering.ID_OR_INDEX)
    else:
        class_table = ClassTable(numbering=numbering)
    are_results = is_list and not images and numbering is Numbering.ID and not may_be_mmrotate
    yield replace(
        table,
        labels=table.labels.with_names_first(classes.values()),
        class_table=class_table,
        undecided=table.undecided if are_results else {},
        image_table=table.image_table.replace(
            has_coco_ids=bool(images) and not is_list,
            fields=dict(zip(images.values(), _as_list(content.get("images", [])), strict=True)),
            document={k: v for k, v in content.items() if k not in ("images", "annotations")},
        ),
    )


def _without_regions(
    columns: Columns, origins: Origins, builder: TableBuilder
) -> tuple[Columns, Origins]:
    """Drop the regions that SODA-A leaves unlabelled, as its own scripts do before scoring."""
    ids = as_coded(columns.get("category_id", Coded.repeated(UNSET, len(origins.numbers))))
    if not (is_region := ids.where(lambda id: str(id) == _SODA_REGION_ID)).any():
        return columns, origins
    # The text is the same for every file, so a folder gives one warning.
    warn(
        f"skipped SODA-A's category {quote(_SODA_REGION_NAME)}, which marks regions and not "
        f"objects. To read it as a class, pass {builder.options.spell('format', 'coco')}."
    )
    builder.file.is_read_whole = False
    rows = np.flatnonzero(~is_region)
    return {key: take_rows(column, rows) for key, column in columns.items()}, origins[rows]


def _scan(file: InputFile) -> tuple[Any, Objects] | None:
    """The document with an empty object in place of its annotations, and those as columns.

    None if the file needs the general parser.
    """
    if file.head.startswith(b"["):
        if "annotations" in first_object(file):  # detectron2 lists images, not results.
            return None
        return ([{}], found) if (found := objects_in_array(file, _NUMERIC_KEYS)) else None
    texts = members(file)
    if not (found := objects_in_array(texts.get("annotations", memoryview(b"")), _NUMERIC_KEYS)):
        return None
    try:
        rest = {k: msgspec.json.decode(text) for k, text in texts.items() if k != "annotations"}
    except json.FAULTS:
        return None
    file.release()
    return rest | {"annotations": [{}]}, found


def _list_to_document(items: list[Any], file: InputFile) -> dict[str, Any]:
    """Convert a list of results, or detectron2's list of images with their annotations."""
    if not (items and isinstance(items[0], dict) and "annotations" in items[0]):
        return {"annotations": items}
    images = convert_value(items, list[_Detectron2Image], file.name)
    file.is_read_whole = False
    return {
        "images": [
            {"id": id} | beyond(item, _Detectron2Image, "id") for id, item in enumerate(items)
        ],
        "annotations": [
            annotation | {"image_id": id}
            for id, image in enumerate(images)
            for annotation in image.annotations
        ],
    }


def _as_list(images: Any) -> list[Any]:
    return images if isinstance(images, list) else [images]


def _declare_images(images: list[_Image], builder: TableBuilder) -> dict[str, Name]:
    """Declare the images to the builder, and return the name for each image id."""
    names = builder.declare_images(
        (image.file_name or image.filename or image.id, image.width, image.height, image.id)
        for image in images
    )
    names_by_id = {str(image.id): name for image, name in zip(images, names, strict=True)}
    for key, distinct in ("id", names_by_id), ("file_name", set(names)):
        if len(distinct) < len(names):
            raise ObbError(
                f"{builder.file.name}: two images have the same {key}. Give each image a different "
                f"{key}."
            )
    return names_by_id


def _class_names(categories: list[_Category], used_ids: Iterable[Any]) -> dict[str, Name]:
    """The class for each category id. A category that is named after its id stays an integer."""
    if len(categories) > 1:
        # Roboflow's first category is only a heading for the others. Its YOLO export leaves it out.
        first, *others = categories
        is_parent = all(category.supercategory == first.name for category in others)
        if (first.id, first.supercategory) == (0, "none") and is_parent and 0 not in used_ids:
            categories = others
    return {str(c.id): c.id if str(c.name) == str(c.id) else str(c.name) for c in categories}


def _unknown_members(content: dict[str, Any]) -> dict[str, Any]:
    """The parts of the document that are not read, and so could hide boxes."""
    rest, images = beyond(content, _Document, "info", "licenses"), content.get("images")
    if not content["annotations"] and isinstance(images, list):
        # Without annotations, the objects may be nested in the images.
        rest["images"] = {
            key: value
            for image in images
            for key, value in image.items()
            if value and isinstance(value, list | dict)
        }
    return rest


def _read_annotations(
    columns: Columns,
    origins: Origins,
    images: dict[str, Name],
    classes: dict[str, Name],
    builder: TableBuilder,
) -> Detections:
    """Convert the annotations to a table. `images` and `classes` give the name for each id."""
    rest, count, options = dict(columns), len(origins.numbers), builder.options
    take = partial(records.take_typed, rest, origins)
    absent = Coded.repeated(UNSET, count)

    def take_names(key: str, id_type: Any, names: dict[str, Name]) -> Coded:
        ids = take(key, id_type, "text or a whole number")
        if not names:
            return ids
        for code, id in enumerate(ids.values):
            if id is not None and str(id) not in names:
                place = origins.locate(ids.first_row(code))
                raise ObbError(
                    f"{place}: {key} {quote(id)} is not in the file's list of "
                    f"{'images' if key == 'image_id' else 'categories'}. Add it to that list."
                )
        return ids.map_values(lambda id: names.get(str(id), id))

    shapes = _take_shapes(rest, origins, builder)
    role_columns: Columns = {"image": take_names("image_id", int | str, images)}
    labels = take("category_name", str | None, "text").map_values(lambda name: name or None)
    if not (has_name := is_given(labels)).all():
        labels = choose(has_name, labels, take_names("category_id", int | str | None, classes))
    rest.pop("category_id", None)
    role_columns["label"] = labels
    for role, (name, *_) in Fields.among(columns, options).roles.items():
        is_missing = role == "score" or (role == "label" and not is_given(labels).any())
        if name in rest and role != "difficult" and (is_missing or role in options.named_fields):
            role_columns[role] = rest.pop(name)

    ids = as_values(rest.pop("id")) if "id" in rest else np.broadcast_to(np.array(UNSET), count)
    areas: Column = rest.pop("area") if "area" in rest else np.broadcast_to(np.nan, count)
    if isinstance(areas, Coded) or areas.ndim > 1:
        numbers = as_coded(areas).map_values(
            lambda area: area if type(area) in (int, float) else None
        )
        areas = records.parse_numbers(numbers, "area", origins)[0]
    is_crowd = take(COCO_CROWD_KEY, bool | float | None, "0 or 1").where(bool)
    is_ignored = take(COCO_IGNORE_KEY, bool | float | None, "0 or 1").where(bool)
    rest = {to_extra_key(key): column for key, column in rest.items()}
    if is_crowd.any() or is_ignored.any():
        rest |= _flag_columns(is_crowd, is_ignored, as_coded(rest.get("difficult", absent)))

    table = with_unread_fields(
        records.build_table(shapes.parts, rest | role_columns, origins), shapes.unread
    )
    table = with_annotations(table, ids, AreasAndBboxes(areas, shapes.bboxes), shapes.modes)
    if shapes.has_unstated_convention and not options.angle:
        return replace(table, undecided={"angle": ("bbox",)})
    return table


def _flag_columns(is_crowd: Mask, is_ignored: Mask, difficulty: Coded) -> Columns:
    """Mark crowds and ignored objects as difficult, so that other protocols ignore them too."""
    levels, is_easy = difficulty.as_array(), ~difficulty.where(bool)
    levels[(is_crowd | is_ignored) & is_easy] = True
    flags_by_key = {COCO_CROWD_KEY: is_crowd, COCO_IGNORE_KEY: is_ignored & is_easy & ~is_crowd}
    columns: Columns = {
        key: Coded.each([1 if flag else UNSET for flag in flags.tolist()])
        for key, flags in flags_by_key.items()
    }
    return columns | {"difficult": Coded.each(levels.tolist())}


# Reading the shapes


class _Shapes(NamedTuple):
    parts: BoxParts
    bboxes: Floats
    """x, y, w and h, or NaN where an annotation has no axis-aligned bbox."""
    modes: Floats | None
    """The `bbox_mode` of each box whose angle convention the file fixes, and otherwise NaN."""
    unread: dict[str, NDArray[Any]]
    """The polygons of the annotations that were read as rboxes."""
    has_unstated_convention: bool
    """Whether a bbox of five numbers was read without a `bbox_mode` that explains its angle."""


def _take_shapes(columns: Columns, origins: Origins, builder: TableBuilder) -> _Shapes:
    """Remove the shape keys from the columns, and choose each annotation's most exact shape.

    The order is `obb`, a `bbox` of five numbers, `poly`, `segmentation`, and then any other `bbox`.
    """
    count, parts = len(origins.numbers), BoxParts()
    needs_shape, fixed_modes = np.ones(count, bool), np.full(count, np.nan, np.float16)

    def parse(key: str, column: Column | None) -> NumberLists:
        if column is None:
            return []
        return records.parse_number_lists(column, key, "a list of numbers", origins, True)

    def remaining(key: str, width: int | None = None) -> NumberLists:
        """The key's values in the annotations that have no shape yet."""
        return [
            (rows, numbers) if flags.all() else (rows[flags], numbers[flags])
            for rows, numbers in lists[key]
            if numbers.size and width in (None, numbers.shape[1])
            if (flags := needs_shape[rows]).any()
        ]

    def accept(boxes: BoxParts) -> None:
        parts.extend(boxes)
        for rows, _ in boxes:
            needs_shape[rows] = False

    segmentations, is_mask = _single_polygons(columns.pop("segmentation", None), origins)
    lists = {key: parse(key, columns.pop(key, None)) for key in ("obb", "bbox", "poly")}
    lists["segmentation"] = parse("segmentation", segmentations)
    modes = _parse_modes(columns.pop("bbox_mode", Coded.repeated(None, count)), origins)
    bboxes = _xywh_bboxes(lists["bbox"], modes, count)

    # With box="hbox", an annotation that has an axis-aligned bbox skips the more exact shapes.
    wants_bboxes = builder.options.box == HBOX.name
    prefers_bbox = ~np.isnan(bboxes[:, 0]) & wants_bboxes
    needs_shape &= ~prefers_bbox

    for rows, numbers in remaining("obb"):
        rboxes = records.parse_boxes(numbers, RBOX, origins[rows])
        accept([(rows[subset], boxes) for subset, boxes in rboxes])
    has_unstated_convention = False
    for rows, numbers in remaining("bbox", 5):
        in_degrees = modes.where(lambda mode: mode == ROTATED_MODE)[rows]
        numbers[in_degrees, 4] = np.radians(np.fmod(0 - numbers[in_degrees, 4], 360))
        fixed_modes[rows[in_degrees]] = ROTATED_MODE
        has_unstated_convention = not in_degrees.all()
        accept([(rows, Boxes(numbers, RBOX))])
    rbox_rows = np.flatnonzero(~needs_shape & ~prefers_bbox)

    accept(records.build_polygons(remaining("poly"), origins))
    accept(records.build_polygons(remaining("segmentation"), origins))
    accept([(rows, Boxes(numbers, QUAD)) for rows, numbers in remaining("bbox", 8)])
    for rows, _ in remaining("segmentation"):  # These have fewer than three points.
        is_mask[rows] = True
    builder.skip(_MASK, 0 if wants_bboxes else int((is_mask & needs_shape).sum()))
    builder.file.is_read_whole &= not (is_mask.any() or lists["poly"])

    needs_shape |= prefers_bbox
    if (has_no_shape := needs_shape & np.isnan(bboxes[:, 0])).any():
        raise _bbox_error(int(has_no_shape.argmax()), lists["bbox"], modes, origins)
    rows, degrees = _take_cvat_rotations(columns, needs_shape, origins)
    if len(rows):
        sides, angles = bboxes[rows, 2:], np.radians(np.fmod(degrees, 360))
        centres = bboxes[rows, :2] + sides / 2
        accept([(rows, Boxes(np.column_stack([centres, sides, angles]), RBOX))])
        bboxes[rows], fixed_modes[rows] = np.nan, _XYWH
    for rows, numbers in remaining("bbox", 4):
        is_xywh = modes.where(lambda mode: mode != _XYXY)[rows]
        corners = numbers.copy()
        with np.errstate(over="ignore"):
            starts, ends = corners.view(np.complex128).T  # This adds x and y in one pass.
            ends += starts if is_xywh.all() else np.where(is_xywh, starts, 0)
        accept([(rows, Boxes(corners, HBOX))])

    unread_keys = ("poly", "segmentation") if len(rbox_rows) and not wants_bboxes else ()
    unread = {key: _as_column(lists[key], rbox_rows, count) for key in unread_keys if lists[key]}
    if unread and any(numbers.shape[1] != 8 for _, numbers in lists["segmentation"]):
        builder.file.is_read_whole = False
    any_fixed_modes = None if np.isnan(fixed_modes).all() else fixed_modes.astype(np.float64)
    return _Shapes(parts, bboxes, any_fixed_modes, unread, has_unstated_convention)


def _single_polygons(column: Column | None, origins: Origins) -> tuple[Column | None, Mask]:
    """The segmentations that are a single polygon, and which rows have a mask or several parts."""
    if column is None:
        return None, np.zeros(len(origins.numbers), bool)
    if not isinstance(column, Coded) and (column.ndim == 2 or column.shape[1:-1] == (1,)):
        return column.reshape(len(column), -1), np.zeros(len(column), bool)

    def single_polygon(value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], list):
            if len(value) == 1:
                return value[0]
            are_points = all(isinstance(point, list) and len(point) == 2 for point in value)
            return value if are_points else None
        return None if isinstance(value, dict) or value is UNSET else value

    segmentations = as_coded(column)
    polygons = reshape(segmentations, single_polygon)
    is_dropped = shapes_of(polygons).where(lambda value: value is None)
    return polygons, shapes_of(segmentations).where(bool) & is_dropped


def _parse_modes(column: Column, origins: Origins) -> Coded:
    """Each `bbox_mode` as a number. A file may also spell it out, as in "BoxMode.XYXY_ABS"."""
    modes = records.typed_column(column, int | str | None, "bbox_mode", "a number", origins)
    return modes.map_values(lambda mode: _BBOX_MODES.get(str(mode).removeprefix("BoxMode."), mode))


def _xywh_bboxes(lists: NumberLists, modes: Coded, count: int) -> Floats:
    """Each axis-aligned bbox as x, y, w, h, and NaN where an annotation has none."""
    has_other_modes = set(modes.values) - {None, _XYWH}
    if lists and lists[0][1].shape == (count, 4) and not has_other_modes:
        return lists[0][1]
    bboxes = np.full((count, 4), np.nan)
    for rows, numbers in lists:
        if numbers.shape[1] == 4:
            bboxes[rows] = numbers
    if has_other_modes:
        is_xyxy = modes.where(lambda mode: mode == _XYXY)
        bboxes[is_xyxy, 2:] -= bboxes[is_xyxy, :2]
        bboxes[modes.where(lambda mode: mode not in (None, _XYXY, _XYWH))] = np.nan
    return bboxes


def _bbox_error(row: int, bboxes: NumberLists, modes: Coded, origins: Origins) -> ObbError:
    """The error for an annotation that has no usable shape."""
    width = next((numbers.shape[1] for rows, numbers in bboxes if row in rows), 0)
    if width != 4:
        return ObbError(
            f"{origins.locate(row)}: bbox has {plural(width, 'number')}. It must have 4 (x, y, w, "
            "h) or 5 (cx, cy, w, h, angle). Correct the bbox, or give one polygon in the field "
            "'segmentation'."
        )
    return ObbError(
        f"{origins.locate(row)}: bbox_mode is {quote(modes.as_array()[row])}, but for a bbox of "
        f"four numbers the mode must be {_XYXY} (x1, y1, x2, y2) or {_XYWH} (x, y, w, h). Correct "
        "it."
    )


def _take_cvat_rotations(
    columns: Columns, has_only_bbox: Mask, origins: Origins
) -> tuple[Indices, Floats]:
    """Remove `attributes.rotation` where it turns a bbox. Returns rows and clockwise degrees."""
    degrees: Floats = np.empty(0)
    if not isinstance(attributes := columns.get("attributes"), Coded):
        return np.empty(0, np.int64), degrees
    is_rotated = attributes.where(lambda value: isinstance(value, dict) and value.get("rotation"))
    if len(rows := np.flatnonzero(is_rotated & has_only_bbox)):
        values = attributes.as_array()
        rotations = Coded.each([value["rotation"] for value in values[rows]])
        degrees = records.parse_numbers(rotations, "attributes.rotation", origins[rows])[0]
        for row in rows.tolist():
            values[row] = {key: value for key, value in values[row].items() if key != "rotation"}
        columns["attributes"] = Coded.each(values.tolist())
    return rows[degrees != 0], degrees[degrees != 0]


def _as_column(lists: NumberLists, wanted_rows: Indices, count: int) -> NDArray[Any]:
    """The lists as one column of `count` rows, which has values only in the wanted rows."""
    if len(lists[0][0]) == len(wanted_rows) == count:
        return lists[0][1]
    column = np.full(count, UNSET, object)
    for rows, numbers in lists:
        is_wanted = np.isin(rows, wanted_rows)
        column[rows[is_wanted]] = as_objects(numbers[is_wanted])
    return column


# Writing


def with_coco_ids(truth: Detections, table: Detections) -> Detections:
    """Prepare a table to be written with the image ids and category ids of a COCO ground truth."""
    from obbtool.core.grouping import match_image_names

    ids = image_ids(truth)
    if not ids:
        raise ObbError(
            f"the file given to {option_name('like')} is not COCO ground truth: it lists no images "
            "with ids. Convert your ground truth to COCO, and pass the result to that option."
        )
    categories = dict(truth.class_table.ids)
    categories |= {name: str(name) for name in truth.labels.table if isinstance(name, int)}
    table = name_classes(match_image_names(truth, table), table.class_table.listed, truth)
    images, classes = {str(name): id for name, id in ids.items()}, set(categories.values())
    labels = table.labels.as_text().rename(name_normaliser(categories.values()))
    if len(classes) == 1:
        labels = labels.rename(lambda name: next(iter(classes)) if name is None else name)
    for role, names, known in ("image", table.images, images), ("class", labels, classes):
        if unknown := [name for name in names.used() if name not in known]:
            raise ObbError(
                f"{table.origins.locate(names.first_row(unknown[0]))}: the ground truth has no id "
                f"for {plural(len(unknown), role)}: {quote_list(unknown)}. The ground truth has "
                f"{quote_list(known, 3)}. Use the same names as the ground truth, or remove those "
                "boxes."
            )
    # The unknown names that remain have no boxes. Merging them into a known name removes them.
    labels = labels.rename(lambda name: name if name in classes else next(iter(classes)))
    table = rename_images(table, lambda name: name if name in images else next(iter(images)))
    aliases: dict[Name, Name] = {id: name for name, id in images.items()}
    return replace(
        table,
        labels=labels,
        class_table=ClassTable(categories),
        image_table=table.image_table.replace(aliases=aliases, has_coco_ids=True),
    )


def _encode(detections: Detections, bbox5: bool = False) -> Iterator[bytes]:
    """Write a list of results if there are scores, and otherwise a ground truth document."""
    class_ids, ids = category_ids(detections), image_ids(detections)
    if detections.scores is not None:
        ids = ids if detections.image_table.has_coco_ids else {}
        yield from encode_items(_annotation_entries(detections, ids, class_ids, bbox5))
        return
    ids = ids or {name: id for id, name in enumerate(detections.images.table, 1)}
    heading = {
        "info": {},  # Some versions of pycocotools fail on a document without it.
        **detections.image_table.document,
        "images": _image_entries(detections, ids),
        "categories": _category_entries(detections, class_ids),
    }
    yield msgspec.json.encode(heading)[:-1] + b',"annotations":'
    yield from encode_items(_annotation_entries(detections, ids, class_ids, bbox5))
    yield b"}\n"


def _image_entries(detections: Detections, ids: Mapping[Name, Name]) -> list[dict[str, Any]]:
    known = detections.image_table
    entries = [
        dict(known.fields.get(name, {}) if known.has_coco_ids else {})
        | {"id": ids[name], "file_name": known.files.get(name, str(name or 0))}
        | dict(zip(("width", "height"), map(round, known.sizes.get(name, ())), strict=False))
        for name in detections.images.table
    ]
    if not all("width" in entry for entry in entries):
        progress.note(f"Some images have no width and height. {image_size_advice()}")
    return entries


def _category_entries(detections: Detections, class_ids: dict[Name, int]) -> list[dict[str, Any]]:
    """Categories that were read from COCO keep their other fields, unless the ids have changed."""
    names = {id: text_or_default(n) for n, id in reversed(class_ids.items())}
    as_read = detections.image_table.document.get("categories", ())
    kept = {int(category["id"]): category for category in as_read}
    if any(id in kept and str(kept[id]["name"]) != name for id, name in names.items()):
        kept = {}
    added = [{"id": id, "name": name} for id, name in sorted(names.items()) if id not in kept]
    return [*kept.values(), *added]


def _annotation_entries(
    detections: Detections, images: Mapping[Name, Name], classes: dict[Name, int], bbox5: bool
) -> Iterator[list[Any]]:
    """Yield the annotations in batches. `images` and `classes` give the id for each name."""
    ids = iter(unique_annotation_ids(detections) or range(1, len(detections) + 1))
    id_by_code = np.array([images.get(n, n or 0) for n in detections.images.table], object)
    for batch in batches(detections):
        rest, labels = export.columns_beside_boxes(batch), batch.labels.tolist()
        for key in "image", "label", "bbox_mode":
            rest.pop(key, None)
        columns = {
            "image_id": id_by_code[batch.images.codes].tolist(),
            "category_id": list(map(classes.__getitem__, labels)),
        }
        for key in COCO_CROWD_KEY, COCO_IGNORE_KEY:
            if key in rest and "difficult" in rest:  # Either flag implies it.
                pairs = zip(rest[key], rest["difficult"], strict=True)
                rest["difficult"] = [UNSET if flag else level for flag, level in pairs]
        if detections.scores is None:
            crowds = [1 if flag else 0 for flag in rest.pop(COCO_CROWD_KEY, [0] * len(batch))]
            columns = {"id": list(islice(ids, len(batch))), **columns, COCO_CROWD_KEY: crowds}
            if SIZE_KEY in rest:
                rest[SIZE_KEY] = _unlisted_sizes(batch, rest[SIZE_KEY])
        else:  # A list of results has no list of categories.
            columns["category_name"] = [n if isinstance(n, str) else UNSET for n in labels]
        yield export.to_structs([*(columns | _shape_fields(batch, bbox5)).items(), *rest.items()])


def _unlisted_sizes(table: Detections, sizes: list[Any]) -> list[Any]:
    """Each box's image size, or UNSET if the list of images has that size."""
    listed = map(table.image_table.sizes.get, table.images.tolist())
    return [
        UNSET if known and (size == [*known] or as_size(size) == known) else size
        for size, known in zip(sizes, listed, strict=True)
    ]


def _shape_fields(table: Detections, bbox5: bool) -> dict[str, list[Any]]:
    """The keys that describe each box's shape. An area or a bbox that was read is kept."""
    fields: dict[str, list[Any]] = {}
    areas, bboxes = stated_areas_and_bboxes(table)
    for rows, boxes in table.geometry.by_kind():
        columns = {"bbox": boxes.numbers} if bbox5 else _shape_columns(boxes, bboxes[rows])
        columns["area"] = np.where(np.isnan(areas[rows]), boxes.area(), areas[rows])
        for key, column in columns.items():
            # A segmentation is a list of polygons. Tuples are made faster than nested lists.
            values = list(zip(column.tolist())) if key == "segmentation" else column.tolist()
            export.fill_rows(fields, key, rows, values, len(table))
    return {key: fields[key] for key in ("bbox", "segmentation", "obb", "area") if key in fields}


def _shape_columns(boxes: Boxes, bboxes_as_read: Floats) -> dict[str, Any]:
    bboxes = as_xywh(boxes.bounding_boxes())
    if not (is_missing := np.isnan(bboxes_as_read)).all():
        bboxes = np.where(is_missing, bboxes, bboxes_as_read)
    columns = {"bbox": bboxes}
    if boxes.kind is not HBOX:
        columns["segmentation"] = boxes.corners()
    if boxes.kind is RBOX:
        columns["obb"] = boxes.numbers
    return columns


def _warn_of_losses(detections: Detections) -> None:
    if reserved := sorted(detections.extra_columns.keys() & _RESERVED_KEYS):
        warn(
            f"COCO uses {', '.join(map(quote, reserved))} for another purpose, so your values for "
            "these fields may be lost. Write JSON Lines to keep every field."
        )


FORMAT = Format(
    recognises=_recognises,
    read=_read,
    encode=_encode,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    fact_keys=(UNIT_KEY, NUMBERING_KEY, IGNORED_FIELDS_KEY),
    numbering=Numbering.ID,
    numbers_classes=True,
    can_rewrite=True,
    warn_of_losses=_warn_of_losses,
)
BBOX5 = FORMAT.replace(encode=partial(_encode, bbox5=True), kind=RBOX, holds_angles=True)
SODA = Format(recognises=_recognises_soda, read=partial(_read, skips_regions=True))
MMROTATE = Format(recognises=_recognises, read=partial(_read, numbering=Numbering.INDEX))
