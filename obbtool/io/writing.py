"""Write `Detections` to a file, a folder, a zip or standard output."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from obbtool.core.arguments import FilePath, as_count
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.boxes import FULL_TURN, HBOX, Boxes, footprint_advice, radians_per_unit
from obbtool.core.class_numbers import to_class_indices
from obbtool.core.classes import Numbering
from obbtool.core.coordinates import NeedsPixels, check_one_space_per_image
from obbtool.core.detections import Detections, image_keys_to_columns
from obbtool.core.errors import (
    ObbError,
    OptionError,
    as_option_errors,
    collect_warnings,
    one_of,
    option,
    option_name,
    plural,
    quote,
    quote_list,
    warn,
)
from obbtool.core.grouping import check_fields_known
from obbtool.core.images import CRS_KEY, NAME_KEYS
from obbtool.core.values import FrozenStruct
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
from obbtool.io.options import parse_read_options
from obbtool.io.reading import Source
from obbtool.io.tables.facts import add_fact_keys
from obbtool.io.tables.keys import NUMBERING_KEY, UNDECIDED_KEY
from obbtool.ops.geometry import as_kind
from obbtool.ops.rounding import MAX_DECIMALS, round_to_write
from obbtool.ops.tables import TableLike, as_table, keywords_belong_to_read

_NEEDS_ALL_SCORES_OR_NONE = ("npy", "yolo", "yolo-hbox")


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
        The boxes to write.
    path : path
        Where to write: a file, a folder (end it with /), a .zip, or "-" for standard output. The
        extension selects the format, and .gz after it compresses the file.

        A folder, a zip or a .txt file gets Task1 results if the boxes have scores, and DOTA labels
        if they do not.
    format : str, optional
        The format to write, such as yolo or coco. By default, the file extension decides, and
        standard output is written as jsonl.
    angle : {"rad-cw", "rad-ccw", "deg-cw", "deg-ccw", "cvat", "detectron2", "mmcv", "mmrotate", \
"opencv", "torchvision", "ultralytics"}, optional
        The unit and direction of the angles to write, or the name of the tool that will read them.
        By default, clockwise radians.
    decimals : int, optional
        Round the coordinates to this many decimals. By default, they are not rounded.

        In all rounding, ties go to the even number. A negative number of decimals rounds to tens,
        hundreds and so on. The range is -308 to 308.
    score_decimals : int, optional
        Round the scores to this many decimals. By default, they are not rounded.
    angle_decimals : int, optional
        Round the angles to this many decimals. By default, they are not rounded.
    classes : path, list of str or dict of int to str, optional
        The class names in index order, or a file that lists them, for formats that store class
        numbers.
    image_size : (width, height), optional
        The width and height of every image in pixels, for formats that need them, such as YOLO.
    images : path, optional
        The folder of image files, from which the size of each image is read.
    drop_scores : bool, default False
        Leave out the scores, so that the boxes are written as ground truth.
    like : Detections or path, optional
        Write COCO with the image and category ids of this COCO ground truth, so that pycocotools
        can load the two together.
    to_crs : str or int, optional
        Transform the boxes to this coordinate reference system, such as EPSG:32632, or to image
        pixels with "pixel". To convert to or from pixels, also pass `images` with the folder of
        georeferenced images.
    measure : bool, default False
        Add the length, width, area and heading of each box. For boxes with map coordinates, sizes
        are in metres, and the heading is in degrees clockwise from true north.
    existing : {"add", "replace"}, optional
        What to do if the output folder already holds files of boxes: add the new files to them, or
        replace them all. By default, writing detections to such a folder is an error.

        Otherwise the older files would later be read together with the new ones.

    Examples
    --------
    >>> write(Detections.from_arrays([[0, 0, 4, 2.125]], labels="ship"), "out.jsonl", decimals=1)
    >>> print(Path("out.jsonl").read_text().strip())
    {"label":"ship","hbox":[0.0,0.0,4.0,2.1]}
    """
    if isinstance(path, Detections):
        raise ObbError("give the detections first, and then the path to write them to.")
    if like is not None:
        format = check_coco_format(format)
    check_write_options(path, format, angle, existing)
    check_target(path)
    rounding = Decimals(decimals, score_decimals, angle_decimals)
    options = parse_read_options(
        {"classes": classes, "image_size": image_size, "images": images, "to_crs": to_crs}
    )
    with keywords_belong_to_read():
        table = Source.of(detections, options).read()
    if drop_scores:
        table = replace(table, scores=None)
    if measure:
        table = add_measures(table)
    if like is not None:
        table = with_ids_like(like, table)
    write_table(table, path, format, angle, rounding, existing)


