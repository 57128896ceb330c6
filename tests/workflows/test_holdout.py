"""`split --val`: which scenes are held out, and what the two splits hold."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import obbtool

import scenes

TILES = {"size": 128, "gap": 64}
FLAGS = "--size", 128, "--gap", 64, "--image-size", 200
QUAD = "0.1 0.1 0.2 0.1 0.2 0.2 0.1 0.2"
pytestmark = pytest.mark.filterwarnings("error")


def truth(objects):
    """Each object is a scene and a class. It lies in one of the scene's nine tiles."""
    images, labels = zip(*objects, strict=True)
    return obbtool.Detections.from_arrays(
        [[9, 9, 30, 20]] * len(images), images=images, labels=labels
    )


def ships(count):
    return [(f"s{k}", "ship") for k in range(count)]


def scenes_in(folder):
    return {path.name.split("__")[0] for path in Path(folder).iterdir()}


def divide(objects, val, out="out", **options):
    """The scenes of validation, and the classes' counts in training and in validation."""
    obbtool.split(truth(objects), out, val=val, image_size=200, **TILES, **options)
    held, kept = scenes_in(f"{out}/labels/val"), scenes_in(f"{out}/labels/train")
    assert not held & kept
    return held, *(Counter(obbtool.read(out, split=s).labels.tolist()) for s in ("train", "val"))


@pytest.mark.parametrize("to", ["dota", "yolo"])
@pytest.mark.parametrize("seed", range(6))
def test_rare_classes_stay_in_training_and_common_ones_are_in_both(seed, to):
    objects = [(f"s{k}", "ship" if k < 15 else "plane") for k in range(20)] * 4
    objects += [("s0", "buoy"), ("s1", "car"), ("s2", "car"), *[("s3", "dock")] * 5, ("s4", "dock")]
    objects += [(f"s{k}", "plane") for k in range(15, 20)] * 4
    held, train, val = divide(objects, 0.25, seed=seed, to=to)
    assert len(held) == 5
    assert train == Counter(label for scene, label in objects if scene not in held)
    assert val == Counter(label for scene, label in objects if scene in held)
    assert (train["buoy"], train["car"]) == (1, 2)
    assert train["dock"] >= 5
    assert min(val["ship"], val["plane"]) > 0


@pytest.mark.parametrize("keep_empty", [1, 0.05])
def test_the_seed_chooses_and_the_order_does_not(keep_empty, rng):
    objects = ships(20)
    shuffled = [objects[k] for k in rng.permutation(20)]
    for out, given, seed in ("a", objects, 1), ("b", shuffled, 1), ("c", objects, 2):
        divide(given, 0.3, out, seed=seed, keep_empty=keep_empty)
    a, b, c = (sorted(path.name for path in Path(out, "labels/val").iterdir()) for out in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("count", "val", "held"), [(2, 0.5, 1), (3, 0.01, 1), (3, 0.99, 2), (10, 0.8, 8)]
)
def test_each_split_gets_a_scene(count, val, held):
    assert len(divide(ships(count), val)[0]) == held


def test_rare_classes_come_before_the_fraction():
    objects = ships(5) + [(f"s{k}", f"rare{k}") for k in range(4)]
    with pytest.warns(obbtool.ObbWarning, match="1 scene instead of 3"):
        assert divide(objects, 0.6)[0] == {"s4"}


@pytest.mark.parametrize("seed", range(4))
def test_a_common_class_gives_up_no_more_than_it_must(seed):
    objects = [("a", "ship")] * 9 + [("b", "ship"), ("b", "buoy"), *[("c", "car")] * 6]
    objects += [("d", "car")] * 4 + [("d", "dock")]
    assert divide(objects, 0.25, seed=seed)[0] == {"c"}


def test_few_scenes_give_up_as_little_of_a_class_as_they_can():
    objects = ships(2) * 9 + [("s0", "car"), ("s1", "car"), ("s1", "buoy")]
    with pytest.warns(obbtool.ObbWarning, match="half or more of the objects of 'car'"):
        assert divide(objects, 0.5)[0] == {"s0"}


