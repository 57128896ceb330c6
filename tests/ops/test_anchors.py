import warnings

import numpy as np
import pytest
import torch

import obbtool
from obbtool.backends import Pairs
from obbtool.core.errors import OptionError
from obbtool.ops.anchor_pyramid import octaves
from obbtool.ops.assignment import Assigner

import scenes

CASES = scenes.cases("anchors")
CLOSE = {"atol": 1e-4, "rtol": 1e-6}
GRID = {"feat_width": 2, "feat_height": 1, "spatial_scale": 0.25}


@scenes.for_each_case(CASES["compute_all_anchors"])
@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_grids_equal_arms_reference(case, convert):
    dtype = case["dtype"].replace("qsymm16", "int16")
    base, right = (scenes.numbers(case[key], dtype) for key in ("anchors", "output"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        grid = {key: case[key] for key in GRID}
        anchors = obbtool.grid_anchors(convert(base), **grid, quant_scale=case.get("qscale"))
    assert (type(anchors), anchors.shape[1]) == (type(convert(base)), 4)
    assert np.asarray(anchors).tobytes() == right.tobytes()
    overflows = case["name"] in ("float16_overflow", "qsymm16_saturation")
    assert [warning.category for warning in caught] == [obbtool.ObbWarning] * overflows


@pytest.mark.parametrize("size", [(1, 1), (7, 3), (70, 2)])
@pytest.mark.parametrize(("width", "moving"), [(4, [0, 1, 0, 1]), (5, [0, 1, 2, 2, 2])])
def test_each_anchor_is_its_base_shifted_to_its_cell(size, width, moving, rng):
    base = rng.normal(size=(3, width))
    cells = [(x, y, 0) for y in range(size[1]) for x in range(size[0])]
    right = [anchor + 8 * np.take(cell, moving) for cell in cells for anchor in base]
    grid = {"feat_width": size[0], "feat_height": size[1], "spatial_scale": 1 / 8}
    assert np.array_equal(obbtool.grid_anchors(base, **grid), right)


def test_a_grid_passes_on_nan_and_infinity():
    anchors = obbtool.grid_anchors([[np.nan, np.inf, 1, -5]], **GRID)
    assert np.array_equal(anchors[1], [np.nan, np.inf, 5, -5], equal_nan=True)


@pytest.mark.parametrize(
    ("base", "options", "message"),
    [
        (np.zeros((1, 4), np.int16), {}, "Pass `quant_scale`"),
        (np.zeros((1, 4)), {"quant_scale": 0.125}, "these are floats"),
        ([[0, 0, 0, 40_000]], {"quant_scale": 0.125}, "cannot be stored as int16"),
        (np.zeros((1, 3)), {}, "shape"),
        (np.zeros((1, 4)), {"feat_width": -1}, "whole number from 0"),
        (np.zeros((1, 4)), {"spatial_scale": 0}, "above 0"),
        (np.zeros((1, 4)), {"feat_width": 10**9, "feat_height": 10**9}, "memory"),
    ],
)
def test_bad_grids(base, options, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.grid_anchors(base, **GRID | options)


@pytest.mark.parametrize(
    "options",
    [{"feat_width": -1}, {"feat_height": 10**9 + 1}, {"spatial_scale": 0}, {"quant_scale": 0}],
    ids=str,
)
def test_grid_options_are_checked_before_the_base_anchors(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        obbtool.grid_anchors("not anchors", **GRID | options)


@scenes.for_each_case(CASES["fpn"])
def test_pyramids_equal_mmdet_and_mmrotate(case):
    options = dict(case["params"])
    if "scales" not in options:
        options["scales"] = octaves(
            options.pop("octave_base_scale"), options.pop("scales_per_octave")
        )
    if case["generator"].startswith("Rotated"):
        options["rotations"] = [0]
    for level, (height, width) in enumerate(case["featmap_sizes"]):
        level_options = {
            k: options[k][level : level + 1]
            for k in ("strides", "centers", "base_sizes")
            if k in options
        }
        size = np.array([width, height]) * level_options["strides"][0] - 1  # Cells are rounded up.
        anchors = obbtool.pyramid_anchors(size, **options | level_options)
        assert anchors.dtype == np.float32
        np.testing.assert_allclose(anchors, case["output"][level], **CLOSE)


@scenes.for_each_case(CASES["detectron"])
def test_the_rounded_style_equals_detectron(case):
    stride, scales = case["stride"], np.divide(case["sizes"], case["stride"])
    anchors = obbtool.pyramid_anchors(
        1, stride, scales, case["ratios"], style="detectron", dtype="float64"
    )
    np.testing.assert_allclose(anchors, case["output"], atol=1e-12)


def test_levels_follow_each_other_and_rotations_are_innermost():
    anchors = obbtool.pyramid_anchors((9, 8), [8, 16], [1, 2], rotations=[0, 90])
    assert anchors[:, 0].tolist() == [0] * 4 + [8] * 4 + [0] * 4
    assert anchors[:, 2].tolist() == [8, 8, 16, 16] * 2 + [16, 16, 32, 32]
    assert anchors[:, 4] == pytest.approx([0, np.pi / 2] * 6)


@pytest.mark.parametrize(
    "options",
    [
        {"scales": []},
        {"ratios": [0]},
        {"strides": [[1, 2, 3]]},
        {"rotations": [np.nan]},
        {"base_sizes": [8, 16]},
        {"style": "detectron", "center_offset": 0.5},
        {"dtype": "int16"},
        {"rotations": [361]},
        {"image_size": 10**9 + 1},
        {"scales": None, "octave_base_scale": 4, "scales_per_octave": 0},
        {"style": "detectron", "scales": [0.01]},
    ],
)
def test_bad_pyramids(options):
    with pytest.raises(OptionError):
        obbtool.pyramid_anchors(**{"image_size": 8, "strides": [8], "scales": [1]} | options)


@scenes.for_each_case(
    [case for case in CASES["decode"] if case["name"] != "ctr_clamp_ignored_with_proj"]
)
@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_decoding_equals_mmrotate(case, convert):
    options = {key: value for key, value in case["params"].items() if key != "add_ctr_clamp"}
    anchors, deltas = (convert(np.array(case[key], np.float32)) for key in ("anchors", "deltas"))
    clip_to = case["max_shape"] and case["max_shape"][::-1]
    boxes = obbtool.decode_deltas(anchors, deltas[None], **options, clip_to=clip_to)
    assert (type(boxes), boxes.dtype) == (type(deltas), deltas.dtype)
    np.testing.assert_allclose(boxes[0], case["output"], **CLOSE)


def test_ctr_clamp_applies_with_proj_xy_too():
    options = {"ctr_clamp": 16, "proj_xy": True}
    (box,) = obbtool.decode_deltas([[0, 0, 50, 50, np.pi / 2]], [[9, 0, 0, 0, 0]], **options)
    assert box[:2] == pytest.approx([0, 16])


def test_four_deltas_give_hboxes():
    arguments = [[0, 0, 10, 20]], [[0.5, 0, np.log(2), 0]]
    assert obbtool.decode_deltas(*arguments) == pytest.approx(np.array([[0, 0, 20, 20]]))
    assert obbtool.decode_deltas(*arguments, clip_to=(15, 18))[0, 2:].tolist() == [15, 18]


@pytest.mark.parametrize(
    ("anchors", "deltas", "options"),
    [
        ([[9, 9, 0, 0]], [[0] * 5], {}),
        ([[1] * 5], [[np.nan] * 5], {}),
        ([[1] * 5], [[0] * 5], {"clip_to": 0}),
    ],
)
def test_bad_values_are_not_decoded(anchors, deltas, options):
    with pytest.raises(obbtool.ObbError):
        obbtool.decode_deltas(anchors, deltas, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"target_means": [0, 0, 0, 0, np.inf]},
        {"target_stds": [1, 1, 1, 1, 0]},
        {"norm_factor": -1},
        {"ctr_clamp": 0},
    ],
    ids=str,
)
def test_delta_options_are_checked_before_the_arrays(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        obbtool.decode_deltas("not anchors", "not deltas", **options)


def test_deltas_that_do_not_fit_name_both_counts():
    with pytest.raises(obbtool.ObbError, match="3 anchors and 2 deltas"):
        obbtool.decode_deltas(np.ones((3, 5)), np.ones((4, 2, 5)))


@scenes.for_each_case(CASES["assign"])
def test_assignment_equals_mmdet(case):
    options, right = case["params"], case["output"]
    if case["name"] == "quirk_gt_without_overlap_takes_all":
        right = [1, 0, 0, -1]
    assigner = Assigner(
        options["pos_iou_thr"],
        tuple(np.append(0, options["neg_iou_thr"])[-2:]),
        options.get("min_pos_iou", 0),
        options.get("match_low_quality", True),
        options.get("gt_max_assign_all", True),
    )
    overlaps = np.array(case["overlaps"]).reshape(-1, case["num_anchors"]).T
    pairs = Pairs(*np.nonzero(overlaps), overlaps[overlaps > 0])
    assert assigner.assign(pairs, *overlaps.shape).tolist() == right