@as_option_errors()
def check_write_options(
    path: FilePath, format: str | None, angle: str | None, existing: str | None
) -> None:
    """Refuse bad options for `write_table`. Call this before reading any input."""
    name = one_of("format", format or registry.format_for_path(path), registry.FORMATS)
    if name not in registry.WRITERS:
        raise OptionError(
            f"{name} can be read but not written. Choose from {quote_list(registry.WRITERS, 40)}."
        )
    if angle:
        radians_per_unit(angle)
    if existing is not None:
        one_of("choice for existing files", existing, EXISTING)


def check_coco_format(format: str | None) -> str:
    """The format to write with the option `like`, which needs one of COCO's."""
    if format not in (None, "coco", "coco-bbox5"):
        raise OptionError(
            f"{option_name('like')} sets COCO's image and category ids, which {format} cannot "
            "hold. Choose coco or coco-bbox5 as the output format."
        )
    return format or "coco"


def with_ids_like(truth: TableLike, table: Detections) -> Detections:
    """Give the table the image and category ids of some COCO ground truth."""
    from obbtool.io.formats.coco import with_coco_ids

    return with_coco_ids(as_table(truth, HBOX.name), table)


def add_measures(table: Detections) -> Detections:
    """Add the columns length, width, area and heading. The code for maps is imported only now."""
    from obbtool.io.maps.measuring import with_measures

    return with_measures(table)


class Decimals(FrozenStruct, frozen=True):
    """How many decimals to keep of each kind of number. None keeps them all."""

    coordinates: int | None = None
    scores: int | None = None
    angles: int | None = None

    def __post_init__(self) -> None:
        for keyword, value in (
            ("decimals", self.coordinates),
            ("score_decimals", self.scores),
            ("angle_decimals", self.angles),
        ):
            if value is not None:
                as_count(value, keyword, -MAX_DECIMALS, MAX_DECIMALS)

    def apply(self, detections: Detections, as_text: bool, in_radians: bool = True) -> Detections:
        """Round a table. `as_text` says that the numbers will be printed."""
        if self.scores is not None and detections.scores is not None:
            scores = round_to_write(detections.scores, self.scores, as_text)
            detections = replace(detections, scores=scores)
        if self.coordinates is None and self.angles is None:
            return detections

        def round_boxes(rows: Indices, boxes: Boxes) -> Boxes:
            numbers = round_to_write(boxes.lengths(), self.coordinates, as_text)
            if (column := boxes.kind.angle_column) is not None:
                angles = self._round_angles(boxes.numbers[:, column], as_text, in_radians)
                numbers = np.column_stack([numbers[:, :column], angles, numbers[:, column:]])
            result = boxes.with_numbers(numbers + 0)  # Adding zero changes -0.0 to 0.0.
            if len(lost := rows[_has_a_zero_side(result) & ~_has_a_zero_side(boxes)]):
                warn(
                    f"{detections.origins.locate(lost[0])}: rounding with "
                    f"{option('decimals', self.coordinates)} gives {plural(len(lost), 'box')} an "
                    "area of 0, starting with this one. Keep more decimals to avoid this."
                )
            return result

        return replace(detections, geometry=detections.geometry.map(round_boxes))

    def _round_angles(self, angles: Floats, as_text: bool, in_radians: bool) -> Floats:
        """Round angles. One that would round past a full turn, which readers refuse, is wrapped."""
        too_large = np.abs(round_to_write(angles, self.angles, as_text)) > FULL_TURN
        wrapped = np.where(too_large & in_radians, angles - np.sign(angles) * math.tau, angles)
        return round_to_write(wrapped, self.angles, as_text)


def _has_a_zero_side(boxes: Boxes) -> Mask:
    sides = boxes.kind.sides(boxes.numbers) or HBOX.sides(boxes.bounding_boxes())
    return np.asarray((np.array(sides) == 0).any(axis=0))


