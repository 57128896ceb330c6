"""Ground truth and detections, checked and joined: what every protocol starts from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from obbtool.core import progress
from obbtool.core.arrays import Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.class_numbers import name_classes
from obbtool.core.coordinates import check_same_space, coordinate_spaces
from obbtool.core.detections import Detections, extra_as_numbers
from obbtool.core.errors import ObbError, option, warn
from obbtool.core.grouping import check_fields_known, check_fields_known_in_both
from obbtool.core.units import Unit
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.joining import SIDES, JoinRules, join
from obbtool.io.class_renames import rename_both
from obbtool.io.images.sizes import in_pixels
from obbtool.io.tables.coco_annotations import (
    has_rotated_mode,
    non_hbox_rows_with_bbox,
    with_bboxes,
)
from obbtool.io.tables.keys import FRAME_KEY, IMAGE_BOX_KEY, UNKNOWN_SIZE


class Inputs(FrozenStruct, frozen=True):
    """The two tables, in which the same image or class has the same name and the same code."""

    truth: Detections
    detections: Detections
    listed: Sequence[str]
    """The classes that the user gave, if any."""
    images: int
    """How many images the ground truth lists. They have the first codes."""
    scored: bool
    """Whether the detections have scores."""
    axis_aligned: bool
    """Whether the detections are all hboxes, and the ground truth is not 3D."""
    truth_rows: Indices | None = None
    detection_rows: Indices | None = None
    """The rows that the boxes had before joining. None if no box was left out."""
    was_scaled: bool = False
    """Whether the detections were normalised, and took their sizes from the ground truth."""
    image_order: Indices | None = None
    """A number for each image. If given, it breaks ties between scores before input order does."""

    @classmethod
    def of(
        cls,
        truth: Detections,
        detections: Detections,
        rules: JoinRules,
        counts: Indices | None = None,
    ) -> Self:
        """Check that the tables can be compared, and join them. `counts` is passed to `join`."""
        roles = ["label"] if rules.across_images else ["image", "label"]
        check_fields_known_in_both(truth, detections, roles, rules.truth_prefix)
        _check_angles_decided(truth, detections)
        _check_same_frame(truth, detections)
        if rules.classes:
            truth = name_classes(truth, rules.classes, prefix=rules.truth_prefix)
        truth, detections = rename_both(truth, detections, rules.renames, rules.classes)
        rules = rules._replace(classes=rules.classes and truth.class_table.listed)
        scored = detections.scores is not None or not len(detections)
        truth_side, detection_side, images = join(truth, detections, rules, counts)
        scaled = _scale_to_pixels(truth_side.table, detection_side.table, images)
        if scaled is None and not rules.is_batch:
            check_same_space(truth, detections, SIDES)
        joined = detection_side.table if scaled is None else scaled
        # Both tables now have one unit. Lengths are in metres if either table says so.
        are_metres = (truth.unit, joined.unit) == (Unit.PIXELS, Unit.METRES) and not rules.is_batch
        unit = truth.unit if len(truth) and not are_metres else joined.unit
        return cls(
            replace(truth_side.table, unit=unit),
            replace(joined, unit=unit),
            rules.classes,
            images,
            scored,
            detections.geometry.kinds() == {HBOX} and not truth.geometry.is_3d,
            truth_side.rows,
            detection_side.rows,
            was_scaled=scaled is not None,
        )

    @property
    def classes(self) -> list[str]:
        return list(map(str, self.truth.labels.table))


def _check_angles_decided(truth: Detections, detections: Detections) -> None:
    """Refuse detectron2's results if only their ground truth states the angle convention."""
    if "angle" in detections.undecided and len(detections) and has_rotated_mode(truth).any():
        raise ObbError(
            f"{detections.origins.locate(0)}: these results do not state their angle convention, "
            "but the ground truth uses detectron2's degrees. If the results do too, pass "
            f"{option('angle', 'detectron2')}. If they use radians, pass "
            f"{option('angle', 'rad-cw')}."
        )


