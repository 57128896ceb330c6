"""The layouts of saved detector output: deltas with scores, or Ultralytics' single array."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from obbtool.core.angles import FULL_TURN
from obbtool.core.arguments import is_path
from obbtool.core.arrays import Floats, as_array, to_numpy
from obbtool.core.errors import ObbError, OptionError, argument, counted, listed, option
from obbtool.core.names import as_name_list
from obbtool.io import arrays
from obbtool.io.arrays import Arrays
from obbtool.io.files.folders import folder_files
from obbtool.io.files.source import STDIN, InputFile
from obbtool.ops.anchor_grid import Level
from obbtool.workflows.decode.selection import PADDING, Head

# JOINED from workflows.decode.batches: Where a network's raw output comes from: files, folders of
# them, or arrays in memory.


class Batch(NamedTuple):
    """One run of the network, whose arrays are loaded only when its turn comes."""

    name: str
    load: Callable[[], arrays.Arrays]
    stem: str | None = None
    """The prefix for its images' names, if the batch does not name them."""


def batches_of(head: Any, scores: Any) -> list[Batch]:
    if not is_path(head):
        given = (
            dict(head)
            if isinstance(head, Mapping)
            else {"output" if scores is None else "deltas": head}
        )
        held = given if scores is None else given | {"scores": scores}
        return [Batch("head", partial(_of_values, "head", held))]
    paths = [InputFile(path) for path in (head if isinstance(head, list | tuple) else [head])]
    files = [file for path in paths for file in _files_of(path)]
    if scores is not None and len(files) > 1:
        raise OptionError(
            f"{argument('scores')} goes with one file of deltas. For several, use NPZ files."
        )
    is_lone_file = files == paths[:1]
    return [
        Batch(file.name, partial(_of_file, file, scores), None if is_lone_file else file.stem)
        for file in files
    ]


def _files_of(given: InputFile) -> list[InputFile]:
    return folder_files(Path(given.name), {".npz"}, {".npy"}) if given.is_folder() else [given]


def _of_file(given: InputFile, scores: Any) -> arrays.Arrays:
    file = InputFile(given.path or STDIN)  # Its bytes are freed with its arrays.
    if is_path(scores):
        return arrays.from_files(deltas=file, scores=InputFile(scores))
    if scores is not None:
        return _of_values(file.name, {"deltas": file.path or STDIN, "scores": scores})
    return arrays.read_archive(file) if arrays.is_archive(file) else arrays.from_files(output=file)


def _of_values(place: str, values: Mapping[str, Any]) -> arrays.Arrays:
    def load(name: str) -> NDArray[Any]:
        value = values[name]
        if name == "images":
            return np.array(as_name_list(value, name), object)
        return (
            arrays.read_array(InputFile(value))
            if is_path(value)
            else to_numpy(as_array(value, name))
        )

    return arrays.Arrays(place, {name: partial(load, name) for name in values})


# JOINED from workflows.decode.ultralytics: The one array that an Ultralytics model exports: a raw
# head, or end-to-end rows.
#
# A raw head is [B, 4 + C + 1, N]: cx, cy, w, h, a score for each class, and the angle. A model that
# was exported with NMS, or that needs none, gives [B, N, 7]: cx, cy, w, h, score, class and angle.
# For upright boxes that is [B, N, 6]: x1, y1, x2, y2, score and class.


_BOX_COLUMNS = {7: [0, 1, 2, 3, 6], 6: [0, 1, 2, 3]}
"""By the width of an end-to-end row."""
_SCORE, _CLASS = 4, 5
_MAX_CLASSES = 1 << 16
_ROWS = "end-to-end [B, N, 7] of cx, cy, w, h, a score from 0 to 1, a class index and an angle"


def ultralytics_head(
    given: Floats, place: str, layout: str | None, activated: bool, unit: str | None
) -> Head:
    """Parse either export. `activated` says that a raw head's scores are probabilities."""
    output = given[None] if given.ndim == 2 else given
    what = f"{place}: an array of shape {list(given.shape)}"
    are_rows = _fits_rows(output)
    is_raw = layout != "end-to-end" and _fits_raw(output, activated)
    if are_rows and is_raw and output[:, 4:-1].any():  # Otherwise those "scores" are padding.
        if layout is None:
            raise ObbError(
                f"{what} fits two layouts. Pass {option('layout', 'ultralytics')} for a raw head, "
                f"[B, 4 + C + 1, N], or {option('layout', 'end-to-end')} for a row for each "
                "detection."
            )
        are_rows = False
    if are_rows:
        head = _of_rows(output, what, unit)
    elif is_raw:
        head = _of_raw(output, place, is_declared=layout is not None)
    elif layout == "end-to-end":
        raise ObbError(
            f"{what} is not Ultralytics' {_ROWS}. For a raw head, leave out {option('layout')}."
        )
    else:
        raise ObbError(
            f"{what} is neither Ultralytics' [B, 4 + C + 1, N] with C scores from 0 to 1, nor its "
            f"{_ROWS}. Swap the last two axes if a raw head's N comes first, pass "
            f"{option('activation')} for logits, or pass {option('scores')} if these are deltas."
        )
    if unit is None and _look_normalised(head.values):
        raise ObbError(
            f"{place}: the boxes look normalised. If they are, pass {option('unit', 'normalised')} "
            f"and {option('image_size')}, the network's. If not, pass {option('unit', 'pixels')}."
        )
    return head


