import numpy as np
import pytest
import shapely
import torch

import obbtool
from obbtool.backends import cpu, host_geometry

import scenes

KINDS = ["iou", "giou", "diou", "probiou", "gwd", "kld"]
each_loss = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(params=["host", "device"])
def on_host_or_device(request, monkeypatch):
    """Run a test with the code for the host, and again with the array code for other devices."""
    if request.param == "device":
        monkeypatch.setattr("obbtool.ops.loss.are_on_host", lambda *arrays: False)


def losses(a, b, kind, **options):
    return obbtool.loss(a, b, kind=kind, reduction="none", **options)


def polygons(boxes):
    return shapely.polygons(obbtool.convert(boxes, "poly").reshape(len(boxes), -1, 2))


def prisms(rboxes, z, height):
    return np.c_[rboxes[:, :2], z, rboxes[:, 2:4], height, rboxes[:, 4]]


@scenes.for_each_case(scenes.cases("losses"))
@pytest.mark.parametrize("kind", ["gwd", "kld", "probiou"])
@pytest.mark.usefixtures("on_host_or_device")
def test_gaussian_losses_equal_mmrotate_and_ultralytics(kind, case):
    found = obbtool.loss([case["predicted"]], [case["target"]], kind=kind)
    assert found == pytest.approx(case[kind], abs=1e-6)


@pytest.mark.parametrize(
    ("first", "second"), [("rbox", "rbox"), ("hbox", "hbox"), ("dart", "rbox"), ("star", "quad")]
)
@pytest.mark.usefixtures("on_host_or_device")
def test_giou_and_diou_equal_shapely(first, second, rng):
    a, b = scenes.boxes(rng, 200, first, 60), scenes.boxes(rng, 200, second, 60)
    p, q = polygons(a), polygons(b)
    both = shapely.union(p, q)
    iou = shapely.area(shapely.intersection(p, q)) / shapely.area(both)
    empty = 1 - shapely.area(both) / shapely.area(shapely.convex_hull(both))
    assert losses(a, b, "giou") == pytest.approx(1 - iou + empty, abs=1e-9)
    bounds, gap = shapely.bounds(both), shapely.distance(shapely.centroid(p), shapely.centroid(q))
    diagonal = ((bounds[:, 2:] - bounds[:, :2]) ** 2).sum(1)
    assert losses(a, b, "diou") == pytest.approx(1 - iou + gap**2 / diagonal, abs=1e-9)


@pytest.mark.parametrize("angle", [0, 0.7])
@pytest.mark.usefixtures("on_host_or_device")
def test_the_hull_of_shared_and_collinear_corners(angle, rng):
    corners, sides = rng.integers(0, 3, (2, 500, 2)), rng.integers(1, 3, (2, 500, 2))
    a, b = np.concatenate([corners, corners + sides], 2).astype(float)
    both = shapely.union(polygons(a), polygons(b))
    right = (
        2
        - obbtool.iou(a, b, aligned=True)
        - shapely.area(both) / shapely.area(shapely.convex_hull(both))
    )
    rotation = [[np.cos(angle), -np.sin(angle), 9], [np.sin(angle), np.cos(angle), 5]]
    a, b = (obbtool.transform(obbtool.convert(side, "rbox"), rotation) for side in (a, b))
    assert losses(a, b, "giou") == pytest.approx(right, abs=1e-9)


@each_loss
def test_the_loss_does_not_depend_on_the_form_of_a_box_or_on_an_offset(kind, rng):
    a, b = scenes.rboxes(rng, 50, 60), scenes.rboxes(rng, 50, 60)
    right = losses(a, b, kind)
    swapped = a[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2]
    tangled = scenes.quads(b)[:, [2, 3, 0, 1, 4, 5, 6, 7]]
    assert losses(swapped, tangled, kind) == pytest.approx(right, abs=1e-9)
    far = [5e5, 4e6, 0, 0, 0]
    assert losses(scenes.quads(a + far), b + far, kind) == pytest.approx(right, abs=1e-7)


@each_loss
@pytest.mark.parametrize("shape", ["hbox", "rbox", "dart", "box3d"])
@pytest.mark.usefixtures("on_host_or_device")
def test_gradients_equal_finite_differences(shape, kind, rng):
    if shape == "box3d":
        sides = (prisms(scenes.rboxes(rng, 4, 30), *rng.uniform(5, 20, (2, 4))) for _ in "ab")
    else:
        sides = (scenes.boxes(rng, 4, shape, 30) for _ in "ab")
    box = "box3d" if shape == "box3d" else None
    leaves = [torch.tensor(side, requires_grad=True) for side in sides]
    assert torch.autograd.gradcheck(lambda a, b: losses(a, b, kind, box=box), leaves)


