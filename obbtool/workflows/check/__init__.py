"""`check`: find faults in labels or detections, and compute statistics for each class."""

from __future__ import annotations

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from difflib import get_close_matches
from itertools import accumulate, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from obbtool.backends import Backend, get_backend
from obbtool.backends.host import untangle_boxes
from obbtool.core import progress
from obbtool.core.arguments import as_number
from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import FULL_TURN, HBOX, Boxes, to_angle_range
from obbtool.core.classes import Numbering, name_normaliser
from obbtool.core.coordinates import (
    check_antimeridian,
    check_one_space_per_image,
    coordinate_spaces,
)
from obbtool.core.detections import Detections, rename_images
from obbtool.core.errors import ObbError, OptionError, cli_or_python, option, plural, quote, warn
from obbtool.core.grouping import check_group_fields_known
from obbtool.core.names import text_or_default
from obbtool.core.polygons import find_crossing_and_concave
from obbtool.core.units import Unit
from obbtool.core.validation import have_negative_sides
from obbtool.io.files.layouts import DataSet
from obbtool.io.maps.measuring import IN_AN_IMAGE, in_true_shape
from obbtool.io.options import Role, split_read_options
from obbtool.io.reading import Source
from obbtool.io.results.model import Block, Section, figure
from obbtool.io.results.result import Result
from obbtool.io.splits import data_set_of, source_of_split
from obbtool.ops.nms.engine import NmsRules, run_nms
from obbtool.ops.nms.methods import HARD
from obbtool.ops.ordering import split_by_code
from obbtool.ops.tables import TableLike
from obbtool.workflows.check.findings import LEAK, Finding

if TYPE_CHECKING:
    from obbtool.workflows.check.label_errors import LabelErrors

_FAULTS = {
    "self-crossing": ("error", "its outline crosses itself"),
    "zero-area": ("error", "it has no area"),
    "negative-side": ("error", "a side is negative"),
    "degrees": ("error", "its angle is too large for radians, so it may be in degrees"),
    "score-range": ("error", "its score is not from 0 to 1"),
    "mixed-kinds": ("error", "Ultralytics refuses five-column labels among oriented ones"),
    "concave": ("warning", "it is concave"),
    "duplicate": ("warning", "it repeats an earlier box"),
    "two-classes": ("warning", "it repeats an earlier box, but with a different class"),
    "outside-image": ("warning", "a corner lies outside the image"),
    "similar-classes": ("warning", "its class name is very similar to another class name"),
}
"""The severity and the message of each kind of fault, in the order of the report."""
_LABEL_ERRORS = ("missing-label", "wrong-label", "loose-label")
CONFIDENT = 0.5
_KEYWORDS_FOR_BOTH_INPUTS = (
    *("angle", "classes", "rename_classes", "image_size", "images"),
    *("precision", "recursive", "crs", "to_crs"),
)
_DUPLICATE_IOU = 0.99
_DEGREES_PER_BIN = 30
_MAX_CLASSES_TO_COMPARE = 400
_SHOWN_PER_KIND = 5
_SCHEMA_VERSION = 1


