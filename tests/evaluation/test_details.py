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


def test_a_box_both_rotated_and_displaced_is_poorly_located():
    errors = details([("ship", [17, 0, 40, 10, 0.3]), *TRUTH[1:]])["errors"]
    assert [kind for kind, entry in errors.items() if entry["count"]] == ["poor-location"]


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
    lost, won = ({"truths": 1, "map": n, "recall": n, "classes": 1, "fewest": 1} for n in (0, 1))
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


def in_a_row(hits, scores, objects):
    boxes = np.array([[20.0 * k, 0, 20 * k + 9, 9] for k in range(objects)])
    return table(boxes), table(
        boxes[: len(hits)] + 50 * ~np.array(hits, bool)[:, None] * [0, 1, 0, 1], scores=scores
    )


def test_calibration_weighs_each_bin_by_its_detections():
    sides = in_a_row([1, 1, 0, 0], [0.95, 0.85, 0.85, 0.1], 4)
    found = obbtool.evaluate(*sides, details=True).details["calibration"]
    assert found["ece"] == pytest.approx((0.05 + 2 * 0.35 + 0.1) / 4)
    assert found["bins"]["0.8-0.9"] == {"detections": 2, "score": 0.85, "precision": 0.5}
    assert obbtool.evaluate(*in_a_row([1], [7.0], 1), details=True).details["calibration"] is None


def test_the_score_for_a_wanted_precision_or_recall_reaches_it():
    truth, found = in_a_row([1, 0, 1, 1, 0, 0, 1], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3], 8)
    figures = obbtool.evaluate(truth, found, at_precision=0.75, at_recall=0.25).details
    for key in "at_precision", "at_recall":
        cut = obbtool.evaluate(truth, found[found.scores > figures[key]["score_threshold"]])
        assert (
            (cut.precision, cut.recall)
            == (figures[key]["precision"], figures[key]["recall"])
            == (0.75, 0.375)
        )
    beyond = obbtool.evaluate(truth, found, at_recall=0.6)
    assert beyond.details["at_recall"]["recall"] is None
    assert "never" in str(beyond)


def test_without_scores_mistakes_cost_f1():
    found = side([("ship", [20, 0, 40, 10, 0]), TRUTH[1]])
    result = obbtool.evaluate(side(TRUTH), found, protocol="icdar15", details=True)
    costs = {
        kind: entry["cost"] for kind, entry in result.details["errors"].items() if entry["count"]
    }
    assert costs == pytest.approx({"poor-location": 4 / 5 - 2 / 5, "missed": 2 / 4 - 2 / 5})
    assert "The costliest kind of mistake is poor location" in str(result)


def test_objects_lost_to_the_cap_are_not_the_detectors_misses():
    with pytest.warns(obbtool.ObbWarning, match="drops 2 detections"):
        result = obbtool.evaluate(
            *in_a_row([1, 1, 1], [0.9, 0.8, 0.7], 4), max_dets=1, ap="area", details=True
        )
    errors = result.details["errors"]
    assert (errors["capped"], errors["missed"]["count"]) == ({"count": 2, "cost": 0.5}, 1)
    assert result.verdicts.extras["cause"].tolist()[3:] == ["capped", "capped", None]
    assert "The costliest kind of mistake is missed" in str(result)


def test_a_range_says_how_few_objects_its_mean_rests_on():
    (entry,) = details(TRUTH)["by_size"].values()
    assert (entry["truths"], entry["classes"], entry["fewest"]) == (3, 2, 1)
