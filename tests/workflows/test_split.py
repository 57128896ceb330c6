"""`split`: its windows, its labels, its images, and that `merge` undoes it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import yaml
from PIL import Image

import obbtool

import scenes

CASES = scenes.cases("split")
TO_MAP = 0.3, 0.1, 500_000, 0.1, -0.3, 5_300_000
SMALL = {"size": 128, "gap": 32}
LABEL = "10 10 40 10 40 30 10 30 ship 0\n"
table = obbtool.Detections.from_arrays


def stems(folder):
    return sorted(path.stem for path in Path(folder).iterdir())


def polygons(boxes):
    return shapely.polygons(np.reshape(boxes, (-1, 4, 2)))


def save_image(path, rng, shape=(200, 300, 3), dtype=np.uint8):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pixels = rng.integers(0, np.iinfo(dtype).max, shape, dtype)
    Image.fromarray(pixels).save(path)
    return pixels


@scenes.for_each_case(CASES["windows"])
def test_the_windows_are_those_of_mmrotate_and_ultralytics(case):
    grid = {key: case[key] for key in ("size", "gap", "scales")}
    truth = table([[1, 1, 9, 9]], labels="s", images="a")
    obbtool.split(truth, "out", image_size=case["image"], **grid)
    assert stems("out/labels") == sorted("a__{}__{}___{}".format(*tile) for tile in case["tiles"])


def test_a_real_scene_keeps_what_mmrotate_keeps(data):
    labels = data / "dota-val11/labelTxt/P0706.txt"
    with pytest.warns(obbtool.ObbWarning, match="1 object ended up in no tile"):
        obbtool.split(labels, "out", size=512, gap=128, image_size=(1111, 1182))
    for name, counts in CASES["P0706"].items():
        levels = [row[-1] for row in Path(f"out/labels/{name}.txt").read_text().splitlines()]
        assert {"kept": len(levels), "truncated": levels.count("2")} == counts


@pytest.mark.parametrize("to", ["dota", "yolo"])
@pytest.mark.parametrize("seed", range(8))
def test_split_then_merge_gives_the_labels_back(seed, to):
    rng = np.random.default_rng(seed)
    size = rng.integers(600, 1500, 2).tolist()
    rboxes = scenes.rboxes(rng, 80)
    rboxes[:, :2] = rng.uniform(45, np.subtract(size, 45), (80, 2))
    truth = table(scenes.quads(rboxes), labels="ship", images=rng.choice(["a", "b.c"], 80))
    rules = {"size": 400, "gap": 180, "scales": [1, 2], "min_visible": 1, "to": to}
    assert obbtool.split(truth, "out", image_size=size, **rules).never_whole == 0

    parts = []
    for path in Path("out/labels").iterdir():
        side = int(path.stem.split("__")[1])
        parts.append(obbtool.read(path, format=to, image_size=(side, side)))
    tiles = obbtool.Detections.concatenate([part for part in parts if len(part)])
    merged = obbtool.merge(replace(tiles, scores=np.ones(len(tiles))), 0.999)
    assert len(merged) == len(truth)
    nearest = obbtool.iou(truth.boxes, merged.boxes).argmax(axis=1)
    assert merged.boxes[nearest] == pytest.approx(truth.boxes, abs=1e-5)
    assert merged[nearest].images.tolist() == truth.images.tolist()


def test_dota_keeps_true_corners_and_marks_only_truncated_objects(save):
    touching, cut = "90 10 128 10 128 30 90 30 ship 1", "98 50 138 50 138 70 98 70 ship 0"
    barely = "120 90 160 90 160 99 120 99 ship 0"
    save("a.txt", f"{touching}\n{cut}\n{barely}\n")
    obbtool.split("a.txt", "out", image_size=(224, 128), **SMALL)
    rows = [line.split() for line in Path("out/labels/a__128__0___0.txt").read_text().splitlines()]
    assert [(float(row[2]), row[9]) for row in rows] == [(128, "1"), (138, "2")]


@pytest.mark.parametrize("seed", range(5))
def test_yolo_boxes_lie_in_their_tile_and_their_object_and_keep_its_angle(seed):
    rng = np.random.default_rng(seed)
    rboxes = scenes.rboxes(rng, 300, field=128)
    truth = table(rboxes, labels=np.arange(300), images="a")
    with pytest.warns(obbtool.ObbWarning, match="ended up in no tile"):
        obbtool.split(truth, "out", image_size=(128, 128), to="yolo", **SMALL)
    rows = np.loadtxt("out/labels/a__128__0___0.txt")
    objects, corners = rboxes[rows[:, 0].astype(int)], rows[:, 1:] * 128
    whole = polygons(scenes.quads(rboxes))
    visible = shapely.area(whole & shapely.box(0, 0, 128, 128)) / shapely.area(whole)
    assert rows[:, 0].tolist() == np.flatnonzero(visible >= 0.7).tolist()
    assert 0 <= corners.min() <= corners.max() <= 128
    assert obbtool.iou(corners, objects, mode="iof", aligned=True) == pytest.approx(1, abs=1e-5)
    assert (shapely.area(polygons(corners)) > 0.15 * objects[:, 2] * objects[:, 3]).all()
    rotations = np.arctan2(*(corners[:, 2:4] - corners[:, :2]).T[::-1]) - objects[:, 4]
    assert np.sin(2 * rotations) == pytest.approx(0, abs=1e-4)


def test_a_data_set_keeps_its_splits_and_its_class_numbers(rng, save):
    for split, label in ("train", 2), ("val", 0):
        save_image(f"set/images/{split}/{split}1.png", rng)
        save(f"set/labels/{split}/{split}1.txt", f"{label} 0.1 0.1 0.2 0.1 0.2 0.2 0.1 0.2\n")
    save("set/data.yaml", "train: images/train\nval: images/val\nnames: [plane, 'no', 船]\n")
    assert set(obbtool.split("set/data.yaml", "out", to="yolo", **SMALL).to_dict()["splits"]) == {
        "train",
        "val",
    }
    assert yaml.safe_load(Path("out/data.yaml").read_bytes()) == {
        "train": "images/train",
        "val": "images/val",
        "names": {0: "plane", 1: "no", 2: "船"},
    }
    assert stems("out/images/train") == stems("out/labels/train")
    assert obbtool.read("out/data.yaml", split="train").labels.tolist() == ["船"]


def test_empty_tiles_are_sampled_by_the_seed(save):
    save("a.txt", LABEL)
    for name, seed in ("one", 1), ("same", 1), ("other", 2):
        rules = SMALL | {"keep_empty": 0.25, "seed": seed, "image_size": (896, 896)}
        assert obbtool.split("a.txt", name, **rules).tiles == 1 + 80 // 4
    assert stems("one/labels") == stems("same/labels") != stems("other/labels")


@pytest.mark.parametrize("length", [60, 300])
def test_the_suggestion_makes_every_object_fit(length):
    truth = table([[85, 10, 85 + length, 30]], labels="s", images="a")
    rules = {"image_size": (999, 999), "min_visible": 0.1}
    first = obbtool.split(truth, "first", **rules, **SMALL)
    assert first.never_whole == 1
    assert obbtool.split(truth, "then", **rules, **first.to_dict()["suggested"]).never_whole == 0


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((200, 300, 3), np.uint8), ((200, 300, 4), np.uint8), ((200, 300), np.uint16)],
)
def test_plain_tiles_hold_the_same_pixels(shape, dtype, rng):
    pixels = save_image("in/a.png", rng, shape, dtype)
    assert obbtool.split(None, "out", images="in", **SMALL).tiles == 6
    tile = np.array(Image.open("out/images/a__128__172___72.png"))
    assert tile.dtype == dtype
    assert (tile == pixels[72:, 172:]).all()


@pytest.mark.parametrize(("bands", "dtype"), [(3, "uint8"), (8, "uint16"), (1, "float32")])
def test_geotiff_tiles_keep_bands_depth_and_placement(bands, dtype, rng):
    pixels = rng.uniform(0, 255, (bands, 200, 300)).astype(dtype)
    scenes.geotiff("in/a.tif", pixels, TO_MAP, nodata=7)
    obbtool.split(None, "out", images="in", **SMALL)
    with (
        rasterio.open("in/a.tif") as scene,
        rasterio.open("out/images/a__128__96___72.tif") as tile,
    ):
        assert (tile.crs, tile.nodata, tile.dtypes) == (scene.crs, 7, scene.dtypes)
        assert tile.xy(5, 9) == pytest.approx(scene.xy(77, 105), abs=1e-6)
        assert (tile.read() == pixels[:, 72:, 96:224]).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_padding_and_jpeg_are_by_request(name, rng, run):
    save_image(f"in/{name}", rng, (90, 100, 3))
    for folder, options, size in ("bare", [], (100, 90)), ("full", ["--pad"], (128, 128)):
        run(
            "split",
            "--images",
            "in",
            "--size",
            128,
            "--gap",
            0,
            "--jpeg",
            90,
            "-o",
            folder,
            *options,
        )
        with Image.open(f"{folder}/images/a__128__0___0.jpg") as tile:
            assert tile.size == size


def test_a_layer_on_a_map_is_cut_with_the_scenes_that_it_lies_on(run):
    images = "--images", scenes.SAMPLES / "scenes"
    on_map = run("convert", scenes.SAMPLES / "labelTxt", *images, "--to-crs", "EPSG:4326")
    rows = [{key: row[key] for key in ("label", "quad", "crs")} for row in scenes.records(on_map)]
    direct = run("split", scenes.SAMPLES / "labelTxt", *images, "--json", "-o", "direct")
    from_map = run("split", "-", *images, "--json", "-o", "from_map", stdin=scenes.jsonl(*rows))
    assert json.loads(from_map.stdout) == json.loads(direct.stdout)
    assert obbtool.read("from_map/labels").boxes == pytest.approx(
        obbtool.read("direct/labels").boxes, abs=1e-4
    )


@pytest.mark.parametrize("name", ["b.png", "b.jpg", "b.tif"])
@pytest.mark.parametrize("damage", ["missing", "truncated", "text"])
def test_a_bad_image_is_named_and_nothing_is_written(name, damage, rng, save, run):
    for file in "a.png", name:
        save_image(f"in/{file}", rng)
        save(f"labels/{file[0]}.txt", LABEL)
    path = Path("in", name)
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes(b"<html>" if damage == "text" else path.read_bytes()[:9000])
    message = run("split", "labels", "--images", "in", "-o", "out", status=1).stderr
    assert ("'b'" if damage == "missing" else name) in message
    assert stems(".") == ["in", "labels"]


def test_a_failure_while_writing_leaves_nothing(rng, monkeypatch):
    def full(*arguments, **keywords):
        raise OSError(28, "No space left on device")

    save_image("in/a.png", rng)
    monkeypatch.setattr(Image.Image, "save", full)
    with pytest.raises(obbtool.ObbError, match="No space left"):
        obbtool.split(None, "out", images="in")
    assert stems(".") == ["in"]


def test_the_error_for_an_image_too_large_to_decode_suggests_tiff(rng, monkeypatch):
    save_image("in/a.png", rng)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(obbtool.ObbError, match=r"a\.png: .*too large.*TIFF"):
        obbtool.split(None, "out", images="in")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--size 200 --gap 200 --image-size 999 -o out", "smaller than the size"),
        ("--image-size 9000000 -o out", "more than 1,000,000 tiles"),
        ("-o out", "needs the size"),
        ("--image-size 999 -o labels", "labels"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message, save, run):
    save("labels/a.txt", LABEL)
    status = 2 if "--gap" in options else 1
    assert message in run("split", "labels", *options.split(), status=status).stderr
    assert stems(".") == ["labels"]


@pytest.mark.parametrize("is_padded", [False, True])
def test_normalised_results_go_onto_the_map_through_their_scenes(is_padded, save, run):
    scenes.geotiff("in/a.tif", (300, 50), (1, 0, 500_000, 0, -1, 5e6))
    obbtool.split(save("a.txt", LABEL), "out", images="in", to="yolo", pad=is_padded, **SMALL)
    for path in Path("out/labels").iterdir():
        save(f"run/{path.name}", path.read_text().replace("\n", " 0.9\n"))
    command = "merge", "run", "--images", "in", "--to-crs", "EPSG:32632"
    said = run(*command, status=1).stderr
    assert "if the tiles were padded, pass --image-size 128x128" in said
    assert "if the tiles were not padded, pass --image-size 128x50" in said
    assert "`obbtool convert DETS --images TILES`" in said
    sized = run(*command, "--image-size", "128x128" if is_padded else "128x50")
    assert ("taken to be padded" in sized.stderr) == is_padded
    assert "Warning" not in sized.stderr
    in_pixels = run("convert", "run", "--images", "out/images").stdout
    for merged in sized, run("merge", "-", *command[2:], stdin=in_pixels):
        (found,) = scenes.records(merged)
        assert found["quad"][:2] == pytest.approx([500_010, 5e6 - 10], abs=1e-4)


def test_a_map_that_names_no_system_is_not_cut_as_pixels(save, run):
    scenes.geotiff("in/a.tif", (300, 50), (1, 0, 500_000, 0, -1, 5e6))
    save("a.jsonl", scenes.jsonl({"label": "s", "hbox": [500_010, 5e6 - 30, 500_040, 5e6 - 9]}))
    command = "split", "a.jsonl", "--images", "in", "--json", "-o", "out"
    assert "--crs" in run(*command, status=1).stderr
    assert json.loads(run(*command, "--crs", "EPSG:32632").stdout)["never_kept"] == 0


def test_a_folder_is_in_a_name_only_where_it_has_to_be():
    truth = table([[1, 1, 9, 9]] * 3, labels="s", images=["x/a.png", "y/a.png", "y/b.png"])
    with pytest.warns(obbtool.ObbWarning, match="'x_a', 'y_a'"):
        obbtool.split(truth, "out", image_size=(99, 99))
    assert [stem.split("__")[0] for stem in stems("out/labels")] == ["b", "x_a", "y_a"]
