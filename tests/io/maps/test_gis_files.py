"""GIS files that GDAL and GeoPandas write are read, and they open those that obbtool writes."""

import json
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely

import obbtool

import scenes

UTM = "EPSG:32632"
LAYERS = ["a.gpkg", "a.shp", "a.fgb", "a.geoparquet", "a.geojson"]
SEQUENCES = ["a.geojsonl", "a.geojsons"]
COLUMNS = {"label": ["ship", "船", "ship"], "score": [0.9, 0.5, 0.25], "hull": ["=A1", "é", "x"]}


@pytest.fixture
def frame(rng):
    corners = scenes.quads(scenes.rboxes(rng, 3, field=900)).reshape(3, 4, 2) + [500_000, 5e6]
    return geopandas.GeoDataFrame(COLUMNS, geometry=shapely.polygons(corners), crs=UTM)


def saved(frame, name):
    (frame.to_parquet if "parquet" in name else frame.to_file)(name)
    return name


def assert_same(found, frame):
    assert found.labels.tolist() == frame["label"].tolist()
    assert found.scores.tolist() == frame["score"].tolist()
    assert list(found.extras["hull"]) == frame["hull"].tolist()
    shapes = shapely.polygons(found.boxes.reshape(-1, 4, 2))
    assert shapely.hausdorff_distance(shapes, frame.geometry.array).max() < 0.02


@pytest.mark.parametrize("name", [*LAYERS, *SEQUENCES, "a.parquet"])
def test_what_geopandas_writes_is_read(name, frame):
    found = obbtool.read(saved(frame, name), to_crs=UTM)
    assert_same(found[np.argsort(-found.scores)], frame)  # FlatGeobuf's index reorders them.


@pytest.mark.parametrize("name", [*LAYERS, *SEQUENCES, "a.csv"])
@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "+proj=tmerc +lat_0=45 +lon_0=9 +datum=WGS84"])
def test_gdal_opens_what_is_written_with_its_system(name, crs, frame, run):
    frame["hull"] = ["a", "é", "x"]
    command = "convert", saved(frame, "in.gpkg"), "--to-crs", crs, "-o", name
    if name in SEQUENCES and crs != "EPSG:4326":
        assert "--to-crs EPSG:4326" in run(*command, status=1).stderr
        return
    run(*command, *["--to", "wkt"] * (name == "a.csv"))
    opened = (geopandas.read_parquet if "parquet" in name else geopandas.read_file)(name)
    assert opened.crs.is_geographic == (crs == "EPSG:4326")
    assert opened.to_crs(UTM).hausdorff_distance(frame).max() < 1e-6
    assert opened["label"].tolist() == COLUMNS["label"]
    assert_same(obbtool.read(name, to_crs=UTM), frame)


@pytest.mark.parametrize("name", LAYERS)
def test_an_image_without_boxes_survives(name, save, run):
    box = {"image": "a", "label": "s", "hbox": [500_000, 5e6, 500_009, 5_000_009], "crs": UTM}
    run("convert", save("in.jsonl", scenes.jsonl(box, {"image": "b"})), "-o", name)
    assert [row["image"] for row in scenes.records(run("convert", name))] == ["a", "b"]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_wkt_in_csv_is_read(separator, frame, save):
    frame.to_csv("a.csv", sep=separator, index=False)
    assert_same(obbtool.read("a.csv", crs=UTM), frame)
    save("b.csv", Path("a.csv").read_text("utf-8").replace("POLYGON", "SRID=32632;POLYGON"))
    if separator != ";":
        assert_same(obbtool.read("b.csv", to_crs=UTM), frame)


def test_a_column_names_the_system_in_any_case(frame):
    frame.assign(CRS=UTM).to_csv("a.csv", index=False)
    assert_same(obbtool.read("a.csv", to_crs=UTM), frame)


def test_a_shapefile_is_read_from_a_zip_or_a_folder(frame):
    Path("survey").mkdir()
    saved(frame, "survey/a.shp")
    for path in "survey", shutil.make_archive("survey", "zip", "survey"):
        assert_same(obbtool.read(path, to_crs=UTM), frame)


def test_one_of_several_layers_is_chosen_and_none_is_overwritten(frame, run):
    frame.to_file("a.gpkg", layer="ships")
    frame[:1].to_file("a.gpkg", layer="first")
    assert "--layer ships" in run("convert", "a.gpkg", status=1).stderr
    assert "only the layers" in run("convert", "a.gpkg", "--layer", "x", status=1).stderr
    one = run("convert", "a.gpkg", "--layer", "first").stdout
    assert "replace them all" in run("convert", "-", "-o", "a.gpkg", stdin=one, status=1).stderr
    assert_same(obbtool.read("a.gpkg", layer="ships"), frame)


@pytest.mark.parametrize("name", LAYERS[:4])
def test_a_file_that_is_truncated_is_refused(name, frame):
    many = frame.sample(900, replace=True, random_state=0, ignore_index=True)
    path = Path(saved(many, name))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(obbtool.ObbError, match=name):
        obbtool.read(name)


@pytest.mark.parametrize("name", LAYERS[:3])
def test_a_virtual_layer_is_not_followed(name, frame, save):
    source = f"<SrcDataSource>{Path(saved(frame, 'real.gpkg')).resolve()}</SrcDataSource>"
    save(
        name,
        f'<OGRVRTDataSource><OGRVRTLayer name="real">{source}</OGRVRTLayer></OGRVRTDataSource>',
    )
    with pytest.raises(obbtool.ObbError, match=name):
        obbtool.read(name)


def test_a_virtual_image_is_not_followed(save):
    real = Path(scenes.geotiff("real.tif", (9, 9))).resolve()
    band = f"<SimpleSource><SourceFilename>{real}</SourceFilename></SimpleSource>"
    size = 'rasterXSize="9" rasterYSize="9"'
    save("in/a.tif", f"<VRTDataset {size}><VRTRasterBand>{band}</VRTRasterBand></VRTDataset>")
    with pytest.raises(obbtool.ObbError, match=r"a\.tif"):
        obbtool.split(None, "out", images="in")


def test_pixel_boxes_among_the_properties_are_read_by_name(save, run):
    """As xView has them."""
    properties = {"bounds_imcoords": "27,11,46,34", "type_id": 73, "image_id": "5.tif"}
    geometry = shapely.geometry.mapping(shapely.box(9, 48, 9.001, 48.001))
    feature = {"type": "Feature", "properties": properties, "geometry": geometry}
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}
    save("a.geojson", json.dumps({"type": "FeatureCollection", "crs": crs, "features": [feature]}))
    done = run("convert", "a.geojson", "--field", "hbox=bounds_imcoords,label=type_id")
    assert scenes.records(done) == [{"image": "5.tif", "label": 73, "hbox": [27, 11, 46, 34]}]


@pytest.mark.parametrize(
    ("suffix", "status", "cause"),
    [(".dbf", 0, "put its .dbf file"), (".shx", 1, "the .shx file of this shapefile is missing")],
)
def test_a_missing_part_of_a_shapefile_is_named(suffix, status, cause, frame, run):
    Path(saved(frame, "a.shp")).with_suffix(suffix).unlink()
    assert cause in run("convert", "a.shp", status=status).stderr
