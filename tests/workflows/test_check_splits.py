"""`check` on a whole data set: every split, the leaks between them, and mixed kinds of label."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import obbtool

QUAD = "0 0.1 0.1 0.5 0.1 0.5 0.3 0.1 0.3"
ELSEWHERE = "0 0.6 0.6 0.9 0.6 0.9 0.9 0.6 0.9"
HBOX = "0 0.7 0.7 0.2 0.2"
YAML = "train: images/train\nval: images/val\ntest: images/test\nnames: [ship]\n"
BLANK = Image.new("L", (64, 64))


def photo(seed):
    """Random shapes on a gradient that all the images share."""
    shapes = Image.fromarray(np.random.default_rng(seed).integers(0, 60, (16, 16), np.uint8))
    return Image.fromarray(shapes.resize((64, 64)) + np.arange(0, 192, 3, np.uint8))


@pytest.fixture
def add(save):
    """Add an image such as val/a.png to a data set that has no faults. A number is a seed."""

    def write(name, image, labels=QUAD):
        (path := Path("set/images", name)).parent.mkdir(parents=True, exist_ok=True)
        (photo(image) if isinstance(image, int) else image).save(path)
        if labels is not None:
            save(Path("set/labels", name).with_suffix(".txt"), labels)

    save("set/data.yaml", YAML)
    write("train/0001.png", 101)
    write("val/0001.png", 102)
    return write


def found(given="set/data.yaml", **options):
    findings = obbtool.check(given, **options).to_dict()["findings"]
    return [(f["kind"], f["severity"], f.get("split"), f["image"]) for f in findings]


def test_every_split_is_checked_and_a_shared_name_is_no_fault(add, run):
    assert "2 boxes in 2 images: 0 errors, 0 warnings." in run("check", "set").stdout
    add("train/a.png", 1, f"{QUAD}\n{QUAD}")
    add("val/a.png", 2, "0 0.1 0.1 0.2 0.2 0.3 0.3 0.4 0.4")
    assert found() == [("zero-area", "error", "val", "a"), ("duplicate", "warning", "train", "a")]
    assert found(split="train") == [("duplicate", "warning", None, "a")]


FLIPPED = photo(1).transpose(Image.Transpose.TRANSVERSE).resize((96, 80)).point(lambda v: v * 0.8)
PAIRS = {
    "tiles of one scene": ("P__64__0___0.png", 1, "P__64__32___0.png", 2, True),
    "tiles at two scales": ("P__64__0___0.png", 1, "P__32__0___0.png", 2, True),
    "one tile in two formats": ("P__64__0___0.png", 1, "P__64__0___0.jpg", 1, True),
    "tiles through Roboflow": (
        "P__64__0___0_png.rf.9e.jpg",
        1,
        "P__64__9___0_png.rf.1f.jpg",
        2,
        True,
    ),
    "tiles of two scenes": ("P1__64__0___0.png", 1, "P2__64__0___0.png", 2, False),
    "two scenes with one name": ("P__64__0___0.png", 1, "P__64__0___0.png", 2, False),
    "blank tiles": ("P1__64__0___0.png", BLANK, "P2__64__0___0.png", BLANK, False),
    "a copy": ("a.png", 1, "a.png", 1, True),
    "a renamed copy": ("a.png", 1, "b.png", 1, True),
    "an uncompressed copy": ("a.bmp", 1, "b.bmp", 1, True),
    "two files of one size": ("a.bmp", 1, "a.bmp", 2, False),
    "Roboflow's copies": ("a_jpg.rf.9e.jpg", FLIPPED, "a_jpg.rf.1f.jpg", 1, True),
    "Roboflow's copy and its source": ("a_png.rf.9e.jpg", FLIPPED, "a.png", 1, True),
    "two sources with one name": ("image_jpg.rf.9e.jpg", 1, "image_jpg.rf.1f.jpg", 2, False),
}


@pytest.mark.parametrize("given", ["set/data.yaml", "set.zip", "no yaml"])
@pytest.mark.parametrize("pair", PAIRS)
def test_leaks_are_found_once_and_without_false_alarms(pair, given, add):
    first, first_image, second, second_image, is_leak = PAIRS[pair]
    add(f"train/{first}", first_image)
    add(f"val/{second}", second_image, labels=None)
    shutil.make_archive("set", "zip", ".", "set")
    if given == "no yaml":
        Path(given := "set", "data.yaml").unlink()
    assert found(given) == [("split-leak", "error", "val", Path(second).stem)] * is_leak


def test_files_that_differ_in_one_byte_are_no_copies(add):
    changed = (original := photo(1).resize((256, 256))).copy()
    changed.putpixel((0, 0), 255)
    add("train/a.bmp", original)
    add("val/b.bmp", changed)
    assert found() == []


def test_a_leak_that_spares_training_is_a_warning(add, run):
    add("test/t.png", 102, labels=None)
    assert found() == [("split-leak", "warning", "test", "t")]
    run("check", "set")
    add("test/u.png", 101, labels=None)
    printed = run("check", "set", status=3).stdout
    assert "error: split-leak (1)" in printed
    assert "warning: split-leak (1)" in printed


def test_one_file_in_two_lists_is_a_leak(add, save):
    add("train/blank.png", BLANK, labels=None)
    save("set/val.txt", "./images/val/0001.png\n./images/train/blank.png\n")
    save("set/data.yaml", YAML.replace("images/val", "val.txt"))
    assert found() == [("split-leak", "error", "val", "blank")]


def test_val_that_is_train_is_one_finding_and_its_boxes_count_once(add, save):
    save("set/data.yaml", YAML.replace("images/val", "images/train"))
    assert found() == [("split-leak", "error", "val", None)]
    assert obbtool.check("set").to_dict()["boxes"] == 1
    assert found(split="train") == []


def test_trainval_may_repeat_train_and_val(add, save):
    save("set/data.yaml", f"{YAML}trainval: [images/train, images/val]\nminival: images/val\n")
    assert found() == []
    assert obbtool.check("set").to_dict()["boxes"] == 2


def test_dota_tiles_leak_even_without_images(save):
    for name, x in ("train/labelTxt/P__64__0___0", 1), ("val/labelTxt/P__64__32___0", 2):
        save(f"set/{name}.txt", f"{x} 1 9 1 9 9 {x} 9 ship 0")
    assert found("set") == [("split-leak", "error", "val", "P__64__32___0")]


@pytest.mark.parametrize("seed", [1, 2])
def test_coco_folders_are_checked_like_a_yaml(seed, save):
    document = {
        "images": [{"id": 0, "file_name": "a.png", "width": 64, "height": 64}],
        "categories": [{"id": 1, "name": "ship"}],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [9, 9, 20, 9]}],
    }
    for folder, image in ("train", 1), ("valid", seed):
        save(f"set/{folder}/_annotations.coco.json", json.dumps(document))
        photo(image).save(f"set/{folder}/a.png")
    assert found("set") == [("split-leak", "error", "val", "a")] * (seed == 1)


def test_five_column_labels_among_oriented_ones_are_an_error(add):
    add("val/0001.png", 102, f"{HBOX}\n0 0.2 0.2 0.1 0.1")
    assert found() == [("mixed-kinds", "error", "val", "0001")]
    assert found(split="val") == []
    add("val/b.png", 1)
    assert found("set/labels/val") == [("mixed-kinds", "error", None, "0001")]


@pytest.mark.parametrize("lines", [(QUAD, HBOX), (HBOX, QUAD)])
def test_mixed_kinds_within_one_file_are_a_finding_too(lines, add):
    add("val/0001.png", 102, "\n".join(lines))
    assert found() == [("mixed-kinds", "error", "val", "0001")]


def test_other_formats_may_mix_kinds(save):
    save("a.jsonl", '{"label": 0, "hbox": [0, 0, 4, 2]}\n{"label": 0, "rbox": [9, 9, 4, 2, 1]}\n')
    assert found("a.jsonl", classes=["ship"]) == []


@pytest.mark.parametrize("options", [{}, {"images": "set/images"}])
@pytest.mark.parametrize(
    ("run_images", "missing"),
    [(["0001"], []), (["0001", "t"], ["0001"]), (["t", "v"], ["v"])],
    ids=["val", "train", "both"],
)
def test_detections_are_compared_with_their_own_split(run_images, missing, options, add, save):
    add("train/0001.png", 101, ELSEWHERE)
    add("train/t.png", 1)
    add("val/v.png", 2, ELSEWHERE)
    for name in run_images:
        save(f"run/labels/{name}.txt", f"{QUAD} 0.9")
    assert found(against="run", **options) == [
        ("missing-label", "warning", None, n) for n in missing
    ]


def test_detections_that_may_be_on_either_split_need_a_choice(add, save, run):
    add("train/t.png", 1)
    add("val/v.png", 2)
    for name in "0001", "t", "v":
        save(f"run/labels/{name}.txt", f"{QUAD} 0.9")
    assert "--split val" in run("check", "set", "--against", "run", status=1).stderr
    run("check", "set", "--against", "run", "--split", "val")


def test_a_whole_scene_leaks_into_its_tiles(add):
    add("train/quay__64__0___0.png", 1)
    add("val/quay.png", 2)
    (finding,) = obbtool.check("set/data.yaml").to_dict()["findings"]
    assert "has its whole image in val, and 1 tile in train" in finding["message"]


def test_a_missing_validation_split_does_not_pass(add, run, save):
    save("set/data.yaml", YAML.replace("images/val", "images/vall"))
    assert "--split train" in run("check", "set/data.yaml", status=1).stderr
    run("check", "set/data.yaml", "--split", "train")
