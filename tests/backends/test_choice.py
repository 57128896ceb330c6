"""Choosing a backend, how each describes itself, and the limits of the MLU."""

import json
import os
import subprocess
import sys
import types
from unittest.mock import Mock

import array_api_compat.torch
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import obbtool
from obbtool import backends
from obbtool.backends import cpu, portable

import scenes

LINE = scenes.jsonl({"score": 1, "rbox": [1, 1, 2, 2, 0]})
without_a_gpu = pytest.mark.skipif(
    torch.cuda.is_available(), reason="needs a machine without a GPU"
)


@pytest.fixture
def choice_by_name(monkeypatch):
    """Make `backend_for` return the name that it chose, with no cache from another test."""
    for name in "_backend_on", "unsupported_gpu_reason":
        monkeypatch.setattr(backends, name, getattr(backends, name).__wrapped__)
    monkeypatch.setattr(backends, "get_backend", lambda choice, threads=None: choice)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))


@pytest.mark.parametrize(("name", "announcements"), [("cpu", 0), ("mlu-stub", 1)])
def test_torch_is_never_imported_and_the_stub_is_announced_once(name, announcements):
    program = """
import sys, obbtool
from obbtool.cli import cli
from obbtool.compat import mmcv
boxes = [[9, 9, 4, 2, 0.3]] * 2
for mode in "iou", "probiou":
    obbtool.iou(boxes, boxes, mode=mode)
mmcv.nms_rotated(boxes, [1, 2], 0.5)
obbtool.loss(boxes, boxes, kind="giou"), obbtool.assign(boxes, boxes)
obbtool.multiclass_nms(boxes, [[1, 2]])
obbtool.pyramid_anchors(8, [8], [1])
[cli.get_command(None, name) for name in cli.list_commands(None)]
assert not {"torch", "triton"} & set(sys.modules)
"""
    environment = os.environ | {"OBBTOOL_BACKEND": name}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("no MLU is used") == done.stderr.count("\n") == announcements


def test_a_command_says_that_the_mlu_is_simulated(run):
    assert run("nms", "-", "--backend", "mlu-stub", stdin=LINE).stderr.count("no MLU is used") == 1


@without_a_gpu
def test_the_interpreter_is_announced_and_is_not_a_fallback(run, cuda, monkeypatch):
    assert "TRITON_INTERPRET is set" in run("nms", "-", "--backend", "cuda", stdin=LINE).stderr
    monkeypatch.delenv("TRITON_INTERPRET")
    result = run("nms", "-", "--backend", "cuda", stdin=LINE, status=1)
    assert "the cuda backend cannot run" in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    ("name", "missing", "remedy"),
    [
        ("cuda", "torch", r"pip install '.\[cuda\]'"),
        ("cuda", "triton", "OBBTOOL_BACKEND=torch:cuda"),
        ("torch:cpu", "torch", r"pip install '.\[torch\]'"),
        ("torch:mlu", "torch_mlu", "Install torch_mlu.*mlu-stub"),
        ("torch:meta", "nothing", "cannot compute on 'meta'"),
        ("torch:abacus", "nothing", "cannot compute on 'abacus'"),
        ("torch", "nothing", "unknown backend 'torch'.*'torch:cpu'"),
    ],
)
def test_a_backend_that_cannot_run_gives_the_remedy(name, missing, remedy, monkeypatch):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(obbtool.ObbError, match=remedy):
        backends.get_backend(name)


