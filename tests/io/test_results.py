"""Each workflow gives in Python what its command gives."""

import json
import logging
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import obbtool

import scenes

table = obbtool.Detections.from_arrays
TRUTH, TILES = scenes.SAMPLES / "labelTxt", scenes.SAMPLES / "tiles"
PYRAMID = {"strides": [8, 16], "scales": [4], "rotations": [0, 60]}
PYRAMID_FLAGS = "--strides 8,16 --scales 4 --rotations 0,60"
WORKFLOWS = {
    "eval": (
        "eval {0} a.jsonl --protocol coco --max-dets -1 --details",
        lambda: obbtool.evaluate(TRUTH, "a.jsonl", protocol="coco", max_dets=-1, details=True),
        [".json", ".csv", ".md", ".html"],
    ),
    "all": (
        "eval {0} a.jsonl --protocol all --max-dets -1",
        lambda: obbtool.evaluate(TRUTH, "a.jsonl", protocol="all", max_dets=-1),
        [".json", ".csv"],
    ),
    "check": (
        "check a.jsonl --image-size 900",
        lambda: obbtool.check("a.jsonl", image_size=900),
        [".json"],
    ),
    "compare": (
        "compare {0} a.jsonl b.jsonl --resamples 64 --seed 3 --iou 0.6",
        lambda: obbtool.compare(
            TRUTH,
            "a.jsonl",
            obbtool.read("b.jsonl"),
            names=["a", "b"],
            resamples=64,
            seed=3,
            iou=0.6,
        ),
        [".json", ".md", ".csv", ".tex"],
    ),
    "tune": (
        "tune {0} {1} --goal f1 --by-class",
        lambda: obbtool.tune(TRUTH, TILES, goal="f1", by_class=True),
        [".yaml"],
    ),
    "coverage": (
        f"anchors --coverage {{0}} {PYRAMID_FLAGS} --pos-iou 0.4",
        lambda: obbtool.anchor_coverage(TRUTH, **PYRAMID, pos_iou=0.4),
        [".json"],
    ),
    "fit": (
        f"anchors --fit {{0}} {PYRAMID_FLAGS} --upright",
        lambda: obbtool.fit_anchors(TRUTH, **PYRAMID, upright=True),
        [".yaml"],
    ),
}


@pytest.fixture
def merged():
    obbtool.write(obbtool.merge(TILES), "a.jsonl")
    obbtool.write(obbtool.merge(TILES, 0.9), "b.jsonl")


@pytest.mark.usefixtures("merged")
@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_result_is_printed_and_saved_as_by_its_command(name, run):
    command, call, suffixes = WORKFLOWS[name]
    result, words = call(), [word.format(TRUTH, TILES) for word in command.split()]
    assert result.to_dict() == json.loads(run(*words, "--json").stdout)
    for suffix in suffixes:
        result.save(f"python{suffix}")
        shown = run(*words, "-o", f"command{suffix}").stdout
        assert Path(f"python{suffix}").read_bytes() == Path(f"command{suffix}").read_bytes()
    assert str(result).splitlines()[:4] == shown.splitlines()[:4]
    assert "--" not in str(result).replace("---", "").replace("\n--\n", "\n").replace("\n-\n", "\n")
    assert result._repr_html_().count("<tr>") > 3
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    with pytest.raises(obbtool.ObbError, match="must end with"):
        result.save("result.txt")


def test_saving_refuses_too_many_decimals():
    with pytest.raises(obbtool.ObbError, match="decimals is 400"):
        obbtool.check(table([[0, 0, 4, 2]])).save("a.json", decimals=400)


def test_names_stay_text_in_a_notebook():
    found = table([[0, 0, 4, 2]], scores=[1], labels="<script>alert(1)</script>")
    for result in obbtool.evaluate(found, found), obbtool.check(found):
        assert "<script>" not in result._repr_html_()
        assert "&lt;script&gt;" in result._repr_html_()


def test_chosen_settings_work_as_keywords(run):
    tuned = obbtool.tune(TRUTH, TILES, goal="f1", by_class=True)
    tuned.save("tuned.yaml")
    by_config = scenes.records(run("merge", TILES, "--config", "tuned.yaml"))
    assert obbtool.merge(TILES, **tuned.keywords).scores.tolist() == [
        row["score"] for row in by_config
    ]
    fit = obbtool.fit_anchors(TRUTH, **PYRAMID)
    assert (
        obbtool.anchor_coverage(TRUTH, **fit.keywords).recall
        == fit.after.recall
        > fit.before.recall
    )
    assert obbtool.pyramid_anchors(**fit.keywords).shape[1] == 5


