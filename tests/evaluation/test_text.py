"""The protocols of scene text, each rule on a case that can be worked out by hand."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import obbtool

table = obbtool.Detections.from_arrays
WORD = "0,0,100,0,100,20,0,20"


def scored(protocol, truth, found, **options):
    """Each side is the text of one file."""
    Path("gt_img_1.txt").write_text(truth, "utf-8")
    Path("res_img_1.txt").write_text(found, "utf-8")
    return obbtool.evaluate("gt_img_1.txt", "res_img_1.txt", protocol=protocol, **options)


def tightness(objects, found, difficult=None):
    result = obbtool.evaluate(table(objects, difficult=difficult), table(found), protocol="tiou")
    return pytest.approx((result.precision, result.recall))


@pytest.mark.parametrize(("end", "recall"), [(100, 1), (99, 0.99), (98, 0.98**2), (50, 0)])
def test_tiou_lowers_recall_by_what_is_cut_off_beyond_a_hundredth(end, recall):
    assert tightness([[0, 0, 100, 20]], [[0, 0, end, 20]]) == (end / 100 if recall else 0, recall)


@pytest.mark.parametrize("is_ignored", [False, True])
def test_tiou_lowers_precision_by_what_lies_on_other_text(is_ignored):
    objects = [[0, 0, 80, 20], [90, 0, 200, 20]]
    recall = 0.8 if is_ignored else 0.4
    assert tightness(objects, [[0, 0, 100, 20]], [False, is_ignored]) == (0.8 * 0.9, recall)


def test_tiou_counts_the_union_of_other_text_outside_the_word():
    objects = [[0, 0, 80, 20], [70, 0, 90, 20], [85, 0, 95, 20], [85, 0, 95, 20]]
    assert tightness(objects, [[0, 0, 100, 20]]) == (0.8 * 0.85, 0.8 / 4)
    assert tightness([[0, 0, 80, 20], [60, 0, 81, 20]], [[0, 0, 100, 20]]) == (0.8, 0.4)


def test_tiou_takes_concave_polygons_and_f1_is_the_harmonic_mean():
    arch = "0,0,0,30,10,30,10,10,30,10,30,30,40,30,40,0,arch\n"
    result = scored("tiou", arch + "10,10,10,30,20,30,30,30,30,10,20,10,###", "0,0,0,30,40,30,40,0")
    assert (result.precision, result.recall, result.f1) == pytest.approx((4 / 9, 2 / 3, 8 / 15))


def test_tiou_without_shapely_gives_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "shapely", None)
    with pytest.raises(obbtool.ObbError, match=r"\.\[text\]"):
        tightness([[0, 0, 80, 20], [90, 0, 200, 20]], [[0, 0, 100, 20]])


@pytest.mark.parametrize(
    ("truth", "text", "is_right"),
    [
        *[("Exit", "EXIT", True), ("straße", "STRASSE", True), ("1,000", "1,000", True)],
        *[("(sale)", text, True) for text in ("(sale)", "sale)", "(sale", "sale")],
        *[("sale!!", "sale", False), ("sale", "sale!", False), ("-sale", "sale", False)],
        *[("exit", '"exit"', True), ('a"b', ' "a\\"b" ', True), ("exit", "exist", False)],
    ],
)
def test_end_to_end_wants_the_text_with_or_without_a_special_at_each_end(truth, text, is_right):
    result = scored("icdar15-e2e", f"{WORD},{truth}", f"{WORD},{text}\r\n0,50,9,50,9,59,0,59,more")
    assert (result.tp, result.fp) == (is_right, 2 - is_right)


@pytest.mark.parametrize("text", [" exit", "exit ", "0.9,exit "])
def test_white_space_after_four_corners_is_part_of_the_text(text):
    with pytest.warns(obbtool.ObbWarning, match="line 1: .* counts white space"):
        assert scored("icdar15-e2e", f"{WORD},exit", f"{WORD},{text}\n").tp == 0


def test_a_wrong_reading_uses_up_its_word_and_is_named():
    result = scored("icdar15-e2e", f"{WORD},exit", f"{WORD},edit\n{WORD},exit", details=True)
    assert (result.tp, result.fp) == (0, 2)
    assert result.verdicts.extras["verdict"].tolist() == ["wrong-text", "duplicate", "missed"]
    assert result.verdicts.extras["cause"][-1] == "wrong-text"
    assert result.details["errors"]["wrong-text"]["count"] == 1
    assert "wrong-text" not in scored("icdar15", f"{WORD},a", WORD, details=True).details["errors"]


@pytest.mark.parametrize(
    ("truth", "word"),
    [
        *[("Joe's", "joe"), ("JOE'S", "joe"), ("--well-off-", "well-off"), ("(sale!!)", "sale")],
        *[("Ünï", "ÜNÏ"), ("λόγος", "ΛΌΓΟΣ"), ("it's", None), ("ab", None), ("U.S.A", None)],
        *[("B52s", None), ("a\u00d7bc", None), ("дом", None), ("two words", None)],
    ],
)
def test_spotting_cleans_the_truth_and_does_not_care_for_what_is_no_word(truth, word):
    result = scored("icdar15-spotting", f"{WORD},{truth}", f"{WORD},{word or 'other'}")
    assert (result.truths, result.tp, result.fp) == (bool(word), bool(word), 0)


def test_spotting_wants_the_cleaned_word_and_not_the_original():
    assert scored("icdar15-spotting", f"{WORD},sale!", f"{WORD},sale!").tp == 0


def test_results_without_text_are_refused_end_to_end():
    with pytest.raises(obbtool.ObbError, match=r"no transcriptions.*icdar15"):
        scored("icdar15-e2e", f"{WORD},exit", WORD)


@pytest.mark.parametrize("pattern", ["{}.txt", "res_{}.txt", "task1_img{:03}.txt"])
def test_files_pair_by_their_numbers_where_nothing_else_joins_them(pattern, save, run):
    for number in 1, 2, 10:
        box = f"{number * 9},0,{number * 9 + 8},0,{number * 9 + 8},20,{number * 9},20"
        save(f"truth/gt_img_{number}.txt", f"{box},word")
        save(f"found/{pattern.format(number)}", box)
    shown = run("eval", "truth", "found", "--protocol", "icdar15", "--from", "icdar", "--json")
    assert json.loads(shown.stdout)["f1"] == 1
    assert "paired by the numbers" in shown.stderr
    run("eval", "truth", "found", "--from", "icdar", status=1)
    save(f"found/{pattern.format(3)}", WORD)
    run("eval", "truth", "found", "--protocol", "icdar15", "--from", "icdar", status=1)


@pytest.mark.parametrize("protocol", ["tiou", "icdar15-e2e", "icdar15-spotting"])
def test_batches_reports_compare_and_the_gate_agree_with_eval(protocol, rng, run):
    starts = np.column_stack([np.arange(200) % 5 * 50, np.zeros(200)])
    boxes, images = np.hstack([starts, np.add(starts, [48, 20])]), np.arange(200) // 5
    truth = table(boxes, images=images, extras={"text": ["word"] * 200})
    obbtool.write(truth, "truth.jsonl")
    results = []
    for name, noise in ("a", 1), ("b", 3):
        texts = {"text": rng.choice(["word", "ward"], 200, p=[1 - noise / 9, noise / 9])}
        found = table(boxes + rng.normal(size=(200, 4)) * noise, images=images, extras=texts)
        obbtool.write(found, f"{name}.jsonl")
        results.append(obbtool.evaluate(truth, found, protocol=protocol).f1)
    evaluator = obbtool.Evaluator(protocol)
    for names in np.split(np.arange(40), 4):
        evaluator.update(truth.on_images(names), found.on_images(names))
    assert evaluator.compute().f1 == pytest.approx(results[1])

    compared = obbtool.compare(truth, "a.jsonl", "b.jsonl", protocol=protocol).to_dict()
    assert [compared["a"], compared["b"]] == pytest.approx(results)
    assert compared["interval"][1] < 0
    scoring = "eval", "truth.jsonl", "b.jsonl", "--protocol", protocol
    run(*scoring, "-o", "r.html", "-o", "r.md", "-o", "r.csv", "--fail-under", results[1])
    assert f"F1 {results[1]:.4f}" in Path("r.html").read_text("utf-8")
    run(*scoring, "--fail-under", results[1] + 0.001, status=3)


def test_tune_says_why_it_cannot_use_tiou():
    with pytest.raises(obbtool.ObbError, match="icdar15"):
        obbtool.tune("truth", "found", protocol="tiou")