def _fits_raw(output: Floats, activated: bool) -> bool:
    if output.ndim != 3 or output.shape[1] < 6:
        return False
    if output.shape[1] > output.shape[2] > _CLASS and output.any() and not output[:, 4:].any():
        return False  # A few rows of some other layout, and then their padding.
    if not activated:
        return not (output[:, 2:4] < 0).any()
    # Sides are the poorer guide: YOLO26 may give negative ones where it finds nothing.
    scores = output[:, 4:-1]
    return not (scores.size and (scores.min() < 0 or scores.max() > 1))


def _fits_rows(output: Floats) -> bool:
    if output.ndim != 3 or output.shape[2] not in _BOX_COLUMNS:
        return False
    scores, classes = output[..., _SCORE], output[..., _CLASS]
    are_indices = (classes >= 0) & (classes < _MAX_CLASSES) & (classes == np.floor(classes))
    return bool((are_indices & (scores >= 0) & (scores <= 1)).all())


def _of_raw(output: Floats, place: str, is_declared: bool) -> Head:
    angles = output[:, -1]
    are_fractions = angles.size > 100 and angles.min() >= 0 and angles.max() <= 1
    # A class's scores are near 0 at most places, but seldom exactly 0.
    if are_fractions and 0 < np.median(angles) < 0.01 and not is_declared:
        raise ObbError(
            f"{place}: the angles look like scores. If this is an upright model's [B, 4 + C, "
            f"N], append a row of zeros as the angles. If not, pass "
            f"{option('layout', 'ultralytics')}."
        )
    places = output.transpose(0, 2, 1)
    return Head(places[..., [0, 1, 2, 3, -1]], places[..., 4:-1], (places.shape[1],))


def _of_rows(output: Floats, what: str, unit: str | None) -> Head:
    boxes, scores = output[..., _BOX_COLUMNS[output.shape[2]]], output[..., _SCORE]
    if boxes.shape[2] == 4 and unit is None and _look_normalised(boxes):
        raise ObbError(
            f"{what} has normalised upright boxes, which may be corners or, from RT-DETR, cx, cy, "
            f"w and h. Give them as x1, y1, x2, y2, and pass {option('unit', 'normalised')} and "
            f"{option('image_size')}."
        )
    angles = np.abs(boxes[scores > 0, 4:])
    if angles.size and np.median(angles) > FULL_TURN:  # YOLO26 does not bound the odd one.
        raise ObbError(f"{what} has most angles beyond a full turn. Make them radians.")
    # Beside rows of zeros, ONNX exports pad with rejected boxes whose score is set to 0.
    labels = np.where(scores > 0, output[..., _CLASS].astype(np.int64), PADDING)
    return Head(boxes, scores[..., None], (output.shape[1],), labels)


def _look_normalised(boxes: Floats) -> bool:
    """By an rbox's centre, or by both corners of an hbox."""
    points = boxes[..., :2] if boxes.shape[2] == 5 else boxes
    return bool(points.size and 0 < points.max() <= 2)


# JOINED from workflows.decode.layouts: The layouts of saved detector output: deltas with scores,
# or Ultralytics' single array.


LAYOUTS = ("deltas", "ultralytics", "end-to-end")
EXTRAS = ("anchors", "images", "original_sizes")
"""The arrays that an NPZ file may hold in addition to the head's output."""
_DELTAS = re.compile(r"(?:deltas|bbox_preds?)[_.]?(\d{0,9})")
_SCORES = re.compile(r"(?:scores|cls_scores?)[_.]?(\d{0,9})")

Convert = Callable[[NDArray[Any]], Floats]


def layout_of(held: Arrays) -> str:
    is_lone = len(_unnamed(held)) == 1 and not _levels(held, _DELTAS)
    return "deltas" if not is_lone and _names(held) else "ultralytics"


def lone_array(held: Arrays) -> NDArray[Any]:
    names = _unnamed(held)
    if len(names) != 1:
        raise ObbError(f"{held.place}: Ultralytics' output is one array, not {listed(names)}.")
    return held.numbers(names[0])


