"""The methods and modes of `suppress` beyond plain greedy NMS."""

import numpy as np
import pytest

import obbtool
from obbtool.backends import cpu
from obbtool.ops.nms import engine, sweeps

import scenes

table = obbtool.Detections.from_arrays


def plain_loop(overlaps, scores, method, threshold, floor):
    """The rows kept, with their scores. `overlaps[i, j]` is that of row i with the better j."""
    left, kept = {row: score for row, score in enumerate(scores) if score > floor}, {}
    if method == "fast":
        order = sorted(left, key=lambda row: -left[row])
        is_suppressed = [
            (overlaps[row, order[:k]] > threshold).any() for k, row in enumerate(order)
        ]
        return {
            row: left[row] for row, dropped in zip(order, is_suppressed, strict=True) if not dropped
        }
    while left:
        best = max(left, key=left.get)
        kept[best] = left.pop(best)
        for row in list(left):
            if method == "soft-gaussian":
                left[row] *= np.exp(-(overlaps[row, best] ** 2) / 0.5)
            elif overlaps[row, best] > threshold:
                left[row] *= 1 - overlaps[row, best] if method == "soft-linear" else 0
            if left[row] <= floor:
                del left[row]
    return kept


@pytest.mark.parametrize("method", ["hard", "fast", "soft-linear", "soft-gaussian"])
@pytest.mark.parametrize("mode", ["iou", "iof", "ios", "probiou"])
@pytest.mark.parametrize("kind", ["rbox", "dart"])
def test_equals_the_plain_loop(method, mode, kind, rng):
    boxes, _ = scenes.crowd(rng, 70, kind, field=150)
    scores, labels = rng.random(len(boxes)), rng.choice(3, len(boxes), p=[0.8, 0.18, 0.02])
    overlaps = obbtool.iou(boxes, boxes, mode=mode) * (labels[:, None] == labels)
    right = plain_loop(overlaps, scores, method, 0.4, floor=0.02)
    found = table(boxes, scores=scores, labels=labels)
    kept = obbtool.suppress(found, 0.4, method=method, mode=mode, score_threshold=0.02)
    assert kept.origins.numbers.tolist() == list(right)
    assert kept.scores == pytest.approx(list(right.values()), rel=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "fast"},
        {"method": "soft-linear"},
        {"method": "soft-gaussian", "score_threshold": 0.2},
        {"mode": "probiou"},
    ],
)
@pytest.mark.parametrize("separate", [0, 1100])
def test_many_duplicates_do_not_need_a_quadratic_number_of_pairs(
    options, separate, rng, monkeypatch
):
    pairs, fetched = cpu.CpuBackend.pairs, []

    def counting(*arguments):
        fetched.append(len((found := pairs(*arguments)).a))
        return found

    monkeypatch.setattr(cpu.CpuBackend, "pairs", counting)
    monkeypatch.setattr(engine, "NativeBackend", ())  # As on any other backend.
    boxes, scores = (
        np.tile([9.0, 9, 8, 4, 1], (separate + 20_000, 1)),
        rng.uniform(0.3, 0.9, separate + 20_000),
    )
    boxes[:separate, 0], scores[:separate] = 100 * np.arange(1, separate + 1), 1
    assert len(obbtool.suppress(table(boxes, scores=scores), **options)) == separate + 1
    assert 0 < sum(fetched) < 20_000**2 / 10


@pytest.mark.parametrize("method", ["hard", "fast", "soft-linear", "soft-gaussian"])
def test_a_smaller_budget_of_pairs_gives_the_same_result(method, rng, monkeypatch):
    boxes, _ = scenes.crowd(rng, 120, field=40)
    found = table(boxes, scores=rng.random(600), labels=rng.choice(2, 600, p=[0.9, 0.1]))
    right = obbtool.suppress(found, 0.2, method=method, mode="iof")
    monkeypatch.setattr(sweeps, "_SPARE_PAIRS", 0)
    kept = obbtool.suppress(found, 0.2, method=method, mode="iof")
    assert (kept.boxes.tolist(), kept.scores.tolist()) == (
        right.boxes.tolist(),
        right.scores.tolist(),
    )


def test_soft_nms_drops_scores_that_round_to_zero_in_float32(rng):
    boxes = np.tile(np.float32([9, 9, 8, 4, 1]), (300, 1))
    kept = obbtool.suppress(
        table(boxes, scores=rng.random(300, np.float32)), method="soft-gaussian"
    )
    assert 0 < kept.scores.min() < 1e-43


@pytest.mark.parametrize("method", ["fast", "soft-linear", "soft-gaussian", "fuse"])
@pytest.mark.parametrize("mode", ["iou", "probiou"])
def test_no_boxes_and_a_single_box_are_unchanged(method, mode):
    one = table([[9.1, 9.2, 4.3, 2.4, 0.5]], scores=[0.7])
    assert len(obbtool.suppress(one[:0], method=method, mode=mode)) == 0
    kept = obbtool.suppress(one, method=method, mode=mode)
    assert (kept.boxes.tolist(), kept.scores.tolist()) == (one.boxes.tolist(), [0.7])


def test_ios_drops_a_box_that_a_tile_edge_truncated():
    found = table([[0, 0, 100, 10], [0, 0, 20, 10]], scores=[0.9, 0.8])
    assert [len(obbtool.suppress(found, mode=mode)) for mode in ("iou", "ios")] == [2, 1]


