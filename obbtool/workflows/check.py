"""Find faults in labels or detections, and compute per-class statistics."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend, Pairs, get_backend
from obbtool.backends.host import quickly_untangled
from obbtool.core import progress
from obbtool.core.angles import FULL_TURN, in_range
from obbtool.core.arguments import as_number
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.boxes import Boxes, have_negative_sides
from obbtool.core.coordinates import check_antimeridian, check_one_space_per_image, spaces_in
from obbtool.core.crossings import outline_faults
from obbtool.core.detections import Detections, only_on_images
from obbtool.core.errors import ObbError, OptionError, counted, option, quoted, warn, worded
from obbtool.core.names import NAMELESS, respeller
from obbtool.core.undecided import check_groups_decided
from obbtool.core.units import Unit
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.joining import JoinRules
from obbtool.io.maps.measuring import IN_AN_IMAGE, Units, in_true_shape
from obbtool.io.options import described_apart
from obbtool.io.reading import Source
from obbtool.io.results.model import Block, Section, figure
from obbtool.io.results.result import Result
from obbtool.ops.iou import aligned_overlaps
from obbtool.ops.measures import IOF, IOU
from obbtool.ops.nms.engine import NmsRules, run_nms
from obbtool.ops.nms.methods import HARD
from obbtool.ops.ordering import argsort_descending, first_k_by_code, split_by_code
from obbtool.ops.pairs import CodedBoxes, pairs_within
from obbtool.ops.tables import TableLike

# JOINED from workflows.label_errors: The labels that a confident detector disagrees with.


MEANINGS = {
    "missing-label": "a confident detection has no label",
    "wrong-label": "a confident detection gives it another class",
    "loose-label": "a confident detection is much tighter",
}
FITS, NEAR = 0.5, 0.25
"""The IoU at which a detection is a label's object, and at which it may still be."""
WITHIN, TIGHT = 0.85, 0.55
"""A much tighter box lies this far inside its label, and has at most this IoU with it."""
NO_LABEL = -1


class Suspect(NamedTuple):
    kind: str
    detection: int
    label: int
    iou: float | None


class Disagreements(NamedTuple):
    """The likely label errors, and the joined tables whose rows they name."""

    labels: Detections
    detections: Detections
    suspects: list[Suspect]

    def describe(self, suspect: Suspect) -> dict[str, Any]:
        found, row = self.detections, suspect.detection
        at, own = (found, row) if suspect.label == NO_LABEL else (self.labels, suspect.label)
        score = float(found[row].required_scores()[0])
        centre = found.geometry[np.array([row])].bounds().reshape(2, 2).mean(axis=0)
        what = f"{quoted(found.labels[row])}, scored {score:.3g}"
        where = f"at {centre[0]:.7g}, {centre[1]:.7g} on {quoted(found.images[row])}"
        return {
            "kind": suspect.kind,
            "severity": "warning",
            "place": at.origins.locate(own),
            "image": at.images[own],
            "label": at.labels[own],
            "message": f"{MEANINGS[suspect.kind]}: {what}, {where}",
            "detected": found.labels[row],
            "score": score,
            "iou": suspect.iou,
            "detection": found.origins.locate(row),
        }

    def table(self) -> Detections:
        """The detections that disagree, each with its finding."""
        entries = list(map(self.describe, self.suspects))
        table = self.detections[np.array([own.detection for own in self.suspects], np.int64)]
        columns = {
            "verdict": [own["kind"] for own in entries],
            "truth_label": [None if own["iou"] is None else own["label"] for own in entries],
            "description": [f"{own['kind']}: {own['place']}" for own in entries],
        }
        extras = {key: np.array(values, object) for key, values in columns.items()}
        known = self.labels.image_table.replace(
            crs=table.image_table.crs or self.labels.image_table.crs
        )
        table = replace(table, extra_columns={**table.extra_columns, **extras}, image_table=known)
        return only_on_images(table, table.images.used())


