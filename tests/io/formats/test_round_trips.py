"""Whatever is written reads back, as far as its format can hold it."""

import csv
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import obbtool
from obbtool.io.formats import registry

import scenes

IMAGES = ["P1", "scene.v2", "007", "港", 12]
LABELS = ["ship", "small vehicle", "=1+1", "船", "a,b", "'-x"]
EXTRAS = [
    None,
    {"depth": 2.5},
    {"note": 'say "a";\nb'},
    {"difficult": True},
    {"depth": [1, {"a": 2}]},
]
TARGETS = {
    **{
        name: f"out.{name}" for name in ("jsonl", "json", "csv", "parquet", "npz", "npy", "geojson")
    },
    **dict.fromkeys(["coco", "coco-bbox5"], "out.json"),
    **dict.fromkeys(["dota", "task1", "task2", "yolo", "yolo-hbox", "icdar", "labelme"], "out/"),
}


def random_table(seed, kinds, scored):
    rng, records = np.random.default_rng(seed), []
    for _ in range(rng.integers(1, 40)):
        box = scenes.boxes(rng, 1, str(rng.choice(kinds)), 900)[0].tolist()
        record = {"image": IMAGES[rng.integers(5)], "label": LABELS[rng.integers(6)]}
        record |= ({"score": rng.random()} if scored else {}) | (EXTRAS[rng.integers(5)] or {})
        records.append(record | {{4: "hbox", 5: "rbox", 8: "quad"}.get(len(box), "poly"): box})
    Path("in.jsonl").write_text(scenes.jsonl(*records, *[{"image": "sea"}] * (not scored)))
    return obbtool.read("in.jsonl", image_size=(1000, 800))


def as_records(table):
    obbtool.write(table, "dump.jsonl")
    records = map(json.loads, Path("dump.jsonl").read_text("utf-8").splitlines())
    return [record | {"image": str(record["image"])} for record in records]


def outlines(table):
    return [box for row in range(len(table)) for box in table[row].shapes.corners().tolist()]


def test_every_writer_is_tested():
    gis = "gpkg", "shapefile", "flatgeobuf", "geoparquet", "wkt", "geojsonl", "geojsons"
    # test_kitti_files.py and maps/test_gis_files.py have the others.
    assert {*TARGETS, "kitti", *gis} == set(registry.WRITERS)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("format", ["jsonl", "json", "csv", "parquet", "npz"])
def test_formats_that_hold_everything(format, seed):
    table = random_table(seed, scenes.KINDS[: 1 + seed], scored=seed % 2)
    obbtool.write(table, TARGETS[format])
    assert as_records(obbtool.read(TARGETS[format])) == as_records(table)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("format", ["geojson", "coco", "coco-bbox5"])
def test_formats_that_keep_the_shape_and_every_key(format, seed, recwarn):
    table = random_table(
        seed, ["rbox"] if format == "coco-bbox5" else scenes.KINDS, scored=seed % 2
    )
    obbtool.write(table, TARGETS[format], format=format)
    back = obbtool.read(TARGETS[format])

    def others(table):
        return [
            {
                k: v
                for k, v in r.items()
                if k not in ("hbox", "rbox", "quad", "poly") and not k.startswith("coco_")
            }
            for r in as_records(table)
        ]

    assert others(back) == others(table)
    for found, expected in zip(outlines(back), outlines(table), strict=True):
        assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("target", ["out/", "out.zip"])
@pytest.mark.parametrize(
    ("format", "scored"),
    [("dota", 0), ("task1", 1), ("yolo", 0), ("yolo", 1), ("icdar", 0), ("icdar", 1)],
)
def test_formats_of_lines(format, scored, target, seed, recwarn):
    random_table(seed, ["hbox", "rbox", "quad"], scored)
    table = obbtool.read("in.jsonl", image_size=(1000, 800), classes=LABELS)
    obbtool.write(table, target, format=format)
    back = obbtool.read(target, image_size=(1000, 800), classes=LABELS)

    def rows(table):
        labels = [None] * len(table) if format == "icdar" else table.labels.tolist()
        scores = table.scores.tolist() if scored else [None] * len(table)
        shapes = np.round(outlines(table), 7).tolist()
        return sorted(zip(shapes, map(str, table.images.tolist()), labels, scores, strict=True))

    assert rows(back) == rows(table)
    assert format == "task1" or set(map(str, table.images.table)) == set(back.images.table)


