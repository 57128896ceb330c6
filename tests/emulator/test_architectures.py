"""Every kernel compiles for real GPUs. `make gpu-compile` runs this, and needs no GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import obbtool

KERNEL = re.compile(r"@kernel\ndef (\w+)")


def test_every_kernel_compiles_for_ampere_and_hopper_without_spilling(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    compilers = {}
    for architecture in "80", "90":
        with Path(architecture).open("w") as output:
            command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), architecture]
            cache = {"TRITON_CACHE_DIR": str(tmp_path / f"cache-{architecture}")}
            compilers[architecture] = subprocess.Popen(
                command, stdout=output, env=environment | cache
            )
    assert [compiler.wait() for compiler in compilers.values()] == [0, 0]

    sources = (Path(obbtool.__file__).parent / "backends/cuda/kernels").glob("*.py")
    kernels = {name for path in sources for name in KERNEL.findall(path.read_text("utf-8"))}
    for architecture in compilers:
        compiled = list(map(json.loads, Path(architecture).read_text().splitlines()))
        assert {entry["kernel"] for entry in compiled} == kernels
        for entry in compiled:
            spec, ptx = entry["spec"] or {}, entry["ptx"]
            assert f".target sm_{architecture}" in ptx
            assert not entry["spilled"], (entry["kernel"], spec)
            # Without an annotation, an integer's type would depend on its value.
            int32_names = [name for name, kind in entry["signature"].items() if kind == "i32"]
            assert all(name.endswith(("width", "field_count")) for name in int32_names)
            if spec.get("b_kind") == 4:  # Axis-aligned results must be bit-exact.
                assert "fma." not in ptx
                assert entry["kernel"] == "aligned" or "div.full" not in ptx