def write_table(
    detections: Detections,
    path: FilePath,
    format: str | None,
    angle: str | None,
    decimals: Decimals,
    existing: str | None = None,
) -> None:
    """Write a table that is already in memory. The arguments mean what they do in `write`."""
    check_write_options(path, format, angle, existing)
    name = format or registry.format_for_path(path, scored=detections.scores is not None)
    if not format and name in ("dota", "task1") and detections.geometry.is_3d:
        name = "kitti"
    writer = registry.load_format(name)
    detections = _resolve_doubts(detections, writer, name)
    _check_format_can_hold(detections, writer, name)
    table = _prepare_for_format(detections, writer, name, angle, decimals)
    if writer.files:
        _check_replaced_inputs([] if is_stream(path) else [path], detections, writer, name)
        _write_with_sidecars(path, writer.files(table, content_name(path)), name)
    else:
        _write_encoded(path, table, writer, name, existing)
    writer.warn_of_losses(detections)
    may_hold_pixels = name.startswith("geojson")
    if writer.features and (detections.image_table.folder or not may_hold_pixels):
        from obbtool.io.maps.placing import warn_of_unplaced

        warn_of_unplaced(detections, name, needs_a_system=not may_hold_pixels)


def _resolve_doubts(table: Detections, format: Format, name: str) -> Detections:
    """Decide any uncertain role, class numbering or unit that this format cannot record."""
    if UNDECIDED_KEY not in format.fact_keys:
        check_fields_known(table, ["image", "label", "score"])
    is_numbering_unknown = table.class_table.numbering is Numbering.FROM_0_OR_1
    if is_numbering_unknown and NUMBERING_KEY not in format.fact_keys:
        table = to_class_indices(table)
    if format.holds_pixels and table.unit.is_normalised:
        if table.image_table.sizes:
            return in_pixels(table)
        NeedsPixels(name).check(table)
    return table


def _check_format_can_hold(table: Detections, format: Format, name: str) -> None:
    if CRS_KEY in table.extra_columns and not format.holds_extras:
        check_one_space_per_image(table)
    if len(table) and table.geometry.is_3d:
        table.geometry.to_boxes()  # Refuses a mix of 2D and 3D boxes.
        if not format.holds_3d:
            raise ObbError(f"{name} cannot hold 3D boxes. {footprint_advice()}")
    if name not in _NEEDS_ALL_SCORES_OR_NONE or table.scores is None:
        return
    if (missing := np.isnan(table.scores)).any():
        raise ObbError(
            f"{table.origins.locate(int(missing.argmax()))}: this box has no score, but {name} "
            "needs a score for every box or for none. To write the boxes as ground truth, "
            f"convert them with {option('drop_scores', True)}."
        )


def _prepare_for_format(
    table: Detections, format: Format, name: str, angle: str | None, decimals: Decimals
) -> Detections:
    """Convert a table to the exact numbers and keys that will be written."""
    if format.kind:
        table = as_kind(table, format.kind)
    table = replace(table, geometry=format.shapes(table).map(_wrap_angles))
    keys = format.image_keys if table.scores is None else set(format.image_keys) - set(NAME_KEYS)
    table = image_keys_to_columns(table, keys)
    if angle and not format.holds_angles:
        warn(
            f"the angle convention that you chose is ignored, because the {name} format has its "
            "own fixed way to store rotated boxes."
        )
        angle = None
    unit = radians_per_unit(angle) if angle else 1.0
    if angle:
        geometry = table.geometry.map(
            lambda _, boxes: boxes.with_angles(lambda radians: radians / unit + 0.0)
        )
        table = replace(table, geometry=geometry)
    table = decimals.apply(table, format.is_text, in_radians=abs(unit) == 1)
    return add_fact_keys(table, format, angle) if format.fact_keys else table


def _wrap_angles(rows: Indices, boxes: Boxes) -> Boxes:
    """Wrap angles beyond a full turn, which a reader would mistake for degrees and refuse."""
    if boxes.angles is None or not (large := np.abs(boxes.angles) > FULL_TURN).any():
        return boxes
    return boxes.with_angles(lambda angles: np.where(large, np.fmod(angles, math.tau), angles))


