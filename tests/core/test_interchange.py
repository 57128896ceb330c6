"""Conversion to and from Ultralytics and supervision, using those libraries if installed."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import obbtool
from obbtool import Detections

NAMES = {0: "plane", 1: "ship", 2: "car"}
ROWS = [[50, 40, 30, 10, 0.5, 0.75, 2], [90, 20, 8, 6, 2, 0.5, 1]]
pytestmark = pytest.mark.filterwarnings("ignore:::supervision", "ignore:.*OpenCV")


@pytest.fixture(params=["real", "fake"])
def results(request, monkeypatch, tmp_path):
    """A function that makes one image's results. The fake has only what obbtool reads."""
    image = np.zeros((60, 100, 3), np.uint8)
    if request.param == "real":
        monkeypatch.setenv("YOLO_OFFLINE", "1")
        monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
        real = pytest.importorskip("ultralytics.engine.results").Results
        return lambda path, **found: real(image, path, NAMES, **found)

    def fake(path, **found):
        parts = dict.fromkeys(["boxes", "obb", "masks", "keypoints"])
        for key, rows in found.items():
            parts[key] = SimpleNamespace(data=rows, is_track=rows.shape[1] == 7 + (key == "obb"))
        return SimpleNamespace(path=path, names=NAMES, orig_shape=image.shape[:2], **parts)

    return fake


def test_ultralytics_results_become_a_table(results):
    stream = (
        results(path, obb=torch.tensor(rows).reshape(-1, 7))
        for path, rows in [("val/P1.png", ROWS), ("val/P2.png", [])]
    )
    table = Detections.from_ultralytics(stream)
    assert table.boxes.tolist() == [row[:5] for row in ROWS]
    assert (table.scores.tolist(), table.labels.tolist()) == ([0.75, 0.5], ["car", "ship"])
    assert table.images.tolist() == ["P1", "P1"]
    obbtool.write(table, "labels/", format="yolo")
    lines = Path("labels/P1.txt").read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["2", "1"]
    assert Path("labels/P2.txt").read_text() == ""


def test_tracked_video_frames_need_names(results):
    frames = [results("clip.mp4", boxes=torch.tensor([[1, 2, 5, 6, 17, 0.5, 0]]))] * 2
    with pytest.raises(obbtool.ObbError, match=r"images=range"):
        Detections.from_ultralytics(frames)
    table = Detections.from_ultralytics(frames, images=range(len(frames)))
    assert (table.images.tolist(), table.extras["track_id"].tolist()) == ([0, 1], [17, 17])
    assert Detections.from_ultralytics(frames[0]).boxes.tolist() == [[1, 2, 5, 6]]
    with pytest.raises(obbtool.ObbError, match="no boxes"):
        Detections.from_ultralytics(results("a.jpg"))


def test_supervision_gets_what_it_would_make_of_the_same_results(results):
    supervision = pytest.importorskip("supervision")
    result = results("P1.png", obb=torch.tensor(ROWS))
    found = Detections.from_ultralytics(result).to_supervision()
    assert (found.class_id.tolist(), found.data["class_name"].tolist()) == ([2, 1], ["car", "ship"])
    corners = found.data["xyxyxyxy"]
    assert obbtool.iou(corners, np.array(ROWS)[:, :5], aligned=True) == pytest.approx(1, abs=1e-5)
    assert found.xyxy.tolist() == np.hstack([corners.min(1), corners.max(1)]).tolist()
    if not isinstance(result, SimpleNamespace):
        expected = supervision.Detections.from_ultralytics(result)
        np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=1e-4)
        again = Detections.from_supervision(expected)
        assert obbtool.iou(again, corners, aligned=True) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("has_names", [False, True])
@pytest.mark.parametrize("is_oriented", [False, True])
def test_supervision_survives_a_round_trip(is_oriented, has_names):
    supervision = pytest.importorskip("supervision")
    data = {"speed": np.array([3.5])} | ({"class_name": np.array(["bus"])} if has_names else {})
    data |= {"xyxyxyxy": np.array([[[1.0, 0], [4, 1], [3, 2], [0, 1]]])} if is_oriented else {}
    numbers = {
        "confidence": np.array([0.5]),
        "class_id": np.array([7]),
        "tracker_id": np.array([3]),
    }
    given = supervision.Detections(np.array([[0.0, 0, 4, 2]]), **numbers, data=data)
    table = Detections.from_supervision(given, image="a")
    assert (table.labels.tolist(), table.images.tolist()) == (["bus" if has_names else 7], ["a"])
    assert table.to_supervision() == given
    assert len(Detections.from_supervision(supervision.Detections.empty()).to_supervision()) == 0


def test_supervision_gets_class_ids_only_from_a_class_list():
    pytest.importorskip("supervision")
    table = Detections.from_arrays([[0, 0, 4, 2]] * 2, labels=["b", "a"], images=["1", "2"])
    with pytest.raises(obbtool.ObbError, match="on_images"):
        table.to_supervision()
    one = table.on_images(["1"])
    assert one.to_supervision().class_id is None
    assert one.to_supervision(["a", "b"]).class_id.tolist() == [1]
    with pytest.raises(obbtool.ObbError, match="does not list 'b'"):
        one.to_supervision(["a"])


def test_without_supervision_the_remedy_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(obbtool.ObbError, match="pip install supervision"):
        Detections.from_arrays([]).to_supervision()
