"""From `Detections` to a path."""

import math
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from obbtool.core.angles import FULL_TURN, radians_per_unit
from obbtool.core.arrays import Indices
from obbtool.core.boxes import Boxes, ask_for_footprints
from obbtool.core.class_numbers import as_indices
from obbtool.core.class_table import Numbering
from obbtool.core.coordinates import check_one_space_per_image
from obbtool.core.detections import Detections, with_image_keys_as_columns
from obbtool.core.errors import (
    ObbError,
    collected_warnings,
    counted,
    listed,
    one_of,
    option,
    quoted,
    warn,
)
from obbtool.core.images import CRS_KEY, NAME_KEYS
from obbtool.core.pixel_rules import PixelRule
from obbtool.core.undecided import check_decided
from obbtool.io.decimals import Decimals
from obbtool.io.files.guard import replaced_inputs
from obbtool.io.files.sink import (
    EXISTING,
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
from obbtool.io.files.source import FilePath
from obbtool.io.formats import registry
from obbtool.io.formats.base import Format
from obbtool.io.images.sizes import in_pixels
from obbtool.io.tables.fact_keys import NUMBERING_KEY, UNDECIDED_KEY
from obbtool.io.tables.facts import with_facts_written
from obbtool.ops.conversion import as_kind

_SCORES_FOR_ALL_OR_NONE = ("npy", "yolo")


def write_table(
    detections: Detections,
    path: FilePath,
    format: str | None,
    angle: str | None,
    decimals: Decimals,
    existing: str | None = None,
) -> None:
    """Write a table. Without a format, the path implies one. `angle` is the rboxes' convention."""
    name = format or registry.implied_by(path, scored=detections.scores is not None)
    if not format and name in ("dota", "task1") and detections.geometry.is_3d:
        name = "kitti"
    chosen = registry.named(name)
    if name not in registry.WRITERS:
        raise ObbError(f"{name} is only read. Write one of {listed(registry.WRITERS, 20)}.")
    if existing is not None:
        one_of("choice for existing files", existing, EXISTING)
    detections = _resolve_doubts(chosen, name, detections)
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
    keys = chosen.image_keys if ready.scores is None else set(chosen.image_keys) - set(NAME_KEYS)
    ready = with_image_keys_as_columns(ready, keys)
    unit = 1.0
    if angle and chosen.holds_angles:
        unit = radians_per_unit(angle)
        ready = replace(ready, geometry=ready.geometry.map(partial(_in_unit, unit)))
    elif angle:
        warn(f"{name} has its own way to give an rbox, so the angles' convention does not apply.")
    ready = decimals.apply(ready, chosen.is_text, abs(unit) == 1)

    if chosen.fact_keys:
        ready = with_facts_written(ready, chosen, angle if chosen.holds_angles else None)
    if chosen.files:
        _check_replaced_inputs([] if is_stream(path) else [path], chosen, name, detections)
        _write_with_sidecars(path, chosen.files(ready, content_name(path)), name)
    elif chosen.encode:
        _write_encoded(path, ready, chosen, name, existing)
    chosen.warn_of_losses(detections)
    is_loose = name.startswith("geojson")  # People keep pixels in it too.
    if chosen.features and (detections.image_table.folder or not is_loose):
        from obbtool.io.maps.maps import warn_of_unplaced

        warn_of_unplaced(detections, name, needs_a_system=not is_loose)


def _resolve_doubts(format: Format, name: str, table: Detections) -> Detections:
    """Decide whatever is still open and this format cannot leave so, or stop."""
    if UNDECIDED_KEY not in format.fact_keys:
        check_decided(table, ["image", "label", "score"])
    if (
        table.class_table.numbering is Numbering.FROM_0_OR_1
        and NUMBERING_KEY not in format.fact_keys
    ):
        table = as_indices(table)
    if not (format.holds_pixels and table.unit.is_normalised):
        return table
    if table.image_table.sizes:
        return in_pixels(table)
    PixelRule(name).check(table)
    return table


def _check_replaced_inputs(
    targets: Iterable[FilePath], format: Format, name: str, table: Detections
) -> Collection[FilePath]:
    """An input may be replaced only by a file that keeps what it held. Returns those that are."""
    replaced = replaced_inputs(targets)
    losses: list[str] = []
    if replaced:
        with collected_warnings(losses):
            format.warn_of_losses(table)
    for target, family in replaced.items():
        if family is None or losses:
            raise ObbError(
                f"{target} is also an input, and holds more than would be written again. Choose "
                "another name."
            )
        if family != format.family:
            own = next(own for own in registry.WRITERS if registry.named(own).family == family)
            raise ObbError(
                f"{target} is also an input, and would turn from {own} into {name}. Pass "
                f"{option('to', own)} to keep its format, or choose another name."
            )
    return replaced.keys()


def _write_with_sidecars(path: FilePath, parts: dict[str, bytes | None], format: str) -> None:
    (_, main), *others = present = [(own, data) for own, data in parts.items() if data is not None]
    name = content_name(path)
    if format_suffix(path) == ".zip" and not is_folder(path):
        from obbtool.io.files import zips

        write_file(path, zips.encode({name.stem + own: [data] for own, data in present}))
    elif len(parts) == 1 or is_folder(path) or is_stream(path) or is_compressed(path):
        if len(others) > 1:
            raise ObbError(f"a {format} is several files. Name its .shp, or a .zip.")
        write_file(path, [main])
    else:
        write_together(path, main, {own: parts[own] for own in list(parts)[1:]})


def _write_encoded(
    path: FilePath, ready: Detections, chosen: Format, name: str, existing: str | None
) -> None:
    encode = chosen.encode
    assert encode

    def pieces(
        part: Detections, target: FilePath, replaced: Collection[FilePath]
    ) -> Iterator[bytes]:
        header = chosen.header(part, content_name(target).name) if target in replaced else b""
        return chain([header], encode(part))

    suffix = format_suffix(path)
    is_one_file = is_stream(path) or is_compressed(path) or suffix in registry.SUFFIXES
    is_a_zip = suffix == ".zip" and not is_folder(path)
    if chosen.split and not is_a_zip and (is_folder(path) or not is_one_file):
        parts = chosen.split(ready)
        check_names(parts, Path(path))
        targets = {file: os.path.join(path, file) for file in parts}
        replaced = _check_replaced_inputs(targets.values(), chosen, name, ready)
        files = {file: pieces(part, targets[file], replaced) for file, part in parts.items()}
        write_folder(path, files, existing, ready.scores is not None, chosen.recognises)
        return
    if existing == "add" and Path(path).is_file():
        raise ObbError(
            f"{path} is one file, and only a folder can be added to. Name it as an input too."
        )
    replaced = _check_replaced_inputs([] if is_stream(path) else [path], chosen, name, ready)
    if is_a_zip:
        from obbtool.io.files import zips

        whole = {content_name(path).stem + registry.FORMATS[name].suffix: ready}
        check_names(parts := chosen.split(ready) if chosen.split else whole, Path(path))
        write_file(path, zips.encode({name: encode(part) for name, part in parts.items()}))
    elif chosen.split is None:
        write_file(path, encode(ready))
    else:
        write_file(
            path, pieces(_only_file(chosen.split(ready), path, name) or ready[:0], path, replaced)
        )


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
