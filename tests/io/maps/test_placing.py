"""Pixels onto maps and back, sizes on the ground, and scoring a part of a map."""

import json
import sys
from pathlib import Path

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from PIL import Image

import obbtool

import scenes

UTM = "EPSG:32632"
NORTH_UP = 0.5, 0, 500_000, 0, -0.5, 5_300_000
table = obbtool.Detections.from_arrays


def corners(found):
    return obbtool.convert(found.boxes, "quad").reshape(-1, 4, 2)


def layer(path, shapes, crs=UTM, **columns):
    frame = geopandas.GeoDataFrame(geometry=list(shapes), crs=UTM).assign(**columns)
    frame.to_crs(crs).to_file(path)
    return path


def square(east, side=10):
    return shapely.box(500_000 + east, 5e6, 500_000 + east + side, 5e6 + side)


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857", "EPSG:31467"])
@pytest.mark.parametrize("kind", ["hbox", "rbox", "quad"])
def test_pixels_go_onto_the_map_and_back(crs, kind, rng):
    """EPSG:4326 and EPSG:31467 list their northward axis first."""
    for angle in 0, *rng.uniform(-3, 3, 3):
        (a, b), (d, e) = [
            [np.cos(angle), np.sin(angle)],
            [np.sin(angle), -np.cos(angle)],
        ] * rng.uniform(0.2, 2, 2)
        scenes.geotiff("in/a.tif", (500, 500), (a, b, 500_000, d, e, 5_300_000))
        found = table(scenes.boxes(rng, 30, kind, field=500), images="a")
        obbtool.write(found, "found.jsonl")
        on_map = obbtool.read("found.jsonl", images="in", to_crs=crs)
        metres = corners(found) @ [[a, d], [b, e]] + [500_000, 5_300_000]
        moved = pyproj.Transformer.from_crs(UTM, crs, always_xy=True).transform(*metres.T)
        gaps = shapely.hausdorff_distance(
            *map(shapely.polygons, (corners(on_map), np.transpose(moved)))
        )
        assert gaps.max() < (1e-11 if crs == "EPSG:4326" else 1e-6)

        obbtool.write(on_map, "map.jsonl")
        back = obbtool.read("map.jsonl", images="in", to_crs="pixel")
        gaps = shapely.hausdorff_distance(*map(shapely.polygons, (corners(back), corners(found))))
        assert gaps.max() < (0.05 if crs == "EPSG:31467" else 1e-5)  # That has another datum.


def test_a_world_file_gives_the_centre_of_the_first_pixel(save, run):
    save("in/a.pgw", "0.5\n0\n0\n-0.5\n500000.25\n5299999.75\n")
    Image.new("L", (99, 99)).save("in/a.png")
    command = "convert", save("a.txt", "0 0 8 0 8 4 0 4 s 0\n"), "--images", "in", "--to-crs"
    assert "does not state a coordinate system" in run(*command, "EPSG:4326", status=1).stderr
    stated = run(*command, UTM, "--crs", UTM)
    assert scenes.records(stated)[0]["quad"][:4] == [500_000, 5_300_000, 500_004, 5_300_000]
    save("in/a.prj", pyproj.CRS(UTM).to_wkt("WKT1_ESRI"))
    assert run(*command, UTM).stdout == stated.stdout


def test_an_image_that_is_not_on_a_map_is_named(save, run):
    scenes.geotiff("in/a.tif", (99, 99))
    command = "convert", save("a.txt", "0 0 8 0 8 4 0 4 s 0\n"), "--to-crs", UTM
    assert "--images" in run(*command, status=1).stderr
    assert (
        "a.tif: this image is not georeferenced" in run(*command, "--images", "in", status=1).stderr
    )


def test_pixels_in_a_gis_file_get_a_warning(run):
    command = "merge", scenes.SAMPLES / "tiles", "--images", scenes.SAMPLES / "scenes"
    assert "--to-crs" in run(*command, "-o", "m.geojson").stderr
    assert "Warning" not in run(*command, "--to-crs", "EPSG:4326", "-o", "m.geojson").stderr


def test_a_box_across_the_antimeridian_is_right_or_refused(run):
    ring = [179.9999, -17, -179.9999, -17, -179.9999, -16.9999, 179.9999, -16.9999]
    degrees = scenes.jsonl({"quad": ring, "crs": "EPSG:4326"})
    metres = run("convert", "-", "--to-crs", "EPSG:32760", "--measure", stdin=degrees)
    assert scenes.records(metres)[0]["length"] == pytest.approx(21.3, abs=0.1)
    for crs in "EPSG:4326", "EPSG:3857":
        refusal = run("convert", "-", "--to-crs", crs, stdin=metres.stdout, status=1).stderr
        assert "antimeridian" in refusal
    run("convert", "-", "--to-crs", "EPSG:3832", stdin=metres.stdout)


