import math
from itertools import product

import pytest
import torch

import scenes

pytest.importorskip("torchvision")

from obbtool.compat.mmcv import layers

each_case = scenes.for_each_case(scenes.cases("mmcv_layers"))


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


def output_and_gradients(case, dtype, device):
    """Run a case. The gradient of its k-th output is cos k."""
    leaves = [
        torch.tensor(values, dtype=dtype, device=device, requires_grad=True)
        for values in case["tensors"][: len(case["gradients"])]
    ]
    others = [
        torch.tensor(values, dtype=float, device=device)
        for values in case["tensors"][len(leaves) :]
    ]
    output = getattr(layers, case["operator"])(*leaves, *others, *case["arguments"])
    weights = torch.arange(output.numel(), dtype=float).cos().view_as(output).to(output)
    return output, torch.autograd.grad(output, leaves, weights)


@each_case
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-7), (torch.float32, 1e-5)])
def test_values_and_gradients_equal_mmcvs(case, dtype, tolerance, device):
    output, gradients = output_and_gradients(case, dtype, device)
    assert output.is_contiguous()
    for found, expected in zip(
        [output, *gradients], [case["output"], *case["gradients"]], strict=True
    ):
        expected = torch.tensor(expected, dtype=dtype, device=device)
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


@each_case
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_works_under_autocast(case, dtype, device):
    with torch.autocast(device):
        output, gradients = output_and_gradients(case, dtype, device)
    expected = torch.tensor(case["output"], dtype=dtype, device=device)
    torch.testing.assert_close(output, expected, atol=4 * torch.finfo(dtype).eps, rtol=0)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize(
    ("name", "width"), [("roi_align_rotated", 6), ("roi_align", 5), ("roi_pool", 5)]
)
def test_no_rois_give_no_bins_and_a_gradient_of_zeros(name, width, device):
    features = torch.ones(2, 3, 4, 5, device=device, requires_grad=True)
    bins = getattr(layers, name)(features, torch.empty(0, width, device=device), (2, 7), 0.5)
    assert bins.shape == (0, 3, 2, 7)
    assert not torch.autograd.grad(bins.sum(), features)[0].any()


def test_roi_pool_rounds_each_bin_as_mmcv_does(rng, device):
    features = torch.tensor(rng.normal(size=(2, 3, 9, 11)), device=device, requires_grad=True)
    rois = rng.uniform([0, -8, -8, -2, -2], [2, 24, 24, 16, 16], (40, 5))
    rois[:, 0], rois[:, 3:] = rois[:, 0] // 1, rois[:, 1:3] + rois[:, 3:]

    def pixels(start, end, index, count):
        start, step = start / 2, (end + 1 - start) / 2 / count
        ends = math.floor(start + index * step), math.ceil(start + (index + 1) * step)
        return slice(*(max(end, 0) for end in ends)) if step > 0 else slice(0)

    expected = features.new_zeros(40, 3, 2, 3)
    for (k, (image, x1, y1, x2, y2)), row, column in product(enumerate(rois), range(2), range(3)):
        window = features[int(image), :, pixels(y1, y2, row, 2), pixels(x1, x2, column, 3)]
        if window.numel():
            expected[k, :, row, column] = window.amax((1, 2))
    found = layers.roi_pool(features, torch.tensor(rois, device=device), (2, 3), 0.5)
    assert torch.equal(found, expected)
    assert torch.equal(
        *(torch.autograd.grad(bins.sum(), features)[0] for bins in (found, expected))
    )


def test_the_focal_loss_follows_its_definition(rng, device):
    logits, classes = (
        torch.tensor(rng.normal(size=(4, 3)), device=device),
        torch.tensor([2, 0, 3, 1], device=device),
    )
    p = logits.sigmoid()
    expected = -0.6 * p**1.5 * (1 - p).log()
    expected[[0, 1, 3], [2, 0, 1]] = (-0.4 * (1 - p) ** 1.5 * p.log())[[0, 1, 3], [2, 0, 1]]
    found = layers.sigmoid_focal_loss(logits, classes, 1.5, 0.4, None, "none")
    torch.testing.assert_close(found, expected)
    rows, weight = [0, 1, 3], logits.new_tensor([1, 10, 100])
    mean = layers.sigmoid_focal_loss(logits[rows], classes[rows], 1.5, 0.4, weight)
    torch.testing.assert_close(mean, expected[rows].sum(1) @ weight[[2, 0, 1]] / 3)


def test_the_maximum_of_samples_is_refused_by_name():
    with pytest.raises(ValueError, match="pool_mode of roi_align 'max'"):
        layers.roi_align(torch.ones(1, 1, 4, 4), torch.zeros(1, 5), 2, pool_mode="max")


def test_the_focal_loss_of_a_sure_answer_has_a_finite_gradient():
    logits = torch.tensor([[20.0, -200]], requires_grad=True)
    layers.sigmoid_focal_loss(logits, torch.tensor([0]), gamma=0.5).backward()
    assert logits.grad.abs().max() < 1e-9


def test_one_large_roi_does_not_give_the_others_its_number_of_samples():
    """They would need about 100 GB for that."""
    rois = torch.tensor([[0, 256, 256, 500, 500, 0]] + [[0, 9, 9, 2, 2, 1.0]] * 5000)
    bins = layers.roi_align_rotated(torch.ones(1, 1, 512, 512), rois, 7, 1.0)
    torch.testing.assert_close(bins, torch.ones(5001, 1, 7, 7), atol=1e-3, rtol=0)
