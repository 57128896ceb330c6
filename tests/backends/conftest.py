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
def _small_nms_reaches_the_kernels(monkeypatch):
    if HAS_GPU and find_spec("triton"):
        monkeypatch.setattr("obbtool.backends.cuda.backend.CudaBackend.min_nms_boxes", 0)


def without_float64():
    """What `torch:mlu` and `torch:mps` run, on the host."""
    whole = torch_device.on_torch(torch.device("cpu"))
    narrow = Device(whole.xp, whole.handle, has_float64=False, is_mlu=True)
    return PortableBackend(narrow, "torch, without float64", threads=2)


@pytest.fixture(
    params=["cpu", "cuda", "mlu-stub", "torch:cpu", "narrow", *["torch:cuda"] * HAS_GPU]
)
def each_backend(request):
    if request.param == "cuda":
        pytest.importorskip("triton")
    return without_float64() if request.param == "narrow" else get_backend(request.param)


@pytest.fixture
def narrow():
    return without_float64()


@pytest.fixture
def cuda():
    pytest.importorskip("triton")
    return get_backend("cuda")


@pytest.fixture
def device():
    """Where a test's tensors live."""
    return torch.device("cuda:0" if HAS_GPU else "cpu")
