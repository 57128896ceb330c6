"""`eval` names a mistaken convention, and accuses no detector that has none."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes
from convention_errors import (
    CLASSES,
    CONVENTION_ERRORS,
    Scene,
    causes,
    evaluate_and_check_warnings,
    remedies,
)


@pytest.fixture
def scene(rng):
    return Scene(rng)


@pytest.mark.parametrize("keyword", ["undo", "truth_undo"])
@pytest.mark.parametrize("kind", ["rbox", "quad"])
@pytest.mark.parametrize("error", CONVENTION_ERRORS)
def test_a_convention_error_is_named_and_its_remedy_restores_the_map(error, kind, keyword, scene):
    truth = scene.truth(error if keyword == "truth_undo" else None, kind)
    found = scene.detections(error if keyword == "undo" else None, kind)
    result = evaluate_and_check_warnings(truth, found)
    assert causes(result) == [error.partition("=")[0]]
    assert remedies(result)[keyword] == error

    fixed, sound = (
        evaluate_and_check_warnings(truth, found, **{keyword: error}),
        evaluate_and_check_warnings(scene.truth(), scene.detections()),
    )
    assert fixed.map == pytest.approx(sound.map)
    assert fixed.suspicions == sound.suspicions == []


@pytest.mark.filterwarnings("ignore:.*degrees")
@pytest.mark.parametrize("most", [0.09, 1.5])
def test_degrees_taken_for_radians_are_named_even_if_they_are_few(most, rng):
    scene = Scene(rng, error=0)
    for boxes in scene.objects, scene.found:
        boxes[:, 4] *= most / 1.5
        boxes[:, 3] /= 4
    found = scene.detections(lambda *box: (*box[:4], np.degrees(box[4])))
    assert (
        remedies(evaluate_and_check_warnings(scene.truth(), found))["undo"] == "angle-unit=degrees"
    )


@pytest.mark.parametrize("protocol", ["dota", "mmrotate", "coco", "ultralytics", "icdar15", "all"])
@pytest.mark.parametrize("error", ["angle-direction", "corner-for-centre", "scale=0.625"])
def test_a_convention_error_is_named_under_every_protocol(error, protocol, scene):
    assert (
        remedies(
            evaluate_and_check_warnings(scene.truth(), scene.detections(error), protocol=protocol)
        )["undo"]
        == error
    )


def test_looking_for_errors_changes_no_metric(scene):
    truth, found = scene.truth(), scene.detections("angle-direction")
    evaluator = obbtool.Evaluator()
    with warnings.catch_warnings(action="error"):
        evaluator.update(truth, found)
        plain = evaluator.compute()
    assert plain.suspicions == []
    assert (
        evaluate_and_check_warnings(truth, found).to_dict() | {"suspicions": []} == plain.to_dict()
    )


def test_both_counts_are_the_true_positives_of_a_small_scene(rng):
    scene = Scene(rng, objects=60)
    result = evaluate_and_check_warnings(scene.truth(), scene.detections("angle-direction"))
    hits = result.tp, evaluate_and_check_warnings(scene.truth(), scene.detections()).tp
    (suspicion,) = result.suspicions
    assert (suspicion["hits_before"], suspicion["hits_after"]) == hits
    assert "of 60 objects" in suspicion["message"]
    assert "from {} to {}.".format(*hits) in suspicion["message"]


@pytest.mark.parametrize(("turned", "named"), [(15, []), (25, ["angle-direction"])])
def test_the_true_positives_must_rise_by_a_quarter(turned, named):
    """Of 100 objects, 85 or 75 are upright and are hit anyway."""
    boxes = np.tile([0.0, 50, 60, 10, 0], (100, 1))
    boxes[:, 0], boxes[:turned, 4] = 100 * np.arange(100), 0.6
    truth = obbtool.Detections.from_arrays(boxes)
    found = obbtool.Detections.from_arrays(boxes * [1, 1, 1, 1, -1], scores=np.ones(100))
    assert causes(evaluate_and_check_warnings(truth, found)) == named


def test_a_convention_error_that_affects_only_strict_thresholds_is_named_only_under_those(rng):
    scene = Scene(rng, error=0.01)
    for boxes in scene.objects, scene.found:
        boxes[:, 4] *= 0.16
    sides = scene.truth(), scene.detections("angle-direction")
    assert causes(evaluate_and_check_warnings(*sides)) == []
    assert (
        "at IoU 0.75"
        in evaluate_and_check_warnings(*sides, protocol="coco").suspicions[0]["message"]
    )


@pytest.mark.parametrize(("objects", "images"), [(8, 1), (5000, 1), (2000, 2000)])
@pytest.mark.parametrize("error", ["quarter-turn", "xy-swapped", "scale=0.625"])
def test_a_convention_error_is_named_however_the_objects_are_spread(error, objects, images, rng):
    scene = Scene(rng, objects, images, field=6000)
    assert (
        remedies(evaluate_and_check_warnings(scene.truth(), scene.detections(error)))["undo"]
        == error
    )


def test_a_second_error_is_added_to_the_first_and_a_needless_one_is_dropped(scene):
    found = scene.detections(
        lambda *box: CONVENTION_ERRORS["scale=0.625"](*CONVENTION_ERRORS["angle-direction"](*box))
    )
    assert remedies(evaluate_and_check_warnings(scene.truth(), found))["undo"] == "scale=0.625"
    result = evaluate_and_check_warnings(scene.truth(), found, undo="scale=0.625")
    assert remedies(result)["undo"] == "scale=0.625,angle-direction"
    result = evaluate_and_check_warnings(scene.truth(), scene.detections(), undo="quarter-turn")
    assert "Drop `undo`" in result.suspicions[0]["message"]


def test_a_detectors_bias_stays_out_of_the_scale(scene):
    scene.found[:, :2] -= 0.5
    assert (
        remedies(evaluate_and_check_warnings(scene.truth(), scene.detections("scale=0.625")))[
            "undo"
        ]
        == "scale=0.625"
    )


def sized(scene, sizes):
    """The ground truth as records that give each image's size."""
    rows = zip(scene.images.tolist(), scene.labels.tolist(), scene.objects.tolist(), strict=True)
    records = [{"image": image, "label": label, "rbox": box} for image, label, box in rows]
    for record, size in zip(records, sizes.tolist(), strict=True):
        record["image_size"] = size
    Path("truth.jsonl").write_text(scenes.jsonl(*records))
    return "truth.jsonl"


