"""The scanner of rows that look alike must give the columns that the general parser gives."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import obbtool
from obbtool.io.files import scanning
from obbtool.io.tables import export

import scenes

TARGETS = {
    **{name: f"out.{name}" for name in ("jsonl", "json", "csv", "parquet", "geojson")},
    **dict.fromkeys(["coco", "ultralytics"], "out.json"),
    **dict.fromkeys(["dota", "yolo"], "out"),
}
TEXTS = [name for name in TARGETS if name != "parquet"]
ODD_WORDS = ["", "-", "1e2", "1e999", "-0", "01", "1.", "NaN", "null", "true", '"7"', "[]", "1,1"]
ODD_MARKS = ["", " ", "\n", "\r", "\t", '"', "\\", ",", "},{", "]", "é"]


def write(format, rng, count):
    corners = scenes.quads(boxes := scenes.rboxes(rng, count) + [50, 50, 0, 0, 0]).round(2)
    scores, labels = rng.random(count).round(3), rng.integers(3, size=count)
    images = [f"P{row * 4 // count}" for row in range(count)]
    if format == "ultralytics":
        keys = "image_id", "category_id", "score", "rbox", "poly"
        rows = zip(
            images, *(array.tolist() for array in (labels, scores, boxes, corners)), strict=True
        )
        Path(TARGETS[format]).write_text(
            json.dumps([dict(zip(keys, r, strict=True)) for r in rows])
        )
        return TARGETS[format]
    extras = {"image_size": [[200, 200]] * count, "note": rng.choice(['a "b"', "c},{"], count)}
    table = obbtool.Detections.from_arrays(
        corners,
        scores=None if format == "dota" else scores,
        labels=np.array(["ship", "plane", "tank"])[labels] if format == "dota" else labels,
        images=images,
        extras=extras,
    )
    with warnings.catch_warnings(action="ignore"):
        obbtool.write(table, TARGETS[format], format=format)
    return TARGETS[format]


def outcome(path):
    """All that a user could learn from reading it."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            table = obbtool.read(path)
        except obbtool.ObbError as error:
            return str(error)
    return (
        repr(list(export.as_dicts(table))).replace("-0.0", "0.0"),
        list(map(table.origins.locate, range(len(table)))),
        repr({key: column.tolist() for key, column in table.format_columns.items()}),
        [str(warning.message) for warning in caught],
    )


@pytest.fixture
def by_rows(monkeypatch):
    def read(path):
        with monkeypatch.context() as patch:
            patch.setattr(scanning, "scan_objects", lambda *_: None)
            patch.setattr(scanning, "scan_cells", lambda *_: None)
            patch.setattr("obbtool.io.tables.field_names.Fields.numeric", ())
            patch.setattr("obbtool.io.selections._BATCH_FILES", 1)
            return outcome(path)

    return read


def watch_scans(monkeypatch):
    """A list that gets the result of each scan."""
    scans = []
    for name in "scan_objects", "scan_cells":
        scan = getattr(scanning, name)
        monkeypatch.setattr(scanning, name, lambda *a, s=scan: scans.append(s(*a)) or scans[-1])
    return scans


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("format", TARGETS)
def test_a_uniform_file_gives_the_same(format, threads, rng, by_rows, monkeypatch):
    monkeypatch.setenv("OBBTOOL_THREADS", str(threads))
    expected = by_rows(path := write(format, rng, 12_000))
    assert len(expected[1]) == 12_000
    scans = watch_scans(monkeypatch)
    assert outcome(path) == expected
    assert any(scans) == (format not in ("parquet", "dota", "yolo"))


@pytest.mark.parametrize("format", TEXTS)
def test_an_odd_row_gives_the_same_table_or_error(format, rng, by_rows):
    path = Path(write(format, rng, 12))
    file = max(path.glob("P*")) if path.is_dir() else path
    text, outcomes = file.read_bytes().decode(), set()
    words, marks = (list(re.finditer(pattern, text)) for pattern in (r'[-\d.]+|"[^"]*"', r"\W"))
    for _ in range(150):
        spans, choices = [(words, ODD_WORDS), (marks, ODD_MARKS)][rng.integers(2)]
        start, end = spans[rng.integers(len(spans))].span()
        file.write_bytes((changed := text[:start] + rng.choice(choices) + text[end:]).encode())
        expected = by_rows(path)
        assert outcome(path) == expected, changed
        outcomes.add(type(expected))
    assert outcomes == {str, tuple}


@pytest.mark.parametrize("name", ["Task1_a.txt", "a.csv", "a.jsonl"])
def test_decimals_are_rounded_as_python_rounds_them(name, rng, save):
    def digits(limit):
        return "".join(map(str, rng.integers(10, size=rng.integers(1, limit))))

    scores = [f"{int(digits(12))}.{digits(12)}" for _ in range(3000)]
    scores += ["9007199254740993", "0.1e-5", "-0.5", "12345678", "0.30000000000000004", "5e-324"]
    header, row = {
        "Task1_a.txt": ("", "P1 {} 0 0 9 0 9 9 0 9\n"),
        "a.csv": ("score,xmin,ymin,xmax,ymax\n", "{},0,0,9,9\n"),
        "a.jsonl": ("", '{{"score":{},"hbox":[0,0,9,9]}}\n'),
    }[name]
    table = obbtool.read(save(name, header + "".join(map(row.format, scores))))
    assert np.array_equal(table.scores, list(map(float, scores)))


@pytest.mark.parametrize(("cell", "is_ambiguous"), [("10.0", True), ("1e-3", False)])
def test_a_decimal_comma_is_ambiguous_after_a_point_in_an_earlier_chunk(
    cell, is_ambiguous, save, by_rows
):
    rows = f"a.png;{cell};9;4;2;0\n" * 10 + "a.png;9;9;4;2;0\n" * 90_000 + "a.png;1,500;9;4;2;0\n"
    expected = by_rows(path := save("a.csv", f"image;cx;cy;w;h;angle\n{rows}"))
    assert ("or a thousands separator" in expected) == is_ambiguous
    assert outcome(path) == expected


SQUARE, MASK = [[10, 0, 14, 0, 14, 4, 10, 4]], {"counts": "01", "size": [9, 9]}


@pytest.mark.parametrize(
    ("segmentations", "others"),
    [
        ([[], [[0, 2], [2, 0], [4, 2], [2, 4]]], {}),
        ([MASK, SQUARE] * 400, {}),
        ([MASK] * 7 + [SQUARE] + [MASK] * 2000, {}),
        ([False, False], {"obb": [2, 2, 4, 4, 0]}),
    ],
)
def test_cocos_second_shapes_are_read_alike(segmentations, others, save, by_rows):
    entry = {"image_id": 1, "category_id": 1, "score": 1, "bbox": [0, 0, 4, 4], **others}
    path = save("a.json", json.dumps([entry | {"segmentation": s} for s in segmentations]))
    expected = by_rows(path)
    assert re.search("segmentation|quad", repr(expected))
    assert outcome(path) == expected
