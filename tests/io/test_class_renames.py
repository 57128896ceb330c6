"""The input option `rename_classes`."""

import json
import re
import shlex
from pathlib import Path

import pytest

import obbtool
from obbtool.core.errors import OptionError

import scenes

MERGE = "car=vehicle,truck=vehicle"
CLASSES = ["car", "person", "truck", "bike"]


def boxes(labels, **keys):
    """One box for each class, none of which overlap."""
    return scenes.jsonl(
        *(
            {"image": "a", "label": label, "hbox": [20 * n, 0, 20 * n + 10, 10]} | keys
            for n, label in enumerate(labels)
        )
    )


def yolo(numbers, score=""):
    return "".join(f"{k} {0.1 + 0.2 * n:.1f} 0.5 0.1 0.1 {score}\n" for n, k in enumerate(numbers))


def metrics(run, *arguments):
    done = run("eval", *arguments, "--json")
    assert "no such class" not in done.stderr
    found = json.loads(done.stdout)
    return {name: (result["tp"], result["fp"]) for name, result in found["classes"].items()}


@pytest.fixture
def data_set(save):
    from PIL import Image

    save("set/labels/val/a.txt", yolo([0, 1, 2, 3]))
    Path("set/images/val").mkdir(parents=True)
    Image.new("L", (100, 100)).save("set/images/val/a.png")
    return save("set/data.yaml", f"val: images/val\nnames: {CLASSES}\n")


@pytest.mark.parametrize(
    ("labels", "renames", "expected"),
    [
        (["car", "Truck", "bus"], MERGE, ["vehicle", "vehicle", "bus"]),
        (["a", "b", "c"], {"a": "b", "b": "a"}, ["b", "a", "c"]),
        (["a", "b", "c"], ["a=b", " b = c ,"], ["b", "c", "c"]),
        (["a", "b", "DontCare", None], "a=a,*=other", ["a", "other", "DontCare", None]),
        (["100000013", 7, None], "*=ship", ["ship"] * 3),
        ([0, 1, 2], {2: 0, 1: "x"}, [0, "x", 0]),
        (["car", "Vehicle"], "car=vehicle", ["Vehicle"] * 2),
        (["a", "A"], "a=x,A=y", ["x", "y"]),
    ],
)
def test_classes_are_renamed_all_at_once(labels, renames, expected, save):
    table = obbtool.read(save("a.jsonl", boxes(labels)), rename_classes=renames)
    assert table.labels.tolist() == expected


@pytest.mark.parametrize(
    "renames", ["car", "car=", "=x", "a=*", "a=b=c", "a=b,a=c", {"a": None}, 3]
)
def test_bad_renames_are_refused_before_reading(renames):
    with pytest.raises(OptionError, match="rename_classes"):
        obbtool.read("missing.jsonl", rename_classes=renames)


@pytest.mark.parametrize(
    ("renames", "expected"),
    [(MERGE, [0, 1, 0, 2]), ("car=truck", [1, 0, 1, 2]), ("car=bike,bike=car", [3, 1, 2, 0])],
)
def test_yolo_is_written_in_the_order_of_the_renamed_list(renames, expected, data_set, run):
    run("convert", data_set, "--rename-classes", renames, "--to", "yolo", "-o", "out/")
    assert [int(line[0]) for line in Path("out/a.txt").read_text().splitlines()] == expected


def test_the_list_of_classes_may_hold_the_new_names(save):
    save("a.jsonl", boxes(CLASSES))
    table = obbtool.read("a.jsonl", classes="vehicle,rest", rename_classes=f"{MERGE},*=rest")
    obbtool.write(table, "out/", format="yolo", image_size=(100, 100))
    assert obbtool.read("out").labels.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("renames", "expected"),
    [
        (MERGE, {1: "vehicle", 2: "person", 4: "bike"}),
        ("truck=car", {1: "car", 2: "person", 4: "bike"}),
    ],
)
def test_coco_keeps_its_ids_and_results_use_the_old_ones(renames, expected, run, save):
    run(
        "convert",
        save("t.jsonl", boxes(CLASSES)),
        "--classes",
        ",".join(CLASSES),
        "--to",
        "coco",
        "-o",
        "t.json",
    )
    written = json.loads(
        run("convert", "t.json", "--rename-classes", renames, "--to", "coco").stdout
    )
    assert {entry["id"]: entry["name"] for entry in written["categories"]} == expected
    assert [entry["category_id"] for entry in written["annotations"]] == [1, 2, 1, 4]
    save(
        "d.json",
        json.dumps([{"image_id": 1, "category_id": 3, "score": 1, "bbox": [0, 0, 10, 10]}]),
    )
    assert metrics(run, "t.json", "d.json", "--rename-classes", renames)[expected[1]] == (1, 0)