def delta_head(held: Arrays, convert: Convert, anchors: int, grids: Sequence[Level]) -> Head:
    """Parse deltas and scores, given whole or per level, and flat or as feature maps.

    `anchors` is the total number of anchors, and `grids` are their levels, if known.
    """
    deltas, scores = _names(held)
    held.warn_of_others([*deltas, *scores, *EXTRAS], ["deltas", "scores", *EXTRAS])
    given = [
        (convert(held.numbers(own)), convert(held.numbers(other)))
        for own, other in zip(deltas, scores, strict=True)
    ]
    if all(own.ndim == other.ndim == 4 for own, other in given):
        given = _by_anchor(given, anchors, grids, held.place)
    levels = [_flat(own, other, held.place) for own, other in given]
    if len({(len(d), d.shape[2], s.shape[2]) for d, s in levels}) > 1:
        raise ObbError(f"{held.place}: the levels differ in their images, deltas or classes.")
    values, logits = (np.concatenate(parts, axis=1) for parts in zip(*levels, strict=True))
    return Head(values, logits, tuple(level.shape[1] for level, _ in levels))


def _names(held: Arrays) -> tuple[list[str], list[str]]:
    """The names of the delta arrays and of the score arrays, in level order."""
    deltas, scores = _levels(held, _DELTAS), _levels(held, _SCORES)
    if not deltas or len(deltas) != len(scores):
        raise ObbError(
            f"{held.place}: a head needs arrays named 'deltas' and 'scores', or deltas_0, scores_0 "
            f"and so on for its levels, but there are {listed(held.loaders, 12) or 'none'}."
        )
    return deltas, scores


def _unnamed(held: Arrays) -> list[str]:
    return [name for name in held.loaders if name not in EXTRAS]


def _levels(held: Arrays, pattern: re.Pattern[str]) -> list[str]:
    matches = filter(None, map(pattern.fullmatch, held.loaders))
    return [match[0] for match in sorted(matches, key=lambda match: int(match[1] or -1))]


def _shapes(deltas: Floats, scores: Floats) -> str:
    return f"deltas of shape {list(deltas.shape)} and scores of shape {list(scores.shape)}"


def _flat(deltas: Floats, scores: Floats, place: str) -> tuple[Floats, Floats]:
    """One level as [B, N, size] and [B, N, C]."""
    shapes = _shapes(deltas, scores)
    if scores.ndim == deltas.ndim - 1:
        scores = scores[..., None]
    if deltas.ndim == scores.ndim == 2:
        deltas, scores = deltas[None], scores[None]
    fits = deltas.ndim == scores.ndim == 3 and deltas.shape[:2] == scores.shape[:2]
    if not (fits and deltas.shape[2] in (4, 5) and scores.shape[2]):
        raise ObbError(
            f"{place}: {shapes} do not fit. Give [B, N, 5] and [B, N, C], or 4 deltas for hboxes. "
            "If N comes last, swap the last two axes."
        )
    return deltas, scores


def _by_anchor(
    maps: list[tuple[Floats, Floats]], anchors: int, grids: Sequence[Level], place: str
) -> list[tuple[Floats, Floats]]:
    """Flatten feature maps of shape [B, A * size, H, W] into the order of their anchors."""
    cells = [(deltas.shape[3], deltas.shape[2]) for deltas, _ in maps]
    if grids and cells != [grid.cells for grid in grids]:
        found, wanted = (
            ", ".join(f"{w}x{h}" for w, h in c) for c in (cells, [g.cells for g in grids])
        )
        raise ObbError(
            f"{place}: the feature maps have {found} cells, but the anchors {wanted}. Check "
            f"{option('image_size')} (WxH) and {option('strides')}, and that channels come before "
            "height and width."
        )
    per_cell = max(anchors // max(sum(w * h for w, h in cells), 1), 1)
    for deltas, scores in maps:
        fits = deltas.shape[1] in (4 * per_cell, 5 * per_cell) and not scores.shape[1] % per_cell
        if not fits or deltas.shape[2:] != scores.shape[2:]:
            raise ObbError(
                f"{place}: {_shapes(deltas, scores)} are not [B, A * 5, H, W] and [B, A * C, H, W] "
                f"for {counted(per_cell, 'anchor')} per cell. Check {option('scales')}, "
                f"{option('ratios')} and {option('rotations')}."
            )

    def flat(level: Floats) -> Floats:
        batch, channels, height, width = level.shape
        shape = batch, height * width * per_cell, channels // per_cell
        return level.transpose(0, 2, 3, 1).reshape(shape)

    return [(flat(deltas), flat(scores)) for deltas, scores in maps]
