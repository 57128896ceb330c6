"""From `Detections` to a path."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from obbtool.arrays import Indices
from obbtool.boxes.angles import FULL_TURN, radians_per_unit
from obbtool.boxes.kinds import Boxes, ask_for_footprints
from obbtool.detections import Detections, with_image_keys_as_columns
from obbtool.errors import ObbError, counted, listed, option, quoted, warn
from obbtool.files.sink import (
    check_names,
    content_name,
    format_suffix,
    is_compressed,
    is_folder,
    is_stream,
    write_file,
    write_folder,
    write_together,
)
from obbtool.files.source import FilePath
from obbtool.formats import registry
from obbtool.formats.base import Format
from obbtool.formats.shared.decimals import Decimals
from obbtool.image_table import CRS_KEY
from obbtool.joining.classes import warn_if_ids
from obbtool.joining.coordinates import check_one_space_per_image
from obbtool.ops.conversion import as_kind

_SCORES_FOR_ALL_OR_NONE = ("npy", "yolo")


def write_table(
    detections: Detections,
    path: FilePath,
    format: str | None,
    angle: str | None,
    decimals: Decimals,
) -> None:
    """Write a table. Without a format, the path implies one. `angle` is the rboxes' convention."""
    name = format or registry.implied_by(path, scored=detections.scores is not None)
    if not format and name in ("dota", "task1") and detections.geometry.is_3d:
        name = "kitti"
    chosen = registry.named(name)
    if name not in registry.WRITERS:
        raise ObbError(f"{name} is only read. Write one of {listed(registry.WRITERS, 20)}.")
    if detections.class_table.numbering == "unsettled":
        warn_if_ids(detections)
    if CRS_KEY in detections.extra_columns and not chosen.holds_extras:
        check_one_space_per_image(detections)
    if len(detections) and detections.geometry.is_3d:
        detections.geometry.uniform()  # Refuses a mix.
        if not chosen.holds_3d:
            raise ObbError(f"{name} cannot hold 3D boxes. {ask_for_footprints()}")
    if name in _SCORES_FOR_ALL_OR_NONE:
        _refuse_partial_scores(detections, name)

    ready = as_kind(detections, chosen.kind) if chosen.kind else detections
    ready = replace(ready, geometry=chosen.shapes(ready).map(_within_a_turn))
    ready = with_image_keys_as_columns(ready, chosen.image_keys)
    unit = 1.0
    if angle and chosen.holds_angles:
        unit = radians_per_unit(angle)
        ready = replace(ready, geometry=ready.geometry.map(partial(_in_unit, unit)))
    elif angle:
        warn(f"{name} has its own way to give an rbox, so the angles' convention does not apply.")
    ready = decimals.apply(ready, chosen.is_text, abs(unit) == 1)

    if chosen.files:
        _write_with_sidecars(path, chosen.files(ready, content_name(path)), name)
    elif chosen.encode:
        _write_encoded(path, ready, chosen, chosen.encode, name)
    chosen.warn_of_losses(detections)
    is_loose = name.startswith("geojson")  # People keep pixels in it too.
    if chosen.features and (detections.image_table.folder or not is_loose):
        from obbtool.formats.shared.maps import warn_of_unplaced

        warn_of_unplaced(detections, name, needs_a_system=not is_loose)


def _write_with_sidecars(path: FilePath, parts: dict[str, bytes | None], format: str) -> None:
    (_, main), *others = present = [(own, data) for own, data in parts.items() if data is not None]
    name = content_name(path)
    if format_suffix(path) == ".zip" and not is_folder(path):
        from obbtool.files import zips

        write_file(path, zips.encode({name.stem + own: [data] for own, data in present}))
    elif len(parts) == 1 or is_folder(path) or is_stream(path) or is_compressed(path):
        if len(others) > 1:
            raise ObbError(f"a {format} is several files. Name its .shp, or a .zip.")
        write_file(path, [main])
    else:
        write_together(path, main, {own: parts[own] for own in list(parts)[1:]})


def _write_encoded(
    path: FilePath,
    ready: Detections,
    chosen: Format,
    encode: Callable[[Detections], Iterator[bytes]],
    name: str,
) -> None:
    suffix = format_suffix(path)
    is_one_file = is_stream(path) or is_compressed(path) or suffix in registry.SUFFIXES
    if suffix == ".zip" and not is_folder(path):
        from obbtool.files import zips

        whole = {content_name(path).stem + registry.FORMATS[name].suffix: ready}
        check_names(files := chosen.split(ready) if chosen.split else whole, Path(path))
        write_file(path, zips.encode({name: encode(part) for name, part in files.items()}))
    elif chosen.split is None:
        write_file(path, encode(ready))
    elif is_folder(path) or not is_one_file:
        write_folder(path, {name: encode(part) for name, part in chosen.split(ready).items()})
    else:
        write_file(path, encode(_only_file(chosen.split(ready), path, name) or ready[:0]))


def _refuse_partial_scores(detections: Detections, format: str) -> None:
    if detections.scores is not None and (missing := np.isnan(detections.scores)).any():
        raise ObbError(
            f"{detections.origins.locate(int(missing.argmax()))}: this box has no score, but "
            f"{format} holds one for every box or for none. To write the boxes as ground truth, "
            f"convert them with {option('drop_scores', True)}."
        )


def _only_file(files: dict[str, Detections], path: FilePath, format: str) -> Detections | None:
    """The boxes for a single file of a format that fills a folder."""
    filled = [name for name, part in files.items() if len(part)]
    if len(filled) > 1:
        raise ObbError(
            f"as {format} these boxes need {counted(len(filled), 'file')}. Name a folder for them, "
            "such as results/."
        )
    name = content_name(path).name
    if filled and not is_stream(path) and filled[0] not in (name, f"Task1_{name}"):
        warn(
            f"{path}: a {format} file's name is part of its data, so this would read back as "
            f"{quoted(content_name(path).stem)}. Its proper name is {quoted(filled[0])}."
        )
    return files[filled[0]] if filled else None


def _in_unit(unit: float, rows: Indices, boxes: Boxes) -> Boxes:
    return boxes.with_angles(lambda radians: radians / unit + 0.0)


def _within_a_turn(rows: Indices, boxes: Boxes) -> Boxes:
    """Wrap angles beyond a full turn, which a reader would take for degrees and refuse."""
    if boxes.angles is None or not (large := np.abs(boxes.angles) > FULL_TURN).any():
        return boxes
    return boxes.with_angles(lambda angles: np.where(large, np.fmod(angles, math.tau), angles))
