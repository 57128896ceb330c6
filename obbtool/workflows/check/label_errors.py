"""`check --against`: find likely label errors, where a confident detector disagrees."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import argsort_descending
from obbtool.core import progress
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.detections import Detections, select_images
from obbtool.core.errors import ObbError, option, quote, quote_list, warn
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.joining import JoinRules
from obbtool.io.class_renames import Renames
from obbtool.io.options import ReadOptions
from obbtool.io.reading import Source
from obbtool.ops.iou import aligned_overlaps
from obbtool.ops.measures import IOF, IOU
from obbtool.ops.nms.engine import NmsRules, run_nms
from obbtool.ops.nms.methods import HARD
from obbtool.ops.ordering import first_k_by_code
from obbtool.ops.pairs import CodedBoxes, pairs_within
from obbtool.ops.tables import TableLike

_MEANINGS = {
    "missing-label": "a confident detection matches no labelled object",
    "wrong-label": "a confident detection has a different class",
    "loose-label": "a confident detection has a much tighter box than the label",
}
_MATCH_IOU = 0.5
"""At this IoU or above, a detection and a label are the same object."""
_NEAR_IOU = 0.25
"""At this IoU or above, a detection and a label of one class may be the same object."""
_LOOSE_MIN_INSIDE, _LOOSE_MAX_IOU = 0.85, 0.55
"""A label is loose if this fraction of a detection lies inside it, but their IoU is this low."""


class _Suspect(NamedTuple):
    """A likely label error. A missing label has no row and no IoU."""

    kind: str
    detection_row: int
    label_row: int | None = None
    iou: float | None = None


class LabelErrors(NamedTuple):
    """The likely label errors, most likely first, and the tables that their rows refer to."""

    labels: Detections
    detections: Detections
    suspects: list[_Suspect]

    def entries(self) -> list[dict[str, Any]]:
        """The findings, for the JSON."""
        scores = self.detections.required_scores()
        return [self._entry(s, float(scores[s.detection_row])) for s in self.suspects]

    def to_table(self) -> Detections:
        """The detections that disagree with the labels, with their findings as extra columns."""
        entries = self.entries()
        table = self.detections[np.array([s.detection_row for s in self.suspects], np.int64)]
        columns = {
            "verdict": [entry["kind"] for entry in entries],
            "truth_label": [None if entry["iou"] is None else entry["label"] for entry in entries],
            "description": [f"{entry['kind']}: {entry['place']}" for entry in entries],
        }
        extras = {key: np.array(values, object) for key, values in columns.items()}
        images = self.labels.image_table
        images = images.replace(crs=table.image_table.crs or images.crs)
        table = replace(table, extra_columns={**table.extra_columns, **extras}, image_table=images)
        return select_images(table, table.images.used())

    def _entry(self, suspect: _Suspect, score: float) -> dict[str, Any]:
        detections, row = self.detections, suspect.detection_row
        x, y = detections.geometry[np.array([row])].bounds().reshape(2, 2).mean(axis=0)
        message = (
            f"{_MEANINGS[suspect.kind]}: {quote(detections.labels[row])}, scored {score:.3g}, at "
            f"{x:.7g}, {y:.7g} on {quote(detections.images[row])}"
        )
        # A finding points to its label or, if the label is missing, to the detection.
        source, source_row = (
            (detections, row) if suspect.label_row is None else (self.labels, suspect.label_row)
        )
        return {
            "kind": suspect.kind,
            "severity": "warning",
            "place": source.origins.locate(source_row),
            "image": source.images[source_row],
            "label": source.labels[source_row],
            "message": message,
            "detected": detections.labels[row],
            "score": score,
            "iou": suspect.iou,
            "detection": detections.origins.locate(row),
        }


def find_label_errors(
    splits: Mapping[str, Detections],
    renames: Renames,
    against: TableLike,
    options: ReadOptions,
    min_score: float,
    backend: Backend,
) -> LabelErrors:
    """Read the detections, and compare those that score above `min_score` with the labels.

    `renames` are those of the labels, and have not been applied yet.
    """
    detections = Source.of(against, options.without_renames().replace(classes=None)).read()
    if not len(detections):
        raise ObbError(f"{option('against')} has no detections. Did the previous command fail?")
    rules = JoinRules(
        options.classes or (),
        unlabelled="skip",
        truth_prefix="",
        renames=(renames, options.renames),
    )
    inputs = Inputs.of(_labels_for(detections, splits), detections, rules)
    confident = inputs.detections[inputs.detections.required_scores() > min_score]
    if not len(confident):
        warn(
            f"no detection scores above {min_score:g}, so no label errors can be found. Lower "
            f"{option('score_threshold')}."
        )
    return LabelErrors(inputs.truth, confident, _find_suspects(inputs.truth, confident, backend))


def _labels_for(detections: Detections, splits: Mapping[str, Detections]) -> Detections:
    """The labels of the splits that the detections were made on.

    Image names may repeat between splits. If several splits fit equally well, val is used, as in
    an evaluation.
    """
    if len(splits) == 1:
        return next(iter(splits.values()))
    images = detections.images.used()
    found = {
        split: [name for name, known in table.image_lookup.resolve(images).items() if known]
        for split, table in splits.items()
    }
    total = len({name for names in found.values() for name in names})
    complete = [split for split in splits if len(found[split]) == total]
    if complete and ("val" in complete or not complete[1:] or not total):
        split = "val" if "val" in complete else complete[0]
        progress.note(f"The detections are compared with the split {split}.")
        return splits[split]
    used = [split for split in splits if found[split]]
    if sum(map(len, found.values())) > total:
        raise ObbError(
            f"the splits {quote_list(used)} have images with the same names, so it is unclear "
            f"which of them {option('against')} belongs to. Choose one split, as in "
            f"{option('split', 'val' if 'val' in used else used[0])}."
        )
    return Detections.concatenate(
        [
            splits[split].on_images(name for name in found[split] if name is not None)
            for split in used
        ]
    )


def _find_suspects(labels: Detections, detections: Detections, backend: Backend) -> list[_Suspect]:
    """At most one suspect for each object, by descending score.

    The two tables must use the same codes for images and for classes.
    """
    scores, images = detections.required_scores(), detections.images.codes
    sides = CodedBoxes(detections.shapes, images), CodedBoxes(labels.shapes, labels.images.codes)
    # In each pair, `a` is the row of the detection and `b` is the row of the label.
    a, b, iou = pairs = pairs_within(*sides, IOU, 0, backend)
    inside = aligned_overlaps(detections.shapes[a], labels.shapes[b], IOF, backend)
    same_class, difficult = (
        detections.labels.codes[a] == labels.labels.codes[b],
        labels.difficult[b],
    )

    def for_any_pair(condition: Mask, rows: Indices) -> Mask:
        """For each pair, whether the condition holds for any pair with the same entry in `rows`."""
        return np.isin(rows, rows[condition])

    # Wrong: another class matches the label, and scores higher than any detection that confirms it.
    confirms = same_class & (iou >= _MATCH_IOU)
    best_confirmation = np.full(len(labels), -np.inf)
    np.maximum.at(best_confirmation, b[confirms], scores[a[confirms]])
    is_wrong = ~same_class & (iou >= _MATCH_IOU) & (scores[a] > best_confirmation[b])
    is_wrong &= ~for_any_pair(confirms, a)

    # Loose: the detection lies inside the label, and neither of them has a closer match.
    is_close = same_class & (iou > _LOOSE_MAX_IOU)
    is_loose = same_class & (inside >= _LOOSE_MIN_INSIDE) & (iou >= _NEAR_IOU)
    is_loose &= ~for_any_pair(is_close, a) & ~for_any_pair(is_close, b)

    # Missing: no label explains the detection. Lying inside another class's label is not enough,
    # since a ship inside a harbour still needs a label. NMS leaves one detection for each object.
    explains = iou >= np.where(same_class, _NEAR_IOU, _MATCH_IOU)
    explains |= (same_class | difficult) & (inside >= _MATCH_IOU)
    rows = np.setdiff1d(np.arange(len(detections)), a[explains])
    ranked, suppressors, *_ = run_nms(
        detections.shapes[rows], scores[rows], images[rows], NmsRules(_MATCH_IOU, HARD), backend
    )
    suspects = [
        *(_Suspect("missing-label", row) for row in rows[ranked[ranked == suppressors]].tolist()),
        *_one_per_label("wrong-label", pairs, is_wrong & ~difficult, scores),
        *_one_per_label("loose-label", pairs, is_loose & ~difficult, scores),
    ]
    return sorted(suspects, key=lambda s: (-scores[s.detection_row], s.detection_row))


def _one_per_label(kind: str, pairs: Pairs, applies: Mask, scores: Floats) -> list[_Suspect]:
    """Keep each detection's pair of highest IoU, and then each label's pair of highest score."""
    rows = np.flatnonzero(applies)
    rows = first_k_by_code(rows[argsort_descending(pairs.iou[rows])], pairs.a, 1)
    rows = first_k_by_code(rows[argsort_descending(scores[pairs.a[rows]])], pairs.b, 1)
    columns = (column[rows].tolist() for column in pairs)
    return [_Suspect(kind, *pair) for pair in zip(*columns, strict=True)]