def from_corners(scene, corners):
    return obbtool.Detections.from_arrays(
        corners,
        scores=scene.scores,
        images=scene.images[scene.seen],
        labels=scene.labels[scene.seen],
    )


@pytest.mark.parametrize("method", ["fit", "letterbox", "stretch"])
def test_images_that_were_each_resized_to_one_size(method, scene, rng):
    sizes = np.tile(rng.integers(1600, 4000, (12, 2)), (50, 1))
    image_sizes = sizes[scene.seen, None]
    gains = 640 / (image_sizes if method == "stretch" else image_sizes.max(axis=2, keepdims=True))
    margins = (640 - image_sizes * gains) / 2 if method == "letterbox" else 0
    found = from_corners(scene, scenes.quads(scene.found).reshape(-1, 4, 2) * gains + margins)
    remedy = remedies(evaluate_and_check_warnings(sized(scene, sizes), found))
    assert remedy == {"undo": f"scale={method}:640"}
    sound = evaluate_and_check_warnings(scene.truth(), scene.detections())
    assert evaluate_and_check_warnings("truth.jsonl", found, **remedy).map == pytest.approx(
        sound.map
    )


def test_each_axis_may_have_its_own_factor(scene):
    found = from_corners(scene, scenes.quads(scene.found).reshape(-1, 4, 2) * [0.5, 0.75])
    assert remedies(evaluate_and_check_warnings(scene.truth(), found))["undo"] == "scale=0.5x0.75"


def test_normalised_detections_are_corrected_in_pixels(scene):
    truth = sized(scene, np.tile([4000, 1600], (600, 1)))
    corners = scene.detections("quarter-turn", "quad").boxes.reshape(-1, 4, 2)
    found = from_corners(scene, corners / [4000, 1600])
    undo = remedies(evaluate_and_check_warnings(truth, found, unit="normalised"))["undo"]
    fixed = evaluate_and_check_warnings(truth, found, undo=undo, unit="normalised")
    assert fixed.map == pytest.approx(
        evaluate_and_check_warnings(scene.truth(), scene.detections()).map
    )