def test_3d_losses_by_their_definitions(rng):
    a, b = (prisms(scenes.rboxes(rng, 20, 30), *rng.uniform(5, 20, (2, 20))) for _ in "ab")

    def gaussian(box):
        cos, sin = np.cos(box[6]), np.sin(box[6])
        axes = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        return axes @ np.diag(box[3:6] / 2) @ axes.T

    for p, t in zip(a, b, strict=True):
        (a_root, b_root), gap, det = map(gaussian, (p, t)), p[:3] - t[:3], np.linalg.det
        a_cov, b_cov, det_of_roots = a_root @ a_root, b_root @ b_root, det(a_root @ b_root)
        inverse = np.linalg.inv(a_cov)
        twice_kl = gap @ inverse @ gap + np.trace(inverse @ b_cov)
        twice_kl += 2 * np.log(det(a_root) / det(b_root)) - 3
        mean = (a_cov + b_cov) / 6
        bhattacharyya = (
            gap @ np.linalg.inv(mean) @ gap / 8 + np.log(det(mean) * 27 / det_of_roots) / 2
        )
        roots = np.sqrt(np.linalg.eigvalsh(a_root @ b_cov @ a_root)).sum()
        wasserstein = np.sqrt(gap @ gap + np.trace(a_cov + b_cov) - 2 * roots)
        right = {
            "kld": 1 - 1 / (1 + np.log1p(twice_kl / 2)),
            "probiou": np.sqrt(1 - np.exp(-bhattacharyya)),
            "gwd": np.log1p(wasserstein / (2 * det_of_roots ** (1 / 6))),
        }
        found = {kind: obbtool.loss(p, t, kind=kind, box="box3d") for kind in right}
        assert found == pytest.approx(right, abs=1e-6)

    low, high = [0, 0, 0, 4, 2, 2, 0], [0, 0, 6, 4, 2, 2, 0]
    assert obbtool.loss(low, high, kind="giou", box="box3d") == pytest.approx(1.5)
    assert obbtool.loss(low, high, kind="diou", box="box3d") == pytest.approx(1 + 36 / 84)


