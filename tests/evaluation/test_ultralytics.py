"""What the ultralytics protocol adds to its mAP: plain IoU for `detect`, precision and recall."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes


@pytest.fixture
def detect_run(save):
    """The IoU is 0.613, which passes 3 of the 10 thresholds. ProbIoU would pass 5."""
    save("gt/quay.txt", "0 0.3 0.3 0.2 0.1\n")
    save("run/labels/quay.txt", "0 0.348 0.3 0.2 0.1 0.9\n")
    return "gt", "run"


@pytest.mark.parametrize("size", [None, (1000, 600)])
def test_a_detect_run_is_scored_by_plain_iou_at_any_image_size(size, detect_run):
    result = obbtool.evaluate(*detect_run, protocol="ultralytics", image_size=size)
    assert result.map == pytest.approx(3 * 0.995 / 10)
    assert result.to_dict()["protocol"]["overlap"] == "iou"


def test_the_steps_from_dota_end_at_the_result_of_a_detect_run(detect_run):
    document = obbtool.evaluate(*detect_run, protocol="all", image_size=1000).to_dict()
    start, end = (document["protocols"][name]["map50_95"] for name in ("dota", "ultralytics"))
    assert start + sum(step["map50_95"] for step in document["gap"]) == pytest.approx(end)
    assert end == pytest.approx(3 * 0.995 / 10)


@pytest.fixture
def ranked(rng):
    """Each detection lies on an object of its own, or on none. Class 3 has no detections."""
    count = 300
    labels, scores = rng.integers(0, 4, count), rng.random(count)
    boxes = np.array([[20 * n, 0, 9, 5, 0.3] for n in range(count)])
    is_object, is_detected = rng.random(count) < scores**2 + 0.1, (rng.random(count) < 0.9)
    is_detected &= labels < 3
    truth = obbtool.Detections.from_arrays(boxes, labels=labels)[is_object]
    found = obbtool.Detections.from_arrays(boxes, labels=labels, scores=scores)[is_detected]
    arrays = is_object[is_detected], scores[is_detected], labels[is_detected], labels[is_object]
    return obbtool.evaluate(truth, found, protocol="ultralytics"), arrays


def by_plain_loops(is_tp, scores, labels, true_labels):
    def point(label, score):
        rows = sorted(np.flatnonzero(labels == label), key=lambda row: -scores[row])
        previous, tp = None, 0
        for count, row in enumerate(rows, 1):
            tp += is_tp[row]
            here = np.array([scores[row], tp / count, tp / np.sum(true_labels == label)])
            if here[0] <= score:
                if previous is None:
                    return [1, 0]
                weight = (previous[0] - score) / (previous[0] - here[0])
                return (previous + weight * (here - previous))[1:]
            previous = here
        return [0, 0] if previous is None else previous[1:]

    points = [[point(label, step / 999) for label in range(4)] for step in range(1000)]
    f1 = [np.mean([2 * p * r / (p + r or 1) for p, r in row]) for row in points]
    smooth = [sum(f1[min(max(n, 0), 999)] for n in range(i - 50, i + 51)) for i in range(1000)]
    best = int(np.argmax(smooth))
    return best / 999, np.array(points[best])


def test_precision_and_recall_are_class_means_at_the_best_smoothed_f1(ranked):
    result, arrays = ranked
    score, points = by_plain_loops(*arrays)
    table = result.tables["ultralytics"]
    assert table["score_threshold"] == pytest.approx(score)
    assert [table["precision"], table["recall"]] == pytest.approx(points.mean(axis=0))
    by_class = [list(table["classes"][str(label)].values()) for label in range(4)]
    assert np.array(by_class) == pytest.approx(points)
    assert (table["mAP50"], table["mAP50-95"]) == pytest.approx(
        (result.map_by_iou[0.5], result.map)
    )


def test_they_equal_those_of_ultralytics(ranked):
    metrics = pytest.importorskip("ultralytics.utils.metrics")
    result, (is_tp, *others) = ranked
    precision, recall = metrics.ap_per_class(is_tp[:, None], *others)[2:4]
    table = result.tables["ultralytics"]
    assert (table["precision"], table["recall"]) == pytest.approx((precision.mean(), recall.mean()))


def test_every_report_gives_them_and_other_protocols_say_all_scores(run, save):
    boxes = [{"label": "ship", "rbox": [x, 0, 9, 5, 0.3]} for x in (0, 20, 40, 60)]
    scores = zip(boxes, [0.9, 0.8, 0.3, 0.3], strict=True)
    files = (
        save("t.jsonl", scenes.jsonl(*boxes[:2])),
        save("d.jsonl", scenes.jsonl(*(box | {"score": score} for box, score in scores))),
    )
    reports = [word for kind in ("json", "md", "csv") for word in ("-o", f"r.{kind}")]
    printed = run("eval", *files, "--protocol", "ultralytics", *reports).stdout
    document = json.loads(Path("r.json").read_text())
    precision = document["ultralytics"]["precision"]
    assert document["precision"] == 0.5
    assert precision > 0.9
    for text in printed, Path("r.md").read_text():
        assert f"{precision:.4f}" in text
        assert "Precision and recall are Ultralytics'" in text
    rows = csv.DictReader(Path("r.csv").read_text("utf-8-sig").splitlines())
    assert [float(row["ultralytics_precision"]) for row in rows] == [precision] * 2
    assert "The counts, precision and recall are over all scores" in run("eval", *files).stdout


def test_a_map_that_was_not_computed_is_none(detect_run):
    for iou, expected in (0.6, (None, None, None)), ([0.75, 0.5], (pytest.approx(0.995), None, 1)):
        result = obbtool.evaluate(*detect_run, protocol="ultralytics", iou=iou)
        table = result.tables["ultralytics"]
        assert (table["mAP50"], table["mAP50-95"], table["recall"]) == expected
        assert "are Ultralytics'" not in str(result)
