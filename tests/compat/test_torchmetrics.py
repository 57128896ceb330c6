import json
import subprocess
import sys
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

    metric = MeanAveragePrecision(class_metrics=True)
    metric.update(preds[:7], target[:7])
    metric.update(preds[7:], target[7:])
    found = numbers(metric.compute())
    assert found.pop("classes") == [0, 1, 2]
    assert np.mean(found.pop("map_per_class")) == pytest.approx(found["map"])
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
    with pytest.raises(obbtool.ObbError, match="protocol"):
        MeanAveragePrecision("xyxy")
    with pytest.raises(obbtool.ObbError, match="1 image and target has 0"):
        MeanAveragePrecision().update([{"boxes": []}], [])


RANK = """
import json, sys, torch, torch.distributed as dist
from obbtool.compat.torchmetrics import MeanAveragePrecision
rank, (preds, target) = int(sys.argv[1]), torch.load("images.pt")
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
metric = MeanAveragePrecision()
for images_by_rank in [range(0, 3), range(3, 10)], [range(0), range(10)]:
    for image in images_by_rank[rank]:
        metric.update(preds[image : image + 1], target[image : image + 1])
    print(json.dumps({key: value.item() for key, value in metric.compute().items()}))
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
