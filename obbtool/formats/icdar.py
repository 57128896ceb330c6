"""ICDAR 2015: gt_IMAGE.txt with a transcription for each quad, and res_IMAGE.txt with any score."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from obbtool.boxes.checking import check_scores
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import QUAD, Boxes
from obbtool.detections import Detections
from obbtool.errors import ObbError, quoted, warn
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions, batches
from obbtool.formats.shared import text_lines
from obbtool.formats.shared.dropped import warn_of_lost_columns
from obbtool.image_names import bare_name, without_icdar_prefix
from obbtool.names import Names, Origins

DONT_CARE, LABEL = "###", "text"


def recognises(file: InputFile) -> bool:
    fields = file.head.splitlines()[0].decode(errors="replace").split(",") if file.head else []
    return len(fields) >= 8 and all(is_number(field.strip()) for field in fields[:8])


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    quads, tails, numbers = [], [], []
    for lines, origins in file.batches():
        for row, line in enumerate(lines):
            fields = [field.strip() for field in line.split(",", 8)]
            if len(fields) < 8 or not all(map(is_number, fields[:8])):
                raise ObbError(
                    f"{origins.locate(row)}: {quoted(line.strip())} should be eight numbers and "
                    "any text, with commas between. Correct it."
                )
            quads.append(list(map(float, fields[:8])))
            tails.append("".join(fields[8:]))
        numbers += origins.numbers.tolist()

    stem, origins = file.stem or "", Origins.within(f"{file.name}, line", numbers)
    table = Detections(
        geometry=BoxColumn(Boxes(np.array(quads, np.float64).reshape(-1, 8), QUAD)),
        images=Names.repeated(without_icdar_prefix(stem) or None, len(quads)),
        labels=Names.repeated(None, len(quads)),
        origins=origins,
    )
    is_scored = [is_number(tail.partition(",")[0].strip()) for tail in tails]
    if stem.startswith("res_") and any(is_scored) and "" in tails:
        raise ObbError(f"{origins.locate(tails.index(''))}: this line has no score, but others do.")
    if not stem.startswith(("gt_", "res_")) and any(
        re.fullmatch(r"[^,]+,\s*[012]", t) for t in tails
    ):
        warn(f"{file.name} is read as ICDAR text. If it is DOTA's, put spaces between its fields.")
    if _begin_with_scores(tails, stem):
        parts = [tail.partition(",") for tail in tails]
        scores, tails = np.array([float(part[0]) for part in parts]), [part[2] for part in parts]
        check_scores(scores, origins.locate)
        table = replace(table, scores=scores)
    elif stem.startswith("gt_") or (any(tails) and not stem.startswith("res_")):
        table = replace(table, labels=Names.repeated(LABEL, len(quads)))
    texts = np.array([tail or UNSET for tail in tails], object)
    extras = {"text": texts} if any(tails) else {}
    if DONT_CARE in tails:
        flags = np.array([tail == DONT_CARE or UNSET for tail in tails], object)
        table = replace(table, difficulty=flags)
    yield replace(table, extra_columns=extras)


def _begin_with_scores(tails: list[str], stem: str) -> bool:
    """Whether the text after each quad starts with a score.

    A transcription may be a number too, so outside res_ files they must all be decimals in [0, 1].
    """
    firsts = [tail.partition(",")[0].strip() for tail in tails]
    if stem.startswith("gt_") or not (firsts and all(map(is_number, firsts))):
        return False
    return stem.startswith("res_") or all("." in text and 0 <= float(text) <= 1 for text in firsts)


def split(detections: Detections) -> dict[str, Detections]:
    text_lines.require_names(detections, detections.images, "image", "ICDAR")
    is_truth = detections.scores is None and (
        detections.extra_columns
        or detections.difficulty is not None
        or detections.labels.used() != [None]
    )
    names = text_lines.plain_names(detections, lambda name: without_icdar_prefix(bare_name(name)))
    return text_lines.one_file_each(detections, names, "gt_{}.txt" if is_truth else "res_{}.txt")


def encode(detections: Detections) -> Iterator[bytes]:
    for part in batches(detections):
        lines = []
        texts = part.extra_columns.get("text", [UNSET] * len(part))
        scores = [None] * len(part) if part.scores is None else part.required_scores().tolist()
        for quad, score, text, hard in zip(
            part.boxes.tolist(), scores, texts, part.difficult, strict=True
        ):
            words = "" if text is UNSET or text is None else " ".join(str(text).splitlines())
            words = DONT_CARE if hard and score is None else words
            # The official scorer takes only whole numbers, without a point.
            fields = [repr(number).removesuffix(".0") for number in quad]
            fields += [] if score is None else [repr(score)]
            fields += [words] if words else []
            lines.append(",".join(fields))
        yield "".join(line + "\n" for line in lines).encode()


def warn_of_losses(detections: Detections) -> None:
    holds = ["image", "score", "text", *(["difficult"] if detections.scores is None else [])]
    warn_of_lost_columns(detections, "ICDAR", holds)
    if set(detections.labels.used()) - {None, LABEL}:
        warn("ICDAR cannot hold 'label'; write JSON Lines to keep all.")


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    shapes=lambda detections: text_lines.quads(detections, "ICDAR"),
    split=split,
    warn_of_losses=warn_of_losses,
)
