"""The kind box3d in arrays, files, commands and the ordinary protocols."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

BOX = [10.0, 20.0, 1.0, 4.0, 2.0, 1.5, 0.25]
FOOTPRINT = [10, 20, 4, 2, 0.25]


def table(*z_offsets, **columns):
    boxes = [[*BOX[:2], BOX[2] + z_offset, *BOX[3:]] for z_offset in z_offsets]
    return obbtool.Detections.from_arrays(boxes, box="box3d", labels="car", images="a", **columns)


def test_seven_numbers_are_3d_only_by_name():
    with pytest.raises(obbtool.ObbError, match='box="box3d"'):
        obbtool.iou([BOX], [BOX])
    with pytest.raises(obbtool.ObbError, match="each box3d needs 7 numbers"):
        obbtool.iou([FOOTPRINT], [FOOTPRINT], box="box3d")
    with pytest.raises(obbtool.ObbError, match="negative side"):
        obbtool.iou([BOX], [[*BOX[:5], -1, 0]], box="box3d")
    assert obbtool.iou([], [BOX], box="box3d").shape == (0, 1)


def test_touching_boxes_and_boxes_without_height_have_an_iou_of_zero_in_float32():
    boxes = np.float32([BOX, [10, 20, 2.5, 4, 2, 1.5, 0.25], [10, 20, 1, 4, 2, 0, 0.25]])
    found = obbtool.iou(boxes, boxes, box="box3d")
    assert (found.dtype, found.tolist()) == (np.float32, [[1, 0, 0], [0, 1, 0], [0, 0, 0]])


def stacked_crowd(rng):
    footprints, scores = scenes.crowd(rng, 70, field=200)
    footprints[:20, 3] *= 1e-7  # These take the high-precision path.
    zs, heights = rng.normal(0, 3, len(scores)), rng.integers(0, 12, len(scores))
    return np.insert(footprints, [2, 4], np.column_stack([zs, heights]), axis=1), scores


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["iou", "iof", "ios"])
def test_overlaps_by_volume_are_the_common_area_times_the_common_height(mode, dtype, rng, backend):
    boxes = stacked_crowd(rng)[0].astype(dtype)
    exact = np.float64(boxes)
    footprints, (_, _, z, length, width, height, _) = exact[:, [0, 1, 3, 4, 6]], exact.T
    tops, bottoms, volumes = z + height / 2, z - height / 2, length * width * height
    common = obbtool.iou(footprints, footprints, mode="iof") * (length * width)[:, None]
    common *= (np.minimum.outer(tops, tops) - np.maximum.outer(bottoms, bottoms)).clip(0)
    divisor = {
        "iou": np.add.outer(volumes, volumes) - common,
        "iof": volumes[:, None],
        "ios": np.minimum.outer(volumes, volumes),
    }[mode]
    options = {"mode": mode, "box": "box3d", "backend": backend}
    matrix = obbtool.iou(boxes, boxes, **options)
    np.testing.assert_allclose(matrix, common / np.maximum(divisor, 1e-99), atol=1e-4)
    aligned = obbtool.iou(boxes[1:], boxes[:-1], aligned=True, **options)
    assert np.array_equal(aligned, matrix.diagonal(-1))
    pairs = obbtool.iou_pairs(boxes, boxes, min_iou=0.21, **options)
    assert np.array_equal(np.column_stack(pairs[:2]), np.argwhere(matrix >= 0.21))
    assert np.array_equal(pairs.iou, matrix[matrix >= 0.21])


@pytest.mark.parametrize("method", ["hard", "fast"])
def test_nms_by_volume_equals_a_plain_loop(method, rng, backend):
    boxes, scores = stacked_crowd(rng)
    overlapping = obbtool.iou(boxes, boxes, box="box3d") > 0.21
    order, right = np.argsort(-scores, kind="stable"), []
    for rank, row in enumerate(order):
        if not overlapping[row, right if method == "hard" else order[:rank]].any():
            right.append(row)
    kept = obbtool.nms(boxes, scores, 0.21, box="box3d", method=method, backend=backend)
    assert kept.tolist() == right


def test_conversion_area_and_transforms_go_by_the_footprint():
    assert obbtool.convert([BOX], "rbox", box="box3d").tolist() == [FOOTPRINT]
    assert (
        obbtool.convert(table(0), "quad").boxes.tolist()
        == obbtool.convert([FOOTPRINT], "quad").tolist()
    )
    assert obbtool.area([BOX], box="box3d").tolist() == [8]
    moved = obbtool.transform([BOX], [[1, 0, 5], [0, -1, 0]], box="box3d")
    assert moved.tolist() == [[15, -20, 1, 4, 2, 1.5, -0.25]]
    with pytest.raises(obbtool.ObbError, match="shear"):
        obbtool.transform(table(0), [[2, 0, 0], [0, 1, 0]])
    with pytest.raises(obbtool.ObbError, match="needs a z"):
        obbtool.convert([FOOTPRINT], "box3d")


def test_3d_and_2d_boxes_can_be_compared_only_by_footprint():
    with pytest.raises(obbtool.ObbError, match="bev"):
        obbtool.iou(table(0), [FOOTPRINT])
    assert obbtool.iou(table(9), [FOOTPRINT], mode="bev").tolist() == [[1]]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.parquet", "a.npz"])
def test_3d_boxes_can_be_written_and_read_back(name):
    obbtool.write(table(0, 3, scores=[0.5, 0.25]), name)
    back = obbtool.read(name)
    assert (back.boxes.tolist(), back.scores.tolist()) == (table(0, 3).boxes.tolist(), [0.5, 0.25])
    assert obbtool.iou(name, name).tolist() == [[1, 0], [0, 1]]


def test_bare_rows_need_the_name_of_the_kind(save):
    with pytest.warns(obbtool.ObbWarning, match='box="box3d"'):
        obbtool.write(obbtool.Detections.from_arrays([BOX], box="box3d", scores=[1]), "a.npy")
    assert obbtool.read("a.npy", box="box3d").boxes.tolist() == [BOX]
    save("a.txt", "car 10 20 1 2 4 1.5 90")
    found = obbtool.read("a.txt", columns="label,x,y,z,w,l,h,yaw", angle="deg-cw")
    assert found.boxes.tolist() == [[*BOX[:6], np.pi / 2]]


@pytest.mark.parametrize(
    ("name", "text", "flat"),
    [
        ("a.csv", "cx,cy,cz,length,width,height,angle\n10,20,1,4,2,1.5,0.25", "rbox"),
        ("a.jsonl", json.dumps({"hbox": [0, 0, 9, 9], "box3d": BOX}), "hbox"),
    ],
)
def test_a_file_with_both_2d_and_3d_boxes_needs_the_box_option(name, text, flat, save):
    with pytest.raises(obbtool.ObbError, match="hold both a 3D box"):
        obbtool.read(save(name, text))
    assert obbtool.read(name, box=flat).boxes.shape[1] < 7
    assert obbtool.read(name, box="box3d").boxes.tolist() == [BOX]


@pytest.mark.parametrize(
    ("options", "scores"),
    [
        ({}, [0.9, 0.7]),
        ({"mode": "bev"}, [0.9]),
        ({"method": "fast"}, [0.9, 0.7]),
        ({"method": "soft-linear"}, [0.9, 0.7, 0.8 * 2 / 7]),
    ],
)
def test_every_method_of_nms_takes_3d_boxes(options, scores):
    kept = obbtool.suppress(table(0, 0.25, 5, scores=[0.9, 0.8, 0.7]), **options)
    assert kept.scores.tolist() == pytest.approx(scores)


def test_fusion_averages_heights_and_keeps_the_heading_of_the_kept_box():
    boxes = [BOX, [10, 20, 1.2, 2, 4, 1.7, 0.25 + np.pi / 2]]
    found = obbtool.Detections.from_arrays(boxes, box="box3d", scores=[0.5, 0.5])
    fused = obbtool.suppress(found, method="fuse").boxes
    np.testing.assert_allclose(fused, [[10, 20, 1.1, 4, 2, 1.6, 0.25]])


@pytest.mark.parametrize("protocol", ["dota", "mmrotate-1", "coco", "icdar15"])
def test_the_ordinary_protocols_measure_by_volume_or_by_footprint(protocol):
    sides = table(0), table(1, scores=[1])
    result = obbtool.evaluate(*sides, protocol=protocol, details=True)
    assert result.verdicts.extras["verdict"].tolist() == ["poor-location", "missed"]
    assert result.verdicts.extras["iou"][0] == pytest.approx(0.2)
    assert obbtool.evaluate(*sides, protocol=protocol, mode="bev").tp == 1
    result.save("report.html")
    evaluator = obbtool.Evaluator(protocol)
    evaluator.update(
        {"boxes": [BOX], "box": "box3d"}, {"boxes": [BOX], "box": "box3d", "scores": [1]}
    )
    assert evaluator.compute().tp == 1


def test_a_mirrored_yaw_is_reported_and_can_be_corrected(rng):
    boxes = np.tile(BOX, (60, 1)) * [1, 1, 1, 2, 1, 1, 1]
    boxes[:, 0], boxes[:, 6] = np.arange(60) * 20, rng.uniform(0.5, 1, 60)
    truth = obbtool.Detections.from_arrays(boxes, box="box3d")
    found = obbtool.Detections.from_arrays(
        boxes * [*[1] * 6, -1], box="box3d", scores=rng.random(60)
    )
    with pytest.warns(obbtool.ObbWarning, match="angle-direction"):
        assert obbtool.evaluate(truth, found).tp == 0
    assert obbtool.evaluate(truth, found, undo="angle-direction").tp == 60


@pytest.mark.parametrize(
    "command",
    [
        *(f"convert a.jsonl --to {name} -o out" for name in ("dota", "yolo", "coco", "coco-bbox5")),
        *(f"convert a.jsonl --to {name} -o out" for name in ("geojson", "icdar", "task1")),
        *(
            f"eval a.jsonl a.jsonl --protocol {name}"
            for name in ("mmrotate", "ultralytics", "tiou")
        ),
        "anchors --coverage a.jsonl",
        "nms a.jsonl --mode probiou",
        "nms a.jsonl --eta 0.9 --iou 0.7",
        "nms a.jsonl flat.jsonl",
        "convert a.jsonl flat.jsonl",
    ],
)
def test_commands_that_cannot_take_3d_boxes_say_so(command, run, save):
    obbtool.write(table(0, 1, scores=[1, 0.5]), "a.jsonl")
    save("flat.jsonl", scenes.jsonl({"image": "a", "rbox": FOOTPRINT, "score": 1}))
    assert re.search("3D boxes|boxes at .* are 3D", run(*command.split(), status=1).stderr)
    assert not Path("out").exists()
