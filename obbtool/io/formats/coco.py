"""COCO: ground truth as one document, and results (mmrotate's among them) as a list."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, Struct

from obbtool.core.arrays import Flags
from obbtool.core.boxes import HBOX, KINDS, RBOX
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quoted
from obbtool.core.extras import passing_key
from obbtool.core.images import IMAGE_KEYS
from obbtool.core.names import Name, Origins
from obbtool.io.files import json_syntax
from obbtool.io.files.columns import Coded, Columns, as_coded, choose, columns_of, is_given
from obbtool.io.files.json import beyond, document, first_object, members, typed
from obbtool.io.files.source import InputFile
from obbtool.io.files.uniform import Objects, objects_in_array
from obbtool.io.formats import coco_documents
from obbtool.io.formats.base import Format, ReadOptions
from obbtool.io.formats.coco_shapes import take_shapes
from obbtool.io.tables import fact_keys, records
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.keys import (
    CROWD_KEY,
    IGNORE_KEY,
    Measures,
    has_fixed_angles,
    with_annotations,
)
from obbtool.io.tables.leftovers import with_unread

_NUMBERS = ("score", "area", "bbox", "obb")
_ABOUT_THE_SET = ("info", "licenses")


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
    categories: list[_Category] = []


class _Page(Struct):
    annotations: list[dict[str, Any]]


def recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    is_result = "image_id" in keys and not keys.isdisjoint(["bbox", "obb", "segmentation"])
    is_own = keys.isdisjoint(KINDS) or ("poly" in keys and keys.isdisjoint(["image", "label"]))
    return is_own and ("annotations" in keys or is_result)


def read(
    file: InputFile, options: ReadOptions, numbering: Numbering = Numbering.ID
) -> Iterator[Detections]:
    given, found = _scanned(file)
    given = given or document(file)
    if is_list := isinstance(given, list):
        given = _as_document(given, file)
    coco = typed(given, _Document, file.name)
    columns = found.columns if found else columns_of(coco.annotations)
    shapes = TableBuilder(file, "record" if is_list else "annotation", options)
    origins = shapes.origins(found.rows if found else len(coco.annotations))

    pages = coco.images if isinstance(coco.images, list) else [coco.images]  # SODA-A has one.
    names = shapes.images(
        (image.file_name or image.filename or image.id, image.width, image.height, image.id)
        for image in pages
    )
    images = {str(image.id): name for image, name in zip(pages, names, strict=True)}
    if len(images) < len(names):
        raise ObbError(f"{file.name}: two images have the same id. Give each its own.")
    if len(set(names)) < len(names):
        raise ObbError(f"{file.name}: two images have the same file_name. Give each its own.")
    used = as_coded(columns["category_id"]).values if "category_id" in columns else ()
    # A category whose name is its own id is a class index, and is kept as an integer.
    classes: dict[str, Name] = {
        str(c.id): c.id if str(c.name) == str(c.id) else str(c.name) for c in _classes(coco, used)
    }
    ids = {int(id): name for id, name in classes.items() if isinstance(name, str)}

    table = shapes.table(_rest(given), _annotations(columns, origins, images, classes, shapes))
    if options.box == HBOX.name:
        table = replace(table, geometry=table.geometry.map(lambda _, own: own.converted(HBOX)))
    # The writer has no place for these.
    is_a_scored_document = table.scores is not None and not is_list
    if is_a_scored_document or options.box or has_fixed_angles(table) is not None:
        file.is_read_whole = False
    is_like_mmrotate = "angle" in table.undecided and str in map(type, table.images.table)
    if classes or fact_keys.NUMBERING_KEY in table.extra_columns:
        known = ClassTable(ids)
    elif is_like_mmrotate and numbering is Numbering.ID:  # Its results look the same as others'.
        known = ClassTable(numbering=Numbering.ID_OR_INDEX)
    else:
        known = ClassTable(numbering=numbering)
    are_results = is_list and not images and numbering is Numbering.ID and not is_like_mmrotate
    yield replace(
        table,
        labels=table.labels.listing(classes.values()),
        class_table=known,
        undecided=table.undecided if are_results else {},
        image_table=table.image_table.replace(
            has_coco_ids=bool(images) and not is_list,
            fields=dict(zip(names, _pages(given), strict=True)),
            document={k: own for k, own in given.items() if k not in ("images", "annotations")},
        ),
    )


def _scanned(file: InputFile) -> tuple[Any, Objects | None]:
    """The document with only its first annotation, and all as columns, if they are alike."""

    def scan(text: bytes) -> Objects | None:
        return objects_in_array(text, (*_NUMBERS, "segmentation")) or objects_in_array(
            text, _NUMBERS
        )

    if file.head.startswith(b"["):
        found = scan(file.utf8())
        return (
            ([found.first], found) if found and "annotations" not in found.first else (None, None)
        )
    texts = members(file)
    if not (found := scan(texts.get("annotations", b""))):
        return None, None
    try:
        rest = {key: msgspec.json.decode(own) for key, own in texts.items() if key != "annotations"}
    except json_syntax.FAULTS:
        return None, None
    return rest | {"annotations": [found.first]}, found


def _annotations(
    columns: Columns,
    origins: Origins,
    images: dict[str, Name],
    classes: dict[str, Name],
    builder: TableBuilder,
) -> Detections:
    """The one interpreter of annotations. `images` and `classes` give the names of ids."""
    rest, count, options = dict(columns), len(origins.numbers), builder.options
    take = partial(records.take_typed, rest, origins)

    def named(key: str, kind: Any, known: dict[str, Name]) -> Coded:
        ids = take(key, kind, "text or a whole number")
        for code, id in enumerate(ids.values if known else ()):
            if id is not None and str(id) not in known:
                place = origins.locate(ids.first_row(code))
                raise ObbError(f"{place}: {key} {quoted(id)} is not listed. Add it.")
        return ids.mapped(lambda id: known.get(str(id), id)) if known else ids

    shapes = take_shapes(rest, origins, builder)
    own: Columns = {"image": named("image_id", int | str, images)}
    labels = take("category_name", str | None, "text").mapped(lambda name: name or None)
    if not (has_name := is_given(labels)).all():
        labels = choose(has_name, labels, named("category_id", int | str | None, classes))
    rest.pop("category_id", None)
    own["label"] = labels
    for role, (name, *_) in Fields.among(columns, options).roles.items():
        is_lacking = role == "score" or (role == "label" and not is_given(labels).any())
        if name in rest and role != "difficult" and (is_lacking or role in options.told_fields):
            own[role] = rest.pop(name)

    ids, areas = as_coded(rest.pop("id", Coded.repeated(UNSET, count))), rest.pop("area", None)
    if isinstance(areas, Coded) or (areas is not None and areas.ndim > 1):
        numbers = as_coded(areas).mapped(lambda own: own if type(own) in (int, float) else None)
        areas = records.single_numbers(numbers, "area", origins)[0]
    is_crowd, is_ignored = (
        take(key, bool | float | None, "0 or 1").where(bool) for key in (CROWD_KEY, IGNORE_KEY)
    )
    rest = {passing_key(key): column for key, column in rest.items()}
    rest |= _flags(
        is_crowd, is_ignored, as_coded(rest.get("difficult", Coded.repeated(UNSET, count)))
    )

    table = with_unread(records.table_of(shapes.parts, rest | own, origins), shapes.unread)
    measures = Measures(np.broadcast_to(np.nan, count) if areas is None else areas, shapes.bboxes)
    table = with_annotations(table, ids.as_array(), measures, shapes.modes)
    has_loose_angles = shapes.has_loose_angles and not options.angle
    return replace(table, undecided={"angle": ("bbox",)}) if has_loose_angles else table


def _flags(is_crowd: Flags, is_ignored: Flags, difficulty: Coded) -> Columns:
    """Every protocol but COCO's passes over a crowd, or an ignored object, as a difficult one."""
    if not (is_crowd.any() or is_ignored.any()):
        return {}
    levels, is_easy = difficulty.as_array(), ~difficulty.where(bool)
    levels[(is_crowd | is_ignored) & is_easy] = True
    flags = {CROWD_KEY: is_crowd, IGNORE_KEY: is_ignored & is_easy & ~is_crowd}
    columns: Columns = {
        key: Coded.each([1 if flag else UNSET for flag in own.tolist()])
        for key, own in flags.items()
    }
    return columns | {"difficult": Coded.each(levels.tolist())}


