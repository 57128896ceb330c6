"""Load a detector's raw output, and parse its layout.

- deltas: regression deltas [B, N, 5] and scores [B, N, C], whole or by level.
- ultralytics: a raw head [B, 4 + C + 1, N] of cx, cy, w, h, a score for each class, and the angle.
- ultralytics-detect: a raw head [B, 4 + C, N] for hboxes. It is the same without the angle.
- end-to-end: [B, N, 7] of cx, cy, w, h, score, class and angle, from an Ultralytics model that was
  exported with NMS or that needs none. For hboxes it is [B, N, 6]: x1, y1, x2, y2, score and class.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arguments import is_path
from obbtool.core.arrays import Floats, as_array, to_numpy
from obbtool.core.boxes import FULL_TURN
from obbtool.core.errors import ObbError, OptionError, option, option_name, plural, quote_list
from obbtool.core.images import Size
from obbtool.core.names import as_name_list
from obbtool.core.units import Unit
from obbtool.io import arrays
from obbtool.io.arrays import Arrays
from obbtool.io.files.folders import folder_files
from obbtool.io.files.source import STDIN, InputFile
from obbtool.ops.anchor_grid import Level
from obbtool.workflows.decode.grid import check_input_size
from obbtool.workflows.decode.selection import PADDING, Head, could_be_probabilities

_ORIENTED, _DETECT = "ultralytics", "ultralytics-detect"
LAYOUTS = ("deltas", _ORIENTED, _DETECT, "end-to-end")
_EXTRAS = ("anchors", "images", "original_sizes")
"""The arrays that an NPZ file may hold in addition to the head's output."""
_DELTAS = re.compile(r"(?:deltas|bbox_preds?)[_.]?(\d{0,9})")
_SCORES = re.compile(r"(?:scores|cls_scores?)[_.]?(\d{0,9})")

_BOX_COLUMNS = {7: [0, 1, 2, 3, 6], 6: [0, 1, 2, 3]}
"""The columns of an end-to-end row that hold the box, by the length of the row."""
_SCORE, _CLASS = 4, 5
_MAX_CLASSES = 1 << 16
_END_TO_END = (
    "An end-to-end output has the shape [B, N, 7], and each row holds cx, cy, w, h, a score from "
    "0 to 1, a class index and an angle."
)


class Batch(NamedTuple):
    """One run of the network, whose arrays are loaded only when it is decoded."""

    name: str
    load: Callable[[], Arrays]
    stem: str | None = None
    """The prefix for its images' names, if the batch does not name them."""


class Export(NamedTuple):
    """What the options say about an Ultralytics model. None means that they say nothing."""

    layout: str | None
    has_logits: bool
    unit: str | None
    image_size: Size | None
    class_count: int | None


def list_batches(head: Any, scores: Any, needs_names: bool) -> list[Batch]:
    """One batch for arrays in memory, or one for each file that the paths stand for.

    Files give their names to their images. A single file does so only with `needs_names`.
    """
    if not is_path(head):
        key = "output" if scores is None else "deltas"
        values = dict(head) if isinstance(head, Mapping) else {key: head}
        if scores is not None:
            values["scores"] = scores
        return [Batch("head", partial(_load_values, "head", values))]
    paths = [InputFile(path) for path in (head if isinstance(head, list | tuple) else [head])]
    files = [file for path in paths for file in _list_files(path)]
    if scores is not None and len(files) > 1:
        raise OptionError(
            f"{option_name('scores')} works with only one file of deltas. For several files, save "
            "the deltas and their scores together in NPZ files."
        )
    has_names = needs_names or files != paths[:1]
    return [
        Batch(file.name, partial(_load_file, file, scores), file.stem if has_names else None)
        for file in files
    ]


def _list_files(given: InputFile) -> list[InputFile]:
    return folder_files(Path(given.name), {".npz"}, {".npy"}) if given.is_folder() else [given]


def _load_file(given: InputFile, scores: Any) -> Arrays:
    file = InputFile(given.path or STDIN)  # A new object, so its bytes are freed after this batch.
    if is_path(scores):
        return arrays.from_files(deltas=file, scores=InputFile(scores))
    if scores is not None:
        return _load_values(file.name, {"deltas": file.path or STDIN, "scores": scores})
    return arrays.read_archive(file) if arrays.is_archive(file) else arrays.from_files(output=file)


