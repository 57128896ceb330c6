import numpy as np
import pytest
import torch

import obbtool
from obbtool.backends import portable
from obbtool.ops import gaussians
from obbtool.ops.tensors import overlap

import scenes


def with_grad(*arrays, device=None, dtype=torch.float64):
    return [torch.tensor(a, device=device, dtype=dtype, requires_grad=True) for a in arrays]


def check_gradients(a, b, **options):
    assert obbtool.iou(a, b, **options).any()
    assert torch.autograd.gradcheck(
        lambda p, q: obbtool.iou(p, q, **options), (a, b), nondet_tol=1e-12
    )


@pytest.mark.parametrize("mode", ["iou", "iof", "ios"])
@pytest.mark.parametrize(
    ("first", "second"), [("rbox", "rbox"), ("hbox", "hbox"), ("dart", "star"), ("hbox", "quad")]
)
def test_gradients_equal_finite_differences(first, second, mode, rng, device):
    a, b = with_grad(
        scenes.boxes(rng, 3, first, 30), scenes.boxes(rng, 4, second, 30), device=device
    )
    check_gradients(a, b, mode=mode)


@pytest.mark.parametrize("angles", [(0, 0), (0.7, 0.7), (0.7, 0.7 + np.pi / 2), (0, np.pi)])
def test_gradients_of_axis_aligned_and_parallel_boxes_are_correct(angles, rng):
    check_gradients(
        *with_grad(*(np.c_[scenes.rboxes(rng, 6, 20)[:, :4], [angle] * 6] for angle in angles)),
        aligned=True,
    )


def test_coinciding_edges_give_the_mean_of_both_one_sided_gradients():
    check_gradients(
        *with_grad([[0, 0, 4, 2, 0], [0, 0, 4, 2, 0]], [[1, 0, 4, 2, 0], [0, 0, 4, 2, 0]]),
        aligned=True,
    )


@pytest.mark.parametrize("angle", [0.5, -2.2])
def test_edges_that_differ_only_by_rounding_count_as_coinciding(angle):
    shifted = [10 + 3 * np.cos(angle), 20 + 3 * np.sin(angle), 30, 8, angle]
    others = [
        [10, 20, 20, 8, angle],
        [10, 20, 30, 8, angle + np.pi],
        [10, 20, 8, 30, angle + np.pi / 2],
        shifted,
    ]
    a, b = with_grad([[10, 20, 30, 8, angle]] * 4, others)
    check_gradients(a, b, aligned=True)
    check_gradients(a, *with_grad(scenes.quads(np.array(others))), aligned=True)


@pytest.mark.parametrize("mode", ["iou", "probiou"])
def test_an_empty_batch_has_an_empty_gradient(mode):
    a, b = with_grad(np.empty((0, 5)), [[9, 9, 4, 2, 0]])
    obbtool.iou(a, b, mode=mode).sum().backward()
    assert (a.grad.shape, b.grad.tolist()) == ((0, 5), [[0] * 5])


def test_gradients_are_correct_for_either_winding_and_self_crossing_quads(rng):
    a, b = scenes.boxes(rng, 4, "quad", 20), scenes.boxes(rng, 4, "quad", 20)
    check_gradients(
        *with_grad(a[:, [6, 7, 4, 5, 2, 3, 0, 1]], b[:, [2, 3, 0, 1, 4, 5, 6, 7]]), aligned=True
    )


@pytest.mark.parametrize("kind", ["rbox", "hbox"])
def test_probiou_gradients_equal_finite_differences(kind, rng):
    check_gradients(
        *with_grad(scenes.boxes(rng, 3, kind, 30), scenes.boxes(rng, 2, kind, 30)), mode="probiou"
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("mode", ["iou", "iof", "probiou"])
def test_identical_touching_apart_and_flat_boxes_have_finite_gradients(mode, dtype):
    a = [[3, 4, 8, 2, 0.3], [0, 0, 4, 2, 0], [0, 0, 4, 2, 0], [0, 0, 4, 0, 1], [0, 0, 0, 0, 0]]
    b = [[3, 4, 8, 2, 0.3], [4, 0, 4, 2, 0], [90, 0, 4, 2, 0], [0, 0, 4, 2, 1], [0, 0, 0, 0, 0]]
    a, b = with_grad(a, b, dtype=dtype)
    obbtool.iou(a, b, mode=mode).sum().backward()
    assert torch.cat([a.grad, b.grad]).isfinite().all()
    assert a.grad.dtype == dtype


def test_every_backend_gives_the_same_gradients_at_map_coordinates(rng, each_backend, monkeypatch):
    near = scenes.rboxes(rng, 7, 40), scenes.rboxes(rng, 5, 40)
    a, b = with_grad(*near)
    expected = torch.autograd.grad((obbtool.iou(a, b) ** 2).sum(), (a, b))
    monkeypatch.setattr(portable, "_EDGE_PAIRS", 10)
    monkeypatch.setattr(overlap, "_ELEMENTS", 10)
    a, b = with_grad(*(side + [5e5, 4e6, 0, 0, 0] for side in near))
    found = torch.autograd.grad((obbtool.iou(a, b, backend=each_backend) ** 2).sum(), (a, b))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_iou_as_a_loss_moves_a_box_to_its_target(device):
    (box,) = with_grad([[4, -3, 20, 14, 0]], device=device, dtype=torch.float32)
    target, optimiser = (
        np.array([[0, 0, 30, 8, 0.6]], np.float32),
        torch.optim.Rprop([box], lr=0.05),
    )
    for _ in range(200):
        optimiser.zero_grad()
        (loss := 1 - obbtool.iou(box, target, aligned=True).sum()).backward()
        optimiser.step()
    assert loss.item() < 0.02


@pytest.mark.parametrize("aligned", [False, True])
def test_a_second_derivative_raises_an_error(aligned):
    (box,) = with_grad([[1, 0, 4, 2, 0.3]])
    (gradient,) = torch.autograd.grad(
        obbtool.iou(box, [[0, 0, 4, 2]], aligned=aligned).sum(), box, create_graph=True
    )
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.sum().backward()


def test_probiou_in_chunks_has_the_same_gradients(rng, monkeypatch):
    a, b = with_grad(scenes.rboxes(rng, 10, 30).reshape(2, 5, 5), scenes.rboxes(rng, 4, 30))
    expected = torch.autograd.grad((obbtool.iou(a, b, mode="probiou") ** 2).sum(), (a, b))
    monkeypatch.setattr(gaussians, "_batch", lambda rows: 9)
    found = torch.autograd.grad((obbtool.iou(a, b, mode="probiou") ** 2).sum(), (a, b))
    torch.testing.assert_close(found, expected)