def suspects(labels: Detections, found: Detections, backend: Backend) -> list[Suspect]:
    """At most one for an object, by descending score. The tables must be joined."""
    scores = found.required_scores()
    sides = (CodedBoxes(own.shapes, own.images.codes) for own in (found, labels))
    a, b, iou = near = pairs_within(next(sides), next(sides), IOU, 0, backend)
    inside = aligned_overlaps(found.shapes[a], labels.shapes[b], IOF, backend)
    is_own, counts = found.labels.codes[a] == labels.labels.codes[b], ~labels.difficult[b]

    def any_of(applies: Flags, rows: Indices) -> Flags:
        """For each pair, whether it applies to some pair with the same entry in `rows`."""
        return np.isin(rows, rows[applies])

    support = np.full(len(labels), -np.inf)
    np.maximum.at(support, b[is_own & (iou >= FITS)], scores[a[is_own & (iou >= FITS)]])
    is_wrong = (
        ~is_own & (iou >= FITS) & (scores[a] > support[b]) & ~any_of(is_own & (iou >= FITS), a)
    )
    fits_well, is_within = is_own & (iou > TIGHT), is_own & (inside >= WITHIN)
    is_loose = is_within & (iou >= NEAR) & ~any_of(fits_well, a) & ~any_of(fits_well, b)

    # A ship lies within a harbour's label, and still needs its own.
    explains = (iou >= np.where(is_own, NEAR, FITS)) | ((is_own | ~counts) & (inside >= FITS))
    rows = np.setdiff1d(np.arange(len(found)), a[explains])
    ranked, leaders, *_ = run_nms(
        found.shapes[rows], scores[rows], found.images.codes[rows], NmsRules(FITS, HARD), backend
    )
    every = [
        *(
            Suspect("missing-label", row, NO_LABEL, None)
            for row in rows[ranked[ranked == leaders]].tolist()
        ),
        *_best_of_each_label("wrong-label", near, is_wrong & counts, scores),
        *_best_of_each_label("loose-label", near, is_loose & counts, scores),
    ]
    return sorted(every, key=lambda own: (-scores[own.detection], own.detection))


def _best_of_each_label(kind: str, pairs: Pairs, applies: Flags, scores: Floats) -> list[Suspect]:
    """Each detection speaks of the label that it fits best, and each label hears the surest."""
    rows = np.flatnonzero(applies)
    rows = first_k_by_code(rows[argsort_descending(pairs.iou[rows])], pairs.a, 1)
    rows = first_k_by_code(rows[argsort_descending(scores[pairs.a[rows]])], pairs.b, 1)
    return [
        Suspect(kind, *own)
        for own in zip(*(column[rows].tolist() for column in pairs), strict=True)
    ]


# JOINED from workflows.check: Find faults in labels or detections, and compute per-class
# statistics.


SCHEMA_VERSION = 1
FINDING_KINDS = {
    "self-crossing": ("error", "its outline crosses itself"),
    "zero-area": ("error", "it has no area"),
    "negative-side": ("error", "a side is negative"),
    "degrees": ("error", "its angle is too large for radians, so it may be in degrees"),
    "score-range": ("error", "its score is not from 0 to 1"),
    "concave": ("warning", "it is concave"),
    "duplicate": ("warning", "it repeats an earlier box"),
    "two-classes": ("warning", "an earlier box of another class is the same"),
    "outside-image": ("warning", "a corner lies outside the image"),
    "similar-classes": ("warning", "its class is named much like another"),
    **{kind: ("warning", meaning) for kind, meaning in MEANINGS.items()},
}
"""The severity and message of each kind of finding."""
SAME_BOX = 0.99
ANGLE_STEP = 30
_MAX_CLASSES_TO_COMPARE = 400


class Finding(NamedTuple):
    kind: str
    row: int
    detail: str = ""


@dataclass(frozen=True)
class Audit:
    table: Detections
    findings: list[Finding]
    classes: dict[str, dict[str, Any]]
    units: Units | None
    """Stated only on a map."""
    disagreements: Disagreements | None = None

    @cached_property
    def entries(self) -> list[dict[str, Any]]:
        """The faults by kind, and then the likely label errors, likeliest first."""
        own = self.disagreements
        return [
            *map(self.describe, self.findings),
            *(map(own.describe, own.suspects) if own else ()),
        ]

    def count(self, severity: str) -> int:
        found = [*self.findings, *(self.disagreements.suspects if self.disagreements else ())]
        return sum(FINDING_KINDS[own.kind][0] == severity for own in found)

    def describe(self, finding: Finding) -> dict[str, Any]:
        (severity, meaning), row = FINDING_KINDS[finding.kind], finding.row
        return {
            "kind": finding.kind,
            "severity": severity,
            "place": self.table.origins.locate(row),
            "image": self.table.images[row],
            "label": self.table.labels[row],
            "message": f"{meaning}: {finding.detail}" if finding.detail else meaning,
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "boxes": len(self.table),
            "images": len(self.table.images.table),
            "errors": self.count("error"),
            "warnings": self.count("warning"),
            "findings": [dict(entry) for entry in self.entries],
            "classes": self.classes,
            **({"units": self.units._asdict()} if self.units else {}),
        }


