"""The Robust Reading layout: gt_IMAGE.txt with transcriptions, and res_IMAGE.txt with any score.

It serves ICDAR 2013 and 2015, MLT, RCTW, CTW1500 and Total-Text.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from obbtool.arrays import Indices
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import QUAD, Boxes
from obbtool.boxes.polygons import padded, signed_areas
from obbtool.detections import Detections
from obbtool.errors import ObbError, quoted, warn
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions, batches
from obbtool.formats.shared import records, text_lines
from obbtool.formats.shared.builder import TableBuilder, paired
from obbtool.formats.shared.corner_runs import Line, split_corners
from obbtool.formats.shared.dropped import warn_of_lost_columns
from obbtool.formats.shared.records import Record
from obbtool.formats.shared.transcriptions import DONT_CARE, LABEL, transcribed
from obbtool.image_names import bare_name, without_icdar_prefix

_TRUTH, _RESULTS = ("gt_", "poly_gt_", "rect_gt_"), "res_"
_SCRIPTS = "Arabic|Bangla|Chinese|Hindi|Japanese|Korean|Latin|Mixed|None|Symbols"
_TAILS = (
    re.compile(rf"(?P<script>{_SCRIPTS})\s*,\s*(?P<text>.*)"),  # MLT
    re.compile(r'(?P<difficult>[01])\s*,\s*(?P<text>".*")'),  # RCTW
    re.compile(r"####(?P<text>.*)"),  # CTW1500, as ABCNet has it
    re.compile(r"(?P<text>.*)"),
)
"""What follows the corners and any score. The first that fits all of a file's lines applies."""


def recognises(file: InputFile) -> bool:
    line = Line.of(file.head.splitlines()[0].decode(errors="replace") if file.head else "")
    is_named = (file.stem or "").startswith((*_TRUTH, _RESULTS))
    ends_in_text = line.fields[-1].endswith('"') or line.fields[-1] == DONT_CARE
    return line.numbers >= (4 if is_named or ends_in_text else 8)


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    stem, shapes = file.stem or "", TableBuilder(file, "line")
    is_result, is_labelled = stem.startswith(_RESULTS), stem.startswith(_TRUTH)
    numbers, corners, given = split_corners(
        file, options, is_truth=is_labelled or (options.prefix == "truth_" and not is_result)
    )
    tails = [tail.strip() for tail in given]
    if not (is_result or is_labelled):
        _warn_of_other_layouts(file, options, corners, tails)
    scores: list[str | None] = [None] * len(tails)
    if not is_labelled and _begin_with_scores(tails, is_result, options):
        if "" in tails:
            place = shapes.place(numbers[tails.index("")])
            raise ObbError(f"{place}: this line has no score, but others do.")
        scores = [tail.partition(",")[0].strip() for tail in tails]
        given = [tail.partition(",")[2] for tail in given]
        tails = [tail.strip() for tail in given]

    if _begin_with_numbers(tails) and options.box is None:
        warn(
            f"{file.name}: every transcription begins with a number and a comma, as in "
            f"{quoted(tails[0])}. If that is an angle or a class, pass {options.spell('columns')}."
        )

    image = without_icdar_prefix(stem) or None
    label = LABEL if is_labelled or (any(tails) and not is_result and not any(scores)) else None
    for number, box, score, text in zip(numbers, corners, scores, _texts(tails), strict=True):
        kind = {4: "hbox", 8: "quad"}.get(len(box))
        shape = {kind: box} if kind else shapes.outline(number, paired(box))
        record = {"image": image, "label": label, "score": score and float(score)}
        shapes.add(number, record | text | shape)
    if image and not numbers:
        shapes.add(0, {"image": image})
    yield _with_untrimmed_text(shapes.table(), given)


def _with_untrimmed_text(table: Detections, tails: list[str]) -> Detections:
    """After four corners, the official script takes white space as part of the text."""
    if table.geometry.kinds() != {QUAD} or all(tail == tail.strip() for tail in tails):
        return table
    texts = table.extra_columns.get("text", [UNSET] * len(tails))
    untrimmed = (
        tail if text != tail and text == tail.strip() else UNSET
        for text, tail in zip(texts, tails, strict=True)
    )
    return replace(table, stated={"text": np.fromiter(untrimmed, object, len(tails))})


def _begin_with_scores(tails: list[str], is_result: bool, options: ReadOptions) -> bool:
    """A transcription may be a number too, so outside res_ files scores are decimals in [0, 1]."""
    firsts = [tail.partition(",")[0].strip() for tail in tails if tail]
    if not (firsts and all(map(is_number, firsts))):
        return False
    if any("." in text for text in firsts) and all(0 <= float(text) <= 1 for text in firsts):
        return True
    return is_result and not options.peers.any(_has_text_without_a_score)


def _begin_with_numbers(tails: list[str]) -> bool:
    firsts = [tail.partition(",")[0] for tail in tails if "," in tail]
    if len(firsts) < len(tails) or all(map(_TAILS[1].fullmatch, tails)):
        return False
    return all(map(is_number, firsts)) and (len(firsts) > 2 or "." in firsts[0])


