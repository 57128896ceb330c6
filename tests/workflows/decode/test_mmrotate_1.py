"""Anchors and decoding against stored runs of mmrotate 1.x."""

import numpy as np
import pytest

import obbtool

import scenes

*ANCHORS, HEAD = scenes.cases("mmrotate1")
PYRAMID = {
    "octave_base_scale": 4,
    "scales_per_octave": 3,
    "ratios": [1, 0.5, 2],
    "style": "mmrotate-1",
}
SMALL = PYRAMID | {"image_size": (32, 24), "strides": [8, 16]}


def test_anchors_equal_those_of_mmrotate_exactly():
    assert obbtool.pyramid_anchors(**SMALL).tolist() == ANCHORS[0]["expected"]["anchors"]


@pytest.mark.parametrize("case", ANCHORS, ids=lambda case: case["name"])
def test_deltas_of_zero_give_the_anchors_of_each_range(case):
    head = {"deltas": np.zeros((144, 5)), "scores": np.full(144, 9.0)}
    found = obbtool.decode(head, angle_range=case["angle_version"], **SMALL).boxes
    expected = np.array(case["expected"]["anchors"])
    np.testing.assert_allclose(found[:, :4], expected[:, :4], atol=1e-5)
    np.testing.assert_allclose(np.sin(found[:, 4] - expected[:, 4]), 0, atol=1e-6)


def test_rounding_leaves_as_many_squares_unrotated():
    anchors = obbtool.pyramid_anchors(1024, [8, 16, 32, 64, 128], **PYRAMID)
    assert np.sum(anchors.reshape(-1, 9, 5)[:, :3, 4] == 0) == 12_408


@pytest.mark.parametrize("angle_range", HEAD["coders"])
def test_a_head_decodes_as_in_mmrotate(angle_range):
    head = {
        f"{name}_{level}": np.float32([HEAD[key][level]])
        for name, key in (("deltas", "deltas"), ("scores", "logits"))
        for level in (0, 1)
    }
    coder, expected = HEAD["coders"][angle_range], HEAD["expected"][angle_range]
    found = obbtool.decode(
        head, angle_range=angle_range, clip=True, level_top_pairs=9, **coder, **SMALL
    )
    order = np.lexsort([expected["labels"], expected["anchor_rows"]])
    assert found.labels.tolist() == np.array(expected["labels"])[order].tolist()
    np.testing.assert_allclose(found.scores, np.array(expected["scores"])[order], atol=1e-6)
    np.testing.assert_allclose(found.boxes, np.array(expected["boxes"])[order], 1e-5, 1e-4)


def test_each_version_has_its_config(run):
    old, new = (
        run("decode", "--config", scenes.CONFIGS / name, scenes.SAMPLES / "head.npz")
        for name in ("rotated-retinanet.yaml", "rotated-retinanet-1.yaml")
    )
    assert len(scenes.records(old)) == len(scenes.records(new))
    assert scenes.records(old) != scenes.records(new)


def test_the_other_versions_settings_are_named():
    head = {"deltas": np.zeros((144, 5)), "scores": np.full(144, 9.0)}
    with pytest.warns(obbtool.ObbWarning, match="level_top_pairs"):
        obbtool.decode(head, level_top_k=9, **SMALL)
    with pytest.raises(obbtool.ObbError, match="sets the rotation of its anchors"):
        obbtool.pyramid_anchors(rotations=[0, 30], **SMALL)
