import json
import pickle
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

import obbtool

import scenes

pytest.importorskip("torchmetrics")
from obbtool.compat.torchmetrics import MeanAveragePrecision


def images(rng, count, kind):
    preds, target = [], []
    for _ in range(count):
        boxes = scenes.boxes(rng, rng.integers(0, 9), kind, 300).astype(np.float32)
        labels = torch.tensor(rng.integers(0, 3, len(boxes)))
        target.append({"boxes": torch.tensor(boxes), "labels": labels})
        near = np.vstack([boxes, boxes]) * rng.normal(1, 0.004, (2 * len(boxes), boxes.shape[1]))
        scores = torch.tensor(rng.random(len(near), np.float32))
        preds.append(
            {"boxes": torch.tensor(near).float(), "scores": scores, "labels": labels.repeat(2)}
        )
    return preds, target


def numbers(metrics):
    return {key: value.tolist() for key, value in metrics.items()}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_axis_aligned_boxes_get_the_metrics_of_pycocotools(rng):
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    preds, target = images(rng, 20, "hbox")
    for truth in target:
        truth["iscrowd"] = torch.tensor(rng.random(len(truth["boxes"])) < 0.2).long()
        truth["area"] = torch.tensor(rng.uniform(100, 20_000, len(truth["boxes"])))

    def entries(side):
        for image, columns in enumerate(side):
            for row, (x1, y1, x2, y2) in enumerate(columns["boxes"].tolist()):
                rest = {
                    key.removesuffix("s"): columns[key][row].item()
                    for key in columns
                    if key != "boxes"
                }
                place = {"image_id": image, "category_id": rest.pop("label")}
                yield place | rest | {"bbox": [x1, y1, x2 - x1, y2 - y1]}

    truth = coco.COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": id} for id in range(20)],
        "categories": [{"id": id} for id in range(3)],
        "annotations": [entry | {"id": id} for id, entry in enumerate(entries(target), 1)],
    }
    truth.createIndex()
    official = cocoeval.COCOeval(truth, truth.loadRes(list(entries(preds))), "bbox")
    official.evaluate(), official.accumulate(), official.summarize()

    metric = MeanAveragePrecision("coco", class_metrics=True)
    metric.update(preds[:7], target[:7])
    metric.update(preds[7:], target[7:])
    found = numbers(metric.compute())
    assert found.pop("classes") == [0, 1, 2]
    assert np.mean(found.pop("map_per_class")) == pytest.approx(found["map"])
    assert np.mean(found.pop("mar_100_per_class")) == pytest.approx(found["mar_100"])
    assert list(found.values()) == pytest.approx(official.stats, abs=1e-6)


@pytest.mark.filterwarnings("ignore:(the mAP leaves out|The ``compute`` method)")
def test_a_call_scores_its_batch_and_adds_it_until_a_reset(rng):
    (preds, target), metric = images(rng, 6, "rbox"), MeanAveragePrecision("dota", iou=0.9)
    evaluator = obbtool.Evaluator("dota", iou=0.9)
    for truth, found in zip(target, preds, strict=True):
        evaluator.update(truth, found)
    first = metric(preds[:3], target[:3])["map"]
    metric(preds[3:], target[3:])
    assert metric.compute()["map"].item() == pytest.approx(evaluator.compute().map)
    assert metric.compute()["map"] != first
    metric.reset()
    assert numbers(metric.compute()) == {"map": -1, "map_50": -1, "map_75": -1}


