"""Each workflow refuses a bad option before it reads any input."""

import pytest

import obbtool
from obbtool.core.errors import OptionError

GRID = {"base": "absent", "feat_size": (4, 4), "spatial_scale": 1}


@pytest.mark.parametrize(
    ("function", "paths", "options"),
    [
        ("suppress", 1, {"iou_threshold": -5}),
        ("suppress", 1, {"class_iou": {"ship": -5}}),
        ("suppress", 1, {"class_agnostic": True, "class_iou": {"ship": 0.5}}),
        ("merge", 1, {"iou_threshold": 50}),
        ("merge", 1, {"tile_pattern": "{image}"}),
        ("decode", 1, {"target_means": [1e9] * 5}),
        ("decode", 1, {"target_stds": [0] * 5}),
        ("decode", 1, {"norm_factor": 0}),
        ("decode", 1, {"ctr_clamp": -1}),
        ("decode", 1, {"angle_range": "le45"}),
        ("decode", 1, {"anchors": "absent", "angle": "turns"}),
        ("decode", 1, {"anchors": "absent", "original_size": (0.5, 9)}),
        ("split", 2, {"scales": [0]}),
        ("check", 1, {"against": "absent", "score_threshold": float("nan")}),
        ("compare", 3, {"names": ["same", "same"]}),
        ("diff", 2, {"max_changed": 2}),
        ("tune", 2, {"holdout": 1}),
        ("draw", 2, {"score_threshold": float("nan")}),
        ("fit_anchors", 1, {"per_cell": 0}),
        ("anchor_coverage", 1, GRID | {"feat_size": (-1, 4)}),
        ("anchor_coverage", 1, GRID | {"spatial_scale": 0}),
        ("anchor_coverage", 1, GRID | {"quant_scale": 0}),
        ("anchor_coverage", 1, GRID | {"rotations": [720]}),
    ],
)
def test_a_bad_option_is_refused_before_the_input_is_read(function, paths, options):
    with pytest.raises(OptionError):
        getattr(obbtool, function)(*["absent"] * paths, **options)