def _has_text_without_a_score(lines: list[str]) -> bool:
    return any(line.numbers == 8 and line.ends_in_text for line in map(Line.of, lines))


def _texts(tails: list[str]) -> Iterator[Record]:
    layout = next(own for own in _TAILS if all(map(own.fullmatch, tails)))
    for found in filter(None, map(layout.fullmatch, tails)):
        fields, text = found.groupdict(), found["text"]
        if wrapped := re.fullmatch(r'"(.*)"', text):
            text = re.sub(r'\\(["\\])', r"\1", wrapped[1])
        script = {"script": fields["script"]} if "script" in fields else {}
        yield script | transcribed(text, fields.get("difficult") == "1")


def _warn_of_other_layouts(
    file: InputFile, options: ReadOptions, corners: list[list[float]], tails: list[str]
) -> None:
    """Only the file's name tells these from other rows of numbers with commas between them."""
    if any(re.fullmatch(r"[^,]*[^\d,.][^,]*,\s*[012]", tail[:99]) for tail in tails):
        warn(f"{file.name} is read as ICDAR text. If it is DOTA's, put spaces between its fields.")
    elif corners and all(max(box[-2:]) <= 2 < 16 < max(box) for box in corners):
        warn(
            f"{file.name} is read as corners, but each box would end at the origin. If those are "
            f"flags, as in VisDrone's or MOT's rows, pass {options.spell('columns')}."
        )


def _outlines(detections: Detections) -> BoxColumn:
    def outlines(rows: Indices, boxes: Boxes) -> Boxes:
        corners = boxes.astype(np.float64).corners()
        if corners.shape[1] > 8:  # Ten numbers could be a quad and some text.
            return Boxes.by_width(padded(corners, max(12, corners.shape[1])))
        corners = padded(corners, 8)
        is_anticlockwise = signed_areas(corners)[:, None] < 0
        return Boxes.by_width(
            np.where(is_anticlockwise, corners[:, [0, 1, 6, 7, 4, 5, 2, 3]], corners)
        )

    return detections.geometry.map(outlines)


def _is_truth(detections: Detections) -> bool:
    return detections.scores is None and bool(
        detections.extra_columns
        or detections.difficulty is not None
        or set(detections.labels.used()) - {None}
    )


def split(detections: Detections) -> dict[str, Detections]:
    text_lines.require_names(detections, detections.images, "image", "ICDAR")
    names = text_lines.plain_names(detections, lambda name: without_icdar_prefix(bare_name(name)))
    if len(detections) and not _is_truth(detections):
        return text_lines.one_file_each(detections, names, "res_{}.txt")
    # The official script refuses ground truth without text.
    given = detections.extra_columns.get("text", [UNSET] * len(detections))
    texts = [
        DONT_CARE if is_difficult else str(label or LABEL) if text in (UNSET, None, "") else text
        for text, label, is_difficult in zip(
            given, detections.labels, detections.difficult, strict=True
        )
    ]
    columns = {**detections.extra_columns, "text": np.fromiter(texts, object, len(texts))}
    return text_lines.one_file_each(replace(detections, extra_columns=columns), names, "gt_{}.txt")


def encode(detections: Detections) -> Iterator[bytes]:
    scripts = detections.extra_columns.get("script", [""])
    has_scripts = all(script in _SCRIPTS.split("|") for script in scripts)
    for part in batches(detections):
        lines = []
        for record in records.batch(part):
            numbers = [*(record.get("quad") or record["poly"]), record.get("score")]
            fields = [_positional(number) for number in numbers if number is not None]
            if (text := record.get("text")) not in (None, ""):
                fields += [record["script"]] if has_scripts else []
                fields.append(_escaped(" ".join(str(text).splitlines()), "score" in record))
            lines.append(",".join(fields) + "\n")
        yield "".join(lines).encode()


def _positional(number: float) -> str:
    """The official script takes no exponent, and no point in a whole number."""
    return np.format_float_positional(number + 0.0, trim="-")


def _escaped(text: str, follows_a_score: bool) -> str:
    """In quotes, if it would otherwise read back as something else."""
    has_numbers = (follows_a_score or "," in text) and is_number(text.partition(",")[0].strip())
    is_special = re.fullmatch(r'".*"', text) or any(own.fullmatch(text) for own in _TAILS[:-1])
    if has_numbers or is_special or text != text.strip():
        return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", text))
    return text


def warn_of_losses(detections: Detections) -> None:
    flags = ["difficult"] if detections.scores is None else []
    warn_of_lost_columns(detections, "ICDAR", ["image", "score", "text", "script", *flags])
    if set(detections.labels.used()) - {None, LABEL}:
        warn("ICDAR cannot hold 'label'; write JSON Lines to keep all.")


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    shapes=_outlines,
    split=split,
    warn_of_losses=warn_of_losses,
)
