"""KITTI's object labels and results: a text file for each frame, with a line for each object.

In KITTI's camera frame, x points right, y down and z forward, and an object's position is the
centre of its bottom face. A box3d has the same x, the camera's z as its y, and a z that points up.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Floats, Indices, Mask, ObjectArray
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import BOX3D, HBOX, Boxes
from obbtool.core.classes import parse_label
from obbtool.core.detections import Detections, as_objects, extra_as_numbers
from obbtool.core.errors import ObbError, cli_or_python, warn
from obbtool.core.images import ImageTable
from obbtool.core.names import Names, Origins
from obbtool.core.validation import check_finite
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Batches, Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import text_lines
from obbtool.io.tables.export import warn_of_lost_columns
from obbtool.io.tables.keys import (
    IMAGE_BOX_KEY,
    KITTI_DONT_CARE,
    UNKNOWN_ANGLE,
    UNKNOWN_POSITION,
    UNKNOWN_SIZE,
)
from obbtool.io.tables.text_lines import LineLayout

_PATTERN = "type truncation occlusion alpha left top right bottom h w l x y z ry"
_LABEL = LineLayout(_PATTERN, number_count=14, word_first=True)
_RESULT = LineLayout(f"{_PATTERN} score", number_count=15, word_first=True)
_IMAGE_BOX_COLUMNS, _SIZE_COLUMNS, _BOX3D_COLUMNS = slice(3, 7), slice(7, 10), slice(7, 14)


def _recognises(file: InputFile) -> bool:
    label, *fields = text_lines.first_fields(file) or [""]
    if len(fields) not in (_LABEL.number_count, _RESULT.number_count) or is_number(label):
        return False
    return all(map(is_number, fields)) and float(fields[1]).is_integer()


# Reading


def _read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    numbers, labels, frames, origins, files = _scan(batches)
    check_finite(numbers, origins.locate)
    is_dont_care, has_scores = _are_dont_care(labels), numbers.shape[1] == _RESULT.number_count
    extras = _extra_columns(numbers, has_scores)

    # Many tools use this layout for 2D boxes only, and leave every 3D size at -1 or 0.
    has_no_size = (numbers[:, _SIZE_COLUMNS] <= 0).all(axis=1) & ~is_dont_care
    is_2d = has_no_size.any() and (has_no_size | is_dont_care).all()
    if not (is_2d or options.box) and 2 * has_no_size.sum() >= max((~is_dont_care).sum(), 1):
        raise ObbError(
            f"{origins.locate(int(has_no_size.argmax()))}: this object has no 3D size, but others "
            f"do. Pass {options.spell('box', HBOX.name)} to read the 2D boxes, or "
            f"{options.spell('box', BOX3D.name)} to read the 3D boxes."
        )
    if options.box == HBOX.name or (is_2d and options.box != BOX3D.name):
        boxes = Boxes(numbers[:, _IMAGE_BOX_COLUMNS].copy(), HBOX)
        for file in files:
            file.is_read_whole = bool(is_2d)
    else:
        boxes = Boxes(_camera_to_box3d(numbers[:, _BOX3D_COLUMNS], is_dont_care), BOX3D)
        extras[IMAGE_BOX_KEY] = as_objects(numbers[:, _IMAGE_BOX_COLUMNS])
    difficulty = np.array([UNSET, True])[is_dont_care.astype(int)] if is_dont_care.any() else None
    yield Detections(
        geometry=BoxColumn(boxes),
        images=frames,
        labels=labels,
        origins=origins,
        scores=numbers[:, -1].copy() if has_scores else None,
        difficulty=difficulty,
        extra_columns=extras,
        image_table=ImageTable(lists_empty_images=True),
    )


def _scan(batches: Batches) -> tuple[Floats, Names, Names, Origins, list[InputFile]]:
    """Each line's numbers, class, frame and place, and the files that were read.

    The first line decides whether all lines have a score.
    """
    scans, all_files, layout, is_decided = [], list[InputFile](), _LABEL, False
    for files in batches:
        if not is_decided:
            first = next(filter(None, map(text_lines.first_fields, files)), ())
            layout = _RESULT if len(first) > _RESULT.number_count else _LABEL
            is_decided = bool(first)
        lines = layout.scan_files(files)
        for index, number, line in lines.other_lines:
            raise layout.line_error(files[index], number, line)
        scans.append(lines)
        all_files += files
    labels = Names.concatenate([lines.texts for lines in scans])
    return (
        np.concatenate([lines.numbers.reshape(-1, layout.number_count) for lines in scans]),
        labels.rename(lambda name: parse_label(str(name))),
        Names.concatenate([lines.images for lines in scans]),
        Origins.concatenate([lines.origins for lines in scans]),
        all_files,
    )


def _are_dont_care(labels: Names) -> Mask:
    by_class = np.array(
        [str(name).lower() == KITTI_DONT_CARE.lower() for name in labels.table], bool
    )
    return by_class[labels.codes]


def _extra_columns(numbers: Floats, has_scores: bool) -> dict[str, ObjectArray]:
    """Truncation, occlusion and alpha. Results usually fill the first two with -1, for unknown."""
    columns = {"truncation": numbers[:, 0], "occlusion": numbers[:, 1], "alpha": numbers[:, 2]}
    if has_scores:
        columns = {
            k: column for k, column in columns.items() if k == "alpha" or (column != -1).any()
        }
    extras = {key: column.astype(object) for key, column in columns.items()}
    if "occlusion" in columns and (np.abs(levels := columns["occlusion"]) % 1 == 0).all():
        extras["occlusion"] = levels.clip(-1e9, 1e9).astype(np.int64).astype(object)
    return extras


def _camera_to_box3d(numbers: Floats, is_dont_care: Mask) -> Floats:
    """Convert h, w, l, x, y, z, ry to box3d. An unknown size or angle becomes 0."""
    numbers = np.where(
        is_dont_care[:, None], [0, 0, 0, *[UNKNOWN_POSITION] * 3, UNKNOWN_ANGLE], numbers
    )
    height, width, length = np.where(numbers[:, :3] == UNKNOWN_SIZE, 0, numbers[:, :3]).T
    x, y, z, ry = numbers[:, 3:].T
    yaw = np.where(ry == UNKNOWN_ANGLE, 0, 0 - ry)
    return np.column_stack([x, z, height / 2 - y, length, width, height, yaw])


# Writing


def _box3d_to_camera(boxes: Floats) -> Floats:
    """Convert box3d to h, w, l, x, y, z, ry, and restore the placeholders for unknown numbers."""
    x, forward, up, length, width, height, yaw = boxes.T
    y = (height / 2 - up).round(12)  # Removes the rounding error from computing `up` when reading.
    numbers = np.column_stack([height, width, length, x, y, forward, 0 - yaw])
    numbers[(y == UNKNOWN_POSITION) & (height == 0), 0] = UNKNOWN_SIZE
    has_no_position = (x == UNKNOWN_POSITION) & (length == 0)
    numbers[np.ix_(has_no_position, [1, 2, 6])] = UNKNOWN_SIZE, UNKNOWN_SIZE, UNKNOWN_ANGLE
    return numbers


def _shapes_to_write(detections: Detections) -> BoxColumn:
    def convert(rows: Indices, boxes: Boxes) -> Boxes:
        if boxes.kind not in (BOX3D, HBOX) and len(rows):
            remedy = cli_or_python(
                command_line="convert --to-box hbox", python='obbtool.convert(..., "hbox")'
            )
            raise ObbError(
                f"{detections.origins.locate(rows[0])}: KITTI holds only 3D boxes and axis-aligned "
                f"boxes, but this box is of the kind {boxes.kind}. Use `{remedy}`, or write JSON "
                "Lines."
            )
        return boxes.astype(np.float64)

    return detections.geometry.map(convert)


def _split(detections: Detections) -> dict[str, Detections]:
    images, labels = detections.images, detections.labels
    text_lines.require_names(detections, images, "image", "KITTI")
    text_lines.require_names(detections, labels, "label", "KITTI")
    invalid = [n for n in labels.used() if len(str(n).split()) != 1 or not str(n).isprintable()]
    text_lines.refuse_names(
        detections, labels, invalid, "is not one word, but a KITTI class name must be one word"
    )
    if detections.scores is not None:
        detections.required_scores()
    return text_lines.split_by_name(detections, images, "{}.txt")


def _encode(detections: Detections) -> Iterator[bytes]:
    unknown = 0 if detections.scores is None else -1
    for batch in batches(detections):
        truncations = extra_as_numbers(batch, "truncation", unknown).tolist()
        occlusions = extra_as_numbers(batch, "occlusion", unknown).tolist()
        alphas = extra_as_numbers(batch, "alpha", UNKNOWN_ANGLE)
        if batch.geometry.is_3d:
            image_boxes = extra_as_numbers(batch, IMAGE_BOX_KEY, [UNKNOWN_SIZE] * 4)
            boxes_3d = _box3d_to_camera(batch.boxes)
        else:
            image_boxes = batch.boxes
            boxes_3d = np.tile(
                [*[UNKNOWN_SIZE] * 3, *[UNKNOWN_POSITION] * 3, UNKNOWN_ANGLE], (len(batch), 1)
            )
        scores = [] if batch.scores is None else [batch.scores]
        rest = text_lines.format_rows(np.column_stack([alphas, image_boxes, boxes_3d, *scores]))
        # The official evaluator reads the occlusion as an integer.
        columns = batch.labels.tolist(), truncations, occlusions, rest
        yield "".join(map("{} {:.12g} {:.0f} {}\n".format, *columns)).encode()


def _warn_of_losses(detections: Detections) -> None:
    kept = ["image", "score", "truncation", "occlusion", "alpha", IMAGE_BOX_KEY]
    if not (detections.difficult & ~_are_dont_care(detections.labels)).any():
        kept.append("difficult")
    warn_of_lost_columns(detections, "KITTI", kept)
    if (
        len(detections)
        and detections.geometry.is_3d
        and IMAGE_BOX_KEY not in detections.extra_columns
    ):
        warn(
            "these 3D boxes have no 2D box in the camera image, so KITTI's evaluator will ignore "
            f'them. Give each box the field "{IMAGE_BOX_KEY}", with left, top, right and bottom.'
        )


FORMAT = Format(
    recognises=_recognises,
    read_together=_read,
    can_rewrite=True,
    encode=_encode,
    fixes_angles=True,
    holds_3d=True,
    shapes=_shapes_to_write,
    split=_split,
    warn_of_losses=_warn_of_losses,
)
