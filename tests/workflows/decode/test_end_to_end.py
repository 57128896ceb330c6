"""Ultralytics' exports that give a row for each detection."""

import numpy as np
import pytest

import obbtool

import scenes

ROWS = [
    [203.9108, 93.417, 27.0951, 22.6975, 0.9455, 57, -0.7699],
    [211.2049, 100.8727, 28.7689, 33.4886, 0.9355, 25, -1.2723],
    [90.1822, 98.7939, 32.3439, 31.1196, 0.4837, 8, 0.1102],
    [232.0926, 166.6043, 23.817, 27.9951, 0.3874, 65, 0.5519],
]
"""From an ONNX export of yolo26n-obb.yaml with random weights, by Ultralytics 8.4.190."""
PREDICTED = [
    [398.2632, 98.7581, 52.9202, 44.4603, -0.7699],
    [412.5096, 113.3624, 56.1893, 65.5983, -1.2723],
    [176.1371, 109.2904, 63.1717, 60.9579, 0.1102],
    [453.3059, 242.1189, 46.5175, 54.8375, 0.5519],
]
"""What its `predict` made of those rows, for an image of 500x333 seen at 256x256."""


def padded(rows, count=300):
    return np.vstack([rows, np.zeros((count - len(rows), len(rows[0])))]).astype(np.float32)


def test_equals_ultralytics_own_prediction(run):
    np.save("output0.npy", padded(ROWS)[None])
    result = run("decode", "output0.npy", "--image-size", "256x256", "--original-size", "500x333")
    found = scenes.records(result)
    assert [row["label"] for row in found] == [57, 25, 8, 65]
    assert [row["score"] for row in found] == pytest.approx([row[4] for row in ROWS])
    np.testing.assert_allclose([row["rbox"] for row in found], PREDICTED, atol=1e-3)


def test_padding_is_no_detection_at_any_threshold():
    rejected = [50, 50, 20, 10, 0, 3, 0.2]
    batch = np.stack([padded([*ROWS, rejected]), padded([rejected]), padded(ROWS[:1])])
    found = obbtool.decode(batch, score_threshold=-1, image_names=["a", "b", "c"])
    assert found.images.tolist() == [*"aaaac"]
    assert found.images.table == ("a", "b", "c")
    assert not len(obbtool.decode(np.zeros((1, 300, 7))))


def test_six_columns_are_hboxes():
    found = obbtool.decode(padded([[10, 20, 50, 40, 0.5, 1]]), classes=["car", "ship"])
    assert (found.boxes.tolist(), found.labels.tolist()) == ([[10, 20, 50, 40]], ["ship"])


def test_an_array_that_fits_both_exports_needs_the_layout():
    both = np.tile([9, 9, 4, 2, 1, 1, 0.5], (6, 1))
    both[4] = 0.5, 0.5, 0.5, 0.5, 1, 1, 0.5
    with pytest.raises(obbtool.ObbError, match="can be read in two ways"):
        obbtool.decode(both)
    assert len(obbtool.decode(both, layout="end-to-end")) == 6
    assert len(obbtool.decode(both, layout="ultralytics")) == 7


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ([300, 200, 120, 40, 0.5, 0.9, 1], {}, "is neither"),  # The order of `Results.obb.data`.
        ([300, 200, 120, 40, 0.5, 0.9], {}, "is neither"),  # An rbox with its score.
        ([300, 200, 120, 40, 0.9, 1, *[0.3] * 32], {}, "is neither"),  # A segmentation model's.
        ([0.5, 0.5, 0.6, 0.7, 0.9, 2], {}, "RT-DETR"),
        (ROWS[0], {"activation": "sigmoid"}, "probabilities already"),
        (ROWS[0], {"classes": ["ship"]}, "no class 57"),
    ],
)
def test_rows_of_another_kind_are_refused(row, options, cause):
    with pytest.raises(obbtool.ObbError, match=cause):
        obbtool.decode(padded([row]), **options)


@pytest.mark.parametrize(
    ("row", "message"),
    [([300, 200, 120, 40, 0.9, 1, 30], "radians"), ([0.5, 0.5, 0.2, 0.1, 0.9, 2, 1], "normalised")],
)
def test_numbers_in_another_unit_are_refused(row, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.decode(padded([row]))
