"""`diff`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

table = obbtool.Detections.from_arrays
BOXES = np.array([[100.0 * k, 0, 40, 20, 0.3] for k in range(5)])
SCORES = np.array([0.9, 0.8, 0.7, 0.6, 0.255])


def side(boxes=BOXES, scores=SCORES, labels="ship", images="a"):
    return table(boxes, scores=scores, labels=labels, images=images)


def counts(result):
    return result.matched, result.only_a, result.only_b, result.class_changes, result.score_changes


@pytest.mark.parametrize("kind", scenes.KINDS)
def test_a_table_agrees_with_itself_in_any_order(kind, rng):
    boxes = np.tile(scenes.boxes(rng, 50, kind), (6, 1))
    boxes[:3] = 7  # No area.
    original = side(boxes, rng.random(300), rng.integers(0, 3, 300), rng.integers(0, 2, 300))
    result = obbtool.diff(original, original[rng.permutation(300)], score_tolerance=0, min_iou=1)
    assert (result.agrees, counts(result)) == (True, (300, 0, 0, 0, 0))


def test_halving_every_score_is_noticed(run):
    obbtool.write(side(), "a.jsonl")
    obbtool.write(side(scores=SCORES / 2), "b.jsonl")
    found = json.loads(run("diff", "a.jsonl", "b.jsonl", "--json", "-o", "d.json", status=3).stdout)
    assert found == obbtool.diff("a.jsonl", "b.jsonl").to_dict()
    assert found["score_drift"] == pytest.approx({"min": 0.1275, "median": 0.35, "max": 0.45})
    assert found["worst"][0]["a"]["place"] == "a.jsonl, line 1"
    assert "5 of 5 boxes changed" in run("diff", "a.jsonl", "b.jsonl", status=3).stdout
    run("diff", "a.jsonl", "b.jsonl", "--score-tolerance", 0.45)


def test_each_kind_of_change_is_counted_once():
    boxes = BOXES + np.array([0, 0.5, 0, 9, 0])[:, None] * [1, 0, 0, 0, 0]
    other = side(boxes, SCORES + [0.01, 0, 0.02, 0, 0], ["ship", "buoy", "ship", "Ship", "Ship"])
    result = obbtool.diff(side(), other)
    assert counts(result) == (4, 1, 1, 1, 1)
    assert [
        obbtool.diff(side(), other, max_changed=fraction).agrees for fraction in (0.6, 0.7)
    ] == [
        False,
        True,
    ]


def test_one_box_under_several_classes_pairs_within_each():
    a = side(BOXES[[0, 0]], [0.9, 0.2], ["ship", "buoy"])
    b = side(BOXES[[0, 0]] + [[0.1, 0, 0, 0, 0], [0.2, 0, 0, 0, 0]], [0.2, 0.9], ["buoy", "ship"])
    assert obbtool.diff(a, b).agrees


def test_a_box_that_drifts_across_the_models_threshold_is_no_change():
    assert not obbtool.diff(side(), side()[:4]).agrees
    assert obbtool.diff(side(), side()[:4], score_threshold=0.25).agrees
    assert obbtool.diff(side(), side()[:3], score_threshold=0.25).only_a == 1


def test_lost_scores_other_images_and_an_empty_side_all_differ():
    assert obbtool.diff(side(), side(scores=None)).score_changes == 5
    assert counts(obbtool.diff(side(), side(images=list("aaaab")))) == (4, 1, 1, 0, 0)
    assert obbtool.diff(side(), side()[:0]).only_a == 5
    with pytest.raises(obbtool.ObbError, match="nothing was compared"):
        obbtool.diff(side()[:0], side()[:0])
    assert obbtool.diff(side()[:0], side()[:0], allow_empty=True).agrees


def test_b_may_be_in_another_convention_and_kind(run):
    obbtool.write(obbtool.convert(side(), "quad"), "a.jsonl")
    obbtool.write(side(), "b.csv", angle="deg-ccw")
    run("diff", "a.jsonl", "b.csv")
    Path("b.csv").write_text(Path("b.csv").read_text().replace("angle_convention", "note"))
    assert "--b-angle" in run("diff", "a.jsonl", "b.csv", status=1).stderr
    run("diff", "a.jsonl", "b.csv", "--b-angle", "deg-ccw")


def test_the_exit_status_is_3_even_if_standard_output_was_closed():
    obbtool.write(side(), "a.jsonl")
    obbtool.write(side()[:2], "b.jsonl")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "obbtool", "diff", "a.jsonl", "b.jsonl"], stdout=writer
    )
    os.close(writer)
    assert done.returncode == 3


def test_a_misread_word_is_a_change():
    a, b = (table(BOXES[:2], extras={"text": ["OPEN", word]}) for word in ("EXIT", "3X1T"))
    found = obbtool.diff(a, b).to_dict()
    assert (found["agrees"], found["text_changes"], found["worst"][0]["b"]["text"]) == (
        False,
        1,
        "3X1T",
    )