@each_loss
@pytest.mark.parametrize("as_quads", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.usefixtures("on_host_or_device")
def test_equal_touching_and_flat_boxes_stay_finite_under_autocast(dtype, as_quads, kind):
    a = [[3, 4, 8, 2, 0.3], [0, 0, 4, 2, 0], [0, 0, 4, 0, 1], [0, 0, 0, 0, 0], [5, 5, 3, 3, 0]]
    b = [[3, 4, 8, 2, 0.3], [4, 0, 4, 2, 0], [0, 0, 4, 2, 1], [0, 0, 0, 0, 0], [5, 5, 0, 0, 0]]
    sides = (scenes.quads(np.array(side)) if as_quads else side for side in (a, b))
    a, b = (torch.tensor(side, dtype=dtype, requires_grad=True) for side in sides)
    with torch.autocast("cpu"):
        values = losses(a, b, kind)
    values.sum().backward()
    assert values.dtype == torch.float32
    assert values[0] < 1e-3
    assert torch.cat([values, a.grad.ravel(), b.grad.ravel()]).isfinite().all()


@each_loss
def test_a_bad_box_has_a_loss_of_nan_and_no_gradient(kind, rng):
    a, b = scenes.rboxes(rng, 5, 20), scenes.rboxes(rng, 5, 20)
    right = losses(a, b, kind)
    a[1, 0], a[2, 2], b[3, 4], right[1:4] = np.nan, -1, np.inf, np.nan
    np.testing.assert_allclose(losses(a, b, kind), right)
    a, b = (torch.tensor(side, requires_grad=True) for side in (a, b))
    values = losses(a, b, kind)
    values.nanmean().backward()
    np.testing.assert_allclose(values.detach(), right)
    assert a.grad.isfinite().all()
    assert not a.grad[1:4].any()
    assert not b.grad[1:4].any()


@each_loss
def test_reductions_batches_and_no_boxes(kind, rng):
    a, b = scenes.rboxes(rng, 6, 20).reshape(2, 3, 5), scenes.rboxes(rng, 3, 20)
    each = np.array([losses(side, b, kind) for side in a])
    assert losses(a, b, kind) == pytest.approx(each)
    assert obbtool.loss(a, b, kind=kind) == pytest.approx(each.mean())
    assert obbtool.loss(a, b, kind=kind, reduction="sum") == pytest.approx(each.sum())
    none = torch.empty(0, 5, requires_grad=True)
    (nothing := obbtool.loss(none, none.detach(), kind=kind)).backward()
    assert (nothing.item(), none.grad.shape) == (0, (0, 5))


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "gwd", "kld"])
def test_all_but_plain_iou_bring_separate_boxes_together(kind):
    target = torch.tensor([[0.0, 0, 30, 8, 0.6]])
    box = torch.tensor([[60.0, 20, 30, 10, 0.4]], requires_grad=True)
    optimiser = torch.optim.Rprop([box], lr=0.1, step_sizes=(1e-3, 1))
    for _ in range(250):
        optimiser.zero_grad()
        obbtool.loss(box, target, kind=kind).backward()
        optimiser.step()
    assert (obbtool.iou(box, target).item() > 0.2) == (kind != "iou")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "kl"}, "kind of loss 'kl'"),
        ({"reduction": "max"}, "reduction 'max'"),
        ({"target": np.ones((3, 5))}, "2 boxes and target has 3"),
        ({"predicted": np.ones((4, 2, 5)), "target": np.ones((3, 2, 5))}, "do not broadcast"),
        ({"target": np.ones((2, 7))}, "box3d"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.loss(**{"predicted": np.ones((2, 5)), "target": np.ones((2, 5))} | options)


@each_loss
@pytest.mark.usefixtures("on_host_or_device")
def test_a_box_equal_to_its_target_has_no_gradient(kind, rng):
    boxes = torch.tensor(scenes.rboxes(rng, 50), dtype=torch.float32, requires_grad=True)
    obbtool.loss(boxes, boxes.detach(), kind=kind, reduction="sum").backward()
    assert boxes.grad.abs().max() < 1e-5


@pytest.mark.usefixtures("on_host_or_device")
def test_equal_rotated_boxes_without_area_have_a_kld_of_zero(rng):
    boxes = scenes.rboxes(rng, 50) * [1, 1, 1, 0, 1]
    assert losses(boxes, boxes, "kld") == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("wrap", [np.array, torch.tensor])
@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        (2, [[1, 1.5], [1, 1.5]]),
        ([2, 0], [[1, 0], [1, 0]]),
        ([[1.0], [0.5]], [[0.5, 0.75], [0.25, 0.375]]),
        ([[True, False], [False, True]], [[0.5, 0], [0, 0.75]]),
    ],
)
def test_weights_broadcast_and_the_mean_divides_by_the_count_of_pairs(weight, expected, wrap):
    a, b = np.float32([[[0, 0, 4, 4]] * 2] * 2), np.float32([[0, 0, 4, 2], [0, 0, 4, 1]])
    for arguments, given in ((wrap(a), b), weight), ((a, b), wrap(weight)):
        found = losses(*arguments, "iou", weight=given)
        assert (found.tolist(), found.dtype) == (expected, wrap(a).dtype)
        assert obbtool.loss(*arguments, weight=given, reduction="sum") == np.sum(expected)
        assert obbtool.loss(*arguments, weight=given) == np.sum(expected) / 4


@each_loss
@pytest.mark.parametrize("number", [0, -1, 1e-30, 3e38, np.nan, np.inf])
def test_a_pair_with_weight_0_adds_nothing_whatever_it_holds(kind, number):
    good, target, padding = [9.0, 9, 8, 4, 0.2], [10.0, 9, 8, 5, 0.3], [number] * 5
    a = torch.tensor([good, good, padding, padding], requires_grad=True)
    b = torch.tensor([target, padding, target, padding], requires_grad=True)
    found = obbtool.loss(a, b, kind=kind, weight=[1, 0, 0, 0], reduction="sum")
    expected = obbtool.loss(a[:1], b[:1], kind=kind)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, (a, b)) for loss in (found, expected)))


def test_a_bad_box_with_weight_is_still_nan():
    assert np.isnan(obbtool.loss([[0, 0, -1, 1]], [[0, 0, 1, 1]], weight=[0.5]))


def test_the_gradient_of_a_weight_is_the_loss_of_its_pair():
    weight = torch.tensor([0.0, 3], requires_grad=True)
    obbtool.loss([[0, 0, 4, 4]] * 2, [[0, 0, 4, 2], [0, 0, 4, 1]], weight=weight).backward()
    assert weight.grad.tolist() == [0.25, 0.375]


