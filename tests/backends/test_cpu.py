import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import obbtool
from obbtool.backends import Groups, cpu

import scenes


def everything(boxes, scores, backend):
    labels = np.minimum(np.arange(len(boxes)) % 40, 5)
    return [
        obbtool.iou(boxes[:301], boxes[:999], backend=backend),
        obbtool.iou(boxes, boxes[::-1], aligned=True, backend=backend),
        *obbtool.iou_pairs(boxes, boxes, backend=backend),
        obbtool.nms(boxes, scores, 0.4, labels=labels, backend=backend),
    ]


def assert_same(found, right):
    for ours, theirs in zip(found, right, strict=True):
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("kind", ["hbox", "rbox", "dart", "star"])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_every_thread_count_and_instruction_set_gives_the_same_bits(kind, precision, rng):
    boxes, scores = scenes.crowd(rng, 1500, kind, field=3000)
    boxes = boxes.astype(precision)
    right = everything(boxes, scores, cpu.create(1, "baseline"))
    for instruction_set in cpu.instruction_sets():
        for threads in (2, 7):
            assert_same(everything(boxes, scores, cpu.create(threads, instruction_set)), right)


def test_python_threads_can_share_a_backend(rng):
    boxes, scores = scenes.crowd(rng, 1000, field=3000)
    backend = cpu.create(2)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: everything(boxes, scores, backend), range(8))
    for other in others:
        assert_same(other, first)


def test_each_box_names_the_best_kept_box_that_suppresses_it(backend):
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


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_unchecked_numbers_leave_other_boxes_unharmed(poison, rng, backend):
    boxes, starts = scenes.rboxes(rng, 200, 300), np.array([0, 200])
    boxes[-1, 0] = 1e6
    right = backend.suppress(Groups(boxes, starts), "iou", np.array([0.3]))
    boxes[-1, 0] = poison
    assert np.array_equal(backend.suppress(Groups(boxes, starts), "iou", np.array([0.3])), right)


@pytest.mark.parametrize("eta", [1, 0.9999])
@pytest.mark.parametrize("pile", [0, 600])
def test_searching_ahead_gives_the_suppressors_of_a_plain_loop(eta, pile, rng, backend):
    boxes, _ = scenes.crowd(rng, 6000, field=3000)
    boxes[3000 : 3000 + pile] = boxes[3000] + rng.normal(0, 0.01, (pile, 5))
    cutoffs = np.maximum(0.7 * eta ** np.arange(1 if eta == 1 else 4000), 0.5)
    pairs = obbtool.iou_pairs(boxes, boxes, min_iou=0.5)
    starts = np.searchsorted(pairs.a, np.arange(len(boxes) + 1))
    right, is_kept, kept = np.arange(len(boxes)), np.zeros(len(boxes), bool), 0
    for row in range(len(boxes)):
        own = slice(starts[row], starts[row + 1])
        beats = is_kept[pairs.b[own]] & (pairs.iou[own] > cutoffs[min(kept, len(cutoffs)) - 1])
        right[row] = pairs.b[own][beats][0] if beats.any() else row
        is_kept[row], kept = not beats.any(), kept + (not beats.any())
    found = backend.suppress(Groups(boxes, np.array([0, len(boxes)])), "iou", cutoffs)
    np.testing.assert_array_equal(found == np.arange(len(boxes)), is_kept)
    assert eta < 1 or (found == right).all()


@pytest.mark.parametrize("largest", [1e-8, 7, 1e6, 1e14])
def test_the_cores_own_sine_and_cosine_turn_a_box_as_numpys_do(largest, rng, backend):
    angles = np.append(rng.uniform(-largest, largest, 3000), np.arange(-8, 9) * np.pi / 4)
    boxes = np.column_stack([np.tile([0, 0, 40, 10], (len(angles), 1)), angles])
    overlaps = obbtool.iou(boxes, scenes.quads(boxes), aligned=True, backend=backend)
    assert np.abs(overlaps - 1).max() < 1e-14
