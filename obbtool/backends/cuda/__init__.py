"""`cuda`: Triton kernels on an NVIDIA GPU, or in Triton's interpreter where that is asked for."""

from importlib import import_module

from obbtool import progress
from obbtool.backends import Backend, Unavailable
from obbtool.backends.torch_device import import_torch, on_torch

_BATCH = 1 << 22


def create(threads: int, device: str | None = None) -> Backend:
    name = "cuda" if device is None else f"cuda:{device}"
    torch = import_torch(name, extra="cuda")
    try:
        triton = import_module("triton")
    except ModuleNotFoundError:
        remedy = "Run `pip install '.[cuda]'` in obbtool's clone, or use torch:cuda"
        raise Unavailable(name, "Triton is not installed", remedy) from None

    if interpreted := bool(triton.knobs.runtime.interpret):
        progress.announce(
            "cuda: TRITON_INTERPRET is set, so the kernels run slowly on the host. No GPU is used."
        )
        handle, title = torch.device("cpu"), "Triton's interpreter; no GPU is used"
    elif not torch.cuda.is_available():
        if torch.version.cuda:
            cause, remedy = "torch finds no GPU", "Check the driver with nvidia-smi"
        else:
            cause, remedy = (
                f"torch {torch.__version__} has no CUDA",
                "Install a CUDA build of torch",
            )
        raise Unavailable(name, cause, f"{remedy}, or use the cpu backend")
    elif (index := int(device or torch.cuda.current_device())) >= torch.cuda.device_count():
        raise Unavailable(
            name, f"GPUs end at cuda:{torch.cuda.device_count() - 1}", "Name one of them"
        )
    else:
        handle, title = torch.device("cuda", index), torch.cuda.get_device_name(index)

    # Imported late, since Triton decides whether to interpret a kernel when it is defined.
    from obbtool.backends.cuda.launch import GPU, INTERPRETER, CudaBackend

    description = f"{title}, Triton {triton.__version__}"
    blocks = INTERPRETER if interpreted else GPU
    return CudaBackend(
        on_torch(handle, None if interpreted else _BATCH), description, threads, blocks
    )
