import os
from importlib.util import find_spec

import pytest
import torch

from obbtool.backends import get_backend, torch_device
from obbtool.backends.portable import PortableBackend
from obbtool.backends.portable.device import Device

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when a kernel is defined.


@pytest.fixture(autouse=True)
def _faster_interpreter(monkeypatch):
    """Call the kernels' helper functions directly in Triton's interpreter.

    The interpreter patches all of `triton.language` when a kernel starts, and again on every call
    of a helper. Our helpers use the same modules as our kernels, so the first time is enough.
    """
    if HAS_GPU or not find_spec("triton"):
        return
    from triton.runtime.interpreter import InterpretedFunction

    patch_and_call = InterpretedFunction.__call__

    def call(helper, *arguments, **options):
        if helper.fn.__module__.startswith("obbtool."):
            return helper.rewrite()(*arguments, **options)
        return patch_and_call(helper, *arguments, **options)

    monkeypatch.setattr(InterpretedFunction, "__call__", call)


@pytest.fixture(autouse=True)
def _use_kernels_for_small_nms(monkeypatch):
    if HAS_GPU and find_spec("triton"):
        monkeypatch.setattr("obbtool.backends.cuda.backend.CudaBackend.min_nms_boxes", 0)


def make_float32_backend():
    """The code that `torch:mlu` and `torch:mps` run, but on the CPU."""
    device = torch_device.wrap_torch_device(torch.device("cpu"))
    float32_device = Device(device.xp, device.handle, has_float64=False, is_mlu=True)
    return PortableBackend(float32_device, "torch, without float64", threads=2)


@pytest.fixture(
    params=["cpu", "cuda", "mlu-stub", "torch:cpu", "float32-only", *["torch:cuda"] * HAS_GPU]
)
def each_backend(request):
    if request.param == "cuda":
        pytest.importorskip("triton")
    return make_float32_backend() if request.param == "float32-only" else get_backend(request.param)


@pytest.fixture
def float32_only():
    return make_float32_backend()


@pytest.fixture
def cuda():
    pytest.importorskip("triton")
    return get_backend("cuda")


@pytest.fixture
def device():
    """The device for a test's tensors."""
    return torch.device("cuda:0" if HAS_GPU else "cpu")
