"""KITTI's object labels and results: a file for each frame, and a line for each object.

The camera's x points right, its y down and its z ahead, and an object's y is that of its bottom.
A box3d has the same x, the camera's z as its y, and its z upward.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import BOX3D, HBOX, Boxes, check_finite
from obbtool.core.detections import Detections, as_objects, numbers_in
from obbtool.core.errors import ObbError, warn, worded
from obbtool.core.images import ImageTable
from obbtool.core.names import Names, Origins, index_or_name
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Batches, Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import text_lines
from obbtool.io.tables.export import warn_of_lost_columns
from obbtool.io.tables.keys import DONT_CARE, IMAGE_BOX, NO_ANGLE, NO_PLACE, NO_SIZE

_PATTERN = "type truncation occlusion alpha left top right bottom h w l x y z ry"
_LABEL = text_lines.Layout(_PATTERN, numbers=14, word_first=True)
_RESULT = text_lines.Layout(f"{_PATTERN} score", numbers=15, word_first=True)


def recognises(file: InputFile) -> bool:
    kind, *fields = text_lines.first_fields(file) or [""]
    if len(fields) not in (_LABEL.numbers, _RESULT.numbers) or is_number(kind):
        return False
    return all(map(is_number, fields)) and float(fields[1]).is_integer()


def read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    numbers, labels, frames, origins, files = _scanned(batches)
    check_finite(numbers, origins.locate)
    is_region = _are_regions(labels)
    extras = {"truncation": numbers[:, 0], "occlusion": numbers[:, 1], "alpha": numbers[:, 2]}
    if scored := numbers.shape[1] == _RESULT.numbers:
        extras = {key: own for key, own in extras.items() if key == "alpha" or (own != -1).any()}
    columns = {key: column.astype(object) for key, column in extras.items()}
    if "occlusion" in extras and (np.abs(levels := extras["occlusion"]) % 1 == 0).all():
        columns["occlusion"] = levels.clip(-1e9, 1e9).astype(np.int64).astype(object)

    # Many tools use this layout for upright boxes alone, and leave every size at -1 or 0.
    is_sizeless = (numbers[:, 7:10] <= 0).all(axis=1) & ~is_region
    is_flat = is_sizeless.any() and (is_sizeless | is_region).all()
    if not (is_flat or options.box) and 2 * is_sizeless.sum() >= max((~is_region).sum(), 1):
        raise ObbError(
            f"{origins.locate(int(is_sizeless.argmax()))}: this object has no size in space, but "
            f"others have. Pass {options.spell('box', HBOX.name)} for the boxes in the image, or "
            f"{options.spell('box', BOX3D.name)}."
        )
    if options.box == HBOX.name or (is_flat and options.box != BOX3D.name):
        boxes = Boxes(numbers[:, 3:7].copy(), HBOX)
        for file in files:
            file.is_read_whole = bool(is_flat)
    else:
        boxes = Boxes(_in_space(numbers[:, 7:14], is_region), BOX3D)
        columns[IMAGE_BOX] = as_objects(numbers[:, 3:7])
    yield Detections(
        geometry=BoxColumn(boxes),
        images=frames,
        labels=labels,
        origins=origins,
        scores=numbers[:, -1].copy() if scored else None,
        difficulty=np.array([UNSET, True])[is_region.astype(int)] if is_region.any() else None,
        extra_columns=columns,
        image_table=ImageTable(lists_empty_images=True),
    )


def _are_regions(labels: Names) -> Flags:
    """Which objects are of the type DontCare."""
    return np.array([str(name).lower() == DONT_CARE.lower() for name in labels.table], bool)[
        labels.codes
    ]


def _scanned(batches: Batches) -> tuple[Floats, Names, Names, Origins, list[InputFile]]:
    """Each line's numbers, type, frame and place; and the files."""
    scans, every, layout = [], list[InputFile](), None
    for files in batches:
        if layout is None and (
            first := next(filter(None, map(text_lines.first_fields, files)), ())
        ):
            layout = _RESULT if len(first) > _RESULT.numbers else _LABEL
        scans.append(found := text_lines.scan_several(files, (layout or _LABEL).numbers, True))
        every += files
        for frame, number, line in found.misfits:
            raise (layout or _LABEL).misfit(files[frame], number, line, is_alone=False)
    width = (layout or _LABEL).numbers
    types = Names.concatenate([found.texts for found in scans])
    return (
        np.concatenate([found.numbers.reshape(-1, width) for found in scans]),
        types.renamed(lambda name: index_or_name(str(name))),
        Names.concatenate([found.images for found in scans]),
        Origins.concatenate([found.origins for found in scans]),
        every,
    )


