import numpy as np
import pytest

import obbtool
from obbtool.core.errors import OptionError

import scenes

table = obbtool.Detections.from_arrays
A, B, C, NOWHERE = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [90, 90, 99, 99]


def ranked(*boxes, **columns):
    return table(boxes, scores=np.linspace(0.9, 0.1, len(boxes)), **columns)


def plain_ap(truth, found, label, threshold, rule):
    """The DOTA rules, one detection at a time."""
    overlaps = obbtool.iou(found.boxes, truth.boxes)
    wanted = np.array(truth.labels.tolist()) == label
    truth_images, images, labels = np.array(truth.images.tolist()), found.images, found.labels
    taken, hits = set(), []
    for row in sorted(range(len(found)), key=lambda row: -found.scores[row]):
        if labels.table[labels.codes[row]] != label:
            continue
        candidates = overlaps[row] * (wanted & (truth_images == images.table[images.codes[row]]))
        best = candidates.argmax()
        if candidates[best] <= threshold:
            hits.append(False)
        elif not truth.difficult[best]:
            hits.append(best not in taken)
            taken.add(best)
    total = np.sum(wanted & ~truth.difficult)
    points = [(sum(hits[:n]) / total, sum(hits[:n]) / n) for n in range(1, len(hits) + 1)]
    levels = {
        "11point": [0.1 * step for step in range(11)],
        "101point": [0.01 * step for step in range(101)],
        "area": [step / total for step in range(1, total + 1)],
    }[rule]
    return np.mean([max((p for r, p in points if r >= level), default=0) for level in levels])


@pytest.mark.parametrize("rule", ["11point", "area", "101point"])
def test_equals_the_rules_applied_one_detection_at_a_time(rule, rng, backend):
    objects = scenes.rboxes(rng, 150, 150)
    images, labels = rng.choice(["p", "q"], 150), rng.choice(["a", "b", "c"], 150)
    truth = table(objects, images=images, labels=labels, difficult=rng.random(150) < 0.2)
    seen = rng.integers(0, 150, 400)
    guesses = scenes.quads(objects[seen] + rng.normal(size=(400, 5)) * [3, 3, 1, 1, 0.1])
    found = table(
        guesses, images=images[seen], labels=labels[seen], scores=rng.random(400).round(1)
    )

    result = obbtool.evaluate(truth, found, iou=[0.5, 0.3, 0.75], ap=rule, backend=backend)
    right = {c: {t: plain_ap(truth, found, c, t, rule) for t in (0.5, 0.3, 0.75)} for c in "abc"}
    for label, by_iou in right.items():
        assert result.classes[label].ap_by_iou == pytest.approx(by_iou, abs=1e-12)
    assert result.map == pytest.approx(np.mean([list(r.values()) for r in right.values()]))


def test_a_worked_example():
    result = obbtool.evaluate(table([A, B, C]), ranked(A, NOWHERE, B, A), ap="area")
    assert result.map == pytest.approx(1 / 3 + 1 / 3 * 2 / 3)
    assert (result.truths, result.detections, result.tp, result.fp) == (3, 4, 2, 2)
    assert (result.precision, result.recall, result.f1) == pytest.approx((1 / 2, 2 / 3, 4 / 7))


def test_a_recall_of_exactly_three_tenths_misses_the_devkits_fourth_step():
    objects = [[20 * i, 0, 20 * i + 10, 10] for i in range(10)]
    assert obbtool.evaluate(table(objects), ranked(*objects[:3])).map == pytest.approx(3 / 11)


def test_an_overlap_equal_to_the_threshold_is_no_match():
    assert obbtool.evaluate(table([[5, 5, 8, 4, 0.7]]), ranked([5, 5, 4, 4, 0.7])).tp == 0


def test_a_second_choice_does_not_count():
    result = obbtool.evaluate(table([A, [1, 0, 11, 10]]), ranked(A, A))
    assert (result.tp, result.fp) == (1, 1)


def test_difficult_objects_are_neither_missed_nor_false_positives():
    result = obbtool.evaluate(table([A, B, C], difficult=[1, 0, 1]), ranked(A, A, B))
    assert (result.map, result.truths, result.detections, result.tp, result.fp) == (1, 1, 3, 1, 0)


def test_which_classes_the_mean_covers():
    truth = table([A, B, C], labels=["hit", "missed", "hard"], difficult=[0, 0, 1])
    found = ranked(A, B, labels=["hit", "invented"])
    with pytest.warns(obbtool.ObbWarning, match="without ground truth: 'invented'"):
        result = obbtool.evaluate(truth, found)
    assert result.map == 1 / 2
    aps = {name: metrics.ap for name, metrics in result.classes.items()}
    assert aps == {"hard": None, "hit": 1, "invented": None, "missed": 0}

    assert obbtool.evaluate(truth, found, mean_over="listed").map == 1 / 4
    listed = ["hit", "missed", "hard", "invented", "unseen"]
    assert obbtool.evaluate(truth, found, mean_over="listed", classes=listed).map == 1 / 5
    with pytest.warns(obbtool.ObbWarning, match="not in `classes`: 'invented', 'missed'"):
        assert obbtool.evaluate(truth, found, mean_over="listed", classes=["hit"]).map == 1


