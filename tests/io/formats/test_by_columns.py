"""The compiled scanners must give the tables and the errors that the general parsers give."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import obbtool
from obbtool.io.files import scanning
from obbtool.io.files.source import InputFile
from obbtool.io.files.xml import Parser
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


RLE = {"size": [9, 9], "counts": "0\\a/"}
RING = [[0, 0], [9, 0], [9, 9], [4, 12], [0, 9], [0, 0]]


def feature(points, kind="Polygon", **members):
    geometry = points and {"type": kind, "coordinates": points}
    return {"type": "Feature", "properties": {"image": "a"}, "geometry": geometry, **members}


def annotation(**fields):
    return {"image_id": 1, "category_id": 1, "score": 1, "bbox": [0, 0, 4, 4], **fields}


DIFFERING = {
    "an occasional key": [
        {"hbox": [0, 0, 4, 4]},
        {"hbox": [1, 1, 5, 5], "difficult": True},
        {"note": 'a"}, {', "hbox": [2, 2, 6, 6]},
    ],
    "kinds and lengths": [
        {"image": "a", "poly": [0, 0, 9, 0, 9, 9, 4, 12, 0, 9]},
        {"image": "a", "poly": [[0, 0], [9, 0], [9, 9]]},
        {"image": "b"},
        {"image": "a", "rbox": [5, 5, 4, 2, 0]},
    ],
    "a box that becomes an extra": [
        {"xyxy": [0, 0, 4, 4]},
        {"xyxy": [0, 0, 4, 4], "quad": [0, 0, 4, 0, 4, 4, 0, 4]},
    ],
    "quoted numbers": [{"hbox": [0, 0, 4, 4], "score": 1}, {"hbox": ["1", 1, 5, 5], "score": "1"}],
    "COCO's outlines": [
        annotation(segmentation=outline)
        for outline in (SQUARE, RLE, SQUARE * 2, [], {}, [[0, 0, 9, 0, 9, 9]], {"counts": "é\n"})
    ],
    "only masks": [annotation(segmentation=mask) for mask in (RLE, RLE | {"counts": [1]}, [])],
    "features": [
        feature([RING], id=3),
        feature(None),
        feature([RING[1:]], properties={"score": 1, "note": 4}, id=5),
    ],
    "a hole": [feature([RING]), feature([RING, RING]), feature([[RING]], "MultiPolygon")],
}


def save_items(save, items, indent=None):
    if "geometry" in items[0]:
        items = {"type": "FeatureCollection", "features": items}
    return save("a.json", json.dumps(items, indent=indent))


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("name", DIFFERING)
def test_records_that_differ_are_scanned_too(name, indent, save, by_rows, monkeypatch):
    expected = by_rows(path := save_items(save, DIFFERING[name] * 2, indent))
    assert isinstance(expected, tuple)
    scans = watch_scans(monkeypatch)
    assert outcome(path) == expected
    assert scans
    assert all(scans)


@pytest.mark.parametrize("name", DIFFERING)
def test_a_fault_among_records_that_differ_gives_the_same_error(name, rng, save, by_rows):
    text = Path(save_items(save, DIFFERING[name])).read_text()
    marks = list(re.finditer(r"\W|\d+", text))
    for _ in range(60):
        start, end = marks[rng.integers(len(marks))].span()
        changed = text[:start] + rng.choice(ODD_WORDS + ODD_MARKS) + text[end:]
        assert outcome(save("a.json", changed)) == by_rows("a.json"), changed


@pytest.mark.parametrize("line", ['{"score":1,"score":2,', '{"score":1,"\\u0073core":2,'])
def test_the_last_of_a_repeated_key_counts(line, save):
    path = save("a.jsonl", f'{{"score":3,"hbox":[0,0,4,4]}}\n{line}"hbox":[0,0,4,4]}}\n')
    assert obbtool.read(path).scores.tolist() == [3, 2]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("block_bytes", [64, 1 << 20])
def test_blocks_and_threads_keep_rare_keys_in_their_rows(block_bytes, threads, save, monkeypatch):
    monkeypatch.setenv("OBBTOOL_THREADS", str(threads))
    monkeypatch.setattr(scanning, "_BLOCK_BYTES", block_bytes)
    count = 300 if block_bytes == 64 else 40_000
    notes = [f"n{row}" if row % (count // 7) == 5 and row > 99 else None for row in range(count)]
    rows = [
        {"label": row * 3 // count, "hbox": [row, 0, row + 9, 9]} | ({"note": note} if note else {})
        for row, note in enumerate(notes)
    ]
    scans = watch_scans(monkeypatch)
    table = obbtool.read(save("a.json", "\ufeff" + json.dumps(rows)))
    assert list(map(bool, scans)) == [True]
    assert table.boxes.tolist() == [row["hbox"] for row in rows]
    assert table.labels.tolist() == [row["label"] for row in rows]
    assert table.extras["note"].tolist() == notes


XML_OBJECTS = {
    "voc": (
        "<!DOCTYPE annotation><annotation>\n<!-- <object> -->\n{}</annotation>",
        "<object><name>a</name><pose>b<!-- c --><![CDATA[<d>]]></pose>\n"
        "<robndbox><cx>{0}</cx><cy>9</cy><w>4</w><h>2</h><angle>\t0.5</angle></robndbox></object>\n",
        "<object id='{0}'><name>a&amp;b</name><difficult>1</difficult><bndbox><xmin>{0}</xmin>"
        "<ymin>0</ymin><xmax>40</xmax><ymax>40</ymax></bndbox><attributes><attribute><name>"
        "rotation</name><value>{0}</value></attribute></attributes></object>",
        "<object><name> é </name><points><point>{0},0</point><point>40,0</point>\r\n"
        "<point>40,40</point></points></object>\n",
    ),
    "cvat": (
        '<annotations>\n<track label="t">{}</track></annotations>',
        '<box frame="{0}" outside="0" xtl="{0}" ytl="0" xbr="40" ybr="40" rotation="{0}"/>\n',
        '<box frame="{0}" outside="1" xtl="0" ytl="0" xbr="0" ybr="0"/>',
        '<polygon frame="1" points="{0},0;40,0;40,40">\n<attribute name="difficult">true'
        '</attribute><attribute name="colour">c{0}</attribute></polygon>\n',
    ),
}


@pytest.mark.parametrize("format", XML_OBJECTS)
def test_xml_in_columns_gives_the_same_table_or_error(format, rng, save, monkeypatch):
    frame, *layouts = XML_OBJECTS[format]
    kinds = [0, 0, 1, 1, 0, 2, 2]
    text = frame.format("".join(layouts[kind].format(row) for row, kind in enumerate(kinds)))
    marks, outcomes = list(re.finditer(r"\W|\d+", text)), []
    for trial in range(150):
        start, end = marks[rng.integers(len(marks))].span()
        odd = rng.choice([*ODD_WORDS, *ODD_MARKS, "<", ">", "&", "<![CDATA[1]]>", "\ufdd0", "1_0"])
        save("a.xml", changed := text[:start] + odd + text[end:] if trial else text)
        with monkeypatch.context() as patch:
            patch.setattr("obbtool.io.files.xml.split_xml", lambda *_: None)
            outcomes.append(outcome("a.xml"))
        assert outcome("a.xml") == outcomes[-1], changed
    lines = {"voc": [3, 5, 7, 7, 7, 9, 11], "cvat": [2, 3, 4, 5, 7]}[format]
    assert outcomes[0][1] == [f"a.xml, line {line}" for line in lines]
    assert str in map(type, outcomes)


def voc(*names, more=""):
    """A VOC document with a box for each name, whose xmin is its position."""
    objects = [
        f"<object><name>{name}</name>{more}<bndbox><xmin>{x}</xmin><ymin>0</ymin><xmax>40</xmax>"
        "<ymax>40</ymax></bndbox></object>\r\n"
        for x, name in enumerate(names)
    ]
    return f"<annotation>\r\n{''.join(objects)}</annotation>"


@pytest.mark.parametrize(
    ("written", "label"),
    [
        ("\u3000", None),
        ("&#32;", None),
        ("&#xFDD0;1", "\ufdd01"),
        ("&#64976;<!-- -->x", "\ufdd0x"),
    ],
)
def test_blank_and_reserved_characters_in_an_xml_value(written, label, save):
    assert obbtool.read(save("a.xml", voc(written, "b"))).labels.tolist() == [label, "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "windows-1251"])
def test_references_and_encodings_do_not_give_each_object_its_own_layout(encoding, tmp_path):
    text = voc("\u0436", "a&amp;b", "&#233;&lt;", "\uff08c\uff09")
    text = f'<?xml version="1.0" encoding="{encoding}"?>\n{text}'
    (path := tmp_path / "a.xml").write_bytes(text.encode(encoding, "xmlcharrefreplace"))
    assert len(Parser("object").parse(InputFile(path)).repeats) == 1
    table = obbtool.read(path)
    assert table.labels.tolist() == ["\u0436", "a&b", "\xe9<", "\uff08c\uff09"]
    assert table.origins.locate(3) == f"{path}, line 6"


def test_cvats_rotation_is_found_in_utf_16(tmp_path):
    more = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
    (path := tmp_path / "a.xml").write_bytes(voc("ship", more=more).encode("utf-16"))
    assert obbtool.read(path).boxes[0] == pytest.approx([20, 20, 40, 40, np.pi / 6])


@pytest.mark.parametrize("written", ["a&b", "&ship;", "&#0;", "\uffff"])
def test_an_invalid_xml_value_is_refused_with_its_line(written, save):
    with pytest.raises(obbtool.ObbError, match="line 3: this is not valid XML"):
        obbtool.read(save("a.xml", voc("a", written)))


def test_an_object_may_have_deeply_nested_elements(save):
    table = obbtool.read(save("a.xml", voc("ship", more="<a><a/>" * 199 + "x" + "</a>" * 199)))
    assert table.labels.tolist() == ["ship"]


def test_broken_xml_beside_another_format_is_left_out_with_a_warning(save):
    save("set/a.txt", "0 0 4 0 4 4 0 4 ship 0\n")
    save("set/b.xml", voc("car")[:-20])
    with pytest.warns(UserWarning, match=r"left out 'b\.xml'"):
        assert obbtool.read("set").labels.tolist() == ["ship"]


def test_a_stale_name_in_several_files_names_none_of_their_images(save, monkeypatch):
    monkeypatch.setattr("obbtool.io.selections._BATCH_FILES", 2)
    frame, layout, *_ = XML_OBJECTS["voc"]
    for name in "abc":
        save(f"set/{name}.xml", frame.format("<filename>old.jpg</filename>" + layout.format(9)))
    table = obbtool.read("set")
    assert table.images.tolist() == ["a", "b", "c"]
    assert not len(table.on_images(["old.jpg"]))


def test_plain_and_unusual_lines_of_icdar_may_be_mixed(save):
    save("set/gt_a.txt", "0,0,9,0,9,9,0,9,1,000\r\n \x0c\n1e1, 0,20,0,20,9,10,9,2015\n")
    save("set/gt_b.txt", "")
    save("set/gt_c.txt", "\n0.50,-1,9,0,9,9,0,9 , b \r1,0,9,0,9,9,0,9,007")
    table = obbtool.read("set")
    assert table.boxes[:, :2].tolist() == [[0, 0], [10, 0], [0.5, -1], [1, 0]]
    assert table.extras["text"].tolist() == ["1,000", "2015", "b", "007"]
    assert table.images.table == ("a", "b", "c")
    assert table.origins.numbers.tolist() == [1, 3, 2, 3]


def test_the_bounds_of_outlines_do_not_change_with_an_earlier_result(save):
    outlines = [[0, 0, *[size, 0] * size, 0, 9] for size in range(3, 10)]
    table = obbtool.read(save_items(save, [{"poly": outline} for outline in outlines]))
    for _ in range(3):
        bounds = table.geometry.bounds()
        assert bounds.tolist() == [[0, 0, n, 9] for n in range(3, 10)]
        bounds += 1
    assert table[::-1].geometry.bounds()[0].tolist() == [0, 0, 9, 9]
