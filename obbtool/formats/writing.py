"""From `Detections` to a path."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from obbtool.arrays import Floats, Indices
from obbtool.boxes.kinds import ANGLE_ALIASES, ANGLE_UNITS, FULL_TURN, kind_of
from obbtool.detections import Detections, check_is_table
from obbtool.errors import ObbError, counted, listed, one_of, quoted, warn
from obbtool.files.sink import (
    Target,
    check_names,
    check_target,
    is_folder,
    is_stream,
    write_file,
    write_folder,
)
from obbtool.formats import registry
from obbtool.formats.shared.classes import warn_if_ids
from obbtool.formats.shared.decimals import Decimals


def write(
    detections: Detections,
    path: Target,
    *,
    format: str | None = None,
    angle: str | None = None,
    decimals: int | None = None,
    score_decimals: int | None = None,
    angle_decimals: int | None = None,
) -> None:
    """Write to a file, a folder, a zip or standard output ("-"), whole or not at all.

    The format follows from the extension. A folder, a zip or a .txt file means Task1 results if
    there are scores, and DOTA labels if not. `angle` is the convention to write rboxes in.
    `decimals` rounds coordinates alone, half to even.
    """
    check_is_table(detections)
    check_target(path)
    name = format or registry.implied_by(path, scored=detections.scores is not None)
    chosen = registry.named(name)
    if name not in registry.WRITERS or (encode := chosen.encode) is None:
        raise ObbError(f"{name} is only read. Write one of {listed(registry.WRITERS, 20)}.")
    if detections.facts.numbering == "unsettled":
        warn_if_ids(detections)

    ready = replace(detections, geometry=chosen.shapes(detections).transformed(_within_a_turn))
    unit = 1.0
    if angle and chosen.holds_angles:
        unit = ANGLE_UNITS[ANGLE_ALIASES.get(angle) or one_of("convention", angle, ANGLE_UNITS)]
        ready = replace(ready, geometry=ready.geometry.transformed(partial(_in_unit, unit)))
    elif angle:
        warn(f"{name} has its own way to give an rbox, so the angles' convention does not apply.")
    ready = Decimals(decimals, score_decimals, angle_decimals).apply(
        ready, chosen.is_text, abs(unit) == 1
    )

    suffix = Path(path).suffix.lower()
    if suffix == ".zip" and not is_folder(path):
        from obbtool.files import zips

        whole = {Path(path).stem + registry.FORMATS[name].suffix: ready}
        check_names(files := chosen.split(ready) if chosen.split else whole, Path(path))
        write_file(path, zips.encode({name: encode(part) for name, part in files.items()}))
    elif chosen.split is None:
        write_file(path, encode(ready))
    elif is_folder(path) or not (is_stream(path) or suffix in registry.SUFFIXES):
        write_folder(path, {name: encode(part) for name, part in chosen.split(ready).items()})
    else:
        write_file(path, encode(_only_file(chosen.split(ready), path, name) or ready[:0]))
    chosen.warn_of_losses(detections)


def _only_file(files: dict[str, Detections], path: Target, format: str) -> Detections | None:
    """The boxes for a single file of a format that fills a folder."""
    filled = [name for name, part in files.items() if len(part)]
    if len(filled) > 1:
        raise ObbError(
            f"as {format} these boxes need {counted(len(filled), 'file')}. Name a folder for them, "
            "as in -o results/."
        )
    name = Path(path).name
    if filled and not is_stream(path) and filled[0] not in (name, f"Task1_{name}"):
        warn(
            f"{path}: a {format} file's name is part of its data, so this would read back as "
            f"{quoted(Path(path).stem)}. Its proper name is {quoted(filled[0])}."
        )
    return files[filled[0]] if filled else None


def _in_unit(unit: float, rows: Indices, boxes: Floats) -> Floats:
    if kind_of(boxes.shape[1]) != "rbox":
        return boxes
    angles = boxes[:, 4].astype(np.float64) / unit + 0.0
    return np.column_stack([boxes[:, :4], angles.astype(boxes.dtype)])


def _within_a_turn(rows: Indices, boxes: Floats) -> Floats:
    """A reader would take a larger angle for degrees, and refuse the file."""
    if kind_of(boxes.shape[1]) != "rbox" or not (large := np.abs(boxes[:, 4]) > FULL_TURN).any():
        return boxes
    wrapped = boxes.copy()
    wrapped[large, 4] = np.fmod(boxes[large, 4], math.tau, dtype=np.float64)
    return wrapped
