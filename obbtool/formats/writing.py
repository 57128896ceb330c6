"""From `Detections` to a path."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from obbtool.boxes import FULL_TURN, Floats, Indices, kind_of
from obbtool.detections import Detections, check_is_table
from obbtool.errors import ObbError, counted, quoted, warn
from obbtool.formats import registry
from obbtool.formats.sink import (
    Target,
    check_target,
    is_folder,
    is_stream,
    write_file,
    write_folder,
)


def write(detections: Detections, path: Target, *, format: str | None = None) -> None:
    """Write to a file, a folder or standard output ("-"), whole or not at all.

    The format follows from the extension. A folder or a .txt file means Task1 results if there
    are scores, and DOTA labels if not.
    """
    check_is_table(detections)
    check_target(path)
    scored = detections.scores is not None
    chosen = registry.named(format) if format else registry.implied_by(path, scored)
    detections = replace(detections, geometry=detections.geometry.transformed(_within_a_turn))

    if chosen.split is None:
        write_file(path, chosen.encode(detections))
    elif is_folder(path) or not (is_stream(path) or Path(path).suffix.lower() in registry.SUFFIXES):
        files = chosen.split(detections)
        write_folder(path, {name: chosen.encode(part) for name, part in files.items()})
    else:
        filled = [name for name, part in chosen.split(detections).items() if len(part)]
        if len(filled) > 1:
            raise ObbError(
                f"as {chosen.name} these boxes need {counted(len(filled), 'file')}. Name a folder "
                "for them, as in -o results/."
            )
        write_file(path, chosen.encode(detections))
        name = Path(path).name
        if filled and not is_stream(path) and filled[0] not in (name, f"Task1_{name}"):
            warn(
                f"{path}: a {chosen.name} file's name is part of its data, so this would read back "
                f"as {quoted(Path(path).stem)}. Its proper name is {quoted(filled[0])}."
            )
    chosen.warn_of_losses(detections)


def _within_a_turn(rows: Indices, boxes: Floats) -> Floats:
    """A reader would take a larger angle for degrees, and refuse the file."""
    if kind_of(boxes.shape[1]) != "rbox" or not (large := np.abs(boxes[:, 4]) > FULL_TURN).any():
        return boxes
    wrapped = boxes.copy()
    wrapped[large, 4] = np.fmod(boxes[large, 4], math.tau, dtype=np.float64)
    return wrapped
