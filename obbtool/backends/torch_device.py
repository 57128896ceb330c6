"""The `torch:DEVICE` backends: the portable code on any torch device."""

from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

from obbtool.backends import Backend, Unavailable
from obbtool.backends.portable import PortableBackend
from obbtool.backends.portable.device import Device
from obbtool.core.optional import install_advice

_WITHOUT_FLOAT64 = ("mps", "mlu", "npu")
"""These devices refuse float64, or silently compute it as float32."""
_PLUGINS = {"mlu": "torch_mlu", "npu": "torch_npu"}
_BATCHES = {"cpu": 1 << 16}
_ACCELERATOR_BATCH = 1 << 20


def create(threads: int, device: str) -> Backend:
    name = f"torch:{device}"
    torch = import_torch(name, extra="torch")
    kind = device.partition(":")[0]
    if plugin := _PLUGINS.get(kind):
        with suppress(ModuleNotFoundError):
            import_module(plugin)  # It registers the device.
    try:
        handle = torch.empty(1, device=device).device
        _check_device(torch, handle)
    except (RuntimeError, AssertionError, ImportError):  # torch has no single error for this.
        remedy = f"Install {plugin} and its driver" if plugin else "Install a build that has it"
        alternative = ", or simulate it with mlu-stub" if kind == "mlu" else ""
        raise Unavailable(
            name, f"torch {torch.__version__} cannot compute on {device!r}", remedy + alternative
        ) from None
    return PortableBackend(
        wrap_torch_device(handle), f"{handle}, torch {torch.__version__}", threads
    )


@cache  # It waits for the device, and a backend is made for every call.
def _check_device(torch: Any, handle: Any) -> None:
    torch.ones(1, device=handle).item()


def import_torch(backend: str, extra: str) -> Any:
    try:
        return import_module("torch")
    except ModuleNotFoundError:
        remedy = install_advice("torch", extra).removesuffix(".")
        raise Unavailable(backend, "torch is not installed", remedy) from None


def wrap_torch_device(handle: Any, batch: int | None = None) -> Device:
    return Device(
        import_module("array_api_compat.torch"),
        handle,
        has_float64=handle.type not in _WITHOUT_FLOAT64,
        is_mlu=handle.type == "mlu",
        batch=batch or _BATCHES.get(handle.type, _ACCELERATOR_BATCH),
    )