def test_a_config_with_other_sections_is_not_replaced(save):
    with pytest.raises(obbtool.ObbError, match="would lose these sections: 'eval'"):
        obbtool.tune(TRUTH, TILES).save(save("mine.yaml", "eval: {iou: 0.7}"))
    assert Path("mine.yaml").read_text() == "eval: {iou: 0.7}"


def test_decode_takes_files_arrays_and_tensors_alike(run, rng):
    head = {"deltas": rng.normal(0, 0.2, (2, 10, 5)), "scores": rng.normal(size=(2, 10, 3))}
    np.savez("head.npz", **head)
    flags = f"{PYRAMID_FLAGS} --image-size 16 --image-names a,b --original-size 32x64 --edge-swap"
    right = run("decode", "head.npz", *flags.split())
    keywords = PYRAMID | {
        "image_size": 16,
        "image_names": ["a", "b"],
        "original_size": (32, 64),
        "edge_swap": True,
    }
    for result in (
        obbtool.decode("head.npz", **keywords),
        obbtool.decode(head, **keywords),
        obbtool.decode(
            torch.tensor(head["deltas"]), scores=torch.tensor(head["scores"]), **keywords
        ),
    ):
        result.save("found.jsonl")
        assert Path("found.jsonl").read_text() == right.stdout
        assert result.to_dict() == {"detections": scenes.records(right)}
    assert f"10 of {len(result)} detections" in str(result)
    assert "<table>" in result._repr_html_()
    assert 0 < len(obbtool.suppress(result)) < len(result)


def test_match_joins_coco_ids_as_the_command_does(save, run):
    box = {"image_id": 7, "category_id": 3, "bbox": [0, 0, 9, 9]}
    truth = {
        "images": [{"id": 7, "file_name": "a.png"}],
        "categories": [{"id": 3, "name": "ship"}],
        "annotations": [box],
    }
    paths = save("t.json", json.dumps(truth)), save("d.json", json.dumps([box | {"score": 0.9}]))
    assert scenes.records(run("iou", *paths, "--match")) == [
        {"a": 0, "b": 0, "iou": 1, "image": "a", "label": "ship"}
    ]
    assert (
        obbtool.match(*paths).iou.tolist()
        == obbtool.match(*map(obbtool.read, paths)).iou.tolist()
        == [1]
    )


def test_an_error_names_a_keyword_in_python_and_a_flag_on_the_command_line(save, run):
    truth, found = (
        save(name, scenes.jsonl({"rbox": [9, 9, 8, 2, 45]} | more))
        for name, more in (("t.jsonl", {}), ("d.jsonl", {"score": 1}))
    )
    assert "--truth-angle deg-cw" in run("eval", truth, found, status=1).stderr
    with pytest.raises(obbtool.ObbError, match='truth_angle="deg-cw"'):
        obbtool.evaluate(truth, found)
    with pytest.raises(obbtool.ObbError, match=' angle="deg-cw"'):
        obbtool.evaluate(truth, found, truth_angle="deg-cw")
    assert obbtool.evaluate(truth, found, angle="deg-cw").tp == 1
    with pytest.raises(obbtool.ObbError) as caught:
        obbtool.area(truth)
    assert "obbtool.read" in caught.value.__notes__[0]


def test_a_keyword_is_never_dropped_in_silence():
    found = table([[9, 9, 8, 2, 45]], scores=[1])
    with pytest.raises(obbtool.ObbError, match="`angle` applies only to reading a file"):
        obbtool.suppress(found, angle="deg-cw")
    with pytest.raises(TypeError, match="'protocl'"):
        obbtool.evaluate(found, found, protocl="coco")


def test_a_report_leaves_the_process_as_it_was(monkeypatch):
    Path("images").mkdir()
    Image.new("RGB", (80, 60)).save("images/a.png")
    truth, found = (
        table([[0, 0, 9, 9]], images="a"),
        table([[20, 20, 29, 29]], images="a", scores=[1]),
    )
    result = obbtool.evaluate(truth, found, images="images")
    result.save("drawn.html")
    assert "data:image/jpeg" in Path("drawn.html").read_text("utf-8")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.warns(obbtool.ObbWarning, match="MAX_IMAGE_PIXELS"):
        result.save("bare.html")
    assert (Image.MAX_IMAGE_PIXELS, logging.root.manager.disable) == (100, logging.NOTSET)
