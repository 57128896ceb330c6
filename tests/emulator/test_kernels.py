"""The compiled kernels compared with `cpu`, with blocks scheduled in the worst orders."""

import re

import numpy as np
import pytest
import torch

import obbtool
from obbtool.backends import Groups, get_backend

import scenes
from emulator.driver import FIRST, LAST, SHUFFLED, Schedule

TOLERANCES = {"float32": 1e-4, "float64": 1e-9}
SCHEDULES = {
    "one at a time, from the last": Schedule(1, LAST, SHUFFLED, stale_percent=0),
    "the oldest is starved": Schedule(3, SHUFFLED, LAST, seed=1),
    "all at once, mostly stale": Schedule(64, LAST, LAST, stale_percent=90, seed=2),
    "the newest is starved": Schedule(2, FIRST, FIRST, seed=3),
}
each_case = pytest.mark.parametrize(
    ("kind", "precision"),
    [(kind, precision) for kind in ("rbox", "hbox", "dart", "star") for precision in TOLERANCES],
)


def run_on_both(function, cuda, *arguments, **options):
    return [function(*arguments, **options, backend=backend) for backend in (cuda, "cpu")]


def difficult_pairs(rng, count, kind, precision):
    """Pairs that need the slow path. Rboxes are too thick for the sine's last bit to matter."""
    sides = scenes.awkward_pairs(rng, count, orders=6 if kind == "rbox" else 13)
    return [scenes.as_kind(rng, side, kind).astype(precision) for side in sides]


def chain(count):
    """Boxes that each overlap the next, so that every block must wait for the previous block."""
    steps = np.arange(count, dtype=np.float32)
    return steps[:, None] * np.float32([6, 0, 0, 0, 0]) + np.float32([0, 0, 20, 10, 0.05]), -steps


@each_case
def test_matrices_agree_with_cpu(kind, precision, cuda, rng):
    shapes = (70, 131), (1, 1), (17, 64)
    cases = [[scenes.boxes(rng, n, kind, 150).astype(precision) for n in shape] for shape in shapes]
    for a, b in *cases, difficult_pairs(rng, 40, kind, precision):
        found, expected = run_on_both(obbtool.iou, cuda, a, b)
        assert found == pytest.approx(expected, abs=TOLERANCES[precision])


@pytest.mark.parametrize("kind", ["rbox", "star"])
def test_a_batch_of_narrow_matrices_with_bad_boxes(kind, cuda, rng):
    a, b = (
        torch.tensor(scenes.boxes(rng, 2 * n, kind, 200)).float().unflatten(0, (2, n))
        for n in (67, 5)
    )
    a[1, 66, 0] = b[0, 3, 1] = np.nan
    found, expected = run_on_both(obbtool.iou, cuda, a, b, check=False)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4, equal_nan=True)
    with pytest.raises(obbtool.ObbError, match=r"a\[1, 66\]"):
        obbtool.iou(a, b, backend=cuda)


def test_rboxes_at_huge_angles_agree_with_cpu(cuda):
    """From 2^31 on, the sine is a call to a function, with its own tables and local memory."""
    boxes = np.float32([[0, 0, 40, 10, 1.1 * 2.0**power] for power in range(28, 126, 3)])
    found, expected = run_on_both(obbtool.iou, cuda, boxes, boxes)
    assert found == pytest.approx(expected, abs=1e-4)


def test_long_strips_of_rboxes_agree_with_cpu(cuda, rng, monkeypatch):
    monkeypatch.setattr(cuda.launch, "blocks", cuda.launch.blocks._replace(programs=1))
    a, b = (scenes.rboxes(rng, n, 400).astype(np.float32) for n in (173, 67))
    a[::23, 3] = b[::7, 3] = 1e-3
    found, expected = run_on_both(obbtool.iou, cuda, a, b)
    assert found == pytest.approx(expected, abs=1e-4)


