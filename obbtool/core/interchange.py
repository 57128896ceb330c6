"""Conversion between `Detections` columns and the objects of Ultralytics and supervision."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from obbtool.core.arrays import Floats, to_numpy
from obbtool.core.boxes import HBOX, QUAD, Boxes, footprint_advice
from obbtool.core.errors import ObbError, plural, quote, quote_list, warn
from obbtool.core.images import image_stem
from obbtool.core.names import Name, as_name_list
from obbtool.core.optional import require

_TRACK_KEY, _CLASS_ID_KEY = "track_id", "class_id"
_CORNERS, _CLASS_NAME = "xyxyxyxy", "class_name"
"""Keys of supervision's `data`."""


def ultralytics_images(paths: Sequence[Any], names: Iterable[str | int] | None) -> list[Name]:
    """Return a distinct image name for each result: from `names`, or else from its path."""
    images = (
        [image_stem(str(path)) for path in paths]
        if names is None
        else as_name_list(names, "images")
    )
    if len(images) != len(paths):
        raise ObbError(f"images: give {plural(len(paths), 'name')}, one for each result.")
    if repeated := [name for name, count in Counter(images).items() if count > 1]:
        raise ObbError(
            f"several results have the image name {quote(repeated[0])}, as happens with the "
            "frames of a video. Give each result a unique name, for example with "
            "images=range(len(results))."
        )
    return list(images)


def ultralytics_columns(result: Any) -> dict[str, Any]:
    """Return the arguments of `Detections.from_arrays` for one Ultralytics result."""
    boxes = result.boxes if result.obb is None else result.obb
    if boxes is None:
        raise ObbError("these results hold no boxes. Use a model whose task is 'obb' or 'detect'.")
    if result.masks is not None or result.keypoints is not None:
        warn("the results' masks and keypoints were left out; only their boxes are read.")
    rows = to_numpy(boxes.data)  # The box, a track id if there is one, the score and the class.
    return {
        "boxes": rows[:, : 4 if result.obb is None else 5],
        "scores": rows[:, -2],
        "labels": [result.names[int(number)] for number in rows[:, -1]],
        "extras": {_TRACK_KEY: rows[:, -3].astype(int)} if boxes.is_track else {},
    }


def supervision_columns(detections: Any) -> dict[str, Any]:
    """Return the arguments of `Detections.from_arrays` for a `supervision.Detections`."""
    if detections.mask is not None:
        warn("the detections' masks were left out; only their boxes are read.")
    extras = dict(detections.data)
    boxes, names = extras.pop(_CORNERS, detections.xyxy), extras.pop(_CLASS_NAME, None)
    if names is not None and detections.class_id is not None:
        extras[_CLASS_ID_KEY] = detections.class_id
    if detections.tracker_id is not None:
        extras[_TRACK_KEY] = detections.tracker_id
    return {
        "boxes": boxes,
        "scores": detections.confidence,
        "labels": detections.class_id if names is None else names,
        "extras": extras,
    }


def as_supervision(
    boxes: Boxes,
    scores: Floats | None,
    labels: list[Name],
    extras: Mapping[str, Any],
    classes: Sequence[str],
) -> Any:
    """Build a `supervision.Detections`. `classes`, unless empty, gives each name its id."""
    supervision = require("supervision", "to_supervision")
    if boxes.kind.is_3d:
        raise ObbError(f"supervision has no 3D boxes. {footprint_advice()}")
    data = {key: np.array(column) for key, column in extras.items()}
    class_ids, track_ids = data.pop(_CLASS_ID_KEY, None), data.pop(_TRACK_KEY, None)
    if boxes.kind is not HBOX:
        if boxes.width > 8:
            warn("supervision has no polygons, so each became its minimum-area rectangle.")
        data[_CORNERS] = np.array(boxes.convert(QUAD).numbers).reshape(-1, 4, 2)
    if all(isinstance(label, int) for label in labels):
        class_ids = np.array(labels, int)
    elif any(label is not None for label in labels):
        data[_CLASS_NAME] = np.array([str(label) for label in labels])
        class_ids = _class_indices(data[_CLASS_NAME].tolist(), classes) if classes else class_ids
    return supervision.Detections(
        xyxy=boxes.convert(HBOX).numbers.copy(),
        confidence=None if scores is None else scores.copy(),
        class_id=class_ids,
        tracker_id=track_ids,
        data=data,
    )


def _class_indices(names: list[str], classes: Sequence[str]) -> Any:
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := sorted(set(names) - numbers.keys()):
        raise ObbError(
            f"`classes` does not list {quote_list(unknown)}. List every class of the table."
        )
    return np.array([numbers[name] for name in names])
