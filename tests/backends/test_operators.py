"""The torch operators, under torch's compiler, exporter, tracer and `vmap`."""

import io
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

import obbtool

import scenes

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning")


class FunctionModule(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, a, b):
        return self.function(a, b)


@pytest.fixture
def boxes(rng, device):
    def boxes(*shape, kind="rbox"):
        array = scenes.boxes(rng, int(np.prod(shape)), kind.replace("box3d", "rbox"), 40)
        if kind == "box3d":
            array = np.insert(array, [2, 4], rng.uniform(5, 20, (len(array), 2)), axis=1)
        return torch.tensor(array.reshape(*shape, -1), device=device)

    return boxes


CALLS = {
    "matrix": obbtool.iou,
    "aligned": partial(obbtool.iou, aligned=True, mode="ios"),
    "probiou": partial(obbtool.iou, mode="probiou"),
    "assign": obbtool.assign,
    "points": lambda a, b, **kind: obbtool.points_in_boxes(a[..., :2], b, **kind),
    "degrees": partial(obbtool.iou, angle="deg-ccw"),
    "weighted loss": lambda a, b, **kind: obbtool.loss(
        a, b, weight=b[..., 0] > 20, reduction="none", angle="rad-ccw", **kind
    ),
} | {
    f"{kind} loss": partial(obbtool.loss, kind=kind, reduction="none")
    for kind in ("iou", "giou", "diou", "probiou", "gwd", "kld")
}
each_call = pytest.mark.parametrize("name", CALLS)


def with_gradients(function, a, b):
    a, b = a.clone().requires_grad_(), b.clone().requires_grad_()
    result = function(a, b)
    if not result.is_floating_point():
        return [result]
    return [result, *torch.autograd.grad(result.nansum(), (a, b))]


def assert_same(found, expected, a, b):
    torch.testing.assert_close(
        *(with_gradients(function, a, b) for function in (found, expected)), equal_nan=True
    )


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "rbox") for name in CALLS),
        *((name, kind) for name in ("matrix", "giou loss", "points") for kind in ("quad", "box3d")),
    ],
)
def test_a_call_compiles_as_one_graph_for_any_size(name, kind, boxes):
    torch.compiler.reset()
    call = partial(CALLS[name], box=kind)
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same(compiled, call, boxes(2, 6, kind=kind), boxes(6, kind=kind))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(compiled, call, boxes(3, 9, kind=kind), boxes(9, kind=kind))


@pytest.mark.parametrize("mode", ["iou", "probiou"])
def test_under_the_compiler_a_bad_box_gives_nan(mode, boxes):
    torch.compiler.reset()
    a, b, call = boxes(4), boxes(3), partial(obbtool.iou, mode=mode)
    a[2, 2] = -1
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    assert compiled(a, b).isnan().all(1).tolist() == [False, False, True, False]
    assert_same(compiled, partial(call, check=False), a, b)


