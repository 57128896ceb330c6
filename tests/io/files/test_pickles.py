"""The lines that the error for a pickle shows, run on the layouts that each tool saves."""

import gzip
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import obbtool

# The lines leave the file for Python to close.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
RBOX, BOX3D = [50, 40, 30, 10, 0.5], [10, 5, -1, 4, 2, 1.5, 0.25]


def mmrotate_1(image, count):
    boxes, labels = torch.tensor([RBOX])[:count], torch.tensor([2])[:count]
    return {
        "img_id": image,
        "img_path": f"images/{image}.png",
        "ori_shape": (1024, 1024),
        "gt_instances": {"bboxes": boxes + 1, "labels": labels},
        "pred_instances": {"bboxes": boxes, "scores": torch.ones(count) / 2, "labels": labels},
    }


def mmrotate_0(count, box=RBOX):
    return [np.array([[*box, 0.5]], np.float32)[:n] for n in (0, 0, count)]


def openpcdet(frame, count, velocity=()):
    return {
        "name": np.array(["Car"]) if count else np.zeros(0),
        "score": np.full(count, 0.5, np.float32),
        "boxes_lidar": np.array([[*BOX3D, *velocity]], np.float32)[:count],
        "frame_id": np.str_(frame),
    }


IN_LIDAR = {"image": "000007", "label": "Car", "box3d": BOX3D, "box_type_3d": "LiDAR"}
LAYOUTS = {
    "mmrotate 1.x": (
        [mmrotate_1("P1", 0), mmrotate_1("P2", 1)],
        {"image": "P2", "label": 2, "rbox": RBOX},
    ),
    "mmrotate 0.3": ([mmrotate_0(0), mmrotate_0(1)], {"image": "image1", "label": 2, "rbox": RBOX}),
    "mmdet 2": (
        [mmrotate_0(1, [1, 2, 8, 9])],
        {"image": "image0", "label": 2, "hbox": [1, 2, 8, 9]},
    ),
    "OpenPCDet": ([openpcdet("000001", 0), openpcdet("000007", 1)], IN_LIDAR),
    "OpenPCDet with velocities": ([openpcdet("000007", 1, (3, 4))], IN_LIDAR),
}


def run_lines(message):
    exec(message.partition("in Python:")[2].strip(), {})
    records = map(json.loads, Path("boxes.jsonl").read_text().splitlines())
    return [record for record in records if "score" in record]  # Others list an empty frame.


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "protocol"), [("a.pkl", 2), ("a.pkl", 4), ("a.pkl.gz", 5)])
def test_the_lines_for_a_pickle_convert_it(layout, name, protocol, save):
    results, expected = LAYOUTS[layout]
    content = pickle.dumps(results, protocol)
    save(name, gzip.compress(content) if name.endswith(".gz") else content)
    with pytest.raises(obbtool.ObbError, match=re.escape(layout.split(" with ")[0])) as error:
        obbtool.read(name)
    (record,) = run_lines(str(error.value))
    assert record.items() >= (expected | {"score": 0.5}).items()


def test_the_commands_lines_can_be_pasted_whatever_the_path(run, save):
    results, expected = LAYOUTS["mmrotate 1.x"]
    path = save("Zoë's run/best; 2.pkl", pickle.dumps(results, 2))
    (record,) = run_lines(run("convert", path, status=1).stderr)
    assert record.items() >= expected.items()


def test_openpcdets_labels_are_not_taken_for_its_results(save):
    labels = [{"annos": {"gt_boxes_lidar": np.array([BOX3D])}}]
    with pytest.raises(obbtool.ObbError, match="Load it yourself"):
        obbtool.read(save("infos.pkl", pickle.dumps(labels)))
