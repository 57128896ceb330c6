"""From `Detections` to a path."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from obbtool.boxes import FULL_TURN, Floats, Indices, kind_of
from obbtool.detections import Detections, check_is_table
from obbtool.errors import ObbError, counted, listed, quoted, warn
from obbtool.formats import registry
from obbtool.formats.decimals import Decimals
from obbtool.formats.sink import (
    Target,
    check_target,
    is_folder,
    is_stream,
    write_file,
    write_folder,
)


def write(
    detections: Detections,
    path: Target,
    *,
    format: str | None = None,
    decimals: int | None = None,
    score_decimals: int | None = None,
    angle_decimals: int | None = None,
) -> None:
    """Write to a file, a folder or standard output ("-"), whole or not at all.

    The format follows from the extension. A folder or a .txt file means Task1 results if there
    are scores, and DOTA labels if not. `decimals` rounds coordinates alone, half to even.
    """
    check_is_table(detections)
    check_target(path)
    scored = detections.scores is not None
    chosen = registry.named(format) if format else registry.implied_by(path, scored)
    if (encode := chosen.encode) is None:
        raise ObbError(f"{chosen.name} is only read. Write one of {listed(registry.WRITERS, 20)}.")
    given = detections
    detections = replace(given, geometry=given.geometry.transformed(_within_a_turn))
    if decimals is not None:
        detections = replace(detections, geometry=chosen.shapes(detections))
    rounding = Decimals(decimals, score_decimals, angle_decimals)
    detections = rounding.apply(detections, chosen.is_text)

    if chosen.split is None:
        write_file(path, encode(detections))
    elif is_folder(path) or not (is_stream(path) or Path(path).suffix.lower() in registry.SUFFIXES):
        files = chosen.split(detections)
        write_folder(path, {name: encode(part) for name, part in files.items()})
    else:
        filled = [name for name, part in chosen.split(detections).items() if len(part)]
        if len(filled) > 1:
            raise ObbError(
                f"as {chosen.name} these boxes need {counted(len(filled), 'file')}. Name a folder "
                "for them, as in -o results/."
            )
        write_file(path, encode(detections))
        name = Path(path).name
        if filled and not is_stream(path) and filled[0] not in (name, f"Task1_{name}"):
            warn(
                f"{path}: a {chosen.name} file's name is part of its data, so this would read back "
                f"as {quoted(Path(path).stem)}. Its proper name is {quoted(filled[0])}."
            )
    chosen.warn_of_losses(given)


def _within_a_turn(rows: Indices, boxes: Floats) -> Floats:
    """A reader would take a larger angle for degrees, and refuse the file."""
    if kind_of(boxes.shape[1]) != "rbox" or not (large := np.abs(boxes[:, 4]) > FULL_TURN).any():
        return boxes
    wrapped = boxes.copy()
    wrapped[large, 4] = np.fmod(boxes[large, 4], math.tau, dtype=np.float64)
    return wrapped