def test_the_first_call_of_a_process_may_be_a_compiled_one():
    program = """
import torch, obbtool
def step(a):
    return obbtool.loss(a, a + 1) + obbtool.iou(a, a).sum() + obbtool.nms(a, a[:, 0], 0.5).sum()
print(round(torch.compile(step, fullgraph=True, backend="aot_eager")(torch.ones(2, 5)).item()))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "5\n", done.stderr


@each_call
def test_an_exported_call_takes_other_sizes_and_has_gradients(name, boxes):
    count = torch.export.Dim("count")
    program = torch.export.export(
        FunctionModule(CALLS[name]), (boxes(6), boxes(6)), dynamic_shapes=({0: count}, {0: count})
    )
    torch.export.save(program, saved := io.BytesIO())
    assert_same(torch.export.load(saved).module(), CALLS[name], boxes(9), boxes(9))


@each_call
def test_vmap_equals_a_batch(name, boxes):
    mapped = torch.vmap(CALLS[name], in_dims=(1, None))
    assert_same(lambda a, b: mapped(a.transpose(0, 1), b), CALLS[name], boxes(3, 6), boxes(6))


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: obbtool.decode_deltas(a, b / 50, target_stds=[0.1] * 5, angle_range="le90"),
        lambda a, b: obbtool.convert(a, "quad") + obbtool.area(b)[:, None],
        lambda a, b: obbtool.decode_deltas(a, b / 50, angle="deg-cw"),
        lambda a, b: obbtool.convert(a + b, "rbox", angle_range="le90", angle="deg-cw"),
        lambda a, b: obbtool.loss(a, b, weight=0.5),
    ],
    ids=["decoding", "geometry", "decoding degrees", "converting degrees", "one weight"],
)
def test_the_steps_before_a_loss_compile_too(call, boxes):
    torch.compiler.reset()
    assert_same(torch.compile(call, fullgraph=True, backend="aot_eager"), call, boxes(6), boxes(6))


def test_unchecked_decoding_passes_nan_on(boxes):
    deltas = torch.zeros_like(anchors := boxes(3))
    deltas[1, 0] = torch.nan
    decoded = obbtool.decode_deltas(anchors, deltas, check=False)
    assert decoded.isnan().any(1).tolist() == [False, True, False]


def test_a_forward_mode_derivative_raises_an_error(boxes):
    with pytest.raises(RuntimeError, match="forward-mode"):
        torch.func.jvp(obbtool.loss, (boxes(3), boxes(3)), (boxes(3), boxes(3)))


def test_a_checked_call_raises_under_vmap(boxes):
    a = boxes(3, 4)
    a[1, 2, 0] = torch.nan
    with pytest.raises(obbtool.ObbError, match=r"a\[1, 2\]"):
        torch.vmap(obbtool.iou)(a, a)


def multiclass(boxes, scores, **options):
    return tuple(
        obbtool.multiclass_nms(boxes[None], torch.stack([scores, 1 - scores])[None], **options)
    )


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "capture",
    [
        lambda module, example: torch.export.export(module, example).module(),
        lambda module, example: torch.compile(
            module, fullgraph=True, dynamic=True, backend="aot_eager"
        ),
        torch.jit.trace,
    ],
    ids=["export", "compile", "trace"],
)
@pytest.mark.parametrize(
    "call",
    [
        lambda boxes, scores: obbtool.nms(boxes, scores, 0.3, labels=(scores > 0.5).long()),
        partial(obbtool.nms, iou_threshold=0.1, method="fast", angle="deg-cw"),
        multiclass,
        partial(multiclass, angle="deg-cw"),
        partial(multiclass, padded=True, keep_top_k=5),
        lambda boxes, scores: obbtool.iou(boxes, boxes[:3]),
    ],
    ids=["nms", "fast", "multiclass", "degrees", "padded", "iou"],
)
def test_a_captured_call_recomputes_its_result_for_new_input(call, capture, boxes, rng, device):
    torch.compiler.reset()
    first, second = ((boxes(20), torch.tensor(rng.random(20), device=device)) for _ in range(2))
    captured = capture(FunctionModule(call), first)
    torch.testing.assert_close(captured(*first), call(*first))
    torch.testing.assert_close(captured(*second), call(*second))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_call_that_the_tracer_would_freeze_is_refused(boxes):
    with pytest.raises(obbtool.ObbError, match="freeze"):
        torch.jit.trace(lambda a: obbtool.match(a, a).iou, boxes(4))


def test_the_operators_pass_opcheck(boxes):
    a, b, ops = boxes(2, 4).requires_grad_(), boxes(2, 4, kind="quad"), torch.ops.obbtool
    obbtool.iou(a, b), obbtool.nms(b[0], b[0, :, 0], 0.5)
    for operator, arguments in [
        (ops.matrices, (a, b, "iou", None)),
        (ops.aligned, (a[0].detach().requires_grad_(), b[0], "iou", None, True, False)),
        (ops.nms, (b[0], b[0, :, 0], None, 0.5, None, "iou", None)),
        (
            ops.multiclass_nms,
            (b, b.mT.contiguous(), None, 0.0, -1, 3, 0.3, True, 1.0, -1, False, None),
        ),
    ]:
        checks = "test_schema", "test_autograd_registration", "test_faketensor"
        outcome = torch.library.opcheck(operator.default, arguments, test_utils=checks)
        assert set(outcome.values()) == {"SUCCESS"}


def test_nms_survives_a_break_in_the_graph(boxes):
    torch.compiler.reset()
    found = boxes(20)
    for call in (
        (lambda tensor: obbtool.nms(tensor, tensor[:, 0], 0.3)),
        (lambda tensor: multiclass(tensor, tensor[:, 0])),
    ):
        torch.testing.assert_close(torch.compile(call, backend="aot_eager")(found), call(found))


@pytest.mark.parametrize(("loss", "kind"), [("iou", "rbox"), ("giou", "rbox"), ("kld", "quad")])
def test_a_loss_of_selected_boxes_compiles(loss, kind, boxes):
    def call(a, b):
        chosen = torch.nonzero(b[:, 0] > 20)[:, 0]
        return obbtool.loss(a[chosen], b[chosen], kind=loss)

    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    assert_same(compiled, call, boxes(9, kind=kind), boxes(9, kind=kind))


def test_an_axis_of_corners_compiles_for_any_size(boxes):
    torch.compiler.reset()
    compiled = torch.compile(obbtool.iou, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same(compiled, obbtool.iou, boxes(6, kind="quad").reshape(6, 4, 2), boxes(7))


def test_gradients_of_transposed_boxes_have_the_promised_strides(boxes):
    a, b = boxes(6).T.contiguous().T, boxes(4)
    values = obbtool.iou(a, b)
    found = torch.ops.obbtool.matrices_backward(a, b, values, values, "iou", None, True, True)
    assert found[0].is_contiguous()


def test_tensors_that_numpy_cannot_read_in_place_are_accepted(device):
    boxes = torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 4, 2, 0], [8, 8, 4, 2, 0]], device=device)
    scores = torch.tensor([1.0, 2, 4], device=device)
    negated_lazily = torch.complex(boxes, -boxes).conj().imag
    assert torch.equal(obbtool.iou(negated_lazily, boxes), obbtool.iou(boxes, boxes))
    for given in negated_lazily, boxes.to(torch.float8_e4m3fn):
        assert obbtool.nms(given, scores, 0.5).tolist() == [2, 1]


def test_fast_nms_and_degrees_work_on_every_backend(each_backend, device):
    """Each box overlaps only its neighbours. The third is suppressed by a box that was dropped."""
    boxes = torch.tensor([[0.0, y, 10, 1, 90] for y in (0, 3, 6)], device=device)
    scores = torch.tensor([0.9, 0.8, 0.7], device=device)
    options = {"angle": "deg-cw", "backend": each_backend}
    assert obbtool.nms(boxes, scores, 0.5, **options).tolist() == [0, 2]
    assert obbtool.nms(boxes, scores, 0.5, method="fast", **options).tolist() == [0]
    rows = obbtool.multiclass_nms(boxes, scores[None], nms_threshold=0.5, **options).rows
    assert torch.equal(rows[:, 2:], boxes[::2])
