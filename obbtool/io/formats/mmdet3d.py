"""The predictions of MMDetection3D's inferencers: a JSON file for each frame, in parallel lists.

Its boxes stand on their bottom face. In the camera's frame they are KITTI's, with the sizes in the
order length, height, width.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from msgspec import Struct

from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted
from obbtool.io.files.json import document, first_object, typed
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.keys import FRAME_KEY


class _Frame(Struct):
    bboxes_3d: list[list[float]]
    scores_3d: list[float]
    labels_3d: list[int]
    box_type_3d: Literal["LiDAR", "Depth", "Camera"]


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    frame, shapes = typed(document(file), _Frame, file.name), TableBuilder(file, "box", options)
    shapes.check_parallel(
        bboxes_3d=frame.bboxes_3d, scores_3d=frame.scores_3d, labels_3d=frame.labels_3d
    )
    (image,) = shapes.images([(file.stem, None, None, None)])
    rows = zip(frame.bboxes_3d, frame.scores_3d, frame.labels_3d, strict=True)
    for number, (box, score, label) in enumerate(rows, 1):
        if len(box) not in (7, 9):
            raise ObbError(
                f"{shapes.place(number)}: this box has {counted(len(box), 'number')}, but needs "
                "seven, or nine with a velocity."
            )
        x, y, z, length, second, third, yaw, *velocity = box
        if frame.box_type_3d == "Camera":
            box3d = [x, z, second / 2 - y, length, third, second, 0 - yaw]
        else:
            box3d = [x, y, z + third / 2, length, second, third, yaw]
        record = {"image": image, "label": label, "score": score, "box3d": box3d}
        record |= {} if frame.box_type_3d == "Camera" else {FRAME_KEY: frame.box_type_3d}
        shapes.add(number, record, {"velocity": velocity} if velocity else {})
    table = shapes.table()
    yield replace(
        table,
        class_table=ClassTable(numbering=Numbering.INDEX),
        image_table=table.image_table.replace(lists_empty_images=True),
    )


FORMAT = Format(
    recognises=lambda file: first_object(file).keys() >= {"bboxes_3d", "box_type_3d"},
    read=read,
    fixes_angles=True,
)