def test_torch_mlu_is_imported_if_it_is_there(save, monkeypatch, tmp_path):
    save("torch_mlu.py", "open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(backends.Unavailable):
        backends.get_backend("torch:mlu")
    del sys.modules["torch_mlu"]
    assert (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("device", "chosen"), [("cpu", None), ("cuda:1", "cuda:1"), ("mps:0", "torch:mps:0")]
)
def test_the_default_backend_follows_the_tensors_device(
    device, chosen, choice_by_name, monkeypatch
):
    monkeypatch.setattr(backends, "is_tensor", lambda array: hasattr(array, "device"))
    tensor = types.SimpleNamespace(device=torch.device(device))
    assert backends.backend_for(None, [], tensor) == chosen
    assert backends.backend_for("mlu-stub", tensor) == "mlu-stub"


def test_cpu_tensors_are_passed_to_the_core_without_a_copy(rng, monkeypatch):
    overlaps, seen = cpu.CpuBackend.overlaps, []

    def spy(self, a, *rest):
        seen.extend([a, overlaps(self, a, *rest)])
        return seen[-1]

    monkeypatch.setattr(cpu.CpuBackend, "overlaps", spy)
    boxes = torch.tensor(scenes.rboxes(rng, 9))
    matrix = obbtool.iou(boxes, boxes)
    assert [array.ctypes.data for array in seen] == [boxes.data_ptr(), matrix.data_ptr()]


def test_the_backends_command_lists_and_verifies_backends(run):
    found = json.loads(run("backends", "--json").stdout)
    assert list(found) == list(backends.BACKENDS)
    assert cpu.instruction_sets()[-1] in found["cpu"]["device"]
    assert found["torch:mlu"]["remedy"] in run("backends").stdout
    assert "Agrees with cpu" in run("backends", "mlu-stub", "--verify").stdout
    run("backends", "torch:mlu", "--verify", status=3)


def test_verification_notices_a_wrong_kernel(run, monkeypatch):
    original = portable.PortableBackend.run_pair_overlaps
    monkeypatch.setattr(
        portable.PortableBackend, "run_pair_overlaps", lambda *a: original(*a) * 0.999
    )
    assert (
        "DIFFERS in float32 hbox matrix"
        in run("backends", "torch:cpu", "--verify", status=3).stdout
    )


def run_operations(backend, rng):
    for kind in "hbox", "rbox", "star":
        boxes, scores = scenes.crowd(rng, 60, kind)
        for mode in "iou", "probiou":
            obbtool.iou(boxes, boxes, mode=mode, backend=backend)
            obbtool.iou(boxes, boxes, mode=mode, aligned=True, backend=backend)
            obbtool.iou_pairs(boxes, boxes, mode=mode, backend=backend)
        obbtool.multiclass_nms(boxes, [scores], nms_threshold=0.9, nms_eta=0.9, backend=backend)
    obbtool.pyramid_anchors(64, [8], [4], dtype="float64", backend=backend)


def test_only_operations_that_torch_mlu_supports_are_used(float32_only, rng):
    operations, dtypes = set(), set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            result = operation(*arguments, **keywords or {})
            operations.add(str(operation))
            dtypes.add(getattr(result, "dtype", None))
            return result

    with Recorder():
        run_operations(float32_only, rng)
        obbtool.round_decimals(torch.ones(3), 2)
        obbtool.decode_deltas(
            torch.ones(3, 5), torch.ones(3, 5), angle_range="le90", edge_swap=True
        )
    unsupported = "searchsorted", "bucketize", "hypot", "copysign", "signbit", "round.decimals"
    assert {"aten.sort.stable", "aten.nonzero.default", "aten.round.default"} <= operations
    assert not [name for name in operations if any(part in name for part in unsupported)]
    assert torch.float64 not in dtypes


def test_the_stub_computes_on_contiguous_float32_in_pieces(rng, monkeypatch):
    original, calls = portable.geometry.overlaps, []

    def spy(a, b, i, j, mode):
        values = original(a, b, i, j, mode)
        arrays = a.fields, b.fields, a.residues, values
        calls.append((len(i), all(x.dtype == np.float32 and x.flags.c_contiguous for x in arrays)))
        return values

    monkeypatch.setattr(portable.geometry, "overlaps", spy)
    run_operations("mlu-stub", rng)
    # More polygons than mluOpPolyNms takes at once.
    boxes, scores = scenes.crowd(rng, 2000, "quad", field=3000)
    assert np.array_equal(
        *(obbtool.nms(boxes, scores, 0.3, backend=b) for b in ("mlu-stub", "cpu"))
    )
    sizes, are_contiguous_float32 = zip(*calls, strict=True)
    assert all(are_contiguous_float32)
    assert max(sizes) < 10_000_000


def test_an_array_above_the_mlu_limit_is_refused(monkeypatch):
    monkeypatch.setattr("obbtool.ops.anchor_grid.fits_in_memory", lambda size: True)
    with pytest.raises(obbtool.ObbError, match=r"MLU's limit of 2\^31"):
        obbtool.pyramid_anchors(2**15, [1], [4], backend="mlu-stub")


@pytest.mark.parametrize(
    ("variable", "expected"), [("", "cuda:1"), ("cpu", "cuda:1"), ("torch:cuda", "torch:cuda:1")]
)
def test_the_environment_can_turn_off_triton_for_a_cuda_tensor(
    variable, expected, choice_by_name, monkeypatch
):
    class OnGpu(torch.Tensor):
        device = torch.device("cuda:1")

    monkeypatch.setenv("OBBTOOL_BACKEND", variable)
    assert backends.backend_for(None, torch.ones(1).as_subclass(OnGpu)) == expected


@pytest.mark.parametrize(
    ("version", "cause"), [("3.2.0", "3.2.0 is too old"), ("3.10.0", "Failed to find C compiler")]
)
def test_a_triton_that_cannot_run_gives_the_remedy(version, cause, monkeypatch):
    triton = Mock(__version__=version, **{"knobs.runtime.interpret": False})
    triton.runtime.driver.active.get_current_target.side_effect = RuntimeError(f"{cause}.\nMore.")
    monkeypatch.setitem(sys.modules, "triton", triton)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("obbtool.backends.cuda.unsupported_gpu_reason", lambda device: None)
    with pytest.raises(obbtool.ObbError, match=f"{cause}.*OBBTOOL_BACKEND=torch:cuda"):
        backends.get_backend("cuda:0")


@pytest.mark.parametrize(
    ("hip", "capability", "cause"),
    [("6.4", (9, 4), "built for ROCm"), (None, (6, 1), "need compute capability 7.0.* has 6.1")],
)
def test_an_unsupported_gpu_uses_the_torch_backend(
    hip, capability, cause, cuda, choice_by_name, monkeypatch
):
    class OnGpu(torch.Tensor):
        device = torch.device("cuda:0")

    monkeypatch.setattr(
        "obbtool.backends.cuda.unsupported_gpu_reason", backends.unsupported_gpu_reason
    )
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    with pytest.raises(backends.Unavailable, match=f"{cause}. Use the torch:cuda:0 backend"):
        obbtool.backends.cuda.create(threads=1, device="0")
    assert backends.backend_for(None, torch.ones(1).as_subclass(OnGpu)) == "torch:cuda:0"


@pytest.fixture
def fail_to_allocate(monkeypatch):
    """Make every new tensor of two dimensions fail with this error."""

    def fail_with(error):
        def failing(function):
            def allocate(*arguments, **options):
                if isinstance(shape := arguments[-1], tuple) and len(shape) == 2:
                    raise error
                return function(*arguments, **options)

            return allocate

        for owner, name in (array_api_compat.torch, "empty"), (torch.Tensor, "new_empty"):
            monkeypatch.setattr(owner, name, failing(getattr(owner, name)))

    return fail_with


@pytest.mark.parametrize("name", ["cuda", "torch:cpu"])
def test_gpu_out_of_memory_is_both_a_torch_error_and_an_obb_error(name, cuda, fail_to_allocate):
    fail_to_allocate(torch.OutOfMemoryError("CUDA out of memory"))
    boxes = torch.ones(10_000, 5)
    for kind in torch.OutOfMemoryError, obbtool.ObbError:
        with pytest.raises(kind, match=r"needs 0\.4 GB.*iou_pairs"):
            obbtool.iou(boxes, boxes, backend=name)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("illegal memory access")]
)
def test_other_gpu_errors_are_raised_unchanged(error, cuda, fail_to_allocate):
    fail_to_allocate(error)
    boxes = torch.ones(30, 5)
    for call in (
        lambda: obbtool.iou(boxes, boxes, backend="cuda"),
        lambda: obbtool.nms(boxes, boxes[:, 0], 0.5, backend="cuda"),
    ):
        with pytest.raises(RuntimeError) as raised:
            call()
        assert raised.value is error