@pytest.mark.parametrize(
    ("objects", "problem"),
    [
        (ships(1), "the one scene 's0'"),
        ([("a__200__0___0", "ship"), ("a__200__100___0", "ship")], "the one scene 'a'"),
        ([("a_jpg.rf.9e", "ship"), ("a_jpg.rf.1f", "ship")], "the one scene 'a'"),
        ([("a", "ship"), ("b", "car")], "all the objects of some class, such as 'car', 'ship'"),
    ],
)
def test_a_set_that_cannot_be_divided_is_refused(objects, problem):
    with pytest.raises(obbtool.ObbError, match=problem):
        divide(objects, 0.5)
    assert not Path("out").exists()


@pytest.mark.parametrize("val", [0, 1, 20, "nan"])
def test_the_fraction_is_checked(val, run):
    assert "--val" in run("split", "absent", "--val", val, "-o", "out", status=2).stderr


def test_images_alone_are_divided():
    Path("scenes").mkdir()
    for k in range(4):
        Image.new("L", (200, 200), k).save(f"scenes/{k}.png")
    counts = obbtool.split(None, "out", images="scenes", val=0.25, **TILES).to_dict()["splits"]
    assert (counts["train"]["tiles"], counts["val"]["tiles"]) == (27, 9)
    for path in Path("out/images").glob("*/*"):
        assert np.all(np.array(Image.open(path)) == int(path.name[0]))


def test_the_note_names_the_flag_that_makes_a_validation_split(run, save):
    save(
        "t.jsonl",
        scenes.jsonl(*({"image": k, "label": 3, "hbox": [9, 9, 30, 20]} for k in "abcde")),
    )
    command = "split", "t.jsonl", *FLAGS, "--to", "yolo"
    assert "Pass --val 0.2 to make one." in run(*command, "-o", "one").stderr
    run("check", "one/data.yaml", status=3)
    assert "no validation split" not in run(*command, "--val", 0.2, "-o", "two").stderr
    run("check", "two/data.yaml")


@pytest.mark.parametrize(
    ("splits", "remedy", "expected"),
    [
        ("train: images/a\ntest: images/b", [], {"train": 3, "val": 1, "test": 4}),
        ("train: images/a\nval: images/a", [], {"train": 3, "val": 1}),
        ("train: images/a\nval: images/b", ["--split", "train"], {"train": 3, "val": 1}),
        ("trainval: images/a\ntest: images/b", ["--split", "trainval"], {"train": 3, "val": 1}),
    ],
)
def test_a_data_set_gets_val_only_if_it_has_none(splits, remedy, expected, run, save):
    for folder in "ab":
        for k in range(4):
            save(f"set/labels/{folder}/{folder}{k}.txt", f"2 {QUAD}\n")
    save("set/data.yaml", f"{splits}\nnames: [z, y, x]\n")
    command = "split", "set", *FLAGS, "--to", "yolo", "--val", 0.25, "-o", "out"
    if remedy:
        assert " ".join(remedy) in run(*command, status=1).stderr
    run(*command, *remedy)
    assert {path.name: len(scenes_in(path)) for path in Path("out/labels").iterdir()} == expected
    assert yaml.safe_load(Path("out/data.yaml").read_bytes())["names"] == dict(enumerate("zyx"))
    assert {
        line[0] for path in Path("out").rglob("*.txt") for line in path.read_text().splitlines()
    } == {"2"}


@pytest.mark.parametrize("seed", range(4))
def test_an_empty_scene_is_not_the_whole_of_validation(seed, save):
    for scene, count in ("a", 3), ("b", 3), ("empty", 0):
        save(f"labels/{scene}.txt", "9 9 30 9 30 20 9 20 ship 0\n" * count)
    obbtool.split("labels", "out", val=0.3, seed=seed, image_size=200, **TILES)
    assert scenes_in("out/labels/val") in ({"a"}, {"b"})
