"""The `cuda` backend: Triton kernels on an NVIDIA GPU, or in Triton's interpreter on request."""

from functools import cache
from importlib import import_module
from typing import Any

from obbtool.backends import Backend, Unavailable, unsupported_gpu_reason
from obbtool.backends.torch_device import import_torch, wrap_torch_device
from obbtool.core import progress
from obbtool.core.optional import install_advice

_BATCH = 1 << 22
_OLDEST_TRITON = (3, 6)
_WITHOUT_TRITON = "To run without Triton, set OBBTOOL_BACKEND=torch:cuda, or choose that backend"


def create(threads: int, device: str | None = None) -> Backend:
    name = "cuda" if device is None else f"cuda:{device}"
    torch = import_torch(name, extra="cuda")
    triton = _import_triton(name)
    if interpreted := bool(triton.knobs.runtime.interpret):
        progress.announce(
            "cuda: TRITON_INTERPRET is set, so the kernels run slowly on the host. No GPU is used."
        )
        handle, title = torch.device("cpu"), "Triton's interpreter; no GPU is used"
    else:
        handle = _find_gpu(name, torch, device)
        title = _start_driver(name, torch, triton, handle)

    # Imported late, since Triton decides whether to interpret a kernel when it is defined.
    from obbtool.backends.cuda.backend import CudaBackend
    from obbtool.backends.cuda.launch import Interpreter, Launcher

    description = f"{title}, Triton {triton.__version__}"
    if interpreted:
        return CudaBackend(wrap_torch_device(handle), description, threads, Interpreter())
    return CudaBackend(
        wrap_torch_device(handle, _BATCH), description, threads, Launcher(handle.index)
    )


def _import_triton(name: str) -> Any:
    remedy = f"{install_advice('triton')} {_WITHOUT_TRITON}"
    try:
        triton = import_module("triton")
    except ImportError:
        raise Unavailable(name, "Triton is not installed", remedy) from None
    if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST_TRITON:
        raise Unavailable(name, f"Triton {triton.__version__} is too old", remedy)
    return triton


def _find_gpu(name: str, torch: Any, device: str | None) -> Any:
    if not torch.cuda.is_available():
        if torch.version.cuda:
            cause, remedy = "torch finds no GPU", "Check the driver with nvidia-smi"
        else:
            cause, remedy = (
                f"torch {torch.__version__} has no CUDA",
                "Install a CUDA build of torch",
            )
        raise Unavailable(name, cause, f"{remedy}, or use the cpu backend")
    if (index := int(device or torch.cuda.current_device())) >= torch.cuda.device_count():
        last = torch.cuda.device_count() - 1
        raise Unavailable(name, f"the last GPU is cuda:{last}", "Choose a GPU that exists")
    if reason := unsupported_gpu_reason(handle := torch.device("cuda", index)):
        raise Unavailable(name, reason, f"Use the torch:cuda:{index} backend")
    return handle


@cache
def _start_driver(name: str, torch: Any, triton: Any, handle: Any) -> str:
    """Start Triton's driver, which compiles some C code. Returns the name of the GPU."""
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # Triton passes on whatever its compiler or linker raised.
        first_line = str(error).partition("\n")[0].rstrip(".")
        cause = f"Triton cannot start ({first_line})"
        remedy = f"It needs a C compiler and Python's headers. {_WITHOUT_TRITON}"
        raise Unavailable(name, cause, remedy) from None
    return str(torch.cuda.get_device_name(handle))