@pytest.mark.parametrize("shape", [(5, 1), (5, 5), (4,)])
def test_weights_may_not_add_pairs(shape):
    boxes = np.ones((5, 5))
    with pytest.raises(obbtool.ObbError, match=r"weight: the shape .* weight\.mean\(-1\)"):
        obbtool.loss(boxes, boxes, weight=np.ones(shape))


def with_gradients(a, b, kind):
    leaves = [torch.tensor(side, requires_grad=True) for side in (a, b)]
    values = losses(*leaves, kind)
    return values, *torch.autograd.grad(values.sum(), leaves)


@each_loss
@pytest.mark.parametrize(
    ("first", "second"), [("rbox", "rbox"), ("hbox", "rbox"), ("rbox", "hbox")]
)
def test_the_core_equals_torch_on_every_instruction_set(first, second, kind, rng, monkeypatch):
    a, b = scenes.boxes(rng, 4100, first, 60), scenes.boxes(rng, 4100, second, 60)
    rboxes = a if first == "rbox" else b
    rboxes[:50, 4], rboxes[50:99, 4] = 0, rng.uniform(-1e9, 1e9, 49)
    found = with_gradients(a, b, kind)
    for position in range(len(cpu.instruction_sets())):
        monkeypatch.setattr(host_geometry, "_INSTRUCTION_SET", position)
        assert all(map(torch.equal, with_gradients(a, b, kind), found))
        assert np.array_equal(losses(a, b, kind), found[0].detach())
    monkeypatch.setattr("obbtool.ops.loss.are_on_host", lambda *arrays: False)
    torch.testing.assert_close(found, with_gradients(a, b, kind), atol=1e-9, rtol=1e-9)


def test_where_sides_are_in_line_giou_has_the_mean_of_the_one_sided_gradients():
    a, b = np.array([[0.0, 0, 4, 2]]), np.array([[6.0, 0, 7, 5]])
    step = np.array([0, 1e-6, 0, 0])
    mean = (losses(a + step, b, "giou") - losses(a - step, b, "giou")) / 2e-6
    assert with_gradients(a, b, "giou")[1][0, 1].item() == pytest.approx(mean[0], abs=1e-6)


@pytest.mark.parametrize("angle", [0, 0.7])
def test_the_hull_of_quads_with_shared_and_collinear_corners(angle, rng):
    points = rng.integers(0, 3, (500, 8, 2)) @ [1, 1j] * np.exp(1j * angle)
    right = shapely.area(shapely.convex_hull(shapely.multipoints(points[..., None].view(float))))
    found = host_geometry.hull_areas(points.real, points.imag, (False, False))
    assert found.values == pytest.approx(right, abs=1e-12)


@pytest.mark.parametrize("kind", ["probiou", "gwd", "kld"])
def test_gaussian_losses_have_second_derivatives(kind, rng):
    a, b = (torch.tensor(scenes.rboxes(rng, 3, 20), requires_grad=True) for _ in "ab")
    assert torch.autograd.gradgradcheck(lambda a, b: losses(a, b, kind), (a, b))
    assert torch.autograd.gradgradcheck(lambda b: losses(a.detach(), b, kind), (b,))


@each_loss
def test_a_target_may_come_from_inference_mode_or_be_overwritten_before_backward(kind, rng):
    a, b = scenes.rboxes(rng, 5, 20), scenes.rboxes(rng, 5, 20)
    with torch.inference_mode():
        from_teacher = torch.tensor(b)
    leaf, reused = torch.tensor(a, requires_grad=True), torch.tensor(b)
    total = losses(leaf, from_teacher, kind).sum() + losses(leaf, reused, kind).sum()
    reused.zero_()
    (found,) = torch.autograd.grad(total, leaf, retain_graph=True)
    torch.testing.assert_close(found, 2 * with_gradients(a, b, kind)[1])
    with pytest.raises(RuntimeError, match="changed in place"):
        torch.autograd.grad(total, leaf, create_graph=True)


@each_loss
def test_boxes_may_be_columns_of_a_wider_tensor(kind, rng):
    a, b = scenes.rboxes(rng, 5, 20), scenes.rboxes(rng, 5, 20)
    outputs = torch.tensor(np.c_[a, a], requires_grad=True)
    losses(outputs[:, :5], np.asfortranarray(b), kind).sum().backward()
    assert torch.equal(outputs.grad[:, :5], with_gradients(a, b, kind)[1])
