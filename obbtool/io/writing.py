"""From `Detections` to a path."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from obbtool.core.angles import FULL_TURN, radians_per_unit
from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.boxes import HBOX, Boxes, ask_for_footprints
from obbtool.core.class_numbers import as_indices
from obbtool.core.class_table import Numbering
from obbtool.core.coordinates import PixelRule, check_one_space_per_image
from obbtool.core.detections import Detections, with_image_keys_as_columns
from obbtool.core.errors import (
    ObbError,
    OptionError,
    argument,
    collected_warnings,
    counted,
    listed,
    one_of,
    option,
    quoted,
    warn,
)
from obbtool.core.images import CRS_KEY, NAME_KEYS
from obbtool.core.undecided import check_decided
from obbtool.io.classes import ClassList
from obbtool.io.files.guard import replaced_inputs
from obbtool.io.files.sink import (
    EXISTING,
    check_names,
    check_target,
    content_name,
    format_suffix,
    is_compressed,
    is_folder,
    is_stream,
    write_file,
    write_folder,
    write_together,
)
from obbtool.io.formats import registry
from obbtool.io.formats.base import Format
from obbtool.io.images.sizes import in_pixels
from obbtool.io.options import read_options
from obbtool.io.reading import Source
from obbtool.io.tables.facts import with_facts_written
from obbtool.io.tables.keys import NUMBERING_KEY, UNDECIDED_KEY
from obbtool.ops.geometry import as_kind
from obbtool.ops.rounding import round_to_write
from obbtool.ops.tables import TableLike, as_table, keywords_belong_to_read

# JOINED from io.decimals: Round a table for output, with separate decimals for coordinates, scores
# and angles.


class Decimals(NamedTuple):
    """How many decimals to keep. None keeps them all."""

    coordinates: int | None = None
    scores: int | None = None
    angles: int | None = None

    def apply(self, detections: Detections, as_text: bool, in_radians: bool = True) -> Detections:
        if self.scores is not None and detections.scores is not None:
            scores = round_to_write(detections.scores, self.scores, as_text)
            detections = replace(detections, scores=scores)
        if self.coordinates is None and self.angles is None:
            return detections

        def rounded(rows: Indices, boxes: Boxes) -> Boxes:
            numbers = round_to_write(boxes.lengths(), self.coordinates, as_text)
            if (column := boxes.kind.angle_column) is not None:
                angles = self._angles(boxes.numbers[:, column], as_text, in_radians)
                numbers = np.column_stack([numbers[:, :column], angles, numbers[:, column:]])
            result = boxes.with_numbers(numbers + 0)  # No -0.0.
            if len(lost := rows[_is_flat(result) & ~_is_flat(boxes)]):
                warn(
                    f"{detections.origins.locate(lost[0])}: {option('decimals', self.coordinates)} "
                    f"leaves {counted(len(lost), 'box')} without area, starting with this one."
                )
            return result

        return replace(detections, geometry=detections.geometry.map(rounded))

    def _angles(self, angles: Floats, as_text: bool, in_radians: bool) -> Floats:
        """Round angles. One that would round past a full turn, which readers refuse, is wrapped."""
        beyond = np.abs(round_to_write(angles, self.angles, as_text)) > FULL_TURN
        within = np.where(beyond & in_radians, angles - np.sign(angles) * math.tau, angles)
        return round_to_write(within, self.angles, as_text)


def _is_flat(boxes: Boxes) -> Flags:
    sides = boxes.kind.sides(boxes.numbers) or HBOX.sides(boxes.bounding_boxes())
    return np.asarray((np.array(sides) == 0).any(axis=0))


# JOINED from io.writing: From `Detections` to a path.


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
        from obbtool.io.maps.placing import warn_of_unplaced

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


# JOINED from io.api_files: Reading and writing tables of boxes.


def write(
    detections: TableLike,
    path: FilePath,
    *,
    format: str | None = None,
    angle: str | None = None,
    decimals: int | None = None,
    score_decimals: int | None = None,
    angle_decimals: int | None = None,
    classes: ClassList | None = None,
    image_size: tuple[float, float] | None = None,
    images: FilePath | None = None,
    drop_scores: bool = False,
    like: TableLike | None = None,
    to_crs: str | int | None = None,
    measure: bool = False,
    existing: str | None = None,
) -> None:
    """Write detections or ground truth in any supported format, whole or not at all.

    Parameters
    ----------
    detections : Detections or path
        What to write.
    path : path
        A file, a folder, a zip, or "-" for standard output. The extension gives the format. A
        folder, a zip or a .txt file means Task1 results if there are scores, else DOTA labels.
    format : str, optional
        The format's name, such as "yolo" or "coco", in place of the extension's (`--to`).
    angle : str, optional
        The unit and direction to write rbox angles in, as for `read` (`--to-angle`).
    decimals, score_decimals, angle_decimals : int, optional
        Round coordinates, scores or angles to this many decimals, half to even.
    classes : path, list of str or dict of int to str, optional
        The classes in order, for formats that number them.
    image_size : (width, height), optional
        The size of every image, for formats that need one.
    images : path, optional
        A folder of the image files, which gives each image's own size.
    drop_scores : bool, default False
        Leave the scores out, and so write the boxes as ground truth.
    like : Detections or path, optional
        COCO ground truth. The boxes are written as COCO with its image and category ids, so that
        pycocotools can load the pair.
    to_crs : str or int, optional
        Move the boxes into this coordinate system first, as for `read`.
    measure : bool, default False
        Add each box's `length`, `width`, `area` and `heading`: on a map, in metres and in degrees
        clockwise from true north.
    existing : {"add", "replace"}, optional
        Keep or remove a folder's older files, which would be read along with the new ones. Without
        this, they are an error for detections.

    Examples
    --------
    >>> write(Detections.from_arrays([[0, 0, 4, 2.125]], labels="ship"), "out.jsonl", decimals=1)
    >>> print(Path("out.jsonl").read_text().strip())
    {"label":"ship","hbox":[0.0,0.0,4.0,2.1]}
    """
    if isinstance(path, Detections):
        raise ObbError("give the detections first, and then the path to write them to.")
    check_target(path)
    described = read_options(classes=classes, image_size=image_size, images=images, to_crs=to_crs)
    with keywords_belong_to_read():
        table = Source.of(detections, described).read()
    table = replace(table, scores=None) if drop_scores else table
    table = measured(table) if measure else table
    if like is not None:
        table, format = numbered_like(like, table), coco_flavour(format)
    rounding = Decimals(decimals, score_decimals, angle_decimals)
    write_table(table, path, format, angle, rounding, existing)


def coco_flavour(format: str | None) -> str:
    """The format to write with another file's ids."""
    if format not in (None, "coco", "coco-bbox5"):
        raise OptionError(f"{argument('like')} gives COCO's ids, which {format} has no place for.")
    return format or "coco"


def numbered_like(truth: TableLike, table: Detections) -> Detections:
    from obbtool.io.formats.coco import with_ids_of

    return with_ids_of(as_table(truth, HBOX.name), table)


def measured(table: Detections) -> Detections:
    from obbtool.io.maps.measuring import with_measures

    return with_measures(table)
