"""GeoJSON's coordinate system, its rings, and the shapes that are not boxes."""

import json

import numpy as np
import pytest

import obbtool

import scenes


def ring(x=10, y=10, side=20):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


def shape(kind, coordinates):
    return {"type": kind, "coordinates": coordinates}


def feature(geometry, **members):
    properties = {"image": "a", "label": "s", "score": 0.5}
    return {"type": "Feature", "properties": properties, "geometry": geometry} | members


def collection(*geometries, **members):
    features = list(map(feature, geometries))
    return json.dumps({"type": "FeatureCollection", "features": features} | members)


def squares(*boxes, **members):
    return collection(*(shape("Polygon", [ring(*box)]) for box in boxes), **members)


def named_crs(crs):
    return {"type": "name", "properties": {"name": crs}}


BOX, QUAD = shape("Polygon", [ring()]), [10, 10, 30, 10, 30, 30, 10, 30]


@pytest.mark.parametrize(
    ("boxes", "crs"),
    [
        ([(9, 48, 0.0003)], "OGC:CRS84"),
        ([(-70.7, -33.4, 0.9)], "OGC:CRS84"),
        ([(-0.2, 5.6, 0.0003)], "OGC:CRS84"),
        ([(0.2, 0.4, 0.1)], None),
        ([(0.2, 0.4, 0.1), (0.95, -0.02, 0.1)], None),
        ([(9, 48, 20)], None),
        ([(9, 48, 0.5), (20, 10, 4)], None),
        ([(9, 120, 0.5)], None),
        ([(5e5, 53e5, 0.5)], None),
    ],
)
def test_without_a_crs_small_boxes_on_the_globe_are_in_degrees(boxes, crs, run):
    read = run("convert", "-", stdin=squares(*boxes))
    assert {record.get("crs") for record in scenes.records(read)} == {crs}
    assert "crs" not in json.loads(run("convert", "-", "--to", "geojson", stdin=read.stdout).stdout)


def test_the_implied_system_survives_a_pipe(run, save):
    save("utm.geojson", squares((5e5, 53e5, 30), crs=named_crs("EPSG:32632")))
    save("wgs84.geojson", squares((9, 48, 0.5), crs=named_crs("EPSG:4326")))
    piped = run("nms", "-", stdin=squares((9, 48, 0.5))).stdout
    assert "'OGC:CRS84'" in run("eval", "utm.geojson", "-", stdin=piped, status=1).stderr
    assert json.loads(run("eval", "wgs84.geojson", "-", "--json", stdin=piped).stdout)["map"] == 1


def test_degrees_that_could_be_read_as_normalised_are_written_with_a_crs(run):
    given = squares((0.2, 0.4, 0.001), crs=named_crs("OGC:CRS84"))
    written = run("convert", "-", "--to", "geojson", stdin=given).stdout
    assert json.loads(written)["crs"] == named_crs("OGC:CRS84")


def test_one_file_holds_one_system(run, save):
    paths = save("a.geojson", squares((9, 48, 0.001))), save("b.geojson", squares((100, 100, 30)))
    assert "are pixels" in run("convert", *paths, "-o", "c.geojson", status=1).stderr


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(feature(BOX, crs=named_crs("EPSG:3857"))),
        collection(BOX | {"crs": named_crs("EPSG:3857")}, crs=named_crs("EPSG:4326")),
    ],
)
def test_the_innermost_crs_is_used(text, run):
    assert scenes.records(run("convert", "-", stdin=text))[0]["crs"] == "EPSG:3857"


@pytest.mark.parametrize("kind", ["hbox", "rbox", "quad", "poly"])
@pytest.mark.parametrize("flip", [1, -1])
def test_rings_go_anticlockwise_from_the_first_corner(kind, flip, rng, run):
    boxes = obbtool.transform(scenes.boxes(rng, 20, kind), [[1, 0, 0], [0, flip, 0]])
    obbtool.write(obbtool.Detections.from_arrays(boxes), "a.geojson")
    with open("a.geojson", "rb") as file:
        rings = np.array([f["geometry"]["coordinates"][0] for f in json.load(file)["features"]])
    x, y = rings.transpose(2, 0, 1)
    shoelace = (x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(axis=1) / 2
    assert shoelace == pytest.approx(obbtool.area(boxes))
    assert obbtool.iou(boxes, "a.geojson", aligned=True) == pytest.approx(1)
    assert kind == "rbox" or (rings[:, 0] == boxes[:, :2]).all()


@pytest.mark.parametrize(
    "geometry",
    [
        shape("MultiPolygon", [[ring()]]),
        shape("Polygon", [[[*point, 7] for point in ring()]]),
        shape("LineString", ring()),
        shape("MultiLineString", [ring()]),
        {"type": "GeometryCollection", "geometries": [BOX]},
    ],
)
def test_any_geometry_with_a_single_outline_is_a_box(geometry, run):
    read = run("convert", "-", stdin=collection(geometry))
    assert (scenes.records(read)[0]["quad"], "Warning" in read.stderr) == (QUAD, False)


@pytest.mark.parametrize(
    ("geometry", "shape_type"),
    [
        (None, "null"),
        (shape("Point", [1, 2]), "Point"),
        (shape("MultiPoint", ring()), "MultiPoint"),
        (shape("LineString", ring()[:-1]), "LineString that is not closed"),
        (shape("MultiPolygon", [[ring()], [ring(50)]]), "MultiPolygon that is not one piece"),
        ({"type": "GeometryCollection", "geometries": [BOX, BOX]}, "GeometryCollection"),
        (shape("Polygon", []), "Polygon"),
    ],
)
def test_any_other_geometry_is_skipped_with_a_warning(geometry, shape_type, run):
    read = run("convert", "-", stdin=collection(BOX, geometry))
    assert [record["quad"] for record in scenes.records(read)] == [QUAD]
    assert f"1 of type {shape_type}" in read.stderr


def test_a_hole_is_filled_with_a_warning(run):
    read = run("convert", "-", stdin=collection(shape("Polygon", [ring(), ring(15, 15, 5)])))
    assert (scenes.records(read)[0]["quad"], "hole" in read.stderr) == (QUAD, True)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (json.dumps(BOX), 1),
        (json.dumps(feature(BOX), indent=2), 1),
        (scenes.jsonl(feature(BOX), feature(BOX)), 2),
        (f"\x1e{json.dumps(feature(BOX))}\n" * 2, 2),
        (f"{collection(BOX)}\n" * 2, 2),
        (f"{json.dumps(feature(BOX), indent=2)}\n" * 2, 2),
    ],
    ids=["geometry", "feature", "lines", "text-sequence", "collections", "jq"],
)
def test_features_need_not_be_in_a_single_collection(text, count, run):
    read = scenes.records(run("convert", "-", stdin=text))
    assert [record["quad"] for record in read] == [QUAD] * count