def check(
    boxes: TableLike,
    *,
    against: TableLike | None = None,
    score_threshold: float | None = None,
    backend: str | Backend | None = None,
    **reading: Any,
) -> CheckResult:
    """Find faults in labels or detections, and describe each class.

    Errors include self-crossing boxes and boxes without area. Warnings include duplicates and
    likely label errors. A data set is checked in all its splits, and for leaks between them,
    unless `split` chooses one.

    Parameters
    ----------
    boxes : Detections or path
        A file may hold what `read` refuses: negative sides, and angles too large for radians.
    against : Detections or path, optional
        A detector's results, used to find labels that may be missing, wrong or badly fitted.
    score_threshold : float, optional
        With `against`, trust only the detections that score above this. By default, 0.5.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **reading
        The keywords of `read`. With `image_size` or `images`, boxes outside their image are found.
        With the prefix `against_`, each describes the detections alone.

    Returns
    -------
    CheckResult

    Examples
    --------
    >>> result = check(Detections.from_arrays([[0, 0, 4, 2], [0, 0, 4, 2], [5, 5, 5, 9]]))
    >>> [finding["kind"] for finding in result.to_dict()["findings"]]
    ['zero-area', 'duplicate']
    """
    min_score = CONFIDENT
    if score_threshold is not None:
        if against is None:
            raise needs_detections("score_threshold")
        min_score = as_number(score_threshold, "score_threshold")
    backend = get_backend(backend)
    against_options, options = split_read_options(reading, _KEYWORDS_FOR_BOTH_INPUTS, "against_")

    source = Source.of(boxes, options.without_renames().replace(role=Role.AUDITED))
    data_set = data_set_of(source)
    originals = _read_splits(source, data_set) if data_set else {"": source.read()}
    original = _join_splits(originals)
    if against is None:  # Otherwise the detections may have a class that the labels lack.
        options.renames.warn_of_unknown(original.labels.table)
    original = options.renames.apply(original)
    if not (len(original) or original.images.table):
        raise ObbError("the input is empty. Did the previous command fail?")
    with progress.stage(f"Checking {plural(len(original), 'box')}"):
        table = _make_sides_positive(original)
        findings = _describe(_find_faults(original, table, backend), originals)
    if data_set and len(data_set.splits) > 1:
        from obbtool.workflows.check.leaks import find_leaks

        with progress.stage("Comparing the splits"):
            findings = find_leaks(data_set, originals, source) + findings
    if against is None:
        return CheckResult(table, findings, None)
    from obbtool.workflows.check.label_errors import find_label_errors

    splits = {name: _make_sides_positive(labels) for name, labels in originals.items()}
    folders = {source_of_split(source, split).options.images for split in splits if split}
    if folders - {options.images} and against_options.images == options.images:
        # Each split has its own subfolder of images, so the labels give the detections their sizes.
        against_options = against_options.replace(images=None)
    label_errors = find_label_errors(
        splits, options.renames, against, against_options, min_score, backend
    )
    return CheckResult(table, findings, label_errors)


def _read_splits(source: Source, data_set: DataSet) -> dict[str, Detections]:
    """Read each split that has labels, unless earlier splits had all of its label files."""
    tables, seen = {}, set[Path]()
    for split in data_set.labelled:
        samples = data_set.samples(split) if len(data_set.labelled) > 1 else []
        files = {sample.label_file for sample in samples if sample.label_file}
        if not (files and files <= seen):
            tables[split] = source_of_split(source, split).read()
        seen |= files
    return tables


def _join_splits(splits: Mapping[str, Detections]) -> Detections:
    """Make one table, in which images of different splits stay apart even if they share a name."""
    if len(splits) == 1:
        return next(iter(splits.values()))

    def with_prefix(split: str) -> Detections:
        return rename_images(splits[split], lambda name: f"{split}/{name}")

    return Detections.concatenate(list(map(with_prefix, splits)))


def needs_detections(keyword: str) -> OptionError:
    """The error for an option that works only together with `against`."""
    return OptionError(
        f"{option(keyword)} needs detections to compare with the labels. Pass the detections as "
        f"{option('against')}."
    )


class _Fault(NamedTuple):
    kind: str
    row: int
    detail: str = ""


def _describe(faults: list[_Fault], splits: Mapping[str, Detections]) -> list[Finding]:
    """Turn faults into findings. Their rows count through all the splits, in order."""
    parts, findings = list(splits.items()), []
    starts = list(accumulate(map(len, splits.values()), initial=0))
    for kind, joined_row, detail in faults:
        index = bisect(starts, joined_row) - 1
        (split, table), row = parts[index], joined_row - starts[index]
        severity, meaning = _FAULTS[kind]
        place, message = table.origins.locate(row), f"{meaning}: {detail}" if detail else meaning
        findings.append(
            Finding(kind, severity, place, table.images[row], table.labels[row], message, split)
        )
    return findings