@each_case
def test_aligned_overlaps_and_gradients_agree_with_cpu(kind, precision, cuda, rng):
    cpu, tolerance = get_backend("cpu"), TOLERANCES[precision]
    a, b = difficult_pairs(rng, 307, kind, precision)
    found = cuda.gradients(a, b, "iou", (True, True))
    assert found.values == pytest.approx(cpu.overlaps(a, b, "iou", True), abs=tolerance)
    assert np.isfinite(found.grad_a).all()

    a, b = (scenes.boxes(rng, 131, kind).astype(precision) for _ in range(2))
    found, expected = (backend.gradients(a, b, "iou", (True, True)) for backend in (cuda, cpu))
    assert np.hstack(found[1:]) == pytest.approx(np.hstack(expected[1:]), abs=tolerance)


@each_case
def test_pairs_agree_with_cpu(kind, precision, cuda, rng):
    a, b = (scenes.boxes(rng, n, kind, 300).astype(precision) for n in (293, 271))
    found, expected = run_on_both(obbtool.iou_pairs, cuda, a, b, min_iou=0.01)
    assert np.array_equal(found[:2], expected[:2])
    assert found.iou == pytest.approx(expected.iou, abs=TOLERANCES[precision])


@each_case
def test_suppressors_agree_with_cpu(kind, precision, cuda, rng):
    cases = [
        scenes.crowd(rng, 61, kind, field=300)[0],
        scenes.crowd(rng, 13, kind, field=5)[0],
        np.vstack(difficult_pairs(rng, 37, kind, precision)),
        *(scenes.boxes(rng, count, kind) for count in (1, 32, 33)),
    ]
    for boxes in cases:
        groups = Groups(boxes.astype(precision), np.array([0, len(boxes) // 5, len(boxes)]))
        arguments = groups, "iou", np.array([0.3], precision)
        assert np.array_equal(cuda.suppress(*arguments), get_backend("cpu").suppress(*arguments))


def test_nms_of_rboxes_at_the_threshold_agrees_with_cpu(cuda, rng):
    full_boxes = np.column_stack([np.arange(67) * 100, [[0, 40, 10]] * 67, rng.uniform(-3, 3, 67)])
    boxes = np.vstack([full_boxes, full_boxes * [1, 1, 0.3, 1, 1]]).astype(np.float32)
    assert np.array_equal(*run_on_both(obbtool.nms, cuda, boxes, -np.arange(134), 0.3))


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
def test_nms_of_rboxes_under_any_schedule(schedule, cuda, emulator, rng):
    emulator.schedule = schedule
    for boxes, scores in chain(300), scenes.crowd(rng, 83, field=400):
        tensors = torch.tensor(boxes).float(), torch.tensor(scores).float()
        assert torch.equal(
            *run_on_both(obbtool.nms, cuda, *tensors, 0.5, labels=torch.zeros(len(boxes)))
        )


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        # Blocks of `decide` take their rows by their index, and not by a ticket.
        (r"(atom\.global\S*\.add\.u64 (%rd\d+).*;)", r"\1 cvt.u64.u32 \2, %ctaid.x;", "hang"),
        (r"ld\.volatile", "ld", "race of an atomic with a plain access"),
        (r"(?s)(ld\.shared.*?)bar\.sync\s+0;", r"\1", "race in shared memory"),
        (r"(st\.global\.b8 \[ %rd\d+ \+ )0", r"\g<1>1", "out of bounds"),
    ],
    ids=["ticket", "volatile", "barrier", "offset"],
)
def test_a_bug_injected_into_nms_of_rboxes_is_caught(
    pattern, replacement, message, cuda, emulator, clear_kernels, monkeypatch
):
    def inject(ptx):
        return re.sub(pattern, replacement, ptx) if ".entry decide" in ptx else ptx

    monkeypatch.setattr(emulator, "edit_ptx", inject)
    emulator.schedule = Schedule(2, LAST, stale_percent=0)
    with pytest.raises(RuntimeError, match=message):
        obbtool.nms(*chain(300), 0.5, backend=cuda)