def audit(given: Detections, backend: Backend) -> Audit:
    """Audit a table, which may hold what other commands refuse: negative sides, or degrees."""
    table = with_positive_sides(given)
    check_one_space_per_image(table)
    check_antimeridian(table)
    check_groups_decided(table, ["image"])
    if len({space.unit for space in spaces_in(table)}) > 1:
        warn("the images' coordinates differ in unit, so the sizes of a class cannot be compared.")
    findings = [
        *(Finding(kind, row) for kind, rows in _faulty(given, table) for row in rows.tolist()),
        *_duplicates(table, backend),
        *_similar_classes(table),
    ]
    findings.sort(key=lambda finding: (list(FINDING_KINDS).index(finding.kind), finding.row))
    shapes, units = in_true_shape(table)
    classes = _distributions(replace(table, geometry=shapes))
    return Audit(table, findings, classes, None if units is IN_AN_IMAGE else units)


def with_positive_sides(table: Detections) -> Detections:
    def mended(rows: Indices, boxes: Boxes) -> Boxes:
        return boxes.with_numbers(boxes.kind.with_positive_sides(boxes.numbers))

    return replace(table, geometry=table.geometry.map(mended))


def _faulty(given: Detections, table: Detections) -> Iterator[tuple[str, Indices]]:
    yield "negative-side", np.flatnonzero(given.geometry.measure(have_negative_sides))
    if table.scores is not None:
        yield "score-range", np.flatnonzero((table.scores < 0) | (table.scores > 1))
    limits = _image_sizes(table)
    for rows, boxes in table.geometry.by_kind():
        outer = boxes.astype(np.float64).bounding_boxes()
        is_flat = boxes.area() <= 1e-12 * ((outer[:, 2:] - outer[:, :2]) ** 2).sum(axis=1)
        if boxes.kind.is_3d:
            # KITTI's DontCare regions have no size in space.
            is_flat = (is_flat | (boxes.kind.sides(boxes.numbers)[2] == 0)) & ~table.difficult[rows]
        elif limits is not None:
            slack = 1e-9 * np.abs(outer).max(axis=1, keepdims=True)
            is_outside = (outer[:, :2] < -slack) | (outer[:, 2:] > limits[rows] + slack)
            yield "outside-image", rows[is_outside.any(axis=1)]
        if boxes.angles is not None:
            yield "degrees", rows[np.abs(boxes.angles) > FULL_TURN]
        if not boxes.kind.is_rectangle:
            crosses, bends_both_ways = outline_faults(boxes.corners())
            is_flat &= ~crosses
            yield "self-crossing", rows[crosses]
            yield "concave", rows[bends_both_ways & ~crosses & ~is_flat]
        yield "zero-area", rows[is_flat]


def _image_sizes(table: Detections) -> Floats | None:
    """Each box's image size, infinite if unknown. None for map coordinates, which have no image."""
    if any(space.crs or space.unit is Unit.DEGREES for space in spaces_in(table)):
        return None
    if {space.unit for space in spaces_in(table)} == {Unit.NORMALISED}:
        return np.ones((len(table), 2))
    sizes = [table.image_table.sizes.get(name, (math.inf, math.inf)) for name in table.images.table]
    return np.array(sizes, np.float64).reshape(-1, 2)[table.images.codes]


def _duplicates(table: Detections, backend: Backend) -> Iterator[Finding]:
    """Find duplicates with NMS, which names each box's first copy and scales to many copies."""
    images, rows = table.images.as_text().codes, np.arange(len(table))
    for kind, groups in (
        ("duplicate", table.labels.as_text().within(images)),
        ("two-classes", images),
    ):
        ranked, leaders, *_ = run_nms(
            table.shapes[rows], -rows.astype(float), groups[rows], NmsRules(SAME_BOX, HARD), backend
        )
        lost = ranked != leaders
        for row, twin in zip(
            rows[ranked[lost]].tolist(), rows[leaders[lost]].tolist(), strict=True
        ):
            yield Finding(kind, row, table.origins.locate(twin))
        rows = np.sort(rows[ranked[~lost]])


