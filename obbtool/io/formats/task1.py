"""DOTA results: a text file for each class, with an image, a score and a box on each line.

Task1_ship.txt holds quads, and Task2_ship.txt holds axis-aligned boxes.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, QUAD, Boxes, BoxKind
from obbtool.core.classes import parse_label
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quote, warn
from obbtool.core.images import image_stem
from obbtool.core.names import Name, Names, Origins
from obbtool.core.validation import check_scores
from obbtool.core.values import FrozenStruct
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import text_lines
from obbtool.io.tables.export import warn_of_lost_columns
from obbtool.io.tables.text_lines import LineLayout


class _Task(FrozenStruct, frozen=True):
    name: str
    kind: BoxKind

    @property
    def prefix(self) -> str:
        """The start of a file's name, in lower case."""
        return f"{self.name.lower()}_"


_TASK1, _TASK2 = _Task("Task1", QUAD), _Task("Task2", HBOX)


def _has_task_name(task: _Task, file: InputFile) -> bool:
    return (file.stem or "").lower().startswith(task.prefix) and file.suffix == ".txt"


def _recognises_task1(file: InputFile) -> bool:
    # If the image name is a number, a line could also be a DOTA label or a YOLO prediction.
    return _has_task_name(_TASK1, file) or any(
        len(fields) == 10 and not is_number(fields[0]) and all(map(is_number, fields[1:]))
        for fields in text_lines.first_lines(file)
    )


# Reading


def _read(task: _Task, file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    pattern = " ".join(["image score", *task.kind.fields])
    layout = LineLayout(pattern, number_count=1 + len(task.kind.fields), word_first=True)
    numbers, images, origins = layout.read(file)
    scores, last = numbers[:, 0], numbers[:, -1]
    check_scores(scores, origins.locate)
    _check_last_number(file, origins)
    score_may_be_last = len(scores) and scores.min() > 1 and 0 <= last.min() <= last.max() <= 1
    if score_may_be_last and not options.format:
        raise ObbError(
            f"{origins.locate(0)}: if this line is read as '{pattern}', the score would be "
            f"{scores[0]:g}. If the score comes last, pass "
            f"{options.spell('columns', 'label,box,score')} or "
            f"{options.spell('columns', 'image,box,score')}. If the score really is the second "
            f"field, pass {options.spell('format', task.name.lower())}."
        )
    yield Detections(
        geometry=BoxColumn(Boxes(numbers[:, 1:], task.kind)),
        images=images,
        labels=Names.repeated(_class_in_file_name(task, file.stem), len(numbers)),
        origins=origins,
        scores=scores,
    )


def _class_in_file_name(task: _Task, stem: str | None) -> Name:
    if not stem:
        return stem
    return parse_label(stem[len(task.prefix) :] if stem.lower().startswith(task.prefix) else stem)


def _check_last_number(file: InputFile, origins: Origins) -> None:
    """Detect a file that is truncated inside its last number, which then has too few decimals."""
    if not file.data or file.data[-1:].isspace():
        return
    end = file.data[-4096:]
    coordinates = end.splitlines()[-1].decode(errors="replace").split()[2:]
    decimals = [len(field.partition(".")[2]) for field in coordinates]
    if len(set(decimals[:-1])) != 1 or decimals[-1] >= decimals[0]:
        return
    # A trailing zero proves that the file writes every number with that many decimals.
    if re.search(rb"\.\d{%d}0\s" % (decimals[0] - 1), end):
        raise ObbError(
            f"{origins.locate(-1)}: the last number has fewer decimals than the others, and no "
            "line break follows. If the file is truncated, write it again. If it is complete, add "
            "a line break at the end."
        )


# Writing


def _split(task: _Task, detections: Detections) -> dict[str, Detections]:
    images, labels = detections.images, detections.labels
    text_lines.require_names(detections, labels, "label", task.name)
    text_lines.require_names(detections, images, "image", task.name)
    invalid = [name for name in images.used() if str(name).split() != [str(name)]]
    text_lines.refuse_names(
        detections,
        images,
        invalid,
        f"is not one word, but an image name in a {task.name} file must be one word",
    )
    if file_names := [name for name in images.used() if image_stem(str(name)) != str(name)]:
        warn(
            "the DOTA server expects image names without folder or extension, but one image is "
            f"named {quote(file_names[0])}. Rename the images before you submit the files."
        )
    detections.required_scores()
    # The server expects small-vehicle, which Ultralytics calls "small vehicle".
    hyphenated = labels.rename(lambda n: n.replace(" ", "-") if isinstance(n, str) else n)
    return text_lines.split_by_name(detections, hyphenated, task.name + "_{}.txt")


def _encode(detections: Detections) -> Iterator[bytes]:
    for batch in batches(detections):
        numbers = text_lines.format_rows(np.column_stack([batch.required_scores(), batch.boxes]))
        yield "".join(map("{} {}\n".format, batch.images.tolist(), numbers)).encode()


def _format(task: _Task, **settings: Any) -> Format:
    return Format(
        read=partial(_read, task),
        encode=_encode,
        split=partial(_split, task),
        can_rewrite=True,
        warn_of_losses=lambda table: warn_of_lost_columns(table, task.name, ["image", "score"]),
        **settings,
    )


FORMAT = _format(
    _TASK1,
    recognises=_recognises_task1,
    shapes=lambda detections: text_lines.as_quads(detections, "Task1"),
)
TASK2 = _format(_TASK2, recognises=partial(_has_task_name, _TASK2), kind=HBOX)