@pytest.mark.parametrize("scored", [False, True])
def test_five_columns_of_yolo(scored, recwarn):
    random_table(0, ["hbox"], scored)
    table = obbtool.read("in.jsonl", image_size=(1000, 800), classes=LABELS)
    obbtool.write(table, "out/", format="yolo-hbox")
    back = obbtool.read("out/", image_size=(1000, 800), classes=LABELS)
    np.testing.assert_allclose(sorted(back.boxes.tolist()), sorted(table.boxes.tolist()), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_npy(seed, recwarn):
    table = random_table(seed, ["rbox"], scored=True)
    obbtool.write(table, "out.npy")
    back = obbtool.read("out.npy", classes=table.labels.table)
    assert (back.boxes.tolist(), back.labels.tolist()) == (
        table.boxes.tolist(),
        table.labels.tolist(),
    )


@pytest.mark.parametrize("format", TARGETS)
def test_nothing_reads_back_as_nothing(format):
    obbtool.write(obbtool.Detections.from_arrays([]), TARGETS[format], format=format)
    assert len(obbtool.read(TARGETS[format])) == 0


@pytest.mark.parametrize(
    ("format", "lost"),
    [
        ("dota", "'score'"),
        ("task1", "'difficult'"),
        ("yolo", "'difficult'"),
        ("icdar", "'label'"),
        ("coco-bbox5", "converting to a rectangle changed the shape"),
    ],
)
def test_what_a_format_cannot_hold_is_named(format, lost, run):
    line = scenes.jsonl(
        {
            "image": "a",
            "label": "b",
            "score": 1,
            "difficult": True,
            "quad": [0, 0, 9, 0, 9, 9, 0, 5],
        }
    )
    assert (
        lost
        in run(
            "convert", "-", "--to", format, "--image-size", 20, "--classes", "b", stdin=line
        ).stderr
    )


@pytest.mark.parametrize("format", ["dota", "yolo", "icdar"])
@pytest.mark.parametrize("target", ["out/", "out.zip"])
@pytest.mark.parametrize("image", ["../up", "/etc/up", "..\\up", "C:up"])
def test_a_name_never_becomes_a_path(format, target, image, run):
    line = scenes.jsonl({"image": image, "label": 0, "hbox": [0, 0, 9, 9]})
    result = run(
        "convert", "-", "--to", format, "--image-size", 20, "-o", target, stdin=line, status=1
    )
    assert "cannot be used as a file" in result.stderr
    assert not list(Path().iterdir())


def test_a_submission_is_flat_and_has_every_class(run):
    classes = scenes.CONFIGS / "dota-v1.0.txt"
    run("merge", scenes.SAMPLES / "tiles", "--classes", classes, "-o", "submission.zip")
    with zipfile.ZipFile("submission.zip") as archive:
        assert archive.namelist() == [f"Task1_{name}.txt" for name in classes.read_text().split()]


def test_no_cell_is_a_formula(run):
    line = scenes.jsonl(
        {"image": "@a", "label": "+b", "=key": " =c", "tab": "\t=d", "hbox": [-1, 0, 9, 9]}
    )
    header, row = csv.reader(run("convert", "-", "--to", "csv", stdin=line).stdout.splitlines())
    assert (header[-2], row) == (
        "'=key",
        ["'@a", "'+b", "-1.0", "0.0", "9.0", "9.0", "' =c", "'\t=d"],
    )


def test_coco_keeps_its_ids_and_image_entries(run, save):
    given = {
        "info": {},
        "images": [{"id": 40, "file_name": "val/a.jpg", "width": 9, "height": 8}],
        "categories": [{"id": 0, "name": "z"}, {"id": 5, "name": "y"}],
        "annotations": [
            {
                "id": 1,
                "image_id": 40,
                "category_id": 5,
                "iscrowd": 0,
                "bbox": [1, 2, 3, 4],
                "area": 12,
            }
        ],
    }
    assert (
        json.loads(run("convert", save("a.json", json.dumps(given)), "--to", "coco").stdout)
        == given
    )


def test_parquet_without_its_extra_gives_the_remedy(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert ".[parquet]" in run("convert", "-", "-o", "a.parquet", status=1).stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize("seed", range(6))
def test_labelme_keeps_shapes_classes_scores_and_empty_images(seed, recwarn):
    def rows(table):
        columns = table.images.as_text(), table.labels, table.difficult, outlines(table)
        return sorted(zip(*columns, table.scores if seed % 2 else table.labels, strict=True))

    table = random_table(seed, ["hbox", "rbox", "quad", "star"], scored=seed % 2)
    obbtool.write(table, "out/", format="labelme")
    assert rows(back := obbtool.read("out")) == rows(table)
    assert back.image_table.sizes == dict.fromkeys(map(str, table.images.table), (1000, 800))
