import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import obbtool

import scenes

EXPECTED = {
    "image": "P1",
    "label": "small vehicle",
    "score": 0.5,
    "rbox": [1234.5, 60, 50, 10, -0.25],
}
HEADER = "image,label,score,cx,cy,w,h,angle"


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\nP1,small vehicle,0.5,1234.5,60,50,10,-0.25",
        f"\ufeff{HEADER}\r\n"
        '"P1","small vehicle","5E-1","1.2345E+3","60","50","10","-.25"\r\n,,,,,,,\r\n',
        "sep=;\nRun 7, final;;\n\nImage;Label;SCORE;CX;CY;W;H;Angle;;\nP1;small "
        "vehicle;0,5;1234,5;60;50;10;-0,25;;",
        "File Name\tClass\tConfidence\tx_center\ty_center\twidth\theight\ttheta\nP1\tsmall "
        "vehicle\t0.5\t1234.5\t60\t50\t10\t-0.25",
        f"{HEADER.replace(',', ', ')}\n{HEADER}\n"
        'P1, small vehicle , "0,5", "1234,5", 60, 50, 10, "-0,25"',
        'image,label,score,rbox\nP1,small vehicle,0.5,"[1234.5, 60, 50, 10, -0.25]"',
    ],
    ids=["clean", "quoted", "european", "other names", "typed", "one cell"],
)
def test_csv_as_it_is_saved(text, run, save):
    assert scenes.records(run("convert", save("a.csv", text))) == [EXPECTED]
    assert scenes.records(run("convert", "-", stdin=text)) == [EXPECTED]


def test_the_most_exact_box_counts(run):
    text = "x1,y1,x2,y2,x3,y3,x4,y4,xmin,ymin,xmax,ymax\n0,0,4,0,4,2,0,2,0,0,4,2\n,,,,,,,,1,1,2,2"
    first, second = scenes.records(run("convert", "-", stdin=text))
    assert (first["quad"], second) == ([0, 0, 4, 0, 4, 2, 0, 2], {"hbox": [1, 1, 2, 2]})
    assert scenes.records(run("convert", "-", stdin="x1,y1,x2,y2\n1,1,2,2")) == [second]


def test_fields_can_be_named(run, save):
    save("a.csv", "x,y,w,h,a,p,class\n1,2,3,4,0,0.5,b")
    options = "--field", "cx=x,cy=y,angle=a", "--field", "score=p", "--field", "label="
    (row,) = scenes.records(run("convert", "a.csv", *options))
    assert row == {"score": 0.5, "class": "b", "ignored_fields": ["class"], "rbox": [1, 2, 3, 4, 0]}
    assert "--field cx=x" in run("convert", "a.csv", status=1).stderr
    assert (
        "no field is named 'q'"
        in run("convert", "a.csv", *options[:2], "--field", "score=q", status=1).stderr
    )


