"""Putting obbtool's operators into `mmcv.ops`, so that mmdet and mmrotate use them unchanged."""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import BuiltinImporter, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from obbtool.compat.mmcv import operators

_WORKER_PATH = str(Path(__file__).with_name("worker_path"))
_HISTORY_STATISTICS = ("min", "max", "current", "mean")


def install(*, force: bool = False) -> None:
    """Make mmdet and mmrotate run on mmcv-lite. Call this before you import them.

    It changes `mmcv.ops` in this process, and in the workers that it starts. It also lets
    `torch.load` read mmengine's checkpoints, without turning off `weights_only`. It needs torch,
    torchvision, and either mmcv-lite or mmcv.

    Parameters
    ----------
    force : bool, default False
        Replace the operators even if a compiled mmcv works. By default, nothing is then changed.
    """
    if not _has_compiled_kernels():
        sys.modules["mmcv._ext"] = _MissingKernels()
    elif not force:
        return
    _replace_operators(import_module("mmcv.ops"))
    if "mmengine" in sys.modules:  # mmcv 1 does not use it.
        _allow_checkpoints()
    if _WORKER_PATH not in sys.path:
        sys.path.insert(0, _WORKER_PATH)


class _MissingKernels(ModuleType):
    """Stands in for `mmcv._ext`, the compiled module that mmcv-lite lacks.

    `mmcv.ops` imports only if that module has every kernel. This one has any kernel that is asked
    for, as a function that raises an error. The operators that are replaced never call one.
    """

    def __init__(self) -> None:
        super().__init__("mmcv._ext")
        # mmengine asks for the loader, to learn whether it can import `mmcv.ops`.
        self.__spec__ = ModuleSpec(self.__name__, BuiltinImporter())
        self.get_compiler_version = self.get_compiling_cuda_version = lambda: "n/a"

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        operator = re.sub("_(forward|backward)$", "", name)

        def refuse(*arguments: object, **keywords: object) -> NoReturn:
            raise NotImplementedError(
                f"obbtool does not replace mmcv's operator {operator}. Choose a model that does "
                "not use it, or install a compiled mmcv."
            )

        return refuse


def _has_compiled_kernels() -> bool:
    """Whether mmcv's kernels load. They do not if they were built for another torch."""
    import_module("torch")  # The kernels link to its libraries.
    import_module("mmcv")
    try:
        return not isinstance(import_module("mmcv._ext"), _MissingKernels)
    except ImportError:
        return False


def _replace_operators(ops: Any) -> None:
    """Replace each operator in every OpenMMLab module that has already imported it.

    An operator is replaced by the function of the same name in `operators` or `layers`. mmcv's
    layers, such as `DeformConv2d`, are kept, and so are their configs and checkpoints.
    """
    from obbtool.compat.mmcv import layers

    replacements = {
        id(vars(ops)[name]): vars(module)[name]
        for module in (operators, layers)
        for name in ops.__all__
        if name in vars(module)
    }
    for module in [module for name, module in sys.modules.items() if name.startswith("mm")]:
        for name, value in vars(module).items():
            if id(value) in replacements:
                setattr(module, name, replacements[id(value)])
    # This is the only layer that does not call its operator by name.
    function = sys.modules["mmcv.ops.roi_align_rotated"].RoIAlignRotatedFunction
    function.apply = layers.roi_align_rotated


def _allow_checkpoints() -> None:
    """Let `torch.load` rebuild the training log that mmengine saves beside the weights.

    Since torch 2.6 it refuses any unlisted class, so `tools/test.py` and `--resume` would fail.
    """
    import torch
    from mmengine.logging import HistoryBuffer

    def get_statistic(owner: object, name: str) -> Any:
        """The log refers to its methods through `getattr`, which could reach any code."""
        if owner is not HistoryBuffer or name not in _HISTORY_STATISTICS:
            raise ValueError(f"the checkpoint asks for the attribute {name!r}, which is not safe.")
        return getattr(owner, name)

    # These are the functions that a pickle names. NumPy 2 moved them to another module.
    builders: list[Any] = [np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    allowed: list[Callable[..., Any] | tuple[Callable[..., Any], str]] = [
        HistoryBuffer,
        (get_statistic, "builtins.getattr"),
        np.ndarray,
        np.dtype,
        *(type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + "efd"),
        *(
            (builder, f"numpy.{core}.multiarray.{builder.__name__}")
            for builder in builders
            for core in ("core", "_core")
        ),
    ]
    torch.serialization.add_safe_globals(allowed)
