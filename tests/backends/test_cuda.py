import json
import os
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
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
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

    from obbtool.backends.cuda import kernels

    public = {
        n
        for n, k in vars(kernels).items()
        if hasattr(k, "fn") and k.fn.__module__ == kernels.__name__
    }
    for architecture in compilers:
        compiled = list(map(json.loads, Path(architecture).read_text().splitlines()))
        assert {entry["kernel"] for entry in compiled} == public - {"_lanes"}
        for entry in compiled:
            assert entry["cubin"]
            assert f".target sm_{architecture}" in entry["ptx"]
            assert {entry["signature"].get(name, "i64") for name in ("n", "m", "count")} == {"i64"}
            if entry["form"] == 0:  # Upright boxes must come out bit for bit.
                assert not any(name in entry["ptx"] for name in ("fma.", "div.full", "div.approx"))


@pytest.mark.parametrize(("field", "is_binned"), [(3000, True), (100, False)])
def test_only_scattered_boxes_are_binned(field, is_binned, cuda, rng, monkeypatch):
    from obbtool.backends.cuda import launch

    binned, calls = PortableBackend.run_matrix, []
    monkeypatch.setattr(launch, "WORTH_BINNING", 1)
    monkeypatch.setattr(PortableBackend, "run_matrix", lambda *a: calls.append(1) or binned(*a))
    a, b = scenes.rboxes(rng, 211, field), scenes.rboxes(rng, 307, field)
    assert obbtool.iou(a, b, backend=cuda) == pytest.approx(obbtool.iou(a, b), abs=1e-9)
    assert bool(calls) == is_binned


def test_the_gpus_own_blocks_cover_every_pair(cuda, rng):
    from obbtool.backends.cuda.launch import GPU

    cuda._blocks = GPU
    boxes, scores = scenes.crowd(rng, 14, field=150)
    found = obbtool.iou(boxes[:37], boxes, backend=cuda)
    assert found == pytest.approx(obbtool.iou(boxes[:37], boxes), abs=1e-9)
    assert np.array_equal(
        obbtool.nms(boxes, scores, 0.3, backend=cuda), obbtool.nms(boxes, scores, 0.3)
    )


def test_plain_suppression_stays_on_the_device(cuda, rng, monkeypatch):
    monkeypatch.delattr(PortableBackend, "run_greedy")
    boxes, scores = scenes.crowd(rng, 100)
    assert np.array_equal(
        obbtool.nms(boxes, scores, 0.3, backend=cuda), obbtool.nms(boxes, scores, 0.3)
    )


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