def test_a_matrix_too_large_for_the_host_is_refused_though_a_gpu_computes_it(cuda):
    boxes = torch.ones(10**6, 5)
    with pytest.raises(obbtool.ObbError, match="iou_pairs"):
        obbtool.iou(boxes, boxes, backend="cuda")


def test_torchs_failure_to_allocate_on_the_host_is_a_memory_error():
    with pytest.raises(MemoryError):
        backends.get_backend("torch:cpu").empty((2**30, 2**30), "float32")


def test_a_command_says_that_the_gpu_is_full(run, cuda, fail_to_allocate):
    fail_to_allocate(torch.OutOfMemoryError("CUDA out of memory"))
    result = run("nms", "-", "--backend", "cuda", stdin=LINE, status=1)
    assert "does not fit in the GPU's free memory" in result.stderr


def test_integer_boxes_become_float32_on_mps():
    class OnMps(torch.Tensor):
        is_mps = True

    boxes = torch.tensor([[0, 0, 4, 2]]).as_subclass(OnMps)
    assert obbtool.area(boxes).dtype == torch.float32
    assert obbtool.iou(boxes, [[0, 0, 2, 2.0]]).dtype == torch.float32


def test_a_table_takes_columns_that_numpy_cannot_read_in_place():
    class OnGpu(torch.Tensor):
        def __array__(self, *arguments, **options):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    column, boxes = (
        tensor.as_subclass(OnGpu) for tensor in (torch.tensor([1, 0]), torch.ones(2, 5))
    )
    names = ["scores", "labels", "images", "difficult"]
    table = obbtool.Detections.from_arrays(boxes, **dict.fromkeys(names, column))
    assert [getattr(table, name).tolist() for name in names] == [[1, 0]] * 4
