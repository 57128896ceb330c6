"""A data set and a run as Ultralytics and Roboflow leave them on disk."""

import io
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import obbtool

BOX = "1 0.1 0.1 0.3 0.1 0.3 0.2 0.1 0.2"
PIXELS = [80, 40, 240, 40, 240, 80, 80, 80]
NAMES = "names:\n  0: plane\n  1: ship\n"
PREDICTION = {"image_id": "a", "category_id": 2, "score": 0.7, "rbox": [160, 60, 160, 40, 0]}
LOG = "epoch,time,train/box_loss,train/cls_loss\n1,5.2,3.1,4.4\n"
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def put(save):
    """Save files. A size stands for an image."""

    def write(files):
        for name, content in files.items():
            if isinstance(content, tuple):
                Image.new("L", content).save(stream := io.BytesIO(), "png")
                content = stream.getvalue()
            save(name, content)

    return write


@pytest.fixture
def split(put):
    """The image a has a ship, and b is background."""
    return lambda images, labels: put(
        {f"{images}/a.png": (800, 400), f"{images}/b.png": (400, 800), f"{labels}/a.txt": BOX}
    )


@pytest.fixture
def dataset(split, put):
    split("set/images/val", "set/labels/val")
    put({"set/images/train/t.png": (10, 10), "set/labels/train/t.txt": BOX})
    put({"set/data.yaml": f"train: images/train\nval: images/val\ntest:\n{NAMES}"})
    put({"run/labels/a.txt": f"{BOX} 0.8", "run/labels/b.txt": f"{BOX} 0.9"})


def counts(*inputs, **options):
    ship = obbtool.evaluate(*inputs, protocol="ultralytics", **options).classes["ship"]
    return ship.truths, ship.tp, ship.fp


LAYOUTS = {
    "ultralytics": ("val: images/val", "images/val", "labels/val"),
    "roboflow": ("val: ../valid/images", "valid/images", "valid/labels"),
    "valid": ("valid: valid/images", "valid/images", "valid/labels"),
    "split folder": ("val: valid", "valid/images", "valid/labels"),
    "side by side": ("val: pictures", "pictures", "pictures"),
    "nested": ("val: images/val", "images/val/x/y", "labels/val/x/y"),
    "list": ("val: [images/val]", "images/val", "labels/val"),
    "path": ("path: inner\nval: images/val", "inner/images/val", "inner/labels/val"),
    "folder name": ("path: set\nval: images/val", "images/val", "labels/val"),
    "moved": ("path: /no/such/set\nval: images/val", "images/val", "labels/val"),
    "absolute": ("val: /no/such/valid/images", "valid/images", "valid/labels"),
    "downloaded": ("val: set/valid/images", "valid/images", "valid/labels"),
    "capitals": ("Validation: val.txt", "images/all", "labels/all"),
    "windows": (r"val: C:\set\images\val", "images/val", "labels/val"),
    "text list": ("val: val.txt", "images/all", "labels/all"),
}


