"""DOTA results, with a file for each class: Task1_ship.txt has quads, and Task2_ship.txt hboxes."""

import re
from collections.abc import Iterator

import numpy as np

from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, QUAD, Boxes, BoxKind, check_scores
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quoted, warn
from obbtool.core.images import bare_name
from obbtool.core.names import Name, Names, Origins, index_or_name
from obbtool.core.values import Value
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import text_lines
from obbtool.io.tables.export import warn_of_lost_columns


class _Task(Value, frozen=True):
    name: str
    kind: BoxKind

    def is_named(self, file: InputFile) -> bool:
        return (file.stem or "").lower().startswith(
            f"{self.name.lower()}_"
        ) and file.suffix == ".txt"

    def read(self, file: InputFile, options: ReadOptions) -> Iterator[Detections]:
        pattern = " ".join(["image score", *self.kind.fields])
        layout = text_lines.Layout(pattern, 1 + len(self.kind.fields), word_first=True)
        numbers, images, origins = layout.read(file)
        check_scores(scores := numbers[:, 0], origins.locate)
        _check_last_number(file, origins)
        are_swapped = (
            len(scores)
            and scores.min() > 1
            and 0 <= numbers[:, -1].min() <= numbers[:, -1].max() <= 1
        )
        if are_swapped and not options.format:
            raise ObbError(
                f"{origins.locate(0)}: read as '{pattern}', the score would be {scores[0]:g}. If "
                f"the score comes last, pass {options.spell('columns', 'label,box,score')} or "
                f"{options.spell('columns', 'image,box,score')}. If not, pass "
                f"{options.spell('format', self.name.lower())}."
            )
        yield Detections(
            geometry=BoxColumn(Boxes(numbers[:, 1:], self.kind)),
            images=images,
            labels=Names.repeated(self._class_of(file.stem), len(numbers)),
            origins=origins,
            scores=scores,
        )

    def _class_of(self, stem: str | None) -> Name:
        prefix = f"{self.name.lower()}_"
        return stem and index_or_name(
            stem[len(prefix) :] if stem.lower().startswith(prefix) else stem
        )

    def split(self, detections: Detections) -> dict[str, Detections]:
        images, labels = detections.images, detections.labels
        text_lines.require_names(detections, labels, "label", self.name)
        text_lines.require_names(detections, images, "image", self.name)
        unfit = [name for name in images.used() if str(name).split() != [str(name)]]
        text_lines.refuse_names(
            detections, images, unfit, f"is not one word, as {self.name}'s image names must be"
        )
        if file_names := [name for name in images.used() if bare_name(str(name)) != str(name)]:
            warn(
                "the DOTA server wants images without folder or extension, unlike "
                f"{quoted(file_names[0])}."
            )
        detections.required_scores()
        # The server knows small-vehicle, which Ultralytics calls "small vehicle".
        hyphenated = labels.renamed(lambda n: n.replace(" ", "-") if isinstance(n, str) else n)
        return text_lines.one_file_each(detections, hyphenated, self.name + "_{}.txt")

    def format(self) -> Format:
        return Format(
            recognises=self.is_named,
            read=self.read,
            encode=_encode,
            split=self.split,
            can_rewrite=True,
            warn_of_losses=lambda table: warn_of_lost_columns(table, self.name, ["image", "score"]),
        )


def _check_last_number(file: InputFile, origins: Origins) -> None:
    """A file cut within its last number still parses. Only missing decimals can reveal it."""
    *others, last = [field.partition(".")[2] for field in text_lines.unfinished_line(file)[2:]] or [
        ""
    ]
    if len(widths := set(map(len, others))) != 1 or len(last) >= min(widths):
        return
    # A zero at the end of a number shows that each is written with so many decimals.
    if re.search(rb"\.\d{%d}0\s" % (min(widths) - 1), file.data[-4096:]):
        raise ObbError(
            f"{origins.locate(-1)}: the last number is cut short, and no line break follows. If "
            "the file is truncated, write it again; if not, end the line."
        )


def _encode(detections: Detections) -> Iterator[bytes]:
    for part in batches(detections):
        numbers = np.column_stack([part.required_scores(), part.boxes])
        yield "".join(
            map("{} {}\n".format, part.images.tolist(), text_lines.format_rows(numbers))
        ).encode()


def _is_task1(file: InputFile) -> bool:
    # With a numeric image name, a line could as well be a label or a YOLO prediction.
    if _TASK1.is_named(file):
        return True
    return any(
        len(fields) == 10 and not is_number(fields[0]) and all(map(is_number, fields[1:]))
        for fields in text_lines.first_lines(file)
    )


_TASK1 = _Task("Task1", QUAD)
FORMAT = _TASK1.format().replace(
    recognises=_is_task1, shapes=lambda detections: text_lines.quads(detections, "Task1")
)
TASK2 = _Task("Task2", HBOX).format().replace(kind=HBOX)
