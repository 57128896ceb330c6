import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import obbtool

import scenes

pytest.importorskip("triton")
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_groups_with_the_same_sort_key_do_not_suppress_each_other(cuda, rng, device):
    boxes, scores = (torch.tensor(array, device=device) for array in scenes.crowd(rng, 61))
    labels = torch.arange(305, device=device) % 2 << 21
    kept = (obbtool.nms(boxes, scores, 0.3, labels=labels, backend=b) for b in (cuda, "cpu"))
    assert torch.equal(*kept)


@pytest.mark.parametrize(("count", "is_launched"), [(64, False), (65, True)])
def test_nms_of_few_boxes_is_left_to_the_host(count, is_launched, cuda, rng, device):
    cuda.min_nms_boxes, cuda.launch = 65, Mock(wraps=cuda.launch, blocks=cuda.launch.blocks)
    boxes, scores = (torch.tensor(array[:count], device=device) for array in scenes.crowd(rng, 13))
    labels, table = torch.arange(count) % 2, obbtool.Detections.from_arrays(boxes, scores=scores)
    for call in (
        lambda **options: obbtool.nms(boxes, scores, 0.3, labels=labels, **options),
        lambda **options: obbtool.nms(boxes.half(), scores.bfloat16(), 0.3, **options),
        lambda **options: obbtool.multiclass_nms(boxes, scores[None], **options).rows,
        lambda **options: obbtool.suppress(table, **options).boxes,
    ):
        cuda.launch.reset_mock()
        assert call(backend=cuda).tolist() == call(backend="cpu").tolist()
        assert cuda.launch.called == is_launched


def test_verification_runs_the_nms_kernels(cuda, monkeypatch):
    from obbtool.backends.cuda.suppression import NmsResult
    from obbtool.workflows.backends import verify

    cuda.min_nms_boxes = 4096
    monkeypatch.setattr(NmsResult, "suppressors", lambda found, launch: found.rows.sort().values)
    assert "float32 rbox NMS" in verify(cuda, ["float32"]).faults


def test_a_matrix_works_with_tracing_vmap_and_autograd(cuda, rng, device):
    def iou(a, b):
        return obbtool.iou(a, b, check=False, backend="cuda")

    a, b, c = torch.tensor(scenes.rboxes(rng, 9), device=device).unflatten(0, (3, 3))
    expected = obbtool.iou(c, b, backend="cpu")
    with warnings.catch_warnings(action="ignore"):
        traced = (
            make_fx(iou)(a, b),
            make_fx(iou, pre_dispatch=True)(a, b),
            torch.jit.trace(iou, (a, b)),
        )
    for function in traced:
        torch.testing.assert_close(function(c, b), expected)
    torch.testing.assert_close(torch.vmap(iou, (0, None))(c[None], b)[0], expected)
    assert iou(a.clone().requires_grad_(), b).requires_grad
    assert iou(a.to("meta"), b.to("meta")).shape == (3, 3)
    with warnings.catch_warnings(action="ignore"), forward_ad.dual_level():
        dual = forward_ad.make_dual(a, c)
        with pytest.raises(RuntimeError, match="forward-mode"):
            iou(dual, b)


@pytest.mark.parametrize("others", [0, 3])
def test_a_matrix_refuses_a_bad_box_that_is_near_no_other(others, cuda, rng, device):
    good = torch.tensor(scenes.rboxes(rng, others), device=device)
    bad = torch.tensor([[0, 0, 0, 0, 0], [9e9, 0, 1, -1, 0]], device=device).double()
    for a, b, name in (good, bad, "b"), (bad, good, "a"):
        with pytest.raises(obbtool.ObbError, match=rf"{name}\[1\].*negative side"):
            obbtool.iou(a, b, backend=cuda)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_difficult_pairs_are_computed_without_the_host(precision, cuda, rng, monkeypatch):
    monkeypatch.delattr(cuda, "host")
    a, b = (side.astype(precision) for side in scenes.awkward_pairs(rng, 101, 13))
    assert obbtool.iou(a, b, backend=cuda) == pytest.approx(obbtool.iou(a, b), abs=1e-4)
    boxes, scores = np.vstack([a, b]), rng.random(202)
    kept = (obbtool.nms(boxes, scores, 0.3, backend=engine) for engine in (cuda, "cpu"))
    assert np.array_equal(*kept)


@pytest.mark.parametrize("tensors", [False, True])
def test_a_cluster_with_too_many_tiles_runs_on_the_host(tensors, cuda, rng, device, monkeypatch):
    from obbtool.backends.cuda import suppression

    monkeypatch.setattr(suppression, "MAX_TILES", 1)
    monkeypatch.setattr(suppression, "TILES_PER_BIN", 2)
    cuda.host = Mock(wraps=cuda.host, uses_tensors=False)
    monkeypatch.setattr(suppression, "decide", Mock(wraps=suppression.decide))
    boxes, scores = scenes.crowd(rng, 41, field=30)
    inputs = [torch.tensor(array, device=device) if tensors else array for array in (boxes, scores)]
    found = obbtool.nms(*inputs, 0.5, backend=cuda)
    assert found.tolist() == obbtool.nms(boxes, scores, 0.5).tolist()
    assert cuda.host.suppress.called
    assert suppression.decide.call_count == 1


@needs_a_gpu
@pytest.mark.parametrize("field", [30, 40_000], ids=["dense", "scattered"])
def test_a_matrix_can_have_more_than_two_to_the_31_elements(field, rng):
    if torch.cuda.mem_get_info()[0] < 14e9:
        pytest.skip("needs 14 GB of GPU memory")
    boxes = scenes.rboxes(rng, 47_000, field).astype(np.float32)
    matrix = obbtool.iou(torch.tensor(boxes).cuda(), torch.tensor(boxes).cuda())
    assert matrix[-50:].cpu().numpy() == pytest.approx(obbtool.iou(boxes[-50:], boxes), abs=1e-4)


@needs_a_gpu
def test_nms_of_a_dense_cluster_needs_little_memory():
    cluster = torch.tensor([9.0, 9, 8, 4, 1], device="cuda").repeat(300_000, 1)
    torch.cuda.reset_peak_memory_stats()
    assert obbtool.nms(cluster, cluster[:, 0], 0.5).tolist() == [0]
    assert torch.cuda.max_memory_allocated() < 4e9


@needs_a_gpu
def test_kernels_run_on_the_current_stream(rng):
    boxes, scores = (torch.tensor(array).float().cuda() for array in scenes.crowd(rng, 101))

    def results(boxes):
        return obbtool.iou(boxes, boxes, check=False), obbtool.nms(boxes, scores, 0.5)

    expected, late = results(boxes), torch.zeros_like(boxes)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # A kernel on another stream would meanwhile read zeros.
        torch.testing.assert_close(results(late.copy_(boxes)), expected, rtol=0, atol=0)


@needs_a_gpu
def test_an_unchecked_matrix_can_be_captured_in_a_graph(rng):
    first, second = (torch.tensor(side).float().cuda() for side in scenes.awkward_pairs(rng, 99, 4))
    expected = obbtool.iou(second, second, check=False)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = obbtool.iou(first, first, check=False)
    first.copy_(second)
    graph.replay()
    assert torch.equal(found, expected)


@needs_a_gpu
def test_a_matrix_larger_than_the_gpu_is_refused():
    boxes = torch.ones(10**6, 5, device="cuda")
    with pytest.raises(torch.OutOfMemoryError, match=r"needs 4,000\.0 GB.*iou_pairs"):
        obbtool.iou(boxes, boxes)
