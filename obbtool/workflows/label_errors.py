"""The labels that a confident detector disagrees with."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.detections import Detections, only_on_images
from obbtool.core.errors import quoted
from obbtool.ops.dense import aligned_overlaps
from obbtool.ops.measures import IOF, IOU
from obbtool.ops.nms.engine import run_nms
from obbtool.ops.nms.methods import HARD
from obbtool.ops.nms.rules import NmsRules
from obbtool.ops.ordering import argsort_descending, first_k_by_code
from obbtool.ops.pairs import CodedBoxes, pairs_within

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
