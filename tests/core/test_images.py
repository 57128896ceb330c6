"""An image's size and system travel with its boxes, and other keys pass through unchanged."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import obbtool

import scenes

table = obbtool.Detections.from_arrays
COCO = {
    "images": [
        {"id": 1, "file_name": "a.png", "width": 200, "height": 100},
        {"id": 2, "file_name": "sea.png", "width": 30, "height": 40},
    ],
    "categories": [{"id": 1, "name": "ship"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 100, 25]}],
}
BOX = {"image": "a", "label": 0, "hbox": [0, 0, 100, 25]}


def yolo_corner(run, *options, stdin=""):
    run("convert", *options, "--to", "yolo", "-o", "yolo/", stdin=stdin)
    return list(map(float, Path("yolo/a.txt").read_text().split()))[5:7]


@pytest.mark.parametrize("format", ["jsonl", "json", "csv", "parquet", "npz", "geojson"])
def test_sizes_survive_every_format_that_holds_other_keys(format, run, save):
    run("convert", save("coco.json", json.dumps(COCO)), "-o", f"between.{format}")
    assert yolo_corner(run, f"between.{format}", "--classes", "ship") == [0.5, 0.25]
    back = json.loads(run("convert", f"between.{format}", "--to", "coco").stdout)
    assert [(image["width"], image["height"]) for image in back["images"]] == [(200, 100), (30, 40)]
    assert "image_size" not in back["annotations"][0]


def test_sizes_pass_through_nms_on_the_boxes_alone(run):
    rows = [
        BOX | {"score": 0.9, "image_size": [200, 100]},
        BOX | {"image": "b", "score": 0.5, "image_size": [400.5, 50]},
    ]
    kept = run("nms", "-", stdin=scenes.jsonl(*rows))
    assert scenes.records(kept) == rows
    assert yolo_corner(run, "-", stdin=kept.stdout) == [0.5, 0.25]
    assert yolo_corner(run, "-", "--image-size", "1000x50", stdin=kept.stdout) == [0.1, 0.5]


@pytest.mark.parametrize(
    "others",
    [
        [{"image_size": "large"}],
        [{"image_size": [3, 200, 100]}],
        [{"image_size": [200, 100]}, {"image_size": [20, 10]}],
        [{"crs": "EPSG:32632"}, {"crs": "EPSG:4326"}],
        [{"crs": None}],
    ],
)
def test_an_invalid_or_inconsistent_image_key_passes_through(others, run):
    text = scenes.jsonl(*(BOX | keys for keys in others))
    assert scenes.records(run("convert", "-", stdin=text)) == [BOX | keys for keys in others]
    refusal = run("convert", "-", "--to", "yolo", "-o", "y/", stdin=text, status=1).stderr
    assert ("--to-crs" if others[0].get("crs") else "need the size") in refusal


def test_merged_tiles_lose_their_size(run):
    row = BOX | {"image": "a__1__100___0", "score": 1, "image_size": [512, 512]}
    (merged,) = scenes.records(run("merge", "-", stdin=scenes.jsonl(row)))
    assert merged == BOX | {"score": 1, "hbox": [100, 0, 200, 25]}


def test_tables_in_two_systems_are_not_merged_into_one():
    parts = [
        table([[0, 0, 9, 9]], scores=[1], extras={"crs": [crs]}) for crs in ("EPSG:1", "EPSG:2")
    ]
    assert parts[0].extras["crs"].tolist() == ["EPSG:1"]
    assert obbtool.Detections.concatenate(parts).extras["crs"].tolist() == ["EPSG:1", "EPSG:2"]
    with pytest.raises(obbtool.ObbError, match="different coordinate systems"):
        obbtool.suppress(parts, across_images=True)


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet", "npz"])
def test_extras_are_public_typed_and_written(format):
    extras = {
        "text": ["quay", None],
        "track": torch.tensor([3, 4]),
        "depth": [np.float32(0.5), None],
        "xy": np.eye(2),
    }
    obbtool.write(table([[0, 0, 9, 9]] * 2, extras=extras, difficult=[1, 0]), f"a.{format}")
    back = obbtool.read(f"a.{format}").extras
    assert list(back) == list(extras)
    assert (back["text"].tolist(), back["xy"].tolist()) == (["quay", None], [[1, 0], [0, 1]])
    assert ((back["track"] > 3).tolist(), (back["depth"] > 0).tolist()) == (
        [False, True],
        [True, False],
    )
    with pytest.raises(ValueError, match="read-only"):
        back["text"][0] = "pier"


@pytest.mark.parametrize(
    "extras",
    [
        {"score": [1]},
        {"difficult": [1]},
        {"text": "a"},
        {"text": ["a", "b"]},
        {"thing": [object()]},
    ],
)
def test_bad_extras_are_refused(extras):
    with pytest.raises(obbtool.ObbError, match="extras"):
        table([[0, 0, 9, 9]], extras=extras)


def test_one_size_applies_to_its_whole_image_but_conflicting_sizes_do_not(run, save):
    sized, other = (
        save(f"{w}.jsonl", scenes.jsonl(BOX | {"image_size": [w, 100]})) for w in (200, 400)
    )
    bare = save("bare.jsonl", scenes.jsonl(BOX))
    assert yolo_corner(run, bare, sized) == [0.5, 0.25]
    one_with_a_size = scenes.jsonl(BOX, BOX | {"image_size": [200, 100]})
    assert yolo_corner(run, "-", stdin=one_with_a_size) == [0.5, 0.25]
    converted = scenes.records(run("convert", sized, other))
    assert [row["image_size"][0] for row in converted] == [200, 400]
    refusal = run("convert", sized, other, "--to", "yolo", "-o", "y/", status=1).stderr
    assert "need the size" in refusal
    assert "image_size" not in obbtool.transform([sized, other], np.eye(2, 3) * 2).extras


def test_an_image_size_option_that_contradicts_the_file_gives_a_warning(run, save):
    path = save("coco.json", json.dumps(COCO))
    piped = run("convert", "-", "--image-size", 1000, stdin=run("convert", path).stdout)
    assert "200x100" in piped.stderr
    with pytest.warns(obbtool.ObbWarning, match="200x100"):
        obbtool.write(obbtool.read(path), "a.jsonl", image_size=1000)
    obbtool.write(path, "b.jsonl", image_size=1000)
    assert Path("b.jsonl").read_text() == run("convert", path, "--image-size", 1000).stdout


def test_huge_whole_numbers_keep_their_digits():
    ids = [2**63 + 1, 1]
    assert table([[0, 0, 9, 9]] * 2, extras={"id": ids}).extras["id"].tolist() == ids


@pytest.mark.parametrize("size", [["200", "100"], [200.0, 1e2], "[200, 100]"])
def test_a_size_is_read_however_its_numbers_are_spelt(size, run):
    assert yolo_corner(run, "-", stdin=scenes.jsonl(BOX | {"image_size": size})) == [0.5, 0.25]


@pytest.mark.parametrize(
    ("key", "values"), [("crs", list("abc")), ("image_size", [[n, n] for n in (1, 2, 3)])]
)
def test_image_keys_are_kept_when_joined_with_an_inconsistent_file(key, values, run, save):
    rows = [BOX | {"image": image, key: value} for image, value in zip("abb", values, strict=True)]
    paths = save("a.jsonl", scenes.jsonl(rows[0])), save("b.jsonl", scenes.jsonl(*rows[1:]))
    assert scenes.records(run("convert", *paths)) == rows


def test_image_files_of_one_name_must_agree_in_size(save):
    Path("images").mkdir()
    for name, size in ("a.jpg", 10), ("a.png", 10), ("b.jpg", 10), ("b.png", 20):
        Image.new("L", (size, size)).save(f"images/{name}")

    def read(name):
        path = save("boxes.jsonl", scenes.jsonl({"image": name, "hbox": [0, 0, 0.5, 0.5]}))
        return obbtool.read(path, images="images").boxes[0, 2]

    assert [read("a"), read("b.jpg"), read("b.png")] == [5, 5, 10]
    with pytest.raises(obbtool.ObbError, match="which differ in size"):
        read("b")
