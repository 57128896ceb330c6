"""Ground truth and detections, checked and joined: what every protocol starts from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from obbtool.core import progress
from obbtool.core.arrays import Indices
from obbtool.core.class_numbers import name_classes
from obbtool.core.coordinates import check_same_space, spaces_in
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, warn
from obbtool.core.undecided import check_decided, check_sides_decided
from obbtool.core.units import Unit
from obbtool.core.values import Value
from obbtool.evaluation.joining import SIDES, JoinRules, join
from obbtool.io.images.sizes import in_pixels
from obbtool.io.tables.keys import FRAME_KEY, IMAGE_BOX, declares_degrees


class Inputs(Value, frozen=True):
    """Both tables have the same names under the same codes."""

    truth: Detections
    detections: Detections
    listed: Sequence[str]
    """The classes that the user gave, if any."""
    images: int
    """How many the ground truth lists. They have the first codes."""
    scored: bool
    truth_rows: Indices | None = None
    detection_rows: Indices | None = None
    """Where the boxes were before joining, if that left any out."""
    was_scaled: bool = False
    """Whether the detections were normalised, and took their sizes from the ground truth."""
    image_order: Indices | None = None
    """A number for each image, if tied scores go by that before the order of the input."""

    @classmethod
    def of(
        cls,
        truth: Detections,
        detections: Detections,
        rules: JoinRules,
        counts: Indices | None = None,
    ) -> Self:
        roles = ["label"] if rules.across_images else ["image", "label"]
        check_sides_decided(truth, detections, roles, rules.truth_prefix)
        _check_angles_decided(truth, detections)
        _check_same_frame(truth, detections)
        truth = (
            name_classes(truth, rules.classes, prefix=rules.truth_prefix)
            if rules.classes
            else truth
        )
        detections = name_classes(detections, rules.classes, truth)
        scored = detections.scores is not None or not len(detections)
        labelled, searched, images = join(truth, detections, rules, counts)
        scaled = _scaled_by(labelled.table, searched.table, images)
        if scaled is None and not rules.is_batch:
            check_same_space(truth, detections, SIDES)
        found = searched.table if scaled is None else scaled
        # The two sides now have one unit. Plain lengths are metres if either side says so.
        are_metres = (truth.unit, found.unit) == (Unit.PIXELS, Unit.METRES) and not rules.is_batch
        unit = truth.unit if len(truth) and not are_metres else found.unit
        return cls(
            replace(labelled.table, unit=unit),
            replace(found, unit=unit),
            rules.classes,
            images,
            scored,
            labelled.rows,
            searched.rows,
            was_scaled=scaled is not None,
        )

    @property
    def classes(self) -> list[str]:
        return list(map(str, self.truth.labels.table))


def _check_angles_decided(truth: Detections, detections: Detections) -> None:
    """detectron2's results state no convention, although their ground truth does."""
    if "angle" in detections.undecided and len(detections) and declares_degrees(truth).any():
        raise ObbError(
            f"{detections.origins.locate(0)}: these results state no convention for their angles, "
            f"but the ground truth's are detectron2's degrees. If theirs are too, pass "
            f"{option('angle', 'detectron2')}. If they are radians, pass "
            f"{option('angle', 'rad-cw')}."
        )


def _check_same_frame(truth: Detections, detections: Detections) -> None:
    """KITTI's labels are in the camera's frame, and no calibration is read."""
    is_camera_truth = IMAGE_BOX in truth.extra_columns and FRAME_KEY not in truth.extra_columns
    if is_camera_truth and FRAME_KEY in detections.extra_columns and len(detections):
        raise ObbError(
            f"{detections.origins.locate(0)}: these boxes are not in the camera's frame, as their "
            f"{FRAME_KEY} says, but KITTI's labels are. Score the results that the detector "
            "writes in KITTI's format, which it has moved by each frame's calibration."
        )


def _scaled_by(truth: Detections, detections: Detections, labelled: int) -> Detections | None:
    """Normalised detections in pixels, if the ground truth is in pixels and knows its sizes."""
    known = truth.image_table
    if not (known.sizes and detections.unit.is_normalised and len(detections)):
        return None
    if known.crs or any(space.unit is Unit.NORMALISED for space in spaces_in(truth)):
        return None
    # On an image without ground truth, a detection is a false positive at any size.
    strangers = dict.fromkeys(truth.images.table[labelled:], next(iter(known.sizes.values())))
    own = detections.image_table
    sizes = {**strangers, **own.sizes, **known.sizes}
    progress.note("Normalised detections were scaled by the ground truth's image sizes.")
    return in_pixels(replace(detections, image_table=own.replace(sizes=sizes)))


def check_not_empty(
    truth: Detections, detections: Detections, place: str = "", where: str = ""
) -> None:
    remedy = f"pass {option('allow_empty', True)}"
    if not len(detections):
        raise ObbError(
            f"{place}there are no detections{where}, which is what a failed earlier stage sends. "
            f"If the detector really found nothing, {remedy}."
        )
    if not len(truth):
        raise ObbError(f"the ground truth has no objects{where}. Check its path, or {remedy}.")


def check_has_scores(truth: Detections, detections: Detections, expects_scores: bool) -> None:
    if not len(detections) or detections.scores is not None:
        return
    check_decided(detections, ["score"])
    place = detections.origins.locate(0)
    if truth.scores is not None and len(truth):
        raise ObbError(
            f"{place}: the detections have no scores, but the ground truth has. Give the ground "
            "truth first, then the detections."
        )
    if expects_scores:
        warn(
            f"{place}: the detections have no scores, so there is no AP. They were matched in "
            "input order. Ultralytics saves scores in its labels only with save_conf=True."
        )