def test_detections_on_unlabelled_images():
    truth, found = table([A], images="p"), ranked(A, A, images=["stray", "p"])
    with pytest.raises(obbtool.ObbError, match=r"'stray'.*unlabelled=.skip"):
        obbtool.evaluate(truth, found)
    assert obbtool.evaluate(truth, found, unlabelled="skip").map == 1
    assert obbtool.evaluate(truth, found, unlabelled="background").map == 0.5


def test_an_image_without_objects_is_labelled(save):
    save("truth.jsonl", scenes.jsonl({"image": "p", "hbox": A}, {"image": "sea"}))
    result = obbtool.evaluate("truth.jsonl", ranked(A, A, images=["sea", "p"]))
    assert (result.map, result.images) == (0.5, 2)


@pytest.mark.parametrize(
    ("truth", "found", "options"),
    [
        ({"labels": "small-vehicle"}, {"labels": "Small_Vehicle"}, {}),
        ({"labels": "3", "images": 17}, {"labels": 3, "images": "17"}, {}),
        ({"labels": "ship"}, {"labels": 1}, {"classes": ["buoy", "ship"]}),
        ({"labels": "ship", "images": "p"}, {}, {}),
        ({}, {"labels": "ship", "images": "p"}, {}),
    ],
)
def test_names_that_mean_the_same_are_joined(truth, found, options):
    assert obbtool.evaluate(table([A], **truth), ranked(A, **found), **options).map == 1


def test_classes_that_the_ground_truth_tells_apart_stay_apart():
    result = obbtool.evaluate(table([A, B], labels=["a", "A"]), ranked(A, A, labels=["a", "A"]))
    assert {name: metrics.ap for name, metrics in result.classes.items()} == {"A": 0, "a": 1}


@pytest.mark.parametrize(
    ("truth", "found", "options", "message"),
    [
        (table([A], labels="ship"), ranked(A, labels=0), {}, "no class in common.*`classes`"),
        (
            table([A], images="p"),
            ranked(A, images="q"),
            {"unlabelled": "skip"},
            "no image in common",
        ),
        (table([A], images="p"), ranked(A, images="p__1__0___0"), {}, "obbtool.merge"),
        (
            table([A], labels="ship"),
            ranked(A, labels="x"),
            {"classes": ["ship"]},
            "no class in common",
        ),
        (table([A, B], labels=["a", "b"]), ranked(A), {}, "has no label"),
        (table([A, B], images=["p", "q"]), ranked(A), {}, "has no image"),
        (ranked(A), table([A]), {}, "ground truth first"),
        (table([A]), table([]), {}, "allow_empty=True"),
        (table([]), ranked(A), {}, "allow_empty=True"),
        (table([A]), ranked(A), {"iou": 50}, "from 0 to 1"),
        (table([A]), ranked(A), {"iou": []}, "one or more"),
        (table([A]), ranked(A), {"ap": "voc"}, "'11point'"),
        (table([A]), ranked(A), {"protocol": "waymo"}, "'dota'"),
    ],
)
def test_a_mismatch_is_an_error_and_not_a_score_of_zero(truth, found, options, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.evaluate(truth, found, **options)


def test_empty_sides_when_allowed():
    nothing_found = obbtool.evaluate(table([A]), table([]), allow_empty=True)
    assert (nothing_found.map, nothing_found.precision, nothing_found.f1) == (0, 0, 0)
    assert obbtool.evaluate(table([]), table([]), allow_empty=True).map is None


def test_without_scores_there_are_counts_but_no_ap():
    with pytest.warns(obbtool.ObbWarning, match="no scores") as caught:
        result = obbtool.evaluate(table([A, B]), table([A]))
    assert (result.map, result.precision, result.recall) == (None, 1, 0.5)
    assert caught[0].filename == __file__


def test_a_class_that_was_filtered_out_needs_no_name():
    found = ranked(A, B, labels=[0, -1])
    assert obbtool.evaluate(table([A], labels="ship"), found[:1], classes=["ship"]).map == 1


@pytest.mark.parametrize(
    "options",
    [
        {"iou": -0.1},
        {"iou": [0.5, 50]},
        {"iou": []},
        {"ap": ""},
        {"max_dets": -2},
        {"at_recall": 1.5},
        {"protocol": "voc"},
        {"protocol": "all", "ap": "area"},
        {"area": "absent.gpkg", "across_images": True, "only_images": "absent.txt"},
        {"area": "absent.gpkg", "scheduler": "local"},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_before_any_file_is_read(options):
    with pytest.raises(OptionError):
        obbtool.evaluate("absent", "absent", **options)