class CheckResult(Result):
    """The result of `check`. `save` writes .json.

    Attributes
    ----------
    errors, warnings : int
        The number of findings of each severity. `to_dict()["findings"]` lists them.
    """

    def __init__(
        self, table: Detections, findings: list[Finding], label_errors: LabelErrors | None
    ) -> None:
        self._table, self._findings, self._label_errors = table, findings, label_errors
        self.errors = sum(finding.severity == "error" for finding in findings)
        suspects = label_errors.suspects if label_errors else []
        self.warnings = len(findings) - self.errors + len(suspects)
        geometry, units = in_true_shape(table)
        self._classes = _class_statistics(replace(table, geometry=geometry))
        self._map_units = None if units is IN_AN_IMAGE else units

    @property
    def suspects(self) -> Detections:
        """The detections that point to label errors, most likely first.

        Their `extras` are `verdict` (the kind of finding), `truth_label` and `description`.
        """
        if self._label_errors is None:
            raise needs_detections("suspects")
        return self._label_errors.to_table()

    def to_dict(self) -> dict[str, Any]:
        """Every finding and each class's statistics, as `obbtool check --json` prints them."""
        return {
            "schema_version": _SCHEMA_VERSION,
            "boxes": len(self._table),
            "images": len(self._table.images.table),
            "errors": self.errors,
            "warnings": self.warnings,
            "findings": self._entries(),
            "classes": deepcopy(self._classes),
            **({"units": self._map_units._asdict()} if self._map_units else {}),
        }

    def _entries(self) -> list[dict[str, Any]]:
        """The findings by kind, and then the label errors, most likely first."""
        entries = [finding.to_dict() for finding in self._findings]
        return entries + (self._label_errors.entries() if self._label_errors else [])

    def _blocks(self, decimals: int | None) -> list[Block]:
        angles = [f"{angle}°" for angle in range(0, 180, _DEGREES_PER_BIN)]
        header = ["class", "boxes", "images", "difficult", "size", "aspect", *angles]
        rows = [_class_row(name, values, decimals) for name, values in self._classes.items()]
        blocks: list[Block] = [
            Section("", header, rows),
            "Size (the square root of the area) and aspect ratio are the 5th, 50th and 95th "
            "percentiles.",
            f"Sizes are in {units.size}. Angles are those of the long side, {units.angle}."
            if (units := self._map_units)
            else "Angles are those of the long side.",
        ]
        groups = defaultdict(list)
        for entry in self._entries():
            groups[entry["severity"], entry["kind"]].append(entry)
        for key in product(("error", "warning"), (LEAK, *_FAULTS, *_LABEL_ERRORS)):
            if entries := groups[key]:
                blocks += ["", f"{': '.join(key)} ({len(entries):,})"]
                blocks += [f"  {e['place']}: {e['message']}" for e in entries[:_SHOWN_PER_KIND]]
            if (hidden := len(entries) - _SHOWN_PER_KIND) > 0:
                full_list = cli_or_python(command_line="--json", python="to_dict()")
                blocks.append(f"  and {hidden:,} more; {full_list} lists all")
        table = self._table
        summary = (
            f"{plural(len(table), 'box')} in {plural(len(table.images.table), 'image')}: "
            f"{plural(self.errors, 'error')}, {plural(self.warnings, 'warning')}."
        )
        return [*blocks, "", summary]


def _class_row(name: str, statistics: dict[str, Any], decimals: int | None) -> list[str]:
    def format_value(value: float) -> str:
        if decimals is not None:
            return figure(value, decimals)
        return f"{value:.0f}" if value >= 10 else f"{value:.2g}"

    def percentiles(values: dict[str, float] | None) -> str:
        return "/".join(format_value(values[k]) for k in ("p5", "median", "p95")) if values else "-"

    total = sum(statistics["angles"].values()) or 1
    return [
        name,
        *(f"{statistics[key]:,}" for key in ("boxes", "images", "difficult")),
        *(percentiles(statistics[key]) for key in ("size", "aspect")),
        *(f"{count / total:.0%}" for count in statistics["angles"].values()),
    ]


