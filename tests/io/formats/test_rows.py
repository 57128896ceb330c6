"""Rows of numbers: YOLO's, those that `columns` describes, and other tools' tables."""

import json
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

QUAD = [0.125, 0.125, 0.5, 0.125, 0.5, 0.25, 0.125, 0.25]
HEXAGON = [*QUAD, 0.0625, 0.2, 0.0625, 0.15]


def text(*rows, between=" "):
    return "".join(between.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[0.5, 0.5, 0.5, 0.25, 0.9]], {"score": 0.9, "hbox": [0.25, 0.375, 0.75, 0.625]}),
        ([[0.5, 0.5, 1, 1, 0.9, 7]], {"score": 0.9, "track": 7, "hbox": [0, 0, 1, 1]}),
        ([[0.5, 0.5, 1, 1], HEXAGON], {"hbox": [0, 0, 1, 1]}),
        ([[*HEXAGON, 0.9], [*QUAD, 0.8]], {"score": 0.9, "poly": HEXAGON}),
        ([[*HEXAGON, 0.9, 7]], {"score": 0.9, "track": 7, "poly": HEXAGON}),
        ([HEXAGON + HEXAGON[:2]], {"poly": HEXAGON}),
        ([HEXAGON[:10]], {"poly": HEXAGON[:10]}),
        ([[*QUAD, 0.1, 1], QUAD], {"poly": [*QUAD, 0.1, 1]}),
        ([QUAD[:6], HEXAGON], {"quad": QUAD[:6] + QUAD[4:6]}),
    ],
)
def test_yolo_is_decided_by_the_file(rows, expected, save, run):
    done = run("convert", save("a.txt", text(*([3, *row] for row in rows))))
    assert (
        scenes.records(done)[0]
        == {"image": "a", "label": 3, "unit": "normalised", "class_numbers": "index"} | expected
    )
    assert len(scenes.records(done)) == len(rows)
    assert "Warning" not in done.stderr


def test_eleven_fields_are_ambiguous_unless_other_rows_are_polygons(save):
    save("labels/a.txt", text([0, *QUAD, 0.1, 1]))
    with pytest.raises(obbtool.ObbError, match="one more corner"):
        obbtool.read("labels")
    assert obbtool.read("labels", box="quad").scores.tolist() == [0.1]
    assert obbtool.read("labels", box="poly").boxes.shape == (1, 10)
    save("labels/b.txt", text([0, *HEXAGON]))
    assert obbtool.read("labels")[0].boxes.shape == (1, 10)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0.5, 0.5, 0.1, 0.1, 1.2]], "If it is an angle"),
        ([[0.5, 0.5, 0.1, 0.1, 0.3, 0.9]], "columns"),
        ([QUAD, QUAD[:4]], "line 2: there are 5 fields"),
        ([QUAD, QUAD[:6]], "line 2: there are 7 fields"),
        ([HEXAGON, HEXAGON[:11]], "line 2: there are 12 fields"),
        ([HEXAGON, [*QUAD[:7], "x"]], "line 2: field 9 is 'x'"),
    ],
)
def test_yolo_that_could_be_something_else_is_refused(rows, message, save):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.read(save("a.txt", text(*([0, *row] for row in rows))))


def test_keypoints_are_no_polygon(save):
    with pytest.warns(obbtool.ObbWarning, match="keypoints"):
        table = obbtool.read(save("a.txt", "0 0.5 0.5 1 1 0.1 0.2 2 0 0 0 0.3 0.4 1"))
    assert (table.boxes.tolist(), table.scores) == ([[0, 0, 1, 1]], None)


def test_a_centre_outside_the_image_gets_a_warning_in_yolo_labels(run):
    rows = ({"image": "a", "label": 0, "hbox": [x, 0, 140, 9]} for x in (50, 70))
    options = "--to", "yolo", "--image-size", 100
    stderr = run("convert", "-", *options, stdin=scenes.jsonl(*rows)).stderr
    assert "line 2: this box's centre lies outside" in stderr


@pytest.mark.parametrize("between", [" ", "\t", ",", " , ", ";"])
@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("header", [[], [["#", "by", "me"]], [["kind", "file", *"pqrs", "note"]]])
def test_columns_describe_text_rows(between, name, header, save):
    save(name, text(*header, ["car", "007", 1, 2, 30, 40, "x"], between=between))
    table = obbtool.read(name, columns="label,image,xmin,ymin,w,h,_")
    assert (table.labels[0], table.images[0], table.boxes.tolist()) == (
        "car",
        "007",
        [[1, 2, 31, 42]],
    )


def test_normalised_columns_take_each_images_size(save):
    from PIL import Image

    for name, size in ("a", (200, 100)), ("b", (100, 400)):
        save(f"labels/{name}.txt", "0 0.5 0.5 0.25 0.25 0.3")
        Image.new("L", size).save(f"{name}.png")
    columns = "label,cx/W,cy/H,w/W,h/H,angle"
    assert obbtool.read("labels", columns=columns, images=".").boxes.tolist() == [
        [100, 50, 50, 25, 0.3],
        [50, 200, 25, 100, 0.3],
    ]
    with pytest.raises(obbtool.ObbError, match="need the size of the image 'a'"):
        obbtool.read("labels", columns=columns)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1 2 3 4 5", "need 5 names, not 4"), ("1 2 3 4\n1 2 3", "line 2"), ("1 2 3 a", "column 4")],
)
def test_columns_that_do_not_fit_are_refused(rows, message, save):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.read(save("a.txt", rows), columns="cx,cy,w,h")


