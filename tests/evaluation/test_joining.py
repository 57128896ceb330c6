import io
import json

import pytest
from PIL import Image

import obbtool

import scenes

A, B = [10, 10, 50, 30], [100, 10, 150, 30]
table = obbtool.Detections.from_arrays
TRUTH = {
    "images": [{"id": 2, "file_name": "1.png"}, {"id": 1, "file_name": "val/P.v2.png"}],
    "categories": [{"id": 1, "name": "ship"}, {"id": 2, "name": "small vehicle"}],
    "annotations": [
        {"image_id": 2, "category_id": 1, "bbox": [10, 10, 40, 20]},
        {"image_id": 1, "category_id": 2, "bbox": [100, 10, 50, 20]},
    ],
}
RBOXES = [30, 20, 40, 20, 0], [125, 20, 50, 20, 0]


def score(run, *arguments):
    return json.loads(run("eval", *arguments, "--json", "--ap", "area").stdout)["map"]


def results(images, classes, key="bbox"):
    rows = zip(images, classes, RBOXES, strict=False)
    return json.dumps(
        [{"image_id": i, "category_id": c, "score": 1, key: box} for i, c, box in rows]
    )


@pytest.mark.parametrize(
    ("labelled", "found"),
    [
        (["P.1", "P.2"], ["val/P.1.PNG", "val\\P.2.tif"]),
        (["gt_img_1", "gt_img_2"], ["res_img_1", "img_2.jpg"]),
        (["a/1.png", "b/1.png"], ["data/a/1.jpg", "data/b/1.jpg"]),
        (["0007", "0008"], [7, 8]),
        (["p.png", "p"], ["p.png", "p"]),
    ],
)
def test_names_of_one_image_are_joined(labelled, found):
    sides = table([A, B], images=labelled), table([A, B], scores=[1, 1], images=found)
    assert obbtool.evaluate(*sides).map == 1
    assert obbtool.match(*sides).b.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("labelled", "found", "message"),
    [
        (["a/1.png", "b/1.png"], ["1", "1"], "could be any of 'a/1.png', 'b/1.png'"),
        (["1", "2"], ["a/1.png", "b/1.png"], "both match the image '1'"),
        (["P.1", "Q"], ["P.2", "P"], "does not list 2 images"),
    ],
)
def test_names_that_could_be_other_images_are_refused(labelled, found, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.evaluate(table([A, B], images=labelled), table([A, B], scores=[1, 1], images=found))


@pytest.mark.parametrize("images", [[2, 1], ["1", "P.v2"], ["1.png", "val/P.v2.png"]])
def test_coco_results_use_ids_or_names(images, run, save):
    save("truth.json", json.dumps(TRUTH))
    save("found.json", results(images, [1, 2]))
    assert score(run, "truth.json", "found.json") == 1
    assert (
        score(run, "truth.json", "found.json", "--classes", save("c.txt", "small-vehicle\nship"))
        == 1
    )
    save("piped.jsonl", run("nms", "found.json").stdout)
    assert score(run, "truth.json", "piped.jsonl") == 1


def test_yolos_indices_are_places_among_cocos_categories(run, save):
    save("truth.json", json.dumps(TRUTH))
    save("found/P.v2.txt", "1 0.5 0.1 0.75 0.1 0.75 0.3 0.5 0.3 0.9")
    assert score(run, "truth.json", "found", "--image-size", "200x100") == 0.5


@pytest.mark.parametrize(
    "names", ["names: [ship, no]", "nc: 2\nnames:\n  1: 'no'\n  0: ship", '["ship", "no"]']
)
def test_data_yaml(names, save):
    save("a.jsonl", scenes.jsonl({"label": 1, "hbox": A}))
    assert obbtool.read("a.jsonl", classes=save("data.yaml", names)).labels.tolist() == ["no"]


def test_ultralytics_numbers_are_proved_or_refused(run, save):
    save(
        "truth.jsonl",
        scenes.jsonl(
            {"image": "p", "label": "b", "hbox": A}, {"image": "p", "label": "c", "hbox": B}
        ),
    )
    save("three.txt", "a\nb\nc")
    sides = "truth.jsonl", "predictions.json", "--classes"
    save("predictions.json", results("pp", [2, 3], "rbox"))
    assert score(run, *sides, "three.txt") == 1
    assert "--first-class-id" in run("convert", "predictions.json", "-o", "out/", status=1).stderr
    save("predictions.json", results("pp", [0, 1], "rbox"))
    assert score(run, *sides, save("two.txt", "b\nc")) == 1
    save("predictions.json", results("pp", [1, 2], "rbox"))
    assert "--first-class-id" in run("eval", *sides, "three.txt", status=1).stderr
    assert score(run, *sides, "three.txt", "--first-class-id", 0) == 1
    save("indices.jsonl", scenes.jsonl({"label": 0, "hbox": A}, {"label": 1, "hbox": B}))
    assert "--first-class-id" in run("eval", "indices.jsonl", "predictions.json", status=1).stderr
    assert score(run, "indices.jsonl", "predictions.json", "--first-class-id", 1) == 1


def png(width, height):
    Image.new("L", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_normalised_coordinates_are_scaled_or_refused(run, save):
    for name in "ab":
        save(f"truth/{name}.txt", "0 -0.1 0.2 0.5 0.2 0.5 1.1 -0.1 1.1")
    boxes = {"a": [-20, 20, 100, 110], "b": [-5, 80, 25, 440]}
    save(
        "found.jsonl",
        scenes.jsonl(*({"image": k, "label": 0, "score": 1, "hbox": v} for k, v in boxes.items())),
    )
    for command in ["eval"], ["iou", "--match"]:
        assert "are normalised" in run(*command, "truth", "found.jsonl", status=1).stderr
    assert score(run, "truth", "found.jsonl", "--image-size", "200x100") < 1
    save("pictures/a.PNG", png(200, 100))
    assert (
        "image 'b'" in run("eval", "truth", "found.jsonl", "--images", "pictures", status=1).stderr
    )
    save("pictures/b.png", png(50, 400))
    assert score(run, "truth", "found.jsonl", "--images", "pictures", "--iou", 0.99) == 1
    assert scenes.records(run("convert", "truth"))[0]["quad"][:2] == [-0.1, 0.2]


def test_mmrotates_indices_can_be_told_from_cocos_ids(run, save):
    save("truth.json", json.dumps(TRUTH))
    save(
        "found.json",
        json.dumps([{"image_id": "P.v2", "category_id": 1, "score": 1, "bbox": RBOXES[1]}]),
    )
    assert "--class-numbers index" in run("eval", "truth.json", "found.json", status=1).stderr
    assert score(run, "truth.json", "found.json", "--from", "mmrotate") == 0.5
    assert (
        "--first-class-id 1"
        in run("convert", "found.json", "--to", "yolo", "--image-size", 200, status=1).stderr
    )


def test_a_filter_does_not_renumber_the_classes_that_stay(run, save):
    save("a.jsonl", scenes.jsonl(*({"image": "p", "label": name, "hbox": A} for name in "ab")))
    options = "--drop-classes", "a", "--to", "yolo", "--image-size", 200, "--classes", "a,b"
    assert run("convert", "a.jsonl", *options).stdout.startswith("1 ")