def _class_statistics(table: Detections) -> dict[str, dict[str, Any]]:
    """For each class: its counts, and the distributions of size, aspect ratio and angle."""
    sizes = np.sqrt(table.geometry.measure(Boxes.area))
    rboxes = table.geometry.measure(lambda boxes: untangle_boxes(boxes).rectangles())
    _, _, long, short, angles = to_angle_range(rboxes, "le90").T
    # The first bin is centred on 0 degrees, so that horizontal boxes fall into one bin.
    bin_count = 180 // _DEGREES_PER_BIN
    bins = np.floor(np.degrees(angles) / _DEGREES_PER_BIN + 0.5).astype(np.int64) % bin_count
    labels = table.labels.rename(text_or_default)
    difficult = table.difficult

    def percentiles(values: Floats) -> dict[str, float] | None:
        if not len(values):
            return None
        points = np.quantile(values, [0, 0.05, 0.5, 0.95, 1]).tolist()
        return dict(zip(("min", "p5", "median", "p95", "max"), points, strict=True))

    def statistics(rows: Indices) -> dict[str, Any]:
        with_area = rows[short[rows] > 1e-12 * long[rows]]
        histogram = np.bincount(bins[with_area], minlength=bin_count).tolist()
        return {
            "boxes": len(rows),
            "images": len(np.unique(table.images.codes[rows])),
            "difficult": int(difficult[rows].sum()),
            "size": percentiles(sizes[rows]),
            "aspect": percentiles(long[with_area] / short[with_area]),
            "angles": {str(k * _DEGREES_PER_BIN): count for k, count in enumerate(histogram)},
        }

    classes = zip(labels.table, split_by_code(labels.codes, len(labels.table)), strict=True)
    return dict(sorted((str(name), statistics(rows)) for name, rows in classes))


def _make_sides_positive(table: Detections) -> Detections:
    def fix(rows: Indices, boxes: Boxes) -> Boxes:
        return boxes.with_numbers(boxes.kind.with_positive_sides(boxes.numbers))

    return replace(table, geometry=table.geometry.map(fix))


def _find_faults(original: Detections, table: Detections, backend: Backend) -> list[_Fault]:
    """Every fault, by kind and then by row. `table` is `original` with its sides made positive."""
    check_one_space_per_image(table)
    check_antimeridian(table)
    check_group_fields_known(table, ["image"])
    if len({space.unit for space in coordinate_spaces(table)}) > 1:
        warn("the images use different units, so the sizes within a class cannot be compared.")
    negative = np.flatnonzero(original.geometry.measure(have_negative_sides))
    faults = [
        *(_Fault("negative-side", row) for row in negative.tolist()),
        *(_Fault(kind, row) for kind, rows in _find_invalid_rows(table) for row in rows.tolist()),
        *_find_mixed_kinds(table),
        *_find_duplicates(table, backend),
        *_find_similar_classes(table),
    ]
    kinds = list(_FAULTS)
    return sorted(faults, key=lambda fault: (kinds.index(fault.kind), fault.row))


def _find_invalid_rows(table: Detections) -> Iterator[tuple[str, Indices]]:
    """Yield each kind of fault that a box can have by itself, with the rows that have it."""
    if table.scores is not None:
        yield "score-range", np.flatnonzero((table.scores < 0) | (table.scores > 1))
    image_sizes = _image_sizes(table)
    for rows, boxes in table.geometry.by_kind():
        bounds = boxes.astype(np.float64).bounding_boxes()
        is_flat = boxes.area() <= 1e-12 * ((bounds[:, 2:] - bounds[:, :2]) ** 2).sum(axis=1)
        if boxes.kind.is_3d:
            # KITTI's DontCare regions have no 3D size, and are read as difficult.
            is_flat = (is_flat | (boxes.kind.sides(boxes.numbers)[2] == 0)) & ~table.difficult[rows]
        elif image_sizes is not None:
            margin = 1e-9 * np.abs(bounds).max(axis=1, keepdims=True)
            is_outside = (bounds[:, :2] < -margin) | (bounds[:, 2:] > image_sizes[rows] + margin)
            yield "outside-image", rows[is_outside.any(axis=1)]
        if boxes.angles is not None:
            yield "degrees", rows[np.abs(boxes.angles) > FULL_TURN]
        if not boxes.kind.is_rectangle:
            crosses, bends_both_ways = find_crossing_and_concave(boxes.corners())
            is_flat &= ~crosses
            yield "self-crossing", rows[crosses]
            yield "concave", rows[bends_both_ways & ~crosses & ~is_flat]
        yield "zero-area", rows[is_flat]


