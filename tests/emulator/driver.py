"""Run the `cuda` backend's compiled kernels on CPU tensors.

Triton compiles, specialises and launches them as it does on a GPU. Only the CUDA driver is
replaced. This cannot test the assembler, the exact bits of approximate division, streams, or speed.
"""

import ctypes
import hashlib
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

import torch
import triton
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver
from triton.compiler import CompiledKernel

from obbtool.backends.cuda.launch import Launcher

from emulator.translate import translate

HERE = Path(__file__).parent
BUILD = HERE.parent.parent / "build/emulator"
LIBRARY = "libemulator.so"
SHUFFLED, FIRST, LAST = range(3)
NO_OP_FUNCTIONS = """
    cuCtxGetDevice cuCtxGetLimit cuCtxSetCurrent cuCtxSetLimit cuDevicePrimaryCtxRetain cuInit
    cuFuncSetAttribute cuFuncSetCacheConfig cuModuleUnload cuStreamIsCapturing
"""
"""Triton links to these, but they do not have to do anything."""


class Schedule(NamedTuple):
    """The order in which the blocks of a launch run."""

    resident: int = 3
    """How many blocks may have started and not yet finished."""
    start_order: int = SHUFFLED
    favoured: int = SHUFFLED
    """Which resident block gets nine turns in ten, unless it is SHUFFLED."""
    stale_percent: int = 50
    """How often a volatile load sees an old value."""
    seed: int = 0


def build(name, source, *flags):
    """Build a shared library from C. It is cached for as long as no source changes."""
    texts = [source, *(path.read_text() for path in (HERE / "thread.h", HERE / "libcuda.cpp"))]
    path = BUILD / hashlib.sha256(repr([texts, flags]).encode()).hexdigest()[:16] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        command = ["g++", "-shared", "-fPIC", "-I", HERE, *flags, "-xc", "-", "-o", unfinished]
        subprocess.run(command, input=source, text=True, check=True)
        unfinished.replace(path)
    return path


def build_for_triton(name, source_path, folder, library_dirs, include_dirs, libraries):
    """Build Triton's launcher to open our library, even if torch has loaded the real driver."""
    source = Path(source_path).read_text().replace("libcuda.so.1", LIBRARY)
    includes = [f"-I{path}" for path in (*include_dirs, sysconfig.get_path("include"))]
    return build(f"{name}.so", source, *includes)


class Emulator(Launcher):
    """Only one can exist in a process, since it becomes Triton's driver."""

    def __init__(self, architecture):
        super().__init__()
        self.schedule, self.edit_ptx, self.loaded = Schedule(), lambda ptx: ptx, []
        no_ops = "".join(f"int {name}() {{ return 0; }}\n" for name in NO_OP_FUNCTIONS.split())
        flags = "-O2", f"-Wl,-soname,{LIBRARY}", "-I", driver.include_dirs[0]
        path = build(LIBRARY, no_ops, *flags, HERE / "libcuda.cpp")
        self.library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        triton.knobs.nvidia.libcuda_path = str(path.parent)
        triton.knobs.build.impl = build_for_triton
        triton.knobs.cache.dir = str(BUILD / "triton")
        triton.runtime.driver.set_active(_Driver(architecture))

        load = CompiledKernel._init_handles

        def translate_and_load(kernel):
            if kernel.module is None:
                source = translate(self.edit_ptx(kernel.asm["ptx"]))
                built = build("kernel.so", source, "-O0", "-w", "-fwrapv", "-ffp-contract=off")
                self.library.set_next_library(bytes(built))
                self.loaded.append(kernel)
            load(kernel)

        CompiledKernel._init_handles = translate_and_load

    def __call__(self, kernel, programs, *arguments, **options):
        tensors = filter(torch.is_tensor, tree_leaves(arguments))
        ends = [tensor.data_ptr() + offset for tensor in tensors for offset in (0, tensor.nbytes)]
        self.library.set_buffers((ctypes.c_uint64 * len(ends))(*ends), len(ends))
        self.library.set_schedule((ctypes.c_int * len(self.schedule))(*self.schedule))
        super().__call__(kernel, programs, *arguments, **options)


class _Driver(driver.CudaDriver):
    def __init__(self, architecture):
        self.utils, self.launcher_cls = driver.CudaUtils(), driver.CudaLauncher
        self.target = GPUTarget("cuda", architecture, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return self.target