def test_without_a_header_it_is_a_bare_array(save):
    table = obbtool.read(save("a.csv", "0,9;1;2;3;4\n"), columns="score,box")
    assert (table.scores.tolist(), table.boxes.tolist()) == ([0.9], [[1, 2, 3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{HEADER}\nP1,a,1,"1,234",60,50,10,0', "line 2: the comma in '1,234' could be a decimal"),
        (
            f"{HEADER.replace(',', ';')}\nP1;a;0,5;1.234;60;50;10;0",
            "could be a decimal separator or a thousands",
        ),
        (f"{HEADER}\nP1,a,0,5,1234,60,50,10,0", "line 2: this row has 9 fields"),
        (f"{HEADER}\nP1,a,0.5,1234,60,50", "line 2: this row has 6 fields"),
        (f"{HEADER}\nP1,a,50%,1234,60,50,10,0", "'50%'"),
        (f"{HEADER}\nP1,,,1,1,1,1,0\nTotal,,,1,1,1,1,0", "begins with 'Total', so it is a summary"),
        (f"{HEADER}\n```", "1 field, but the header"),
        (f"{HEADER},score\n", "two columns are named 'score'"),
        (f"{HEADER}\nP1,é,1,1,1,1,1,0".encode("cp1252"), "line 2: this is neither UTF-8"),
        (HEADER.encode("utf-16"), "neither UTF-8"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_ambiguous_or_bad_csv(text, message, save):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.read(save("a.csv", text))


def test_parquet_from_another_program(run):
    columns = {
        "File": ["P1"],
        "p": [0.5],
        "category": pa.array(["small vehicle"]).dictionary_encode(),
    }
    pq.write_table(
        pa.table(columns | {"rbox": [EXPECTED["rbox"]], "gone": [float("nan")]}), "a.parquet"
    )
    assert scenes.records(run("convert", "a.parquet", "--field", "score=p")) == [EXPECTED]


def scene(name, crs, x):
    ring = [[x, 47], [x + 4e-4, 47], [x + 5e-4, 47.0002], [x, 47.0002], [x, 47]]
    geometry = {"type": "MultiPolygon", "coordinates": [[ring]]}
    features = [
        {"type": "Feature", "properties": {"p": x / 10, "image": name}, "geometry": geometry}
    ]
    system = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return json.dumps({"type": "FeatureCollection", **system, "features": features})


def test_a_crs_survives_a_pipeline_that_merges_scenes(run, save):
    crs = "urn:ogc:def:crs:EPSG::32632"
    paths = [save(f"{name}.geojson", scene(name, crs, x)) for name, x in (("a", 9), ("b", 9.00001))]
    piped = run("convert", *paths, "--field", "score=p", "--to", "csv").stdout
    assert len(scenes.records(run("nms", "-", stdin=piped))) == 2
    merged = json.loads(run("nms", "-", "--across-images", "--to", "geojson", stdin=piped).stdout)
    assert merged["crs"]["properties"]["name"] == crs
    assert [feature["properties"] for feature in merged["features"]] == [
        {"image": "b", "score": 9.00001 / 10}
    ]


def test_two_coordinate_systems_cannot_be_mixed(run, save):
    systems = {"a": "EPSG:4326", "b": "urn:ogc:def:crs:OGC:1.3:CRS84", "c": "EPSG:32632"}
    for name, crs in systems.items():
        save(f"{name}.geojson", scene("P", crs, 9))
    run("eval", "a.geojson", "b.geojson", "--field", "score=p")
    for command in ["eval"], ["nms", "--across-images"], ["convert", "--to", "geojson"]:
        assert (
            "--to-crs"
            in run(*command, "a.geojson", "c.geojson", "--field", "score=p", status=1).stderr
        )


@pytest.mark.parametrize(
    ("crs", "warns"), [("EPSG:4326", True), (None, True), ("EPSG:32632", False)]
)
def test_a_rectangle_in_longitude_and_latitude_gets_a_warning(crs, warns, run):
    stderr = run(
        "convert", "-", "--to-box", "rbox", stdin=scene("a", crs, 9 if warns else 5e5)
    ).stderr
    assert ("longitude and latitude" in stderr) == warns


def test_what_pandas_writes(run):
    assert scenes.records(run("convert", "-", "--from", "csv", stdin="0,1,2,3\n5,6,7,8")) == [
        {"hbox": [5, 6, 7, 8]}
    ]
    assert (
        scenes.records(run("convert", "-", stdin="cls,x1,y1,x2,y2\n2.0,5,6,7,8"))[0]["label"] == 2
    )


def test_an_unclosed_quote_does_not_swallow_rows(run):
    text = 'x1,y1,x2,y2,note\n1,1,2,2,"oops\n3,3,4,4,a\n'
    assert "quotes" in run("convert", "-", stdin=text, status=1).stderr


def test_an_angle_is_never_dropped_or_misread_in_silence(run):
    assert (
        "axis-aligned" in run("convert", "-", stdin="x1,y1,x2,y2,angle\n1,1,2,2,1", status=1).stderr
    )
    assert (
        "holds degrees"
        in run("convert", "-", stdin="cx,cy,w,h,Angle (deg)\n1,1,2,2,1", status=1).stderr
    )


@pytest.mark.parametrize("format", ["csv", "geojson", "parquet"])
def test_extra_keys_are_not_read_back_as_standard_fields(format, run):
    line = scenes.jsonl(
        {"conf": "high", "file": "a.tif", "w": 1, "source_w": 2, "quad": [0, 0, 9, 0, 9, 9, 0, 9]}
    )
    assert (
        "'source_conf'"
        in run("convert", "-", "-o", f"a.{format}", "--field", "image=", stdin=line).stderr
    )
    (row,) = scenes.records(run("convert", f"a.{format}"))
    assert [key for key in row if key != "ignored_fields"] == [
        "source_conf",
        "source_file",
        "source_source_w",
        "source_w",
        "quad",
    ]


def test_a_zero_byte_from_a_fixed_width_export_is_not_taken_for_a_binary_file(save):
    table = obbtool.read(save("a.csv", "label,xmin,ymin,xmax,ymax\nship\0,0,0,4,2\n"))
    assert table.boxes.tolist() == [[0, 0, 4, 2]]
