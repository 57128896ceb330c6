"""SODA-A, whose category 9 marks regions. Its own scripts drop them before scoring."""

import json
from pathlib import Path

import pytest

import obbtool

import scenes

QUAD = [10, 10, 30, 10, 30, 20, 10, 20]
REGION = [500, 500, 700, 500, 750, 600, 700, 700, 500, 700]
FOUND = {"image": "1", "label": "airplane", "score": 0.9, "quad": QUAD}


def document(image, *shapes):
    return {
        "images": {"file_name": f"{image}.jpg", "height": 800, "width": 800, "id": image},
        "annotations": [
            {"poly": poly, "category_id": category, "image_id": image, "id": id}
            for id, (poly, category) in enumerate(shapes, 1)
        ],
        "categories": [{"id": 0, "name": "airplane"}, {"id": 9, "name": "ignore"}],
    }


@pytest.fixture(autouse=True)
def _files(save):
    save("soda/1.json", json.dumps(document(1, (REGION, 9), (QUAD, 0))))
    save("soda/2.json", json.dumps(document(2, (REGION, 9))))
    save("found.jsonl", scenes.jsonl(FOUND))


@pytest.mark.parametrize("protocol", ["dota", "coco", "ultralytics", "icdar15"])
def test_a_perfect_result_is_perfect_also_through_a_pipe(protocol, run):
    flags = "found.jsonl", "--protocol", protocol, "--mean-over", "listed", "--json"
    direct = json.loads(run("eval", "soda", *flags).stdout)
    assert (direct["images"], direct["tp"], list(direct["classes"])) == (2, 1, ["airplane"])
    assert direct["map"] == pytest.approx(1, abs=0.006)  # Ultralytics' best is 0.995.
    assert (
        json.loads(run("eval", "-", *flags, stdin=run("convert", "soda").stdout).stdout) == direct
    )


def test_a_detection_in_a_region_is_a_false_positive(run):
    found = scenes.jsonl(FOUND, FOUND | {"quad": [n + 550 for n in QUAD]})
    assert json.loads(run("eval", "soda", "-", "--json", stdin=found).stdout)["fp"] == 1


def test_one_warning_says_how_to_keep_the_regions(run):
    assert run("convert", "soda").stderr.count("pass --from coco") == 1
    kept = scenes.records(run("convert", "soda", "--from", "coco"))
    assert [record["label"] for record in kept] == ["ignore", "airplane", "ignore"]


def test_regions_reach_no_training_labels(run):
    run("convert", "soda", "--to", "yolo", "-o", "yolo/")
    assert [len(path.read_text().splitlines()) for path in sorted(Path("yolo").iterdir())] == [1, 0]
    run("split", "soda", "--to", "yolo", "-o", "tiles")
    written = run("convert", "soda/1.json", "--to", "coco").stdout
    assert (
        "ignore" not in written + Path("tiles/data.yaml").read_text() + run("check", "soda").stdout
    )


def test_an_ordinary_coco_file_may_have_a_class_named_ignore(save):
    content = document(1, (REGION, 9))
    save("a.json", json.dumps(content | {"images": [content["images"]]}))
    assert obbtool.read("a.json").labels.tolist() == ["ignore"]