def _load_values(place: str, values: Mapping[str, Any]) -> Arrays:
    def load(name: str) -> NDArray[Any]:
        value = values[name]
        if name == "images":
            return np.array(as_name_list(value, name), object)
        if is_path(value):
            return arrays.read_array(InputFile(value))
        return to_numpy(as_array(value, name))

    return Arrays(place, {name: partial(load, name) for name in values})


def holds_deltas(contents: Arrays) -> bool:
    """Whether a batch holds deltas and scores, and not the single array of Ultralytics."""
    if len(_output_names(contents)) == 1 and not _level_names(contents, _DELTAS):
        return False
    return bool(_delta_and_score_names(contents))  # It raises an error if they are missing.


def single_array(contents: Arrays) -> NDArray[Any]:
    """The one output array of an Ultralytics model."""
    names = _output_names(contents)
    if len(names) != 1:
        raise ObbError(
            f"{contents.place}: the output of an Ultralytics model is one array, but this input "
            f"has the arrays {quote_list(names)}."
        )
    return contents.numbers(names[0])


def parse_ultralytics(given: Floats, place: str, export: Export) -> Head:
    """Parse a raw or an end-to-end export."""
    layout = export.layout
    output = given[None] if given.ndim == 2 else given
    subject = f"{place}: an array of shape {list(given.shape)}"
    is_end_to_end = _fits_end_to_end(output)
    is_raw = layout != "end-to-end" and _fits_raw(output, export)
    if is_end_to_end and is_raw and output[:, 4:-1].any():  # Scores of all 0 are only padding.
        if layout is None:
            raise ObbError(
                f"{subject} can be read in two ways. If it is the raw output of a head, of shape "
                f"[B, 4 + C + 1, N], pass {option('layout', 'ultralytics')}. If each row is a "
                f"detection, pass {option('layout', 'end-to-end')}."
            )
        is_end_to_end = False
    if is_end_to_end:
        return _parse_end_to_end(output, subject, place, export.unit)
    if is_raw:
        return _parse_raw(output, place, export)
    if layout == "end-to-end":
        raise ObbError(
            f"{subject} is not an end-to-end output of Ultralytics. {_END_TO_END} If this is the "
            f"raw output of a head, leave out {option('layout')}."
        )
    raise ObbError(
        f"{subject} is neither a raw nor an end-to-end output of Ultralytics. A raw output has "
        "the shape [B, 4 + C + 1, N], or [B, 4 + C, N] without angles, with C class scores from 0 "
        f"to 1 for each of N boxes. {_END_TO_END} If the axis of a raw output's N boxes is not "
        f"last, swap the last two axes. If the scores are logits, pass {option('activation')}. If "
        f"the array holds deltas, pass their scores as {option('scores')}."
    )


def _fits_raw(output: Floats, export: Export) -> bool:
    if output.ndim != 3 or output.shape[1] < (6 if export.layout == _ORIENTED else 5):
        return False
    if output.shape[1] > output.shape[2] > _CLASS and output.any() and not output[:, 4:].any():
        return False  # This is another layout: a few rows of detections, then rows of zeros.
    if export.has_logits:
        return not (output[:, 2:4] < 0).any()
    # Check the scores and not the sides: YOLO26 may give negative sides where it finds nothing.
    return could_be_probabilities(output[:, 4:-1] if output.shape[1] > 5 else output[:, 4])


def _fits_end_to_end(output: Floats) -> bool:
    if output.ndim != 3 or output.shape[2] not in _BOX_COLUMNS:
        return False
    scores, classes = output[..., _SCORE], output[..., _CLASS]
    are_indices = (classes >= 0) & (classes < _MAX_CLASSES) & (classes == np.floor(classes))
    return bool(are_indices.all() and np.isfinite(scores).all()) and could_be_probabilities(scores)


def _parse_raw(output: Floats, place: str, export: Export) -> Head:
    places = output.transpose(0, 2, 1)
    centres, sides, levels = places[..., :2], _sides(places), (places.shape[1],)
    _check_unit(centres, place, export.unit)
    if export.image_size and len(centres):
        check_input_size(centres[0], export.image_size, export.unit == Unit.NORMALISED, place)
    if _has_angles(output, place, export):
        return Head(np.dstack([centres, sides, places[..., -1]]), places[..., 4:-1], levels)
    return Head(np.dstack([centres - sides / 2, centres + sides / 2]), places[..., 4:], levels)


def _sides(rows: Floats) -> Floats:
    """The widths and heights. YOLO26 may give negative ones, which span the same corners."""
    return np.abs(rows[..., 2:4])


