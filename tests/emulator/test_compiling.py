"""Which kernels are compiled, and when."""

import json

import numpy as np
import pytest
import torch
import triton

import obbtool
from obbtool.backends.cuda.kernels.common import overlap_spec
from obbtool.backends.portable import shapes
from obbtool.core import progress

import scenes

NMS = ["make_keys", "fill_bins", "find_tiles", "find_conflicts", "recompute_conflicts", "decide"]
EVERY_CALL = [
    "prepare",
    "matrix",
    "flag_invalid",
    "aligned",
    "flag_invalid",
    *NMS,
    "bin_intersections",
    "pair_overlaps",
]


def names(emulator):
    return sorted(kernel.name for kernel in emulator.loaded)


def call_everything(a, b, scores, labels, cuda):
    found, expected = (
        [
            obbtool.iou(a, b, backend=backend),
            obbtool.iou(a, b, aligned=True, backend=backend),
            obbtool.nms(a, scores, 0.3, labels=labels, backend=backend),
            obbtool.iou_pairs(a, b, min_iou=0.01, backend=backend).iou,
        ]
        for backend in (cuda, "cpu")
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


def test_slices_of_rboxes_share_their_kernels_at_any_row_and_size(
    cuda, emulator, clear_kernels, rng
):
    boxes, scores = (torch.tensor(array).float() for array in scenes.crowd(rng, 13, field=60))
    labels = torch.arange(65) % 2
    for i, j, count in (0, 0, 32), (1, 0, 1), (0, 1, 16), (3, 2, 33):
        rows = slice(i, i + count)
        call_everything(boxes[rows], boxes[j : j + count], scores[rows], labels[rows], cuda)
    assert names(emulator) == sorted(EVERY_CALL)


def test_polygons_of_any_corner_count_share_their_kernels(cuda, emulator, clear_kernels, rng):
    def polygons(corners):
        circle = np.exp(2j * np.pi * np.arange(corners) / corners) / 2
        rboxes = rng.uniform([0, 0, 30, 30, 0], [40, 40, 60, 60, 3], (9, 5))
        return torch.tensor(scenes.map_onto_rboxes(rboxes, circle)).float()

    for a_corners, b_corners in (5, 5), (6, 6), (7, 8), (8, 5), (16, 23):
        a, b = polygons(a_corners), polygons(b_corners)
        call_everything(a, b, a[:, 0], torch.arange(9) % 2, cuda)
    assert names(emulator) == sorted(EVERY_CALL)


@pytest.mark.parametrize("convert", [torch.tensor, np.asarray])
def test_the_slow_path_is_compiled_once_an_rbox_needs_it(convert, cuda, emulator, clear_kernels):
    thick, thin = (convert(np.float32([[9, 9, 100, height, 1]])) for height in (50, 0.01))
    assert obbtool.iou(thick, thick, backend=cuda).item() == 1
    assert names(emulator) == ["matrix", "prepare"]
    assert obbtool.iou(thin, thin, backend=cuda).item() == 1
    assert names(emulator) == ["matrix", "prepare", "recompute_uncertain"]


def test_compiling_for_rboxes_is_announced_unless_they_are_on_disk(cuda, clear_kernels, tmp_path):
    triton.knobs.cache.dir, counts = str(tmp_path), []
    for _ in range(2):
        clear_kernels()
        with (messages := progress.DeferredMessages()).collect():
            obbtool.iou(torch.ones(1, 5), torch.ones(1, 5), backend=cuda)
        counts.append(sum("compiling kernels" in note for note in messages.notes))
    assert counts == [2, 0]


def test_a_changed_tolerance_for_rboxes_does_not_reuse_the_kernel_on_disk(
    cuda, emulator, clear_kernels, monkeypatch, request
):
    request.addfinalizer(overlap_spec.cache_clear)
    programs, precision = set(), shapes.PRECISIONS["float32"]
    for tolerance in precision.tolerance, 2 * precision.tolerance:
        monkeypatch.setitem(shapes.PRECISIONS, "float32", precision._replace(tolerance=tolerance))
        overlap_spec.cache_clear()
        clear_kernels()
        obbtool.iou(torch.ones(1, 5), torch.ones(1, 5), backend=cuda)
        programs.add(emulator.loaded[-1].asm["ptx"])
    assert len(programs) == 2


def test_tritons_hooks_receive_the_overlap_spec_for_rboxes(cuda, clear_kernels):
    seen = []
    triton.knobs.runtime.jit_post_compile_hook = lambda **details: seen.append(details["compile"])
    obbtool.iou(torch.ones(1, 5), torch.ones(1, 5), backend=cuda)
    constants = json.loads(seen[-1]["specialization_data"])["constant_vals"]
    assert shapes.PRECISIONS["float32"].tolerance in constants[0]