def _pages(given: dict[str, Any]) -> list[dict[str, Any]]:
    images = given.get("images", [])
    return images if isinstance(images, list) else [images]


def _classes(coco: _Document, used: Iterable[Any]) -> list[_Category]:
    """Roboflow's first category is only a heading for the others, which its YOLO export lacks."""
    if len(coco.categories) < 2:
        return coco.categories
    first, *others = coco.categories
    is_heading = (first.id, first.supercategory) == (0, "none") and all(
        own.supercategory == first.name for own in others
    )
    return others if is_heading and 0 not in used else coco.categories


def _rest(given: dict[str, Any]) -> dict[str, Any]:
    """Without annotations, the objects may lie within the images."""
    rest, images = beyond(given, _Document, *_ABOUT_THE_SET), given.get("images")
    if not given["annotations"] and isinstance(images, list):
        nested = ((key, own) for image in images for key, own in image.items() if own)
        rest["images"] = {key: own for key, own in nested if isinstance(own, list | dict)}
    return rest


def _as_document(items: list[Any], file: InputFile) -> dict[str, Any]:
    """From a list of results, or detectron2's list of images with their annotations."""
    if not (items and isinstance(items[0], dict) and "annotations" in items[0]):
        return {"annotations": items}
    pages, file.is_read_whole = typed(items, list[_Page], file.name), False
    return {
        "images": [{"id": number} | beyond(item, _Page, "id") for number, item in enumerate(items)],
        "annotations": [
            own | {"image_id": number}
            for number, page in enumerate(pages)
            for own in page.annotations
        ],
    }


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=coco_documents.encode,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    fact_keys=(fact_keys.UNIT_KEY, fact_keys.NUMBERING_KEY, fact_keys.IGNORED_KEY),
    numbering=Numbering.ID,
    numbers_classes=True,
    can_rewrite=True,
    warn_of_losses=coco_documents.warn_of_losses,
)
MMROTATE = Format(recognises=recognises, read=partial(read, numbering=Numbering.INDEX))
BBOX5 = FORMAT.replace(
    encode=partial(coco_documents.encode, bbox5=True),
    kind=RBOX,
    holds_angles=True,
)
