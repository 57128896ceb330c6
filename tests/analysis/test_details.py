"""What is said beyond the mAP, on scenes small enough to work out on paper."""

import numpy as np
import pytest

import obbtool

import scenes

table = obbtool.Detections.from_arrays
SHIP, OTHER_SHIP, CAR = [0, 0, 40, 10, 0], [100, 0, 40, 10, 0], [200, 0, 40, 10, 0]
TRUTH = [("ship", SHIP), ("ship", OTHER_SHIP), ("car", CAR)]
ONE_MISTAKE = {
    # The detections, best first, and the mAP (by area) that the mistake costs.
    "wrong-class": ([("car", SHIP), *TRUTH[1:]], 1 / 2),
    "poor-location": ([("ship", [20, 0, 40, 10, 0]), *TRUTH[1:]], 3 / 8),
    "wrong-angle": ([("ship", [0, 0, 40, 10, 1.2]), *TRUTH[1:]], 3 / 8),
    "duplicate": ([TRUTH[0], *TRUTH], 1 / 12),
    "background": ([("ship", [500, 0, 40, 10, 0]), *TRUTH], 1 / 6),
    "missed": (TRUTH[1:], 1 / 4),
}


def side(rows, scored=False):
    labels, boxes = zip(*rows, strict=True)
    return table(boxes, labels=labels, scores=np.linspace(0.9, 0.1, len(rows)) if scored else None)


def details(found, truth=TRUTH, **options):
    return obbtool.evaluate(side(truth), side(found, True), details=True, **options).details


@pytest.mark.parametrize("kind", ONE_MISTAKE)
@pytest.mark.parametrize("protocol", ["dota", "mmrotate", "coco", "icdar15"])
def test_a_scene_with_one_mistake_yields_it_and_nothing_else(kind, protocol):
    found, cost = ONE_MISTAKE[kind]
    errors = details(found, protocol=protocol, ap="area")["errors"]
    assert errors.pop(kind) == {"count": 1, "cost": pytest.approx(cost)}
    assert list(errors.values()) == [{"count": 0, "cost": 0}] * 5


def test_a_box_both_turned_and_displaced_is_poorly_located():
    errors = details([("ship", [17, 0, 40, 10, 0.3]), *TRUTH[1:]])["errors"]
    assert [kind for kind, own in errors.items() if own["count"]] == ["poor-location"]


@pytest.mark.parametrize("kind", ONE_MISTAKE)
def test_verdicts_are_records_that_pipe_onward(kind, run):
    found = side(ONE_MISTAKE[kind][0], True)
    obbtool.write(side(TRUTH), "truth.jsonl")
    obbtool.write(found, "found.jsonl")
    verdicts = run("eval", "truth.jsonl", "found.jsonl", "--verdicts", "-")
    rows = scenes.records(run("convert", "-", stdin=verdicts.stdout))
    assert [row["score"] for row in rows[: len(found)]] == found.scores.tolist()
    wrong = [(row["verdict"], row.get("cause")) for row in rows if row["verdict"] != "hit"]
    loses_the_ship = kind in ("wrong-class", "poor-location", "wrong-angle")
    assert wrong == [(kind, None), *[("missed", kind)] * loses_the_ship]


def test_the_best_f1_is_reached_by_filtering_at_its_threshold(rng):
    objects = scenes.rboxes(rng, 80, 2000)
    guesses = np.vstack([objects[:60], scenes.rboxes(rng, 60, 2000)])
    scores = np.append(rng.uniform(0.3, 1, 60), rng.uniform(0, 0.6, 60)).round(2)
    truth, found = table(objects), table(guesses, scores=scores)

    def f1(least):
        return obbtool.evaluate(truth, found[scores > least], allow_empty=True).f1

    best = obbtool.evaluate(truth, found, details=True).details["best_f1"]
    assert best["f1"] == pytest.approx(max(map(f1, [-1, *scores])))
    assert best["f1"] == pytest.approx(f1(best["score_threshold"]))


def test_the_confusion_matrix_has_a_background():
    truth = [*TRUTH, ("car", [300, 0, 40, 10, 0])]
    found = [("car", SHIP), ("ship", [500, 0, 9, 9, 0]), *TRUTH[1:]]
    cells = {(c["truth"], c["detected"]): c["count"] for c in details(found, truth)["confusion"]}
    pairs = ("ship", "car"), (None, "ship"), ("ship", "ship"), ("car", "car"), ("car", None)
    assert cells == dict.fromkeys(pairs, 1)


def test_objects_are_grouped_by_size_aspect_and_orientation():
    small, long = ("a", [0, 0, 10, 9, 0]), ("a", [500, 0, 40, 400, np.radians(-30)])
    found = details([long], [small, long])
    lost, won = {"truths": 1, "map": 0, "recall": 0}, {"truths": 1, "map": 1, "recall": 1}
    assert found["by_size"] == {"0-16": lost, "96+": won}
    assert found["by_aspect"] == {"1-1.5": lost, "6+": won}
    assert found["by_orientation"] == {"0": lost, "60": won}


@pytest.mark.parametrize(
    ("sides", "seen_as", "turn"),
    [((40, 10), (40, 10), 185), ((40, 10), (10, 40), 85), ((20, 20), (20, 20), 95)],
)
def test_angle_error_is_modulo_the_boxs_symmetry(sides, seen_as, turn):
    found = details([("a", [0, 0, *seen_as, np.radians(turn)])], [("a", [0, 0, *sides, 0])])
    assert found["angle_error"] == pytest.approx({"pairs": 1, "mean": 5, "median": 5, "p95": 5})


def test_plain_evaluation_leaves_the_details_out():
    assert "details" not in obbtool.evaluate(side(TRUTH), side(TRUTH, True)).to_dict()


def test_a_near_miss_of_a_difficult_object_is_no_background():
    truth = table([SHIP, CAR], difficult=[True, False])
    found = table([[20, 0, 40, 10, 0], CAR], scores=[0.9, 0.8])
    errors = obbtool.evaluate(truth, found, details=True).details["errors"]
    assert errors["poor-location"] == {"count": 1, "cost": pytest.approx(0.5)}