def _check_same_frame(truth: Detections, detections: Detections) -> None:
    """Refuse to compare boxes in KITTI's camera frame with boxes in another frame."""
    if not (len(truth) and len(detections)):
        return
    if FRAME_KEY in detections.extra_columns and _is_in_camera_frame(truth):
        raise ObbError(
            f"{detections.origins.locate(0)}: these boxes are not in the camera's coordinate "
            f"system (see their field {FRAME_KEY}), but KITTI's labels are. Export the detector's "
            "results in KITTI's format, which applies the camera calibration. Then evaluate the "
            "exported files."
        )
    if not (FRAME_KEY in truth.extra_columns and _is_in_camera_frame(detections)):
        return
    # Lidar boxes that obbtool only stored in KITTI's format have no image boxes.
    if (extra_as_numbers(detections, IMAGE_BOX_KEY, [UNKNOWN_SIZE] * 4) != UNKNOWN_SIZE).any():
        raise ObbError(
            f"{detections.origins.locate(0)}: these are KITTI's results, in the camera's "
            f"coordinate system, but the ground truth is in another (see its field {FRAME_KEY}). "
            "Use KITTI's labels as the ground truth, or save the results in the lidar's system."
        )


def _is_in_camera_frame(table: Detections) -> bool:
    return IMAGE_BOX_KEY in table.extra_columns and FRAME_KEY not in table.extra_columns


def as_hboxes(truth: Detections) -> Detections:
    """Replace each object with the `bbox` that its file gives, or else with its bounds."""
    if truth.geometry.kinds() == {HBOX}:
        return truth
    if len(rows := non_hbox_rows_with_bbox(truth)):
        truth = with_bboxes(truth, rows)
    return replace(truth, geometry=BoxColumn(Boxes(truth.geometry.bounds(), HBOX)))


def _scale_to_pixels(truth: Detections, detections: Detections, labelled: int) -> Detections | None:
    """Scale normalised detections by the ground truth's image sizes.

    None if that does not apply. `labelled` is the number of images that the ground truth lists.
    """
    known = truth.image_table
    if not (known.sizes and detections.unit.is_normalised and len(detections)):
        return None
    if known.crs or any(space.unit is Unit.NORMALISED for space in coordinate_spaces(truth)):
        return None
    # On an image without ground truth, a detection is a false positive at any size.
    any_size = next(iter(known.sizes.values()))
    unlabelled_sizes = dict.fromkeys(truth.images.table[labelled:], any_size)
    sizes = {**unlabelled_sizes, **detections.image_table.sizes, **known.sizes}
    progress.note("Normalised detections were scaled by the ground truth's image sizes.")
    return in_pixels(replace(detections, image_table=detections.image_table.replace(sizes=sizes)))


def check_not_empty(
    truth: Detections, detections: Detections, place: str = "", where: str = ""
) -> None:
    """Refuse empty detections or empty ground truth.

    `place` begins the message, and `where` names a selection, such as " in the area".
    """
    remedy = f"pass {option('allow_empty', True)}"
    if not len(detections):
        raise ObbError(
            f"{place}there are no detections{where}. Did the previous step fail? If the detector "
            f"really found nothing, {remedy}."
        )
    if not len(truth):
        raise ObbError(f"the ground truth has no objects{where}. Check its path, or {remedy}.")


def check_has_scores(truth: Detections, detections: Detections, expects_scores: bool) -> None:
    """Warn if the detections have no scores. Refuse if the two inputs seem to be swapped."""
    if not len(detections) or detections.scores is not None:
        return
    check_fields_known(detections, ["score"])
    place = detections.origins.locate(0)
    if truth.scores is not None and len(truth):
        raise ObbError(
            f"{place}: the detections have no scores, but the ground truth does. Give the ground "
            "truth first, then the detections."
        )
    if expects_scores:
        warn(
            f"{place}: the detections have no scores, so there is no AP. They were matched in "
            "input order. Ultralytics saves scores in its labels only with save_conf=True."
        )