@pytest.mark.parametrize("given", ["set/data.yaml", "set", "set.zip", "set.zip/set/data.yaml"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_data_set_gives_labels_names_sizes_and_backgrounds(layout, given, split, put):
    entry, images, labels = LAYOUTS[layout]
    split(f"set/{images}", f"set/{labels}")
    put({"set/data.yaml": f"{entry}\n{NAMES}", "set/README.roboflow.txt": "Exported"})
    put({"set/val.txt": "./images/all/a.png\n/moved/images/all/b.png\n"})
    put({"set/images/all/c.png": (9, 9), "set/labels/all/c.txt": BOX})
    shutil.make_archive("set", "zip", ".", "set")
    table = obbtool.read(given)
    assert table.boxes.tolist() == [pytest.approx(PIXELS)]
    assert (table.labels.tolist(), table.images.table) == (["ship"], ("a", "b"))
    assert table.image_table.sizes["b"] == (400, 800)


def test_the_yaml_is_found_from_within_its_own_folder(dataset, monkeypatch):
    monkeypatch.chdir("set")
    assert counts("data.yaml", "../run") == counts(".", "../run") == (1, 1, 1)


def test_path_may_lead_to_the_folder_of_data_sets(split, put):
    split("datasets/boats/images/val", "datasets/boats/labels/val")
    put({"configs/boats.yaml": f"path: boats\nval: images/val\n{NAMES}"})
    assert obbtool.read("configs/boats.yaml").images.table == ("a", "b")


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_labels_are_found_beside_a_link_or_its_target(split, put):
    split("store/pictures", "set/labels/val")
    split("other/images/test", "other/labels/test")
    put({"set/data.yaml": f"val: images/val\ntest: images/test\n{NAMES}", "set/images/.keep": ""})
    Path("set/images/val").symlink_to("../../store/pictures")
    Path("set/images/test").symlink_to("../../other/images/test")
    for name in "val", "test":
        assert obbtool.read("set", split=name).boxes.tolist() == [pytest.approx(PIXELS)]


def test_scoring_takes_val_and_other_commands_ask(dataset, run):
    assert counts("set/data.yaml", "run") == counts("set", "run", split="valid") == (1, 1, 1)
    assert obbtool.compare("set", "run", "run").difference == 0
    assert obbtool.read("set", split="train").images.tolist() == ["t"]
    assert (
        "splits 'train', 'val'. Choose one split, as in --split val"
        in run("convert", "set", status=1).stderr
    )
    with pytest.raises(obbtool.ObbError, match="no labels for the split 'test', only for 'train'"):
        obbtool.evaluate("set", "run", split="test")
    with pytest.raises(obbtool.ObbError, match="not a data set with splits"):
        obbtool.evaluate("set/labels/val", "run", split="val")


def test_scoring_never_falls_back_on_the_training_split(dataset):
    shutil.rmtree("set/labels/val")
    assert obbtool.read("set").images.tolist() == ["t"]
    with pytest.raises(obbtool.ObbError, match=r"split 'val'.*split=\"train\""):
        obbtool.evaluate("set", "run")


def test_options_replace_what_the_data_set_says_on_both_sides(dataset):
    assert counts("set", "run", image_size=(64, 64)) == (1, 1, 1)
    assert obbtool.evaluate("set", "run", classes=["x", "y"]).classes["y"].tp == 1


def test_labels_without_any_images_stay_normalised(dataset):
    shutil.rmtree("set/images")
    table = obbtool.read("set", split="val")
    assert (table.labels.tolist(), table.boxes[0, 0]) == (["ship"], 0.1)


def test_a_label_file_without_its_image_is_left_out_and_named(dataset, put):
    put({"set/labels/val/gone.txt": BOX})
    with pytest.warns(obbtool.ObbWarning, match="skipped 1 image.*'gone'"):
        assert counts("set", "run") == (1, 1, 1)


def test_an_entry_that_is_not_on_disk_is_an_error(dataset, put):
    put({"set/data.yaml": f"val: [images/val, images/more]\n{NAMES}"})
    with pytest.raises(obbtool.ObbError, match="images/more was not found"):
        obbtool.read("set")
    put({"set/images/more/c.png": (9, 9)})
    assert obbtool.read("set").images.table == ("a", "b", "c")


def test_images_of_one_name_in_two_subfolders_stay_apart(split, put):
    for day in "day1", "day2":
        split(f"set/images/val/{day}", f"set/labels/val/{day}")
    put(
        {
            "set/data.yaml": f"val: images/val\n{NAMES}",
            "json/predictions.json": json.dumps([PREDICTION]),
        }
    )
    put({"run/labels/day1_a.txt": f"{BOX} 0.8", "run/labels/day2_a.txt": f"{BOX} 0.8"})
    assert counts("set", "run") == (2, 2, 0)
    with pytest.raises(obbtool.ObbError, match="could be any of"):
        counts("set", "json")


def test_a_run_gives_the_output_that_has_scores_and_says_which(dataset, put, run):
    elsewhere = PREDICTION | {"image_id": "b"}  # So that the counts show which was read.
    put({"run/predictions.json": json.dumps([elsewhere] * 2), "run/results.csv": LOG})
    put({"run/args.yaml": "val: true\nsplit: val\n", "run/weights/best.pt": b"\x80\2"})
    assert "predictions.json is ignored" in run("eval", "set", "run").stderr
    assert counts("set", "run") == (1, 1, 1)
    assert counts("set", "run", first_class_id=1) == (1, 0, 2)
    assert obbtool.read("run").scores.tolist() == [0.7, 0.7]

    put({"run/labels/a.txt": BOX, "run/labels/b.txt": BOX})
    assert "labels beside it is ignored" in run("eval", "set", "run").stderr
    assert counts("set", "run") == (1, 0, 2)
    os.remove("run/predictions.json")
    assert "save_conf=True" in run("eval", "set", "run").stderr


def test_labels_that_an_earlier_run_left_are_named(dataset, put):
    put({"run/predictions.json": json.dumps([PREDICTION])})
    with pytest.raises(obbtool.ObbError, match=r"hold 2 detections.*holds 1.*run.predictions"):
        counts("set", "run")
    assert counts("set", "run/predictions.json") == (1, 1, 0)


@pytest.mark.parametrize(
    "others",
    [
        {"results.csv": LOG, "args.yaml": "val: true", "weights/last.pt": b"PK\3\4\0"},
        {f"predictions{kind}_txt/Task1_ship.txt": f"a {BOX}" for kind in ("", "_merged")},
        {"data.yaml": f"path: ../set\nval: images/val\n{NAMES}"},
    ],
    ids=["training", "dota", "a copy of the yaml"],
)
def test_what_else_a_run_holds_is_passed_over_in_silence(others, dataset, put):
    for folder in "run", "json":
        put({f"{folder}/{name}": content for name, content in others.items()})
    put({"json/predictions.json": json.dumps([PREDICTION])})
    assert counts("set", "json") == (1, 1, 0)
    put({"run/predictions.json": json.dumps([PREDICTION] * 2)})
    assert counts("set", "run") == (1, 1, 1)


def test_a_folder_of_runs_gives_the_one_named_after_the_split(dataset, put):
    put({"runs/val/predictions.json": json.dumps([PREDICTION]), "runs/train/results.csv": LOG})
    put({"runs/val/labels/a.txt": f"{BOX} 0.7"})
    assert counts("set", "runs") == (1, 1, 0)
    shutil.copytree("runs/val", "runs/val2")
    with pytest.warns(obbtool.ObbWarning, match="subfolder 'val2'"):
        counts("set", "runs")


def test_predictions_within_a_data_set_never_pass_for_it_in_silence(dataset, put):
    put({"set/predictions.json": json.dumps([PREDICTION])})
    with pytest.warns(obbtool.ObbWarning, match="left out the subfolder 'labels'"):
        obbtool.read("set")


def test_a_table_named_results_is_not_taken_for_a_log(dataset, put):
    put({"run/results.csv": "epoch,xmin,ymin,xmax,ymax\n1,0,0,9,9"})
    with pytest.raises(obbtool.ObbError, match="subfolder 'labels'"):
        obbtool.read("run")
    assert obbtool.read("run", recursive=False).boxes.tolist() == [[0, 0, 9, 9]]


@pytest.mark.parametrize("folder", ["test", "train/labelTxt"])
def test_a_zip_of_one_folder_is_scored_whatever_its_name(folder, put):
    put({f"truth/{folder}/a.txt": "0 0 9 0 9 9 0 9 ship 0"})
    put({f"found/{folder}/Task1_ship.txt": "a 0.9 0 0 9 0 9 9 0 9"})
    assert counts(*(shutil.make_archive(name, "zip", name) for name in ("truth", "found"))) == (
        1,
        1,
        0,
    )


def test_recursive_does_not_pool_the_splits_of_a_data_set(dataset):
    shutil.make_archive("set", "zip", ".", "set")
    for truth in "set", "set.zip":
        assert counts(truth, "run", recursive=True) == (1, 1, 1)


@pytest.mark.parametrize("entry", ["night/images/val", "unlabelled/images/val"])
def test_another_folder_never_stands_in_for_a_relative_path(entry, dataset, put):
    put({"set/data.yaml": f"val: {entry}\n{NAMES}", "set/unlabelled/images/val/u.png": (9, 9)})
    with pytest.raises(obbtool.ObbError, match="no label file was found"):
        obbtool.read("set")


def test_two_lost_folders_do_not_become_one(dataset, put):
    put({"set/data.yaml": f"val: [/day/images/val, /night/images/val]\n{NAMES}"})
    with pytest.raises(obbtool.ObbError, match="/night/images/val adds no image"):
        obbtool.read("set")


def test_folders_without_a_yaml_are_a_data_set_too(split, put):
    split("set/valid/images", "set/valid/labels")
    split("flat/images", "flat/labels")
    put({"flat/classes.txt": "plane\nship\n", "flat/notes.json": '{"info": {}}'})
    for path in "set", "set/valid", "flat":
        table = obbtool.read(path)
        assert (table.boxes.tolist(), table.images.table) == ([pytest.approx(PIXELS)], ("a", "b"))
    assert table.labels.tolist() == ["ship"]
    for extra in "set/extra", "set/valid/extra":
        put({f"{extra}/c.txt": BOX})
        with pytest.warns(obbtool.ObbWarning, match="subfolder 'extra'"):
            obbtool.read("set")
        shutil.rmtree(extra)


def test_a_folder_with_boxes_of_its_own_is_read_as_it_is(put):
    put({"d/a.txt": BOX, "d/data.yaml": f"val: images/val\n{NAMES}"})
    assert obbtool.read("d").labels.tolist() == [1]


def test_a_split_can_be_read_from_a_root_with_files_of_its_own(dataset, put):
    put({"set/metrics.json": '{"map": 0.5}'})
    assert counts("set", "run", split="val") == counts("set/data.yaml", "run") == (1, 1, 1)


def test_labels_are_scaled_all_or_none(dataset, put, run):
    os.remove("set/data.yaml")
    put({"set/labels/val/gone.txt": BOX})
    done = run("convert", "set", "--split", "val")
    assert "3 images, 1 without a label file, 1 without an image file" in done.stderr
    assert obbtool.read("set", split="val").boxes[:, 0].tolist() == [0.1, 0.1]


def coco(categories):
    sizes = {"a": (800, 400), "b": (400, 800)}
    images = [
        {"id": id, "file_name": f"{name}.png", "width": width, "height": height}
        for id, (name, (width, height)) in enumerate(sizes.items())
    ]
    ship = {"id": 1, "image_id": 0, "category_id": 2, "bbox": [80, 40, 160, 40]}
    return json.dumps({"categories": categories, "images": images, "annotations": [ship]})


CATEGORIES = [{"id": 1, "name": "plane"}, {"id": 2, "name": "ship"}]


def test_normalised_detections_take_the_sizes_of_the_ground_truth(dataset, put):
    put({"coco.json": coco(CATEGORIES), "run/labels/unknown.txt": f"{BOX} 0.9"})
    assert counts("coco.json", "run/labels", unlabelled="skip") == (1, 1, 1)
    assert counts("coco.json", "run/labels", unlabelled="background") == (1, 1, 2)
    put({"coco.json": coco(CATEGORIES).replace('"width": 400', '"width": 0')})
    with pytest.raises(obbtool.ObbError, match="need the size of the image 'b'"):
        counts("coco.json", "run/labels", unlabelled="skip")


def test_roboflows_coco_export_is_a_data_set(dataset, put):
    heading = {"id": 0, "name": "craft", "supercategory": "none"}
    text = coco([heading, *(category | {"supercategory": "craft"} for category in CATEGORIES)])
    put({f"export/{name}/_annotations.coco.json": text for name in ("train", "valid")})
    put({"export/valid/a.png": (800, 400), "export/README.roboflow.txt": "Exported"})
    assert counts("export", "run") == (1, 1, 1)


def test_the_report_draws_on_the_data_sets_images(dataset):
    obbtool.evaluate("set", "run").save("report.html")
    assert "data:image/jpeg" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMES, "lists no split"),
        ("mode: train\nval: true\nsplit: val", "lists no split"),
        (f"val: nowhere\n{NAMES}", "no label file was found for 'val'"),
        ("val: images/val\nnames: [plane]", "no class 1 in a list of 1 name"),
        ('val: "a\\ud800"', "no label file was found for 'val'"),
        ("val: [", "not valid YAML"),
    ],
)
def test_a_wrong_yaml_is_explained(text, message, dataset, save):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.read(save("set/other.yaml", text))


@pytest.mark.parametrize("found", ["run", "run/predictions.json"])
def test_a_real_run_scores_as_ultralytics_scored_it(found, put, save):
    case = json.loads((Path(__file__).parents[2] / "cases/ultralytics_run.json").read_text())
    put(case["files"])
    for name, image in case["pictures"].items():
        exif = Image.Exif()
        exif[274] = image["orientation"]
        Image.new("RGB", image["size"]).save(save(name, ""), exif=exif.tobytes())
    result = obbtool.evaluate("data.yaml", found, protocol="ultralytics")
    assert result.images == len(case["pictures"])
    assert (result.map_by_iou[0.5], result.map) == pytest.approx((case["map50"], case["map"]))


def test_roboflows_real_export_is_read(data):
    root = data / "formats/roboflow-yolo-obb"
    table, labels = obbtool.read(root, split="val"), obbtool.read(root / "valid/labels")
    assert table.boxes.tolist() == labels.boxes.tolist()
    assert table.labels.tolist() == [("crack", "dent", "hole", "leak")[n] for n in labels.labels]
