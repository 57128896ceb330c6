"""Find faults in labels or detections, and compute per-class statistics."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend
from obbtool.backends.host import quickly_untangled
from obbtool.core.angles import FULL_TURN, in_range
from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import Boxes
from obbtool.core.checking import have_negative_sides
from obbtool.core.coordinates import check_antimeridian, check_one_space_per_image
from obbtool.core.crossings import outline_faults
from obbtool.core.detections import Detections
from obbtool.core.errors import quoted, warn
from obbtool.core.names import NAMELESS, respeller
from obbtool.core.spaces import spaces_in
from obbtool.core.undecided import check_groups_decided
from obbtool.core.units import Unit
from obbtool.io.maps.measuring import IN_AN_IMAGE, Units, in_true_shape
from obbtool.ops.nms.engine import run_nms
from obbtool.ops.nms.methods import HARD
from obbtool.ops.nms.rules import NmsRules
from obbtool.ops.ordering import split_by_code
from obbtool.workflows.label_errors import MEANINGS, Disagreements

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