@pytest.mark.parametrize("keyword", ["undo", "truth_undo"])
@pytest.mark.parametrize("places", [1, -1])
@pytest.mark.parametrize("as_names", [False, True])
def test_shifted_classes_are_named_and_put_back(as_names, places, keyword, scene):
    names = np.array(CLASSES) if as_names else np.arange(5)
    right, shifted = names[scene.labels], names[(scene.labels + places) % 5]
    truth = scene.truth(labels=shifted if keyword == "truth_undo" else right)
    found = scene.detections(labels=shifted if keyword == "undo" else right)
    result = evaluate_and_check_warnings(truth, found, classes=CLASSES)
    assert causes(result) == ["class-shift"]
    assert remedies(result)[keyword] == f"class-shift={places}"
    fixed = evaluate_and_check_warnings(
        truth, found, classes=CLASSES, **{keyword: f"class-shift={places}"}
    )
    assert (
        fixed.classes
        == evaluate_and_check_warnings(scene.truth(), scene.detections(), classes=CLASSES).classes
    )


def test_classes_counted_from_1_are_named_though_the_detector_confuses_some(scene, rng):
    labels = np.where(rng.random(600) < 0.3, rng.integers(5, size=600), scene.labels)
    found = scene.detections(labels=labels + 1)
    fixed = evaluate_and_check_warnings(
        scene.truth(),
        found,
        undo=remedies(evaluate_and_check_warnings(scene.truth(), found))["undo"],
    )
    assert (
        fixed.map == evaluate_and_check_warnings(scene.truth(), scene.detections(labels=labels)).map
    )


def test_classes_in_another_order_are_named_without_a_shift(scene):
    scene.labels[:200] = 1
    found = scene.detections(labels=np.array([0, 3, 4, 2, 1])[scene.labels])
    result = evaluate_and_check_warnings(scene.truth(), found, classes=CLASSES)
    assert causes(result) == ["class-shift"]
    assert not remedies(result)
    assert "'plane' is detected as 'tank'" in result.suspicions[0]["message"]


def weakened(scene, fault):
    rng, found, labels = scene.rng, scene.found, scene.labels
    if fault == "random boxes":
        found[:, :2] = rng.permutation(found[:, :2])
    elif fault == "random angles":
        found[:, 4] = rng.uniform(-1.5, 1.5, len(found))
    elif fault == "no angles":
        found[:, 4] = rng.normal(0, 0.01, len(found))
    elif fault == "too small":
        found[:, 2:4] *= 0.7
    elif fault == "random classes":
        labels = rng.permutation(labels)
    elif fault == "one class for another":
        labels = np.where(labels == 1, 2, labels)
    return scene.detections(labels=labels)


@pytest.mark.parametrize(
    "fault",
    [
        *("none", "noise", "random boxes", "random angles", "no angles", "too small"),
        *("random classes", "one class for another"),
    ],
)
@pytest.mark.parametrize(
    ("objects", "images", "field"), [(3, 1, 300), (30, 3, 300), (900, 30, 1500), (900, 2, 300)]
)
def test_a_good_or_weak_detector_gets_no_warning(objects, images, field, fault, rng):
    for protocol in ["dota", "coco"] * 3:
        scene = Scene(rng, objects, images, field, error=0.5 if fault == "noise" else 0.04)
        result = evaluate_and_check_warnings(
            scene.truth(), weakened(scene, fault), protocol=protocol, classes=CLASSES
        )
        assert result.suspicions == []


def test_an_offset_among_objects_close_together_is_no_scale(rng):
    scene = Scene(rng, objects=100, images=100, field=60)
    scene.objects[:, :2] += 1000
    scene.found[:, :2] += 1020
    assert evaluate_and_check_warnings(scene.truth(), scene.detections()).suspicions == []


def test_boxes_without_area_and_many_copies_of_one_box_cause_no_error():
    for box in [0, 0, 0, 0, 0], [50, 50, 40, 10, 0.5]:
        truth = obbtool.Detections.from_arrays([box] * 300)
        found = obbtool.Detections.from_arrays([box] * 300, scores=np.ones(300))
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            assert obbtool.evaluate(truth, found).suspicions == []