@pytest.mark.parametrize(("name", "between"), [("a.txt", " "), ("a.csv", ","), ("a.csv", " ")])
def test_what_savetxt_writes(name, between):
    names = between.join(["image", "label", "cx", "cy", "w", "h", "angle", "difficult"])
    np.savetxt(name, [[7, 12, 9, 8, 4, 2, 0.5, 1]], delimiter=between, header=names)
    table = obbtool.read(name)
    assert (table.images[0], table.labels[0], table.difficult[0]) == (7, 12, True)
    assert table.boxes.tolist() == [[9, 8, 4, 2, 0.5]]


@pytest.mark.parametrize("header", [",0,1,2,3", ",xmin,ymin,xmax,ymax"])
def test_the_index_of_pandas_is_no_coordinate(header, save):
    assert obbtool.read(save("a.csv", f"{header}\n0,1,2,3,4\n")).boxes.tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(("first", "what"), [([0, 1, 2], "an index"), ([3, 0, 3], "a class")])
def test_a_leading_column_without_a_name_is_refused(first, what, save):
    save("a.csv", text(*([n, 0.1, 0.2, 0.3, 0.4] for n in first), between=","))
    with pytest.raises(obbtool.ObbError, match=what):
        obbtool.read("a.csv")
    assert obbtool.read("a.csv", columns="_,box").boxes.shape == (3, 4)


def test_a_class_before_the_corners_is_not_taken_for_an_image(save):
    with pytest.raises(obbtool.ObbError, match="score comes last"):
        obbtool.read(save("a.txt", "car 10 10 40 10 40 30 10 30 0.9"))
    assert obbtool.read("a.txt", columns="label,box,score").scores.tolist() == [0.9]


def test_a_table_with_a_column_for_each_corner(save, run):
    header = [f"{axis}{corner}" for corner in range(1, 7) for axis in "xy"]
    save("a.csv", text(header, HEXAGON, QUAD + [""] * 4, between=","))
    assert scenes.records(run("convert", "a.csv")) == [{"poly": HEXAGON}, {"poly": QUAD}]


def test_a_long_cell_reads_back_and_leaves_the_csv_module_alone():
    import csv

    limit, note = csv.field_size_limit(), "x" * 200_000
    obbtool.write(obbtool.Detections.from_arrays([[0, 0, 9, 9]], extras={"note": [note]}), "a.csv")
    assert (obbtool.read("a.csv").extras["note"][0], csv.field_size_limit()) == (note, limit)


def test_a_cell_past_the_limit_of_the_csv_module_is_refused(save):
    save("a.csv", f"xmin ymin xmax ymax note\n0 0 9 9 {'x' * 200_000}\n")
    with pytest.raises(obbtool.ObbError, match=r"line 2: a cell is longer than .* 131,072"):
        obbtool.read("a.csv")


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("row", ['0,5;2;3;4;"a,b"', '0,5|2,0|3,0|4,0|"a,b"', '0.5 2 3 4 "a,b"'])
def test_commas_in_numbers_and_in_quotes_are_not_the_delimiter(name, row, save):
    table = obbtool.read(save(name, row), columns="box,label")
    assert (table.boxes.tolist(), table.labels[0]) == ([[0.5, 2, 3, 4]], "a,b")


BOX = {"x1": 1, "y1": 2, "x2": 9, "y2": 2, "x3": 9, "y3": 8, "x4": 1, "y4": 8}
SINK = {"x_min": 1, "y_min": 2, "x_max": 9, "y_max": 8, "class_id": 0, "confidence": 0.5}
SINK |= {"tracker_id": "", "class_name": "boat"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f'name,class,confidence,box\nboat,0,0.5,"{BOX}"\n'),
        ("a.csv", f',name,class,confidence,box\n0,boat,0,0.5,"{BOX}"\n'),
        ("a.json", json.dumps([SINK | {"xyxyxyxy": [[1, 2], [9, 2], [9, 8], [1, 8]]}], indent=4)),
        ("a.json", json.dumps([SINK | {"xyxyxyxy": "[[1. 2.]\n [9. 2.]\n [9. 8.]\n [1. 8.]]"}])),
    ],
)
def test_the_tables_of_ultralytics_and_supervision(name, content, save):
    table = obbtool.read(save(name, content))
    assert (table.labels[0], table.scores[0], table.boxes.tolist()) == (
        "boat",
        0.5,
        [[*BOX.values()]],
    )


@pytest.mark.parametrize("wrap", [lambda record: record, lambda record: [record]])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "-"])
def test_a_stream_of_pretty_printed_json(wrap, name, save, run):
    records = [{"image": image, "hbox": [1, 2, 9, 8]} for image in "ab"]
    stream = "\n".join(json.dumps(wrap(record), indent=2) for record in records)
    assert scenes.records(run("convert", save(name, stream), stdin=stream)) == records


def test_task2_is_written_with_hyphens_and_reads_back(run):
    given = {"image": "P1", "label": "small vehicle", "score": 0.5, "rbox": [9, 9, 4, 2, 0]}
    for task, box in (
        ("task2", "7.0 8.0 11.0 10.0"),
        ("task1", "7.0 8.0 11.0 8.0 11.0 10.0 7.0 10.0"),
    ):
        run("convert", "-", "--to", task, "-o", f"{task}/", stdin=scenes.jsonl(given))
        assert Path(task, f"{task.title()}_small-vehicle.txt").read_text() == f"P1 0.5 {box}\n"
        assert obbtool.read(task, classes=["small vehicle"]).labels[0] == "small vehicle"