@pytest.mark.parametrize("flags", [[], ["--classes", ",".join(CLASSES)]])
def test_a_yolo_run_is_renamed_by_the_names_of_its_data_set(flags, data_set, run, save):
    save("run/a.txt", yolo([2, 1, 0, 3], 0.9))  # The car and the truck are confused.
    flags = data_set, "run", "--rename-classes", MERGE, *flags
    assert metrics(run, *flags) == {"vehicle": (2, 0), "person": (1, 0), "bike": (1, 0)}
    assert json.loads(run("eval", *flags, "--mean-over", "listed", "--json").stdout)["map"] == 1
    matches = scenes.records(run("iou", *flags, "--match", "--image-size", "100x100"))
    assert [(row["b"], row["label"]) for row in matches] == list(
        enumerate(["vehicle", "person", "vehicle", "bike"])
    )
    flags = data_set, "--against", *flags[1:], "--json"
    assert "wrong-label" in run("check", data_set, "--against", "run", "--json").stdout
    assert "wrong-label" not in run("check", *flags).stdout


@pytest.mark.parametrize(("numbers", "remedy"), [([2, 1, 0, 3], 0), ([0, 1, 0, 2], 1)])
def test_numbers_that_fit_the_old_list_or_the_new_must_be_declared(
    numbers, remedy, data_set, run, save
):
    save("run/a.txt", yolo(numbers, 0.9))
    flags = data_set, "run", "--truth-rename-classes", MERGE
    error = run("eval", *flags, status=1).stderr
    remedies = re.search(r"also pass (.*)\. If after, pass (.*)\.", error).groups()
    found = metrics(run, *flags, *shlex.split(remedies[remedy].replace(" and ", " ")))
    assert found == {"vehicle": (2, 0), "person": (1, 0), "bike": (1, 0)}


@pytest.mark.parametrize("flags", [[], ["--classes", "ship", "--truth-classes", "set/data.yaml"]])
def test_a_detector_of_one_class_meets_all_classes_as_one(flags, data_set, run, save):
    save("run/a.txt", yolo([0] * 4, 0.9))
    found = metrics(run, data_set, "run", "--truth-rename-classes", "*=ship", *flags)
    assert found == {"ship": (4, 0)}


def test_each_side_can_be_renamed_alone(run, save):
    sides = save("t.jsonl", boxes("ab")), save("d.jsonl", boxes("ba", score=1))
    right, swap = {"a": (1, 0), "b": (1, 0)}, "a=b,b=a"
    assert metrics(run, *sides, "--truth-rename-classes", swap) == right
    assert metrics(run, *sides, "--rename-classes", swap, "--truth-rename-classes", "") == right
    assert metrics(run, *sides, "--rename-classes", swap) == {"a": (0, 1), "b": (0, 1)}


def test_only_a_class_that_no_input_has_gives_a_warning(run, save):
    sides = save("t.jsonl", boxes(["car"], score=1)), save("d.jsonl", boxes(["truck"], score=1))
    for command in ["eval"], ["diff"], ["iou", "--match"]:
        assert "no such" not in run(*command, *sides, "--rename-classes", MERGE).stderr
        done = run(*command, *sides, "--rename-classes", MERGE, "--rename-classes", "vna=vehicle")
        assert "--rename-classes names 'vna', but there is no such class" in done.stderr
    assert "names 'truck'" in run("convert", "t.jsonl", "--rename-classes", MERGE).stderr
    assert "no such" not in run("convert", "-", "--rename-classes", MERGE).stderr


@pytest.mark.parametrize("value", ['"*=x"', "[car=x, truck=x]"])
def test_a_config_renames(value, run, save):
    save("c.yaml", f"convert:\n  rename_classes: {value}\n")
    done = run("convert", "-", "--config", "c.yaml", stdin=boxes(["car", "truck"]))
    assert [record["label"] for record in scenes.records(done)] == ["x", "x"]


@pytest.mark.parametrize("labels", [["car", "truck"], [0, 2]])
def test_the_config_of_tune_merges_the_same_classes(labels, run, save):
    box = {"hbox": [0, 0, 10, 10]}
    truth = ({"image": n, "label": "car", "class_list": CLASSES} | box for n in "ab")
    found = ({"image": n, "label": k, "score": 0.9} | box for n in "ab" for k in labels)
    sides = save("t.jsonl", scenes.jsonl(*truth)), save("d.jsonl", scenes.jsonl(*found))
    run("tune", *sides, "--rename-classes", MERGE, "-o", "c.yaml")
    kept = scenes.records(run("nms", "d.jsonl", "--config", "c.yaml"))
    assert [record["label"] for record in kept] == ["vehicle"] * 2