def _has_angles(output: Floats, place: str, export: Export) -> bool:
    """Whether the last channel of a raw head holds angles, and not the scores of one more class."""
    last, channels = output[:, -1], output.shape[1] - 4
    could_be_scores = export.has_logits or could_be_probabilities(last)
    if export.layout == _DETECT and not could_be_scores:
        raise ObbError(
            f"{place}: the last channel runs from {last.min():g} to {last.max():g}, so it does not "
            f"hold class scores. If it holds angles, pass {option('layout', _ORIENTED)}. If the "
            f"scores are logits, pass {option('activation', 'sigmoid')}."
        )
    if export.layout == _DETECT or channels == 1:
        return False
    if could_be_scores and export.class_count == channels:
        if export.layout == _ORIENTED:
            raise ObbError(
                f"{place}: the head has scores for {plural(channels - 1, 'class')} and an angle, "
                f"but {option('classes')} lists {channels:,}. If the model gives axis-aligned "
                f"boxes, without angles, pass {option('layout', _DETECT)}. Otherwise correct the "
                "list."
            )
        return False
    # Scores of 0 and angles of 0 give the same detections. A wrong list is refused later.
    is_all_zero = not (export.has_logits or last.any())
    if export.layout or export.class_count or not could_be_scores or is_all_zero:
        return True
    raise ObbError(
        f"{place}: the last channel could hold angles, or the scores of the last class. For an "
        f"OBB model with {plural(channels - 1, 'class')}, pass {option('layout', _ORIENTED)}. For "
        f"a model with axis-aligned boxes and {channels:,} classes, pass "
        f"{option('layout', _DETECT)}. Or pass the names of the classes as {option('classes')}."
    )


def _parse_end_to_end(output: Floats, subject: str, place: str, unit: str | None) -> Head:
    boxes, scores = output[..., _BOX_COLUMNS[output.shape[2]]], output[..., _SCORE]
    if boxes.shape[2] == 4 and unit is None and _look_normalised(boxes):
        raise ObbError(
            f"{subject} has normalised axis-aligned boxes. Their four numbers may be x1, y1, x2, "
            "y2, or they may be cx, cy, w, h as in RT-DETR. Give the boxes as x1, y1, x2, y2, and "
            f"pass {option('unit', 'normalised')} and {option('image_size')}."
        )
    angles = np.abs(boxes[scores > 0, 4:])
    if angles.size and np.median(angles) > FULL_TURN:  # YOLO26 may give a few large ones.
        raise ObbError(
            f"{subject} has angles that are mostly larger than a full turn (2 pi), so they may be "
            "in degrees. Convert them to radians."
        )
    if boxes.shape[2] == 5:
        _check_unit(boxes[..., :2], place, unit)
        boxes[..., 2:4] = _sides(boxes)
    # ONNX exports pad with rows of zeros, and also with rejected boxes whose score is set to 0.
    labels = np.where(scores > 0, output[..., _CLASS].astype(np.int64), PADDING)
    return Head(boxes, scores[..., None], (output.shape[1],), labels)


def _check_unit(points: Floats, place: str, unit: str | None) -> None:
    if unit is None and _look_normalised(points):
        raise ObbError(
            f"{place}: the boxes look normalised. If they are, pass {option('unit', 'normalised')} "
            f"and the size of the network's input as {option('image_size')}. If not, pass "
            f"{option('unit', 'pixels')}."
        )


def _look_normalised(points: Floats) -> bool:
    """Whether nine in ten centres, or corners, are at most 2. Rows of zeros do not count."""
    largest = points.max(axis=2)
    return bool((largest > 0).sum() > 10 * (largest > 2).sum())


def parse_deltas(
    contents: Arrays,
    convert: Callable[[NDArray[Any]], Floats],
    anchors: int,
    grids: Sequence[Level],
) -> Head:
    """Parse deltas and scores, given whole or per level, and flat or as feature maps.

    `anchors` is the total number of anchors, and `grids` are their levels, if known.
    """
    deltas, scores = _delta_and_score_names(contents)
    contents.warn_of_others([*deltas, *scores, *_EXTRAS], ["deltas", "scores", *_EXTRAS])
    given = [
        (convert(contents.numbers(delta_name)), convert(contents.numbers(score_name)))
        for delta_name, score_name in zip(deltas, scores, strict=True)
    ]
    if all(d.ndim == s.ndim == 4 for d, s in given):
        given = _flatten_feature_maps(given, anchors, grids, contents.place)
    levels = [_reshape_level(d, s, contents.place) for d, s in given]
    if len({(len(d), d.shape[2], s.shape[2]) for d, s in levels}) > 1:
        raise ObbError(
            f"{contents.place}: the pyramid levels differ in their number of images, of deltas "
            "per box, or of classes. Check how the model was exported."
        )
    values, logits = (np.concatenate(parts, axis=1) for parts in zip(*levels, strict=True))
    return Head(values, logits, tuple(level.shape[1] for level, _ in levels))


