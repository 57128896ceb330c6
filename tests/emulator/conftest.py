"""`make gpu-emulate` runs these separately from the other tests, which set TRITON_INTERPRET."""

import os

import pytest
import torch
import triton

from obbtool.backends.cuda import launch
from obbtool.backends.cuda.backend import CudaBackend
from obbtool.backends.torch_device import wrap_torch_device

from emulator.driver import Emulator, Schedule


@pytest.fixture(scope="session")
def _emulator():
    return Emulator(architecture=int(os.environ.get("GPU_ARCHITECTURE", "90")))


@pytest.fixture
def emulator(_emulator, monkeypatch):
    """New tensors are filled with garbage, so that reading unwritten memory fails the test."""
    allocate = torch.Tensor.new_empty

    def allocate_garbage(*arguments, **options):
        tensor = allocate(*arguments, **options)
        tensor.untyped_storage().fill_(0xA5)
        return tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", allocate_garbage)
    _emulator.schedule = Schedule()
    return _emulator


@pytest.fixture
def cuda(emulator):
    backend = CudaBackend(wrap_torch_device(torch.device("cpu")), "an emulator", 1, emulator)
    backend.min_nms_boxes = 0
    return backend


@pytest.fixture
def clear_kernels(emulator):
    """Drop every kernel from memory, as in a new process. Also runs before and after the test."""

    def clear_kernels():
        for kernel in emulator.loaded:
            kernel.src.fn.device_caches.clear()
        emulator.loaded.clear()
        launch._compiled.clear()

    clear_kernels()
    with triton.knobs.cache.scope(), triton.knobs.runtime.scope():
        yield clear_kernels
    clear_kernels()