def _similar_classes(table: Detections) -> Iterator[Finding]:
    """Report the rarer of two similar class names, at its first box.

    Names that differ only in their digits are taken to be distinct on purpose.
    """
    labels, respell = table.labels, respeller([])
    counts = np.bincount(labels.codes, minlength=len(labels.table))
    used = [labels.table[code] for code in np.argsort(-counts, kind="stable") if counts[code]]
    commoner: dict[str, str] = {}
    for name in (name for name in used if isinstance(name, str)):
        letters, twin = re.sub(r"\d", "", name.casefold()), respell(name)
        if twin == name and letters not in commoner and len(used) <= _MAX_CLASSES_TO_COMPARE:
            twin = next(map(commoner.get, get_close_matches(letters, commoner, 1, 0.87)), name)
        if twin != name:
            yield Finding(
                "similar-classes", labels.first_row(name), f"{quoted(name)} and {quoted(twin)}"
            )
        commoner.setdefault(letters, name)


def _distributions(table: Detections) -> dict[str, dict[str, Any]]:
    sizes = np.sqrt(table.geometry.measure(Boxes.area))
    rboxes = table.geometry.measure(lambda boxes: quickly_untangled(boxes).rectangles())
    _, _, long, short, angles = in_range(rboxes, "le90").T
    # The first bin is centred on 0 degrees, so that upright boxes do not straddle two bins.
    steps = np.floor(np.degrees(angles) / ANGLE_STEP + 0.5).astype(np.int64) % (180 // ANGLE_STEP)
    labels, difficult = (
        table.labels.renamed(lambda n: NAMELESS if n is None else str(n)),
        table.difficult,
    )

    def spread(values: Floats) -> dict[str, float] | None:
        if not len(values):
            return None
        points = np.quantile(values, [0, 0.05, 0.5, 0.95, 1]).tolist()
        return dict(zip(("min", "p5", "median", "p95", "max"), points, strict=True))

    def figures(rows: Indices) -> dict[str, Any]:
        solid = rows[short[rows] > 1e-12 * long[rows]]
        histogram = np.bincount(steps[solid], minlength=180 // ANGLE_STEP).tolist()
        return {
            "boxes": len(rows),
            "images": len(np.unique(table.images.codes[rows])),
            "difficult": int(difficult[rows].sum()),
            "size": spread(sizes[rows]),
            "aspect": spread(long[solid] / short[solid]),
            "angles": {str(step * ANGLE_STEP): count for step, count in enumerate(histogram)},
        }

    parts = zip(labels.table, split_by_code(labels.codes, len(labels.table)), strict=True)
    return dict(sorted((str(name), figures(rows)) for name, rows in parts))


# JOINED from workflows.audit: An audit as a report: per-class statistics, then the findings.


_SHOWN = 5


def audit_blocks(audit: Audit, decimals: int | None) -> list[Block]:
    def spread(points: dict[str, float] | None) -> str:
        values = [points[key] for key in ("p5", "median", "p95")] if points else []
        return (
            "/".join(_brief(v) if decimals is None else figure(v, decimals) for v in values) or "-"
        )

    def row(name: str, figures: dict[str, Any]) -> list[str]:
        total = sum(figures["angles"].values()) or 1
        return [
            name,
            *(f"{figures[key]:,}" for key in ("boxes", "images", "difficult")),
            *(spread(figures[key]) for key in ("size", "aspect")),
            *(f"{count / total:.0%}" for count in figures["angles"].values()),
        ]

    angles = [f"{angle}°" for angle in range(0, 180, ANGLE_STEP)]
    header = ["class", "boxes", "images", "difficult", "size", "aspect", *angles]
    lines: list[Block] = [
        Section("", header, [row(name, figures) for name, figures in audit.classes.items()]),
        "Size (the square root of the area) and aspect ratio are the 5th, 50th and 95th "
        "percentiles.",
        f"Sizes are in {audit.units.size}. Angles are those of the long side, {audit.units.angle}."
        if audit.units
        else "Angles are those of the long side.",
    ]
    for kind, (severity, _) in FINDING_KINDS.items():
        if findings := [entry for entry in audit.entries if entry["kind"] == kind]:
            lines += ["", f"{severity}: {kind} ({len(findings):,})"]
            lines += [f"  {entry['place']}: {entry['message']}" for entry in findings[:_SHOWN]]
        if len(findings) > _SHOWN:
            everything = worded(command_line="--json", python="to_dict()")
            lines.append(f"  and {len(findings) - _SHOWN:,} more; {everything} lists all")
    sizes = counted(len(audit.table), "box"), counted(len(audit.table.images.table), "image")
    found = (counted(audit.count(severity), severity) for severity in ("error", "warning"))
    return [*lines, "", f"{' in '.join(sizes)}: {', '.join(found)}."]


def _brief(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"


# JOINED from workflows.checking: `check`: faults in labels or detections, and what each class is
# like.


CONFIDENT = 0.5
_FOR_BOTH = ("angle", "classes", "image_size", "images", "precision", "recursive", "crs", "to_crs")


class CheckResult(Result):
    """What `check` found. `save` writes .json.

    Attributes
    ----------
    errors, warnings : int
        How many findings there are of each severity. `to_dict()["findings"]` lists them.
    """

    def __init__(self, found: Audit) -> None:
        self._audit = found
        self.errors, self.warnings = found.count("error"), found.count("warning")

    @property
    def suspects(self) -> Detections:
        """The detections behind the likely label errors, likeliest first.

        Their `extras` are `verdict` (the kind of finding), `truth_label` and `description`.
        """
        if self._audit.disagreements is None:
            raise needs_detections("suspects")
        return self._audit.disagreements.table()

    def to_dict(self) -> dict[str, Any]:
        """Every finding and each class's figures, as `obbtool check --json` prints them."""
        return self._audit.to_dict()

    def _blocks(self, decimals: int | None) -> list[Block]:
        return audit_blocks(self._audit, decimals)


def needs_detections(keyword: str) -> OptionError:
    return OptionError(f"{option(keyword)} needs detections. Pass {option('against')} with them.")


def check(
    boxes: TableLike,
    *,
    against: TableLike | None = None,
    score_threshold: float | None = None,
    backend: str | Backend | None = None,
    **reading: Any,
) -> CheckResult:
    """Look for faults in labels or detections, such as self-crossing or duplicated boxes.

    Parameters
    ----------
    boxes : Detections or path
        A path may hold what `read` refuses: negative sides, and angles too large for radians.
    against : Detections or path, optional
        A detector's results. Where it is confident and disagrees, a label is likely to be missing,
        wrong or loose.
    score_threshold : float, default 0.5
        The detections above this are confident.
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
    if against is None and score_threshold is not None:
        raise needs_detections("score_threshold")
    floor = CONFIDENT if score_threshold is None else as_number(score_threshold, "score_threshold")
    engine, (theirs, own) = get_backend(backend), described_apart(reading, _FOR_BOTH, "against_")
    table = Source.of(boxes, own.replace(is_lenient=True)).read()
    if not (len(table) or table.images.table):
        raise ObbError("there is nothing to check, which is what a failed earlier stage sends.")
    with progress.stage(f"Checking {counted(len(table), 'box')}"):
        found = audit(table, engine)
    if against is None:
        return CheckResult(found)

    detections = Source.of(against, theirs.replace(classes=None)).read()
    rules = JoinRules(theirs.classes or (), unlabelled="skip", truth_prefix="")
    labels, confident = _joined(with_positive_sides(table), detections, rules, floor)
    disagreements = Disagreements(labels, confident, suspects(labels, confident, engine))
    return CheckResult(replace(found, disagreements=disagreements))


def _joined(
    labels: Detections, detections: Detections, rules: JoinRules, floor: float
) -> tuple[Detections, Detections]:
    """The labels, and the confident detections on their images."""
    if not len(detections):
        raise ObbError(
            f"{option('against')} has no detections, which is what a failed earlier stage sends."
        )
    inputs = Inputs.of(labels, detections, rules)
    confident = inputs.detections[inputs.detections.required_scores() > floor]
    if not len(confident):
        warn(
            f"no detection scores above {floor:g}, so no label was doubted. Lower "
            f"{option('score_threshold')}."
        )
    return inputs.truth, confident