def _image_sizes(table: Detections) -> Floats | None:
    """Each box's image size, infinite if unknown. None for map coordinates, which have no image."""
    spaces = list(coordinate_spaces(table))
    if any(space.crs or space.unit is Unit.DEGREES for space in spaces):
        return None
    if {space.unit for space in spaces} == {Unit.NORMALISED}:
        return np.ones((len(table), 2))
    sizes = [table.image_table.sizes.get(name, (math.inf, math.inf)) for name in table.images.table]
    return np.array(sizes, np.float64).reshape(-1, 2)[table.images.codes]


def _find_mixed_kinds(table: Detections) -> Iterator[_Fault]:
    """Report the first hbox in each YOLO file, if other labels have corners.

    Ultralytics drops an image whose file has both. If they are in different files, it stops.
    """
    kinds, classes = table.geometry.kinds(), table.class_table
    has_indices = classes.listed or classes.numbering is Numbering.INDEX
    if not (HBOX in kinds and len(kinds) > 1 and has_indices and table.scores is None):
        return
    places = table.origins.places
    is_text = np.array([str(place).endswith(".txt, line") for place in places.table])[places.codes]
    is_hbox = table.geometry.measure(lambda boxes: np.full(len(boxes), boxes.kind is HBOX))
    hboxes, oriented = np.flatnonzero(is_text & is_hbox), np.flatnonzero(is_text & ~is_hbox)
    if len(oriented):
        _, firsts, counts = np.unique(places.codes[hboxes], return_index=True, return_counts=True)
        example = table.origins.locate(oriented[0])
        for row, count in zip(hboxes[firsts].tolist(), counts.tolist(), strict=True):
            yield _Fault("mixed-kinds", row, f"this file has {count:,}, but {example} has corners")


def _find_duplicates(table: Detections, backend: Backend) -> Iterator[_Fault]:
    """Find duplicates with NMS, which gives each box's first copy and is fast with many copies."""
    images, rows = table.images.as_text().codes, np.arange(len(table))
    groups_by_kind = {"duplicate": table.labels.as_text().subdivide(images), "two-classes": images}
    rules = NmsRules(_DUPLICATE_IOU, HARD)
    for kind, groups in groups_by_kind.items():
        earliest_first = -rows.astype(float)
        ranked, suppressors, *_ = run_nms(
            table.shapes[rows], earliest_first, groups[rows], rules, backend
        )
        is_copy = ranked != suppressors
        copies, firsts = rows[ranked[is_copy]].tolist(), rows[suppressors[is_copy]].tolist()
        for row, first in zip(copies, firsts, strict=True):
            yield _Fault(kind, row, table.origins.locate(first))
        rows = np.sort(rows[ranked[~is_copy]])


def _find_similar_classes(table: Detections) -> Iterator[_Fault]:
    """Report the rarer of two similar class names, at its first box.

    Names that differ only in their digits are assumed to differ on purpose.
    """
    labels, respell = table.labels, name_normaliser([])
    counts = np.bincount(labels.codes, minlength=len(labels.table))
    names = [labels.table[code] for code in np.argsort(-counts, kind="stable") if counts[code]]
    by_letters: dict[str, str] = {}  # The names seen so far, which are the more common ones.
    for name in (name for name in names if isinstance(name, str)):
        letters, similar = re.sub(r"\d", "", name.casefold()), respell(name)
        if similar == name and letters not in by_letters and len(names) <= _MAX_CLASSES_TO_COMPARE:
            close = get_close_matches(letters, by_letters, n=1, cutoff=0.87)
            similar = by_letters[close[0]] if close else name
        if similar != name:
            detail = f"{quote(name)} and {quote(similar)}"
            yield _Fault("similar-classes", labels.first_row(name), detail)
        by_letters.setdefault(letters, name)