def _in_space(given: Floats, is_region: Flags) -> Floats:
    """From h, w, l, x, y, z and ry. A size that is not known becomes 0."""
    given = np.where(is_region[:, None], [0, 0, 0, *[NO_PLACE] * 3, NO_ANGLE], given)
    height, width, length = np.where(given[:, :3] == NO_SIZE, 0, given[:, :3]).T
    x, y, z, ry = given[:, 3:].T
    yaw = np.where(ry == NO_ANGLE, 0, 0 - ry)
    return np.column_stack([x, z, height / 2 - y, length, width, height, yaw])


def _in_camera(boxes: Floats) -> Floats:
    x, ahead, up, length, width, height, yaw = boxes.T
    y = (height / 2 - up).round(12)  # Undoes the rounding of the sum that made `up`.
    fields = np.column_stack([height, width, length, x, y, ahead, 0 - yaw])
    fields[(y == NO_PLACE) & (height == 0), 0] = NO_SIZE
    is_unplaced = (x == NO_PLACE) & (length == 0)
    fields[np.ix_(is_unplaced, [1, 2, 6])] = NO_SIZE, NO_SIZE, NO_ANGLE
    return fields


def _shapes(detections: Detections) -> BoxColumn:
    def checked(rows: Indices, boxes: Boxes) -> Boxes:
        if boxes.kind not in (BOX3D, HBOX) and len(rows):
            how = worded(
                command_line="convert --to-box hbox", python='obbtool.convert(..., "hbox")'
            )
            raise ObbError(
                f"{detections.origins.locate(rows[0])}: KITTI holds 3D and upright boxes, but no "
                f"{boxes.kind}. Use `{how}`, or write JSON Lines."
            )
        return boxes.astype(np.float64)

    return detections.geometry.map(checked)


def split(detections: Detections) -> dict[str, Detections]:
    images, labels = detections.images, detections.labels
    text_lines.require_names(detections, images, "image", "KITTI")
    text_lines.require_names(detections, labels, "label", "KITTI")
    unfit = [n for n in labels.used() if len(str(n).split()) != 1 or not str(n).isprintable()]
    text_lines.refuse_names(detections, labels, unfit, "is not one word, as KITTI's types are")
    if detections.scores is not None:
        detections.required_scores()
    return text_lines.one_file_each(detections, images, "{}.txt")


def encode(detections: Detections) -> Iterator[bytes]:
    for part in batches(detections):
        unknown = 0 if part.scores is None else -1
        defaults = {"truncation": unknown, "occlusion": unknown, "alpha": NO_ANGLE}
        truncations, levels, alphas = (numbers_in(part, key, own) for key, own in defaults.items())
        if part.geometry.is_3d:
            upright, solid = numbers_in(part, IMAGE_BOX, [NO_SIZE] * 4), _in_camera(part.boxes)
        else:
            unplaced = [*[NO_SIZE] * 3, *[NO_PLACE] * 3, NO_ANGLE]
            upright, solid = part.boxes, np.tile(unplaced, (len(part), 1))
        scores = [] if part.scores is None else [part.scores]
        rest = text_lines.format_rows(np.column_stack([alphas, upright, solid, *scores]))
        # The official evaluator reads the occlusion as an integer.
        columns = part.labels.tolist(), truncations.tolist(), levels.tolist(), rest
        yield "".join(map("{} {:.12g} {:.0f} {}\n".format, *columns)).encode()


def warn_of_losses(detections: Detections) -> None:
    holds = ["image", "score", "truncation", "occlusion", "alpha", IMAGE_BOX]
    if not (detections.difficult & ~_are_regions(detections.labels)).any():
        holds.append("difficult")
    warn_of_lost_columns(detections, "KITTI", holds)
    if len(detections) and detections.geometry.is_3d and IMAGE_BOX not in detections.extra_columns:
        warn(
            "these boxes have no place in the camera's image, so KITTI's evaluator will ignore "
            f'them. Give each its "{IMAGE_BOX}": left, top, right, bottom.'
        )


FORMAT = Format(
    recognises=recognises,
    read_together=read,
    can_rewrite=True,
    encode=encode,
    fixes_angles=True,
    holds_3d=True,
    shapes=_shapes,
    split=split,
    warn_of_losses=warn_of_losses,
)