def test_paddles_options_work_on_records():
    boxes = [[0, 0, 1, 1], [1, 0, 2, 1], [9, 9, 10, 10], [0, 0, 1, 1]]
    found = table(boxes, scores=[0.9, 0.8, 0.7, 0.6], labels=["a", "a", "a", "Back Ground"])

    def scores(**options):
        return obbtool.suppress(found, 0.3, **options).scores.tolist()

    assert scores(pixel_inclusive=True) == [0.9, 0.7, 0.6]
    assert scores(nms_top_k=2) == [0.9, 0.8, 0.6]
    assert scores(background_label="back_ground") == [0.9, 0.8, 0.7]
    with pytest.warns(obbtool.ObbWarning, match="no class named 'bg'"):
        assert len(scores(background_label="bg")) == 4


def fused(boxes, scores):
    (box,) = obbtool.suppress(table(boxes, scores=scores), 0.1, method="fuse").boxes
    return box


def test_fusion_weighs_by_score():
    assert fused([[0, 0, 8, 4], [4, 0, 12, 8]], [0.75, 0.25]).tolist() == [1, 0, 9, 5]


@pytest.mark.parametrize("quarter_turns", range(-4, 5))
def test_fusion_is_right_for_every_equivalent_form_of_an_rbox(quarter_turns):
    sides = [10, 44] if quarter_turns % 2 else [44, 10]
    other = [3, 0, *sides, 1.6 + quarter_turns * np.pi / 2]
    assert fused([[0, 0, 40, 10, 1.5], other], [0.5, 0.5]) == pytest.approx([1.5, 0, 42, 10, 1.55])


@pytest.mark.parametrize("kind", ["quad", "dart", "star"])
def test_fusion_is_right_for_any_order_of_corners(kind, rng):
    first = scenes.as_kind(rng, np.array([[5e5, 4e6, 60, 30, 0.4]]), kind)[0]
    second = first + rng.normal(0, 0.5, first.shape)
    for start in range(len(first) // 2):
        for step in 1, -1:
            other = np.roll(second.reshape(-1, 2)[::step], start, axis=0).ravel()
            right = 0.75 * first + 0.25 * second
            assert fused([first, other], [0.6, 0.2]) == pytest.approx(right, abs=1e-8)


def test_an_ensemble_rewards_agreement():
    a = table([[0, 0, 4, 2], [0, 0, 4, 2], [50, 0, 54, 2]], scores=[0.6, 0.5, 0.9])
    b = table([[2, 1, 4, 2, 0]], scores=[0.8])
    kept = obbtool.suppress([a, b], method="fuse")
    assert kept.scores == pytest.approx([0.7, 0.45])
    assert kept.boxes[0].tolist() == [0, 0, 4, 0, 4, 2, 0, 2]
    assert obbtool.suppress(a, method="fuse").scores.tolist() == [0.9, 0.6]


def test_files_that_split_one_models_output_are_no_ensemble():
    files = [table([[0, 0, 4, 2]], scores=[0.8], labels=name) for name in "abc"]
    assert obbtool.suppress(files, method="fuse").scores.tolist() == [0.8] * 3
    assert obbtool.suppress(files + files[:1], method="fuse").scores.tolist() == [0.8, 0.4, 0.4]


def test_fusion_with_zero_scores_gives_the_kept_box():
    assert fused([[0, 0, 8, 4], [1, 0, 9, 4]], [0, 0]).tolist() == [0, 0, 8, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fuse"}, "row 1: the score is -2"),
        ({"method": "soft-linear"}, "logits"),
        ({"method": "soft"}, "unknown method"),
        ({"method": "fast", "eta": 0.9}, "eta works only"),
        ({"sigma": 0}, "above 0"),
        ({"nms_top_k": -2}, "-1 for no limit"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.suppress(table([[0, 0, 1, 1]] * 2, scores=[3, -2]), **options)


def test_polygons_with_different_corners_are_not_fused(rng):
    parts = [table(scenes.boxes(rng, 1, kind), scores=[1]) for kind in ("quad", "star")]
    with pytest.raises(obbtool.ObbError, match="7 corners"):
        obbtool.suppress(parts, method="fuse")


@pytest.mark.parametrize("method", ["hard", "fast", "soft-linear", "fuse"])
def test_thresholds_by_class_equal_separate_runs_for_each_class(method, rng):
    boxes, scores = scenes.crowd(rng, 70, field=150)
    found = table(boxes, scores=scores, labels=rng.choice(["a", "b", "c"], len(boxes)))
    by_class = {"class_iou": {"A": 0.2}, "class_score_threshold": {"b": 0.6}}
    kept = obbtool.suppress(found, 0.5, score_threshold=0.1, method=method, **by_class)
    for label, iou, score_threshold in ("a", 0.2, 0.1), ("b", 0.5, 0.6), ("c", 0.5, 0.1):
        rows = found[found.labels == label]
        alone = obbtool.suppress(rows, iou, score_threshold=score_threshold, method=method)
        np.testing.assert_array_equal(kept[kept.labels == label].boxes, alone.boxes)


@pytest.mark.parametrize("option", ["class_iou", "class_score_threshold"])
def test_a_mistyped_class_gives_a_warning_even_if_another_class_exists(option):
    found = table([[0, 0, 1, 1]], scores=[0.9], labels="ship")
    with pytest.warns(obbtool.ObbWarning, match="'plain', but there is no such class"):
        obbtool.suppress(found, **{option: {"Ship": 0.1, "plain": 0.2}})


@pytest.mark.parametrize(("label", "listed"), [(None, "no classes"), (3, "'3'")])
def test_an_unknown_class_gives_a_warning_if_classes_are_numbers_or_absent(label, listed):
    found = table([[0, 0, 1, 1]], scores=[0.9], labels=label)
    with pytest.warns(
        obbtool.ObbWarning, match=f"'7', but there is no such class. The input has {listed}"
    ):
        obbtool.suppress(found, class_iou={"7": 0.1})
