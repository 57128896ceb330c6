import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import obbtool
from obbtool.backends import Groups, cpu

import scenes


def run_all(boxes, scores, backend):
    labels = np.minimum(np.arange(len(boxes)) % 40, 5)
    return [
        obbtool.iou(boxes[:301], boxes[:999], backend=backend),
        obbtool.iou(boxes, boxes[::-1], aligned=True, backend=backend),
        *obbtool.iou_pairs(boxes, boxes, backend=backend),
        obbtool.nms(boxes, scores, 0.4, labels=labels, backend=backend),
    ]


def assert_same(found, expected):
    for actual, reference in zip(found, expected, strict=True):
        assert np.array_equal(actual, reference)


@pytest.mark.parametrize("kind", ["hbox", "rbox", "dart", "star"])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_every_thread_count_and_instruction_set_gives_the_same_bits(kind, precision, rng):
    boxes, scores = scenes.crowd(rng, 1500, kind, field=3000)
    boxes = boxes.astype(precision)
    expected = run_all(boxes, scores, cpu.create(1, "baseline"))
    for instruction_set in cpu.instruction_sets():
        for threads in (2, 7):
            assert_same(run_all(boxes, scores, cpu.create(threads, instruction_set)), expected)


def test_python_threads_can_share_a_backend(rng):
    boxes, scores = scenes.crowd(rng, 1000, field=3000)
    backend = cpu.create(2)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: run_all(boxes, scores, backend), range(8))
    for other in others:
        assert_same(other, first)


def test_the_suppressor_is_the_best_kept_box_that_overlaps(backend):
    boxes = np.array([[0, 0, 4, 1], [3, 0, 7, 1], [2, 0, 6, 1], [4, 0, 8, 1], [0, 0, 4, 1.0]])
    groups = Groups(boxes, np.array([0, 4, 4, 5]))
    assert backend.suppress(groups, "iou", np.array([0.3])).tolist() == [0, 1, 0, 1, 4]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_threads():
    program = """
import os, signal, numpy, obbtool
boxes = numpy.ones((600, 5))
obbtool.iou(boxes, boxes)
if os.fork() == 0:
    signal.alarm(60)
    os._exit(42 if obbtool.iou(boxes, boxes).all() else 1)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    environment = os.environ | {"OBBTOOL_THREADS": "4"}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 42


@pytest.mark.parametrize(("name", "value"), [("OBBTOOL_THREADS", "0"), ("OBBTOOL_BACKEND", "tpu")])
def test_a_bad_setting_is_an_error_and_not_a_fallback(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(obbtool.ObbError, match=f"'{value}'"):
        obbtool.iou([], [])


@pytest.mark.parametrize("bad_value", [np.nan, np.inf])
def test_nan_and_infinity_do_not_affect_other_boxes(bad_value, rng, backend):
    boxes, starts = scenes.rboxes(rng, 200, 300), np.array([0, 200])
    boxes[-1, 0] = 1e6
    expected = backend.suppress(Groups(boxes, starts), "iou", np.array([0.3]))
    boxes[-1, 0] = bad_value
    assert np.array_equal(backend.suppress(Groups(boxes, starts), "iou", np.array([0.3])), expected)


@pytest.mark.parametrize("eta", [1, 0.9999])
@pytest.mark.parametrize("cluster_size", [0, 600])
def test_searching_ahead_gives_the_suppressors_of_a_plain_loop(eta, cluster_size, rng, backend):
    boxes, _ = scenes.crowd(rng, 6000, field=3000)
    boxes[3000 : 3000 + cluster_size] = boxes[3000] + rng.normal(0, 0.01, (cluster_size, 5))
    cutoffs = np.maximum(0.7 * eta ** np.arange(1 if eta == 1 else 4000), 0.5)
    pairs = obbtool.iou_pairs(boxes, boxes, min_iou=0.5)
    starts = np.searchsorted(pairs.a, np.arange(len(boxes) + 1))
    expected, is_kept, kept = np.arange(len(boxes)), np.zeros(len(boxes), bool), 0
    for row in range(len(boxes)):
        span = slice(starts[row], starts[row + 1])
        suppresses = is_kept[pairs.b[span]] & (
            pairs.iou[span] > cutoffs[min(kept, len(cutoffs)) - 1]
        )
        expected[row] = pairs.b[span][suppresses][0] if suppresses.any() else row
        is_kept[row], kept = not suppresses.any(), kept + (not suppresses.any())
    found = backend.suppress(Groups(boxes, np.array([0, len(boxes)])), "iou", cutoffs)
    np.testing.assert_array_equal(found == np.arange(len(boxes)), is_kept)
    assert eta < 1 or (found == expected).all()


@pytest.mark.parametrize("largest", [1e-8, 7, 1e6, 1e14])
def test_the_cores_sine_and_cosine_agree_with_numpy(largest, rng, backend):
    angles = np.append(rng.uniform(-largest, largest, 3000), np.arange(-8, 9) * np.pi / 4)
    boxes = np.column_stack([np.tile([0, 0, 40, 10], (len(angles), 1)), angles])
    overlaps = obbtool.iou(boxes, scenes.quads(boxes), aligned=True, backend=backend)
    assert np.abs(overlaps - 1).max() < 1e-14