def test_latitude_first_is_refused_where_it_shows(run):
    swapped = scenes.jsonl({"hbox": [35, 139, 35.001, 139.001], "crs": "EPSG:4326"})
    assert "axes" in run("convert", "-", "--to-crs", "EPSG:32654", stdin=swapped, status=1).stderr


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857"])
def test_measures_are_on_the_ground_in_any_system(crs, run):
    """Rotated 30 degrees clockwise from east. UTM's scale is 0.9996 on its central meridian."""
    scenes.geotiff("in/a.tif", (99, 99), NORTH_UP)
    box = scenes.jsonl({"image": "a", "label": "s", "rbox": [9, 9, 80, 20, np.pi / 6]})
    done = run("convert", "-", "--images", "in", "--to-crs", crs, "--measure", stdin=box)
    measures = [scenes.records(done)[0][key] for key in ("length", "width", "area", "heading")]
    assert measures == pytest.approx([40 / 0.9996, 10 / 0.9996, 400 / 0.9996**2, 120], rel=1e-5)
    audit = run("check", "-", stdin=done.stdout).stdout
    assert "true north" in audit
    assert "px" not in audit


def test_measures_in_an_image_are_from_its_top(run):
    box = scenes.jsonl({"rbox": [9, 9, 20, 80, np.pi / 6]})
    (found,) = scenes.records(run("convert", "-", "--measure", stdin=box))
    assert [found["length"], found["heading"]] == pytest.approx([80, 30])


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
@pytest.mark.parametrize("name", ["area.gpkg", "area.geojson", "area.shp"])
def test_only_what_has_its_centre_in_the_area_is_scored(name, crs):
    hole = square(45, 20).buffer(-1)
    layer(name, [square(-4, 100).buffer(9) - hole, square(900)], crs)
    truth = layer("t.gpkg", map(square, (10, 50, 300, 900)), label="s")
    scores, images = [0.5, 0.9, 0.9, 0.6], [*"abab"]
    found = layer("d.gpkg", map(square, (10, 51, 500, 900)), label="s", score=scores, image=images)
    result = obbtool.evaluate(truth, found, area=name, across_images=True).to_dict()
    assert (result["map"], result["tp"], result["fp"]) == (1, 2, 0)
    assert obbtool.evaluate(truth, found, across_images=True).to_dict()["fp"] == 1


def test_an_area_on_a_map_refuses_pixels(run):
    labels, area = scenes.SAMPLES / "labelTxt", scenes.SAMPLES / "surveyed.geojson"
    run("merge", scenes.SAMPLES / "tiles", "-o", "m.jsonl")
    assert "--to-crs" in run("eval", labels, "m.jsonl", "--area", area, status=1).stderr


def test_a_map_scores_as_its_pixels_do_and_reports_in_metres(run):
    run("merge", scenes.SAMPLES / "tiles", "-o", "m.jsonl")
    command = "eval", scenes.SAMPLES / "labelTxt", "m.jsonl", "--images", scenes.SAMPLES / "scenes"
    on_map = json.loads(run(*command, "--to-crs", "EPSG:4326", "--json", "-o", "r.html").stdout)
    assert on_map["map"] == pytest.approx(json.loads(run(*command, "--json").stdout)["map"])
    assert "data:image/" in (page := Path("r.html").read_text("utf-8"))
    assert "true north" in page


@pytest.mark.parametrize(
    "options", ["-o a.gpkg", "-o a.geoparquet", f"--crs {UTM} --to-crs EPSG:4326"]
)
def test_without_the_extra_one_sentence_says_what_to_install(options, run, monkeypatch):
    from obbtool.io.maps import systems

    systems._parse.cache_clear()
    for name in "rasterio", "pyproj", "pyogrio", "shapely":
        monkeypatch.setitem(sys.modules, name, None)
    box = scenes.jsonl({"hbox": [500_000, 5e6, 500_009, 5_000_009], "crs": UTM})
    done = run("convert", "-", *options.split(), stdin=box, status=1 + ("crs" in options))
    assert "pip install '.[geo]'" in done.stderr


def test_a_layer_is_assigned_to_the_images_that_contain_the_centres():
    for name, west in ("a", 500_000), ("b", 500_100):
        scenes.geotiff(f"in/{name}.tif", (100, 100), (1, 0, west, 0, -1, 5e6 + 50))
    assigned = obbtool.read(layer("t.gpkg", map(square, (91, 98))), images="in", to_crs="pixel")
    assert assigned.images.tolist() == ["a", "b"]


def test_metres_do_not_become_yolo_fractions(run):
    images = "--images", scenes.SAMPLES / "scenes"
    run("convert", scenes.SAMPLES / "labelTxt", *images, "--to-crs", UTM, "-o", "a.gpkg")
    command = (
        "convert",
        "a.gpkg",
        *images,
        "--to",
        "yolo",
        "-o",
        "out/",
        "--classes",
        "harbor,large-vehicle,plane,ship,small-vehicle,storage-tank",
    )
    assert "--to-crs pixel" in run(*command, status=1).stderr
    run(*command, "--to-crs", "pixel")
    assert np.loadtxt("out/marina.txt")[:, 1:].max() < 1


@pytest.mark.parametrize("protocol", ["mmrotate", "coco"])
def test_a_rule_in_pixels_is_skipped_on_a_map(protocol, run):
    truth, found = layer("t.gpkg", [square(0)]), layer("d.gpkg", [square(0)], score=1)
    assert "is skipped" in run("eval", truth, found, "--protocol", protocol).stderr


def test_an_area_in_degrees_without_its_system_is_refused(run):
    layer("area.shp", [square(0, 99)], "EPSG:4326")
    Path("area.prj").unlink()
    truth, found = layer("t.gpkg", [square(0)]), layer("d.gpkg", [square(0)], score=1)
    assert ".prj" in run("eval", truth, found, "--area", "area.shp", status=1).stderr
