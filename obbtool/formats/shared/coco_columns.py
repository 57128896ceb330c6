"""COCO's annotations by columns, where they all have the same keys, and none that is rare."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.arrays import Floats, Indices
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import HBOX, RBOX, Boxes
from obbtool.detections import Detections
from obbtool.files.uniform import Coded, Column, Objects, objects_in_array
from obbtool.formats.shared.annotations import CROWD_KEY, Measures, with_annotations
from obbtool.formats.shared.columnar import from_columns, is_flat, outlines, ragged_outlines
from obbtool.formats.shared.leftovers import compared
from obbtool.names import Origins

_NUMBERS = ("score", "area", "bbox", "obb")
_RARE = {"bbox_mode", "poly", "difficult"}
_OWN = {
    *_NUMBERS,
    "segmentation",
    "id",
    "image_id",
    "category_id",
    "category_name",
    CROWD_KEY,
    "ignore",
}
Unread = list[tuple[int, dict[str, Any]]]
"""Some rows, with their shapes that were not read."""


class Annotations(NamedTuple):
    table: Detections
    masks: int
    """How many have a segmentation that is no one polygon."""
    unread: Unread


def scanned(text: bytes) -> Objects | None:
    return objects_in_array(text, (*_NUMBERS, "segmentation")) or objects_in_array(text, _NUMBERS)


def read_columns(
    found: Objects,
    images: dict[str, Any],
    classes: dict[str, Any],
    origins: Origins,
    wants_bboxes: bool,
) -> Annotations | None:
    """None if any annotation needs a closer look. `images` and `classes` give the names of ids."""
    columns, nothing = found.columns, Coded([None], np.zeros(found.rows, np.int64))
    coded = {key: column for key, column in columns.items() if isinstance(column, Coded)}
    ids, crowds, ignored = (coded.get(key, nothing) for key in ("id", CROWD_KEY, "ignore"))
    image, label = (
        _named(coded.get("image_id", nothing), images),
        _named(coded.get("category_id", nothing), classes),
    )
    if not (image and label and _is_usual(found)) or None in image.values:
        return None
    label = coded.get("category_name", label)
    if "category_name" in coded and not all(type(own) is str and own for own in label.values):
        return None
    are_flags = all(own in (0, 1, None) for own in crowds.values) and all(
        own in (0, None) for own in ignored.values
    )
    if not (are_flags and (shapes := _shapes(found, wants_bboxes))):
        return None

    others = {key: column for key, column in columns.items() if key not in _OWN}
    others[CROWD_KEY] = crowds.mapped(lambda own: 1 if own else UNSET)
    others["difficult"] = crowds.mapped(lambda own: True if own else UNSET)
    own: dict[str, Column] = {"image": image, "label": label} | (
        {"score": columns["score"]} if "score" in columns else {}
    )
    if (table := from_columns(shapes.geometry, own, others, origins)) is None:
        return None
    bboxes, areas = _numbers(found, "bbox"), _numbers(found, "area")
    measures = Measures(
        np.broadcast_to(np.nan, found.rows) if areas is None else areas[:, 0],
        bboxes
        if bboxes is not None and bboxes.shape[1] == 4
        else np.broadcast_to(np.nan, (found.rows, 4)),
    )
    unread = [] if wants_bboxes else shapes.unread
    return Annotations(with_annotations(table, ids.as_array(), measures), shapes.masks, unread)


def _named(ids: Coded, known: dict[str, Any]) -> Coded | None:
    if not set(map(type, ids.values)) <= {int, str, type(None)}:
        return None
    if known and any(own is not None and str(own) not in known for own in ids.values):
        return None
    return ids.mapped(lambda own: known.get(str(own), own)) if known else ids


def _is_usual(found: Objects) -> bool:
    first, columns = found.first, found.columns
    if not _RARE.isdisjoint(first) or any(isinstance(columns.get(key), Coded) for key in _NUMBERS):
        return False
    attributes = columns.get("attributes")
    if isinstance(attributes, Coded) and any(
        isinstance(own, dict) and own.get("rotation") for own in attributes.values
    ):
        return False
    are_single = not any(isinstance(first.get(key), list) for key in ("score", "area"))
    return are_single and all(is_flat(first.get(key, [])) for key in ("bbox", "obb"))


def _numbers(found: Objects, key: str) -> Floats | None:
    column = found.columns.get(key)
    return None if isinstance(column, Coded) else column


class _Shapes(NamedTuple):
    geometry: BoxColumn
    unread: Unread
    masks: int = 0


def _shapes(found: Objects, wants_bboxes: bool) -> _Shapes | None:
    """Each annotation's most exact shape, unless its bbox is asked for."""
    bboxes, obbs, rings = (_numbers(found, key) for key in ("bbox", "obb", "segmentation"))
    rows, width = np.arange(found.rows), 0 if bboxes is None else bboxes.shape[1]
    ragged = column if isinstance(column := found.columns.get("segmentation"), Coded) else None
    given = found.first.get("segmentation")
    if rings is not None and not (
        is_flat(given) or (isinstance(given, list) and len(given) == 1 and is_flat(given[0]))
    ):
        return None

    def beside(having: Indices, **shapes: Floats | None) -> Unread:
        given = {key: own for key, own in shapes.items() if own is not None}
        sample = compared(having) if given else []
        return [(row, {key: own[row].tolist() for key, own in given.items()}) for row in sample]

    if (
        bboxes is not None
        and width == 4
        and (wants_bboxes or (obbs is None and given is None and not ragged))
    ):
        return (
            None
            if ragged and _checked(ragged) is None
            else _Shapes(BoxColumn(_upright(bboxes)), [])
        )
    if (rboxes := bboxes if obbs is None and width == 5 else obbs) is not None:
        others = beside(rows, bbox=None if rboxes is bboxes else bboxes, segmentation=rings)
        is_plain = rboxes.shape[1] == 5 and not (
            ragged and any(own not in (None, [], {}) for own in ragged.values)
        )
        return _Shapes(BoxColumn(Boxes(rboxes, RBOX)), others) if is_plain else None
    if rings is not None:
        parts = outlines(rows, rings)
        return (
            None if parts is None else _Shapes(BoxColumn.of_parts(parts), beside(rows, bbox=bboxes))
        )
    if not ragged or bboxes is None or width != 4 or (polygons := _checked(ragged)) is None:
        return None
    if any(isinstance(own, list) and own[1:] and len(own[0]) <= 2 for own in polygons):
        return None  # These are points, and not polygons.
    has_one = np.array(
        [isinstance(own, list) and len(own) == 1 and bool(own[0]) for own in polygons]
    )[ragged.codes]
    is_mask = (
        np.array([own not in (None, [], [[]], {}) for own in polygons])[ragged.codes] & ~has_one
    )
    if (
        parts := ragged_outlines(
            rows[has_one], [polygons[code][0] for code in ragged.codes[has_one].tolist()]
        )
    ) is None:
        return None
    parts.append((rows[~has_one], _upright(bboxes[~has_one])))
    return _Shapes(
        BoxColumn.of_parts(parts),
        beside(rows[has_one], bbox=bboxes),
        int(is_mask.sum()),
    )


def _checked(segmentations: Coded) -> list[Any] | None:
    """Each as a list of polygons, a mask or None; unless one is something else."""
    try:
        return msgspec.convert(
            segmentations.values, list[list[list[float]] | dict[str, Any] | None]
        )
    except msgspec.ValidationError:
        return None


def _upright(bboxes: Floats) -> Boxes:
    corners = bboxes.copy()
    with np.errstate(over="ignore"):
        corners[:, 2] += bboxes[:, 0]
        corners[:, 3] += bboxes[:, 1]
    return Boxes(corners, HBOX)
