import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import obbtool
from obbtool.backends.portable import PortableBackend

import scenes

pytest.importorskip("triton")
KERNEL = re.compile(r"@kernel\ndef (\w+)")
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.slow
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
            asked, ptx = entry["question"] or {}, entry["ptx"]
            assert f".target sm_{architecture}" in ptx
            assert not entry["spilled"], (entry["kernel"], asked)
            assert {entry["signature"].get(name, "i64") for name in ("n", "m", "count")} == {"i64"}
            if asked.get("b_kind") == 4:  # Upright boxes must come out bit for bit.
                assert "fma." not in ptx
                assert entry["kernel"] == "aligned" or "div.full" not in ptx


def test_the_gpus_own_blocks_cover_every_pair(cuda, rng):
    from obbtool.backends.cuda.launch import Launcher

    cuda.launch.blocks = Launcher.blocks._replace(programs=3)
    boxes, scores = scenes.crowd(rng, 14, field=150)
    boxes[::23, 3] = 1e-3
    boxes = boxes.astype(np.float32)
    for a, b in (boxes[:11], boxes), (boxes, boxes[:3]):
        assert obbtool.iou(a, b, backend=cuda) == pytest.approx(obbtool.iou(a, b), abs=1e-4)
    kept = (obbtool.nms(boxes, scores, 0.3, backend=engine) for engine in (cuda, "cpu"))
    assert np.array_equal(*kept)


def test_work_across_many_programs(cuda, rng, device):
    cuda.launch.blocks = cuda.launch.blocks._replace(items=64, bins=2, tiles=16)
    boxes, scores = (torch.tensor(own, device=device) for own in scenes.crowd(rng, 61, field=300))
    labels = torch.arange(305, device=device) % 2 << 21  # Their keys are the same.
    kept = (obbtool.nms(boxes, scores, 0.3, labels=labels, backend=b) for b in (cuda, "cpu"))
    assert torch.equal(*kept)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_nothing_is_left_to_the_host(precision, cuda, rng, monkeypatch):
    monkeypatch.delattr(PortableBackend, "suppress")
    monkeypatch.delattr(PortableBackend, "_ask_host")
    a, b = (side.astype(precision) for side in scenes.awkward_pairs(rng, 101, 13))
    assert obbtool.iou(a, b, backend=cuda) == pytest.approx(obbtool.iou(a, b), abs=1e-4)
    boxes, scores = np.vstack([a, b]), rng.random(202)
    kept = (obbtool.nms(boxes, scores, 0.3, backend=engine) for engine in (cuda, "cpu"))
    assert np.array_equal(*kept)


@pytest.mark.parametrize("tensors", [False, True])
def test_a_pile_too_large_for_the_tiles_takes_the_portable_rounds(
    tensors, cuda, rng, device, monkeypatch
):
    from obbtool.backends.cuda import suppression

    monkeypatch.setattr(suppression, "ROOM", 1)
    monkeypatch.setattr(suppression, "TILES_A_BIN", 2)
    rounds, calls = PortableBackend.suppress, []
    monkeypatch.setattr(PortableBackend, "suppress", lambda *a: calls.append(1) or rounds(*a))
    boxes, scores = scenes.crowd(rng, 41, field=30)
    given = [torch.tensor(own, device=device) if tensors else own for own in (boxes, scores)]
    found = obbtool.nms(*given, 0.5, backend=cuda)
    assert found.tolist() == obbtool.nms(boxes, scores, 0.5).tolist()
    assert calls


@needs_a_gpu
@pytest.mark.parametrize("field", [30, 40_000], ids=["dense", "scattered"])
def test_offsets_past_two_to_the_31(field, rng):
    if torch.cuda.mem_get_info()[0] < 14e9:
        pytest.skip("needs 14 GB of GPU memory")
    boxes = scenes.rboxes(rng, 47_000, field).astype(np.float32)
    matrix = obbtool.iou(torch.tensor(boxes).cuda(), torch.tensor(boxes).cuda())
    assert matrix[-50:].cpu().numpy() == pytest.approx(obbtool.iou(boxes[-50:], boxes), abs=1e-4)


@needs_a_gpu
def test_a_pile_needs_no_matrix():
    pile = torch.tensor([9.0, 9, 8, 4, 1], device="cuda").repeat(300_000, 1)
    torch.cuda.reset_peak_memory_stats()
    assert obbtool.nms(pile, pile[:, 0], 0.5).tolist() == [0]
    assert torch.cuda.max_memory_allocated() < 4e9
