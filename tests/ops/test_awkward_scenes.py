"""Scenes with special handling, because the usual code would need quadratic time or memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import obbtool
from obbtool.core import box_column
from obbtool.ops.nms import engine

import scenes

table = obbtool.Detections.from_arrays


def long_lines(rng, count, angle_spread):
    across, along = rng.uniform(0, 3 * count, count), rng.normal(0, 300, count)
    centres = (along + 1j * across) * np.exp(0.7j)
    sides = rng.uniform([2000, 5], [6000, 12], (count, 2))
    return np.column_stack(
        [centres.real, centres.imag, sides, rng.normal(0.7, angle_spread, count)]
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["rbox", "quad", "star"])
@pytest.mark.parametrize("angle_spread", [0, 0.002, 1])
def test_the_index_loses_no_pair_of_long_diagonal_boxes(angle_spread, kind, dtype, rng):
    boxes = scenes.as_kind(rng, long_lines(rng, 700, angle_spread), kind).astype(dtype)
    matrix, pairs = obbtool.iou(boxes, boxes), obbtool.iou_pairs(boxes, boxes)
    found = np.zeros_like(matrix)
    found[pairs.a, pairs.b] = pairs.iou
    assert np.count_nonzero(matrix) > 2 * len(boxes)
    assert np.array_equal(found, matrix)


@pytest.mark.parametrize("method", ["soft-linear", "soft-gaussian"])
@pytest.mark.parametrize("mode", ["iou", "iof", "ios"])
@pytest.mark.parametrize("floor", [0, 0.1])
def test_soft_nms_gives_the_same_by_the_index_as_by_pairs(floor, mode, method, rng, monkeypatch):
    boxes, scores = scenes.crowd(rng, 200, field=200)
    found = table(boxes, scores=scores, labels=rng.choice(3, 1000, p=[0.9, 0.099, 0.001]))
    options = {"method": method, "mode": mode, "score_threshold": floor}
    by_index = obbtool.suppress(found, 0.3, **options)
    monkeypatch.setattr(engine, "NativeBackend", ())
    by_pairs = obbtool.suppress(found, 0.3, **options)
    assert np.array_equal(by_index.origins.numbers, by_pairs.origins.numbers)
    assert np.array_equal(by_index.scores, by_pairs.scores)


def with_outlines(rng, objects, corner_counts, field=300):
    boxes, scores = scenes.crowd(rng, objects, field=field)
    parts = [table(boxes, scores=scores)]
    for count in corner_counts:
        turns = np.exp(2j * np.pi * np.arange(count) / count)
        outline = scenes.map_onto_rboxes(
            boxes[rng.integers(9, size=2)], turns * (0.5 + 0.1 * (turns**3).real)
        )
        parts.append(table(outline, scores=rng.random(2)))
    return obbtool.Detections.concatenate(parts)


def truth_of(found):
    return replace(found[::3], scores=None)


JOBS = {
    "array": lambda found: found[:].boxes,
    "matrix": lambda found: obbtool.iou(found[-40:], found, mode="iof"),
    "aligned": lambda found: obbtool.iou(found, found[::-1], aligned=True),
    "pairs": lambda found: np.column_stack(obbtool.iou_pairs(found, found[::2])),
    "hard": lambda found: obbtool.suppress(found, 0.3).origins.numbers,
    "soft": lambda found: obbtool.suppress(found, 0.3, method="soft-linear").scores,
    **{
        protocol: lambda found, protocol=protocol: (
            obbtool.evaluate(truth_of(found), found, protocol=protocol, max_dets=-1).map
        )
        for protocol in ("dota", "coco")
    },
}


@pytest.mark.parametrize("job", JOBS)
def test_polygons_of_mixed_sizes_give_what_padded_ones_give(job, rng, monkeypatch):
    found = with_outlines(rng, 40, [5, 14, 100])
    assert isinstance(found.geometry.to_boxes(), box_column.RaggedBoxes)
    ragged = JOBS[job](found)
    monkeypatch.setattr(box_column, "_MAX_PADDING_FACTOR", np.inf)
    np.testing.assert_allclose(ragged, JOBS[job](found[:]), rtol=0, atol=1e-12)


@pytest.mark.parametrize("job", list(JOBS)[1:])
def test_one_large_polygon_does_not_cause_all_boxes_to_be_padded(job, rng):
    found = with_outlines(rng, 2000, [1000], field=5000)
    tracemalloc.start()
    try:
        JOBS[job](found)
        assert tracemalloc.get_traced_memory()[1] < len(found) * 2000 * 8 / 5
    finally:
        tracemalloc.stop()
