"""The predictions of MMDetection3D's inferencers: a JSON file of parallel lists for each frame.

A box's position is the centre of its bottom face. In the camera frame the axes are KITTI's, and the
sizes are in the order length, height, width.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from msgspec import Struct

from obbtool.core.classes import ClassTable, Numbering
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, plural
from obbtool.io.files.json import convert_value, document, first_object
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.keys import FRAME_KEY
from obbtool.io.tables.records import Record


class _Frame(Struct):
    bboxes_3d: list[list[float]]
    scores_3d: list[float]
    labels_3d: list[int]
    box_type_3d: Literal["LiDAR", "Depth", "Camera"]


def _recognises(file: InputFile) -> bool:
    return first_object(file).keys() >= {"bboxes_3d", "box_type_3d"}


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    frame, builder = (
        convert_value(document(file), _Frame, file.name),
        TableBuilder(file, "box", options),
    )
    builder.check_same_length(
        bboxes_3d=frame.bboxes_3d, scores_3d=frame.scores_3d, labels_3d=frame.labels_3d
    )
    (image,) = builder.declare_images([(file.stem, None, None, None)])
    rows = zip(frame.bboxes_3d, frame.scores_3d, frame.labels_3d, strict=True)
    for number, (box, score, label) in enumerate(rows, 1):
        if len(box) not in (7, 9):
            raise ObbError(
                f"{builder.place(number)}: this box has {plural(len(box), 'number')}, but must "
                "have seven, or nine if it includes a velocity."
            )
        record: Record = {"image": image, "label": label, "score": score}
        if frame.box_type_3d == "Camera":
            x, y, z, length, height, width, yaw, *velocity = box
            record["box3d"] = [x, z, height / 2 - y, length, width, height, 0 - yaw]
        else:
            x, y, z, length, width, height, yaw, *velocity = box
            record["box3d"] = [x, y, z + height / 2, length, width, height, yaw]
            record[FRAME_KEY] = frame.box_type_3d
        builder.add(number, record, {"velocity": velocity} if velocity else {})
    table = builder.table()
    yield replace(
        table,
        class_table=ClassTable(numbering=Numbering.INDEX),
        image_table=table.image_table.replace(lists_empty_images=True),
    )


FORMAT = Format(recognises=_recognises, read=_read, fixes_angles=True)
