"""The losses are the same in any unit, and on pixels they equal their sources."""

import numpy as np
import pytest
import torch

import obbtool

import scenes

each_loss = pytest.mark.parametrize("kind", ["iou", "giou", "diou", "probiou", "gwd", "kld"])


def losses_and_gradients(predicted, target, scale, shape, kind):
    """The losses of rboxes scaled and given as another shape, and their gradients in pixels."""
    predicted, target = torch.tensor(predicted, requires_grad=True), torch.tensor(target)
    sides = [side * side.new_tensor([scale] * 4 + [1]) for side in (predicted, target)]
    if shape == "box3d":
        sides = [side[:, [0, 1, 0, 2, 3, 3, 4]] for side in sides]
    else:
        sides = [obbtool.convert(side, shape) for side in sides]
    values = obbtool.loss(*sides, kind=kind, reduction="none", box=shape)
    return values.detach().numpy(), torch.autograd.grad(values.sum(), predicted)[0].numpy()


@each_loss
@pytest.mark.parametrize("shape", ["hbox", "rbox", "quad", "box3d"])
@pytest.mark.parametrize("scale", [1e-9, 1 / 640, 1e5])
def test_a_loss_and_its_gradient_do_not_depend_on_the_unit(scale, shape, kind, rng):
    predicted, target = scenes.rboxes(rng, 40, 60), scenes.rboxes(rng, 40, 60)
    values, gradients = losses_and_gradients(predicted, target, scale, shape, kind)
    in_pixels = losses_and_gradients(predicted, target, 1, shape, kind)
    assert values == pytest.approx(in_pixels[0], abs=1e-9)
    assert gradients == pytest.approx(in_pixels[1], abs=1e-9)


@each_loss
def test_equal_thin_and_flat_boxes_do_not_depend_on_the_unit(kind):
    target = np.array([[50, 40, 30, 12, 0.3]] * 4)
    predicted = target * [[1] * 5, [1, 1, 1, 1e-4, 1], [1, 1, 1, 0, 1], [1.1, 1, 0, 0, 1]]
    small, in_pixels = (
        losses_and_gradients(predicted, target, scale, "rbox", kind)[0] for scale in (1e-6, 1)
    )
    assert small[0] == pytest.approx(in_pixels[0], abs=3.2e-5)
    assert small[1:] == pytest.approx(in_pixels[1:], abs=1e-9)


def by_the_sources_formulas(predicted, target, epsilon=1e-7):
    """mmrotate's GWD and Ultralytics' ProbIoU losses of one pair, with their epsilons."""

    def covariance(box, divisor):
        cos, sin = np.cos(box[4]), np.sin(box[4])
        axes = np.array([[cos, -sin], [sin, cos]])
        return axes @ np.diag(box[2:4] ** 2 / divisor) @ axes.T

    gap, det = predicted[:2] - target[:2], np.linalg.det
    p, t = covariance(predicted, 4), covariance(target, 4)
    root = np.sqrt(max(det(p) * det(t), epsilon))
    squared = gap @ gap + np.trace(p + t) - 2 * np.sqrt(np.trace(p @ t) + 2 * root)
    p, t = covariance(predicted, 12), covariance(target, 12)
    distance = gap @ np.linalg.inv(p + t) @ gap * det(p + t) / (4 * (det(p + t) + epsilon))
    distance += np.log(det(p + t) / (4 * np.sqrt(det(p) * det(t)) + epsilon) + epsilon) / 2
    return {
        "gwd": np.log1p(np.sqrt(max(squared, epsilon)) / (2 * root**0.25)),
        "probiou": np.sqrt(1 - np.exp(-np.clip(distance, epsilon, 100)) + epsilon),
    }


def test_boxes_of_a_few_pixels_have_the_losses_of_the_sources(rng):
    for pair in rng.uniform([0, 0, 2, 2, -2], [4, 4, 8, 8, 2], (50, 2, 5)):
        for kind, expected in by_the_sources_formulas(*pair).items():
            assert obbtool.loss(*pair, kind=kind) == pytest.approx(expected, abs=1e-6)