def test_bad_arguments_are_refused():
    with pytest.raises(obbtool.ObbError, match=r"box_format or protocol 'yxyx'.*'xywh'.*'dota'"):
        MeanAveragePrecision("yxyx")
    with pytest.raises(obbtool.ObbError, match="1 image and target has 0"):
        MeanAveragePrecision().update([{"boxes": []}], [])
    with pytest.raises(obbtool.ObbError, match=r"target\[1\]: there is no key 'boxes'"):
        MeanAveragePrecision().update([{"boxes": []}] * 2, [{"boxes": []}, {"masks": []}])
    with pytest.raises(obbtool.ObbError, match=r"preds\[0\]: box_format.*these have 5"):
        MeanAveragePrecision("xywh").update([{"boxes": [[9, 9, 4, 2, 0]]}], [{"boxes": []}])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iou_type": "segm"}, "segm.*For masks"),
        ({"iou_type": ("bbox", "segm")}, "segm.*For masks"),
        ({"box_format": "dota", "protocol": "coco"}, "box_format 'dota'"),
        ({"average": "weighted"}, "average 'weighted'"),
        ({"backend": "other"}, "backend 'other'"),
        ({"iou": 0.5, "iou_thresholds": [0.5]}, "only one"),
        ({"rec_thresholds": [0, 50]}, "rec_thresholds is 50"),
        ({"rec_thresholds": [0, 1], "ap": "area"}, "rec_thresholds.*no `ap`"),
        ({"max_detection_thresholds": [1, 10]}, "3 limits"),
        ({"protocol": "dota", "extended_summary": True}, "need the protocol 'coco'"),
        ({"protocol": "dota", "max_detection_thresholds": [1, 2, 3]}, "max_dets=3"),
        ({"compute_on_step": True}, "compute_on_step"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_served_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        MeanAveragePrecision(**options)


def test_the_remedies_for_coco_files_work():
    with pytest.raises(obbtool.ObbError, match="from_arrays") as writing:
        MeanAveragePrecision().tm_to_coco("name")
    with pytest.raises(obbtool.ObbError) as reading:
        MeanAveragePrecision().coco_to_tm("preds.json", "target.json")
    columns = {"boxes": [[0, 0, 40, 20]], "labels": "ship", "images": "a"}
    names = {"obbtool": obbtool, "table": obbtool.Detections.from_arrays(**columns)}
    eval(str(writing.value).split(" with ")[-1][:-1], names)
    Path("preds.json").write_text(
        json.dumps([{"image_id": 1, "category_id": 1, "bbox": [0, 0, 40, 20], "score": 1}])
    )
    names |= {"coco_target": "boxes.json", "coco_preds": "preds.json"}
    assert eval(str(reading.value).split(" with ")[-1][:-1], names).map == 1


TRUTH = {"boxes": [[0, 0, 100, 100], [200, 0, 300, 100]], "labels": [7, 7]}
FOUND = {"boxes": [[400, 0, 500, 100], *TRUTH["boxes"]], "labels": [7] * 3, "scores": [3, 2, 1]}


def test_an_area_of_0_is_the_area_of_the_box():
    result = MeanAveragePrecision()([FOUND], [TRUTH | {"area": [0, 5]}])
    assert [result[f"mar_{size}"] for size in ("small", "medium", "large")] == [1, -1, 1]


def test_map_follows_the_largest_limit_where_torchmetrics_gives_minus_one():
    metric = MeanAveragePrecision(max_detection_thresholds=[3, 1, 2], class_metrics=True)
    result = numbers(metric([FOUND], [TRUTH]))
    assert [result[f"mar_{limit}"] for limit in (1, 2, 3, "3_per_class")] == [0, 0.5, 1, 1]
    assert result["map"] == result["map_per_class"] == pytest.approx(2 / 3)


def test_attributes_can_be_set_later():
    metric = MeanAveragePrecision(compute_with_cache=False)
    metric.update([FOUND], [TRUTH])
    metric.max_detection_thresholds, metric.class_metrics = [1, 1, 2], True
    with pytest.warns(obbtool.ObbWarning, match="only the 2 highest"):
        metric.compute()
    metric.warn_on_many_detections, metric.rec_thresholds = False, [0.25, 0.75]
    assert metric.compute()["map_per_class"] == 0.25


def test_a_diverged_model_scores_0_with_a_warning():
    with pytest.warns(obbtool.ObbWarning, match="3 detections had NaN"):
        result = MeanAveragePrecision("xywh")([FOUND | {"boxes": [[np.inf] * 4] * 3}], [TRUTH])
    assert result["map"] == 0


def test_named_classes_3d_boxes_and_a_backend_are_taken():
    truth = {"boxes": [[0, 0, 0, 4, 2, 2, 0], [9, 0, 0, 4, 2, 2, 0]], "labels": ["van", "car"]}
    found = {"boxes": truth["boxes"][:1], "labels": ["van"], "scores": [1]}
    metric = MeanAveragePrecision("dota", box="box3d", backend="cpu", class_metrics=True)
    result = numbers(metric([found], [truth]))
    assert result == {"map": 0.5, "map_50": 0.5, "map_75": -1, "map_per_class": [0, 1]}


def test_each_metric_of_a_collection_keeps_its_settings(rng):
    from torchmetrics import MetricCollection

    (preds, target), settings = images(rng, 8, "rbox"), {"a": {}, "b": {"iou_thresholds": [0.9]}}
    metrics = MetricCollection({key: MeanAveragePrecision(**settings[key]) for key in settings})
    metrics.update(preds[:3], target[:3])
    metrics = pickle.loads(pickle.dumps(metrics.clone()))
    metrics.update(preds[3:], target[3:])
    for key, options in settings.items():
        alone = MeanAveragePrecision(**options)(preds, target)
        assert metrics.compute()[f"{key}_map"] == alone["map"]


def test_the_metrics_are_plotted():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    metric = MeanAveragePrecision()
    metric.update([FOUND], [TRUTH])
    figure, axes = metric.plot()
    assert "mar_100" in axes.get_legend_handles_labels()[1]
    pyplot.close(figure)


@pytest.fixture
def original():
    pytest.importorskip("torchvision")
    pytest.importorskip("pycocotools")
    from torchmetrics.detection import MeanAveragePrecision

    return MeanAveragePrecision


def coco_images(rng, count, box_format="xyxy"):
    """Whole pixels and few scores, so that there are ties. Some images are empty on one side."""
    from torchvision.ops import box_convert

    def side(corners, sizes, labels):
        boxes = torch.tensor(np.hstack([corners, sizes])).float()
        return {"boxes": box_convert(boxes, "xywh", box_format), "labels": torch.tensor(labels)}

    preds, target = [], []
    for objects in rng.integers(0, 9, count):
        corners = rng.integers(0, 60, (objects, 2))
        sizes = rng.choice([10, 20, 32, 50, 96, 120], (objects, 2))
        labels = rng.choice([-1, 0, 2, 10], objects)
        truth = side(corners, sizes, labels)
        if rng.random() < 0.5:
            truth["iscrowd"] = torch.tensor(rng.random(objects) < 0.2).long()
        if rng.random() < 0.5:
            truth["area"] = torch.tensor(rng.choice([0, 0, 500, 1024, 5000, 20_000], objects))
        rows = rng.integers(0, objects or 1, rng.integers(0, 3 * objects + 1))
        moved = (a[rows] + rng.integers(-2, 3, (len(rows), 2)) for a in (corners, sizes))
        wrong = rng.random(len(rows)) < 0.1
        found = side(*moved, np.where(wrong, 3, labels[rows]))
        preds.append(found | {"scores": torch.tensor(rng.random(len(rows), np.float32).round(1))})
        target.append(truth if rng.random() < 0.9 else {k: v[:0] for k, v in truth.items()})
    return preds, target


def assert_same(ours, theirs):
    """Equal in keys and their order, in shapes and in dtypes."""
    assert list(ours) == list(theirs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("xywh", "bbox", None, None, None, True),
        ("cxcywh", ("bbox",), [0.75, 0.3], [0.0, 0.25, 0.5, 1.0], [100, 2, 5], True, True),
        ("xyxy", "bbox", None, None, None, False, True, "macro", "pycocotools"),
        ("xyxy", "bbox", [0.5], None, None, True, True, "micro"),
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_the_results_are_those_of_torchmetrics(arguments, seed, original):
    preds, target = coco_images(np.random.default_rng(seed), 7, *arguments[:1])
    ours, theirs = MeanAveragePrecision(*arguments), original(*arguments)
    for batch in slice(0, 1), slice(1, 7):
        assert_same(ours(preds[batch], target[batch]), theirs(preds[batch], target[batch]))
    assert_same(ours.compute(), theirs.compute())
    for name in "box_format", "iou_type", "iou_thresholds", "rec_thresholds", "average":
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The ``compute`` method")
@pytest.mark.parametrize("average", ["macro", "micro"])
@pytest.mark.parametrize("is_detailed", [False, True])
def test_empty_images_give_what_they_give_in_torchmetrics(average, is_detailed, original):
    options = {"average": average, "class_metrics": is_detailed, "extended_summary": is_detailed}
    one = {"boxes": torch.tensor([[0.1, 0.1, 0.5, 0.5]]), "labels": torch.tensor([1])}
    one["scores"] = torch.tensor([0.5])
    none = {"boxes": torch.tensor([]), "labels": torch.tensor([]).long(), "scores": torch.ones(0)}
    ours, theirs = MeanAveragePrecision(**options), original(**options)
    unused = ours.compute()
    assert_same({key: unused[key] for key in theirs.compute()}, theirs.compute())
    for found, truth in product([one, none], repeat=2):
        assert_same(ours([found], [truth]), theirs([found], [truth]))


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
def test_torchvisions_boxes_are_converted_once_by_their_own_format(box_format):
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    truth, found = (
        {"boxes": tv_tensors.BoundingBoxes([box], format=name, canvas_size=(99, 99)), "labels": [0]}
        for name, box in (("XYWH", [10.0, 20, 40, 60]), ("CXCYWH", [30.0, 50, 40, 60]))
    )
    result = MeanAveragePrecision(box_format)([found | {"scores": [1]}], [truth])
    assert result["map_medium"] == 1


RANK = """
import json, sys, torch, torch.distributed as dist
from obbtool.compat.torchmetrics import MeanAveragePrecision
rank, (preds, target) = int(sys.argv[1]), torch.load("images.pt")
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
metric = MeanAveragePrecision()
for images_by_rank in [range(0, 3), range(3, 10)], [range(0), range(10)]:
    for image in images_by_rank[rank]:
        metric.update(preds[image : image + 1], target[image : image + 1])
    print(json.dumps({key: value.tolist() for key, value in metric.compute().items()}))
    metric.reset()
dist.destroy_process_group()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_get_the_metrics_of_one_even_if_a_rank_has_no_batch(rng, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.save(data := images(rng, 10, "quad"), Path("images.pt"))
    right = numbers(MeanAveragePrecision()(*data))
    commands = ([sys.executable, "-c", RANK, rank] for rank in "01")
    for rank in [subprocess.Popen(words, stdout=subprocess.PIPE, text=True) for words in commands]:
        lines = rank.communicate(timeout=120)[0].splitlines()
        assert list(map(json.loads, lines)) == [right, right]
    assert 0.2 < right["map"] < 1


def test_without_a_protocol_the_keys_are_those_of_torchmetrics():
    found = {"boxes": [[0, 0, 9, 9]], "scores": [0.9], "labels": [0]}
    truth = {"boxes": [[0, 0, 9, 9], [20, 20, 29, 29]], "labels": [0, 0], "difficult": [0, 1]}
    assert MeanAveragePrecision()([found], [truth])["map"] == pytest.approx(51 / 101)
    assert MeanAveragePrecision("coco")([found], [truth])["map"] == 1
    with pytest.raises(obbtool.ObbError, match=r"target\[0\]: there is no key 'labels'"):
        MeanAveragePrecision().update([found], [{"boxes": truth["boxes"]}])