def _delta_and_score_names(contents: Arrays) -> tuple[list[str], list[str]]:
    """The names of the delta arrays and of the score arrays, in level order."""
    deltas, scores = _level_names(contents, _DELTAS), _level_names(contents, _SCORES)
    if not deltas or len(deltas) != len(scores):
        raise ObbError(
            f"{contents.place}: a head needs arrays named 'deltas' and 'scores'. With one pair "
            "for each pyramid level, name them deltas_0, scores_0 and so on. Arrays found: "
            f"{quote_list(contents.loaders, 12) or 'none'}."
        )
    return deltas, scores


def _output_names(contents: Arrays) -> list[str]:
    return [name for name in contents.loaders if name not in _EXTRAS]


def _level_names(contents: Arrays, pattern: re.Pattern[str]) -> list[str]:
    matches = filter(None, map(pattern.fullmatch, contents.loaders))
    return [match[0] for match in sorted(matches, key=lambda match: int(match[1] or -1))]


def _describe_shapes(deltas: Floats, scores: Floats) -> str:
    return f"deltas of shape {list(deltas.shape)} and scores of shape {list(scores.shape)}"


def _reshape_level(deltas: Floats, scores: Floats, place: str) -> tuple[Floats, Floats]:
    """Reshape the arrays of one level to [B, N, size] and [B, N, C]."""
    shapes = _describe_shapes(deltas, scores)
    if scores.ndim == deltas.ndim - 1:
        scores = scores[..., None]
    if deltas.ndim == scores.ndim == 2:
        deltas, scores = deltas[None], scores[None]
    fits = deltas.ndim == scores.ndim == 3 and deltas.shape[:2] == scores.shape[:2]
    if not (fits and deltas.shape[2] in (4, 5) and scores.shape[2]):
        raise ObbError(
            f"{place}: {shapes} do not fit together. The deltas must have the shape [B, N, 5], or "
            "[B, N, 4] for hboxes, and the scores must have the shape [B, N, C]. If the axis of "
            "the N anchors comes last, swap the last two axes."
        )
    return deltas, scores


def _flatten_feature_maps(
    maps: list[tuple[Floats, Floats]], anchors: int, grids: Sequence[Level], place: str
) -> list[tuple[Floats, Floats]]:
    """Flatten feature maps of shape [B, A * size, H, W] into the order of their anchors."""
    cells = [(deltas.shape[3], deltas.shape[2]) for deltas, _ in maps]
    if grids and cells != [grid.cells for grid in grids]:
        found = ", ".join(f"{width}x{height}" for width, height in cells)
        wanted = ", ".join("{}x{}".format(*grid.cells) for grid in grids)
        raise ObbError(
            f"{place}: the feature maps have {found} cells, but the anchor grids have {wanted} "
            f"cells. Check {option('image_size')} (WxH) and {option('strides')}. Also check that "
            "channels come before height and width."
        )
    per_cell = max(anchors // max(sum(w * h for w, h in cells), 1), 1)
    for deltas, scores in maps:
        fits = deltas.shape[1] in (4 * per_cell, 5 * per_cell) and not scores.shape[1] % per_cell
        if not fits or deltas.shape[2:] != scores.shape[2:]:
            raise ObbError(
                f"{place}: {_describe_shapes(deltas, scores)} do not fit "
                f"{plural(per_cell, 'anchor')} per cell. With A anchors per cell and C classes, "
                "the shapes must be [B, A * 5, H, W] and [B, A * C, H, W]. Check "
                f"{option('scales')}, {option('ratios')} and {option('rotations')}."
            )

    def flatten(level: Floats) -> Floats:
        batch, channels, height, width = level.shape
        shape = batch, height * width * per_cell, channels // per_cell
        return level.transpose(0, 2, 3, 1).reshape(shape)

    return [(flatten(deltas), flatten(scores)) for deltas, scores in maps]
