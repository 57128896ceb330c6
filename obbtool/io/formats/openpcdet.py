"""OpenPCDet's labels for custom data: a text file for each frame, with a 3D box on each line.

The boxes are in the lidar's frame, and their seven numbers are those of a box3d. Results use the
same layout, with a score after the class.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from obbtool.backends.scanners import scan_lines
from obbtool.core.arrays import Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import BOX3D, FULL_TURN, Boxes
from obbtool.core.classes import parse_label
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quote
from obbtool.core.images import ImageTable
from obbtool.core.names import Name, Names
from obbtool.core.validation import check_scores
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Batches, Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import text_lines
from obbtool.io.tables.keys import FRAME_KEY
from obbtool.io.tables.text_lines import LineLayout, ScannedLines

_LAYOUT = LineLayout("x y z dx dy dz heading name [score]", number_count=7, word_first=False)


def _recognises(file: InputFile) -> bool:
    lines = filter(None, text_lines.first_lines(file))
    fields = next((fields for fields in lines if not fields[0].startswith("#")), [])
    if list(map(is_number, fields)) not in ([True] * 7 + [False], [True] * 7 + [False, True]):
        return False
    from obbtool.io.formats.csv import has_a_header

    # `numpy.savetxt` writes its header as a comment, and that may give another order.
    return not (file.head.startswith(b"#") and has_a_header(file))


def _read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    table = Detections.concatenate([_read_batch(files, options) for files in batches])
    if table.scores is not None and (is_missing := np.isnan(table.scores)).any():
        raise ObbError(
            f"{table.origins.locate(int(is_missing.argmax()))}: this line has no score, but "
            f"{table.origins.locate(int(is_missing.argmin()))} has one. Give a score on every "
            "line or on none."
        )
    yield table


def _read_batch(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    lines = _LAYOUT.scan_files(files)
    for index, number, line in lines.other_lines:
        if not line.startswith("#"):
            raise _LAYOUT.line_error(files[index], number, line, no_line_fits=not len(lines.texts))
    labels, scores = _read_labels_and_scores(lines, options)
    if not options.angle:
        # OpenPCDet's detectors give headings up to 9 pi / 4. Far larger ones are refused later.
        headings = lines.numbers[:, -1]
        headings[(headings > FULL_TURN) & (headings < 1.5 * math.tau)] -= math.tau
    return Detections(
        geometry=BoxColumn(Boxes(lines.numbers, BOX3D)),
        images=lines.images,
        labels=labels,
        origins=lines.origins,
        scores=scores,
        extra_columns={FRAME_KEY: np.array(["LiDAR"], object).repeat(len(labels))},
        image_table=ImageTable(lists_empty_images=True),
    )


def _read_labels_and_scores(
    lines: ScannedLines, options: ReadOptions
) -> tuple[Names, Floats | None]:
    """Split the text after each box into a class and a score, which is NaN if there is none."""
    texts = lines.texts
    scan = scan_lines("\n".join(map(str, texts.table)).encode(), 1, True)
    with_score, without_score = scan.lines - 1, scan.unparsed[:, 0] - 1
    words = [*map(bytes.decode, scan.texts), *(str(texts.table[n]).strip() for n in without_score)]
    codes, scores = np.empty(len(texts.table), np.int64), np.full(len(texts.table), np.nan)
    codes[with_score], codes[without_score] = scan.codes, np.arange(len(scan.texts), len(words))
    scores[with_score] = scan.numbers[:, 0]
    labels = Names.from_values(words)[codes[texts.codes]]

    def parse(name: Name) -> Name:
        word = str(name)
        if word.isdigit() or (len(word.split()) == 1 and not is_number(word)):
            return parse_label(word)
        row = labels.first_row(name)
        raise ObbError(
            f"{lines.origins.locate(row)}: the first 7 numbers are followed by "
            f"{quote(str(texts[row]).strip())}, but the line should be '{_LAYOUT.pattern}', where "
            f"the name is one word. Correct it, or name the columns with "
            f"{options.spell('columns')}."
        )

    check_scores(
        scan.numbers[:, 0],
        lambda row: lines.origins.locate(texts.first_row(texts.table[with_score[row]])),
    )
    return labels.rename(parse), scores[texts.codes] if len(with_score) else None


FORMAT = Format(recognises=_recognises, read_together=_read)