def _check_replaced_inputs(
    targets: Iterable[FilePath], table: Detections, format: Format, name: str
) -> Collection[FilePath]:
    """Return the targets that are also inputs. Refuse to overwrite one if data would be lost."""
    replaced = replaced_inputs(targets)
    losses: list[str] = []
    if replaced:
        with collect_warnings(losses):
            format.warn_of_losses(table)
    for target, family in replaced.items():
        if family is None or losses:
            raise ObbError(
                f"{target} is also an input, and overwriting it would lose some of its data. "
                "Choose another name for the output."
            )
        if family != format.family:
            old = next(
                other for other in registry.WRITERS if registry.load_format(other).family == family
            )
            raise ObbError(
                f"{target} is also an input, and its format would change from {old} to {name}. "
                f"Pass {option('to', old)} to keep its format, or choose another name for the "
                "output."
            )
    return replaced.keys()


def _write_with_sidecars(path: FilePath, files: dict[str, bytes | None], name: str) -> None:
    """Write the result of `Format.files`: a main file, and any others beside it."""
    present = {suffix: data for suffix, data in files.items() if data is not None}
    main = next(iter(present.values()))
    if format_suffix(path) == ".zip" and not is_folder(path):
        from obbtool.io.files import zips

        stem = content_name(path).stem
        write_file(path, zips.encode({stem + suffix: [data] for suffix, data in present.items()}))
    elif len(files) == 1 or is_folder(path) or is_stream(path) or is_compressed(path):
        if len(present) > 2:
            raise ObbError(
                f"a {name} consists of several files. Give an output name that ends with .shp or "
                ".zip."
            )
        write_file(path, [main])
    else:
        write_together(path, main, dict(list(files.items())[1:]))


def _write_encoded(
    path: FilePath, table: Detections, format: Format, name: str, existing: str | None
) -> None:
    """Write the result of `Format.encode` as a folder, a zip or a single file."""
    encode = format.encode
    assert encode

    def encode_with_header(
        part: Detections, target: FilePath, replaced: Collection[FilePath]
    ) -> Iterator[bytes]:
        header = format.header(part, content_name(target).name) if target in replaced else b""
        return chain([header], encode(part))

    suffix = format_suffix(path)
    is_one_file = is_stream(path) or is_compressed(path) or suffix in registry.SUFFIXES
    is_zip = suffix == ".zip" and not is_folder(path)
    if format.split and not is_zip and (is_folder(path) or not is_one_file):
        parts = format.split(table)
        check_names(parts, Path(path))
        targets = {file: os.path.join(path, file) for file in parts}
        replaced = _check_replaced_inputs(targets.values(), table, format, name)
        files = {file: encode_with_header(parts[file], targets[file], replaced) for file in parts}
        write_folder(path, files, existing, table.scores is not None, format.recognises)
        return
    if existing == "add" and Path(path).is_file():
        raise ObbError(
            f"{path} is a file, but {option('existing', 'add')} works only when the output is a "
            "folder. To keep the boxes that are already in this file, pass the file as one of the "
            "inputs, and leave out that option."
        )
    replaced = _check_replaced_inputs([] if is_stream(path) else [path], table, format, name)
    if is_zip:
        from obbtool.io.files import zips

        only_member = content_name(path).stem + registry.FORMATS[name].suffix
        parts = format.split(table) if format.split else {only_member: table}
        check_names(parts, Path(path))
        write_file(path, zips.encode({file: encode(part) for file, part in parts.items()}))
    elif format.split:
        part = _only_part_with_boxes(format.split(table), path, name) or table[:0]
        write_file(path, encode_with_header(part, path, replaced))
    else:
        write_file(path, encode(table))


def _only_part_with_boxes(
    parts: dict[str, Detections], path: FilePath, name: str
) -> Detections | None:
    """The boxes to write when a format that fills a folder is written to a single file."""
    needed = [file for file, part in parts.items() if len(part)]
    if not needed:
        return None
    if len(needed) > 1:
        raise ObbError(
            f"in the {name} format, these boxes need {plural(len(needed), 'file')}. Give a folder "
            "as the output, such as results/."
        )
    target = content_name(path)
    if not is_stream(path) and needed[0] not in (target.name, f"Task1_{target.name}"):
        warn(
            f"{path}: the {name} format takes the image or class name from the file name, so that "
            f"name will be {quote(target.stem)} when this file is read. To keep the original "
            f"name, call the file {quote(needed[0])}."
        )
    return parts[needed[0]]
