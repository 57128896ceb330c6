import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import obbtool

import scenes


def on_tile(name, box=(10, 20, 30, 40), **options):
    found = obbtool.Detections.from_arrays([box], scores=[1], images=name)
    merged = obbtool.merge(found, **options)
    return merged.images.tolist()[0], merged.boxes[0].tolist()


@pytest.mark.parametrize(
    ("name", "options", "image", "box"),
    [
        ("P1__1__100___200", {}, "P1", [110, 220, 130, 240]),
        ("P1__0.5__100___200", {}, "P1", [220, 440, 260, 480]),
        ("P1__2__100___200.png", {}, "P1", [55, 110, 65, 120]),
        ("P1__1024__100___200", {}, "P1", [110, 220, 130, 240]),
        ("a__b.v2__1.0__0___0", {}, "a__b.v2", [10, 20, 30, 40]),
        ("P1__16__100___200", {"tile_field": "size"}, "P1", [110, 220, 130, 240]),
        ("P1__40__30___20", {"tile_field": "scale"}, "P1", [1, 1, 1.5, 1.5]),
    ],
)
def test_boxes_return_to_their_image(name, options, image, box):
    assert on_tile(name, **options) == (image, box)


def test_an_rbox_is_scaled_but_not_rotated():
    assert on_tile("P__0.5__100___0", [10, 20, 8, 4, 0.3])[1] == [220, 40, 16, 8, 0.3]


def test_a_far_offset_loses_nothing_of_float32():
    box = np.float32([0.125, 0, 9, 9])
    assert on_tile("P__1__90000000___0", box)[1][0] == 90000000.125


def test_duplicates_across_tiles_scales_and_kinds_are_dropped(save):
    records = scenes.jsonl(
        {"image": "P__1__0___0", "score": 0.7, "hbox": [900, 10, 940, 30]},
        {"image": "P__1__824___0", "score": 0.8, "quad": [76, 10, 116, 10, 116, 30, 76, 30]},
        {"image": "P__0.5__0___0", "score": 0.9, "rbox": [460, 10, 20, 10, 0]},
        {"image": "Q__1__0___0", "score": 0.1, "rbox": [920, 20, 40, 20, 0]},
    )
    merged = obbtool.merge(obbtool.read(save("tiles.jsonl", records)), 0.99)
    assert merged.images.tolist() == ["P", "Q"]
    assert merged.boxes.tolist() == [[920, 20, 40, 20, 0]] * 2


@pytest.mark.parametrize("name", ["P0003", "P__0__0___0", "P__1__0__0", "P_1_0_0", 17, None])
def test_other_names_are_refused(name):
    with pytest.raises(obbtool.ObbError, match=r"row 0: .*image__scale__x___y"):
        on_tile(name)


@pytest.mark.parametrize(
    ("pattern", "name", "image", "box"),
    [
        ("{image}_{x}_{y}", "north_bay_0100_0200", "north_bay", [110, 220, 130, 240]),
        ("{image}_*_*_{x}_{y}_*_*", "14_0_1_400_0_912_512", "14", [410, 20, 430, 40]),
        ("{image}_{x}_{y}_{x2}_{y2}", "a_1_400_0_912_512.png", "a_1", [410, 20, 430, 40]),
        ("{image}-y{y}-x{x}.txt", "a-b-y200-x-100", "a-b", [-90, 220, -70, 240]),
        ("{image}@{scale}[{x},{y}]", "a@0.5[100,200]", "a", [220, 440, 260, 480]),
        ("{image}_{x}_{y}_jpg.rf.*", "a_100_200_jpg.rf.9e1f", "a", [110, 220, 130, 240]),
    ],
)
def test_a_pattern_describes_other_names(pattern, name, image, box):
    assert on_tile(name, tile_pattern=pattern) == (image, box)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("{image}_{x}", "Use {image}, {x} and {y}"),
        ("{image}_{x}_{y}_{y}", "no field twice"),
        ("{image}_{col}_{row}", "{col} is not a known field"),
        ("{image}_{x}_{y", "a brace"),
        ("{image}_{x}{y}", "have no separator"),
        ("{image}_{x}_{y}_{w}", "only one way"),
        ("{image}_{x}_{y} --tile-field size", "Put {size} in the pattern"),
    ],
)
def test_a_bad_pattern_is_bad_usage(options, cause, run):
    assert cause in run("merge", "-", "--tile-pattern", *options.split(), status=2).stderr


def test_the_pattern_that_is_proposed_works(run):
    tile = scenes.jsonl({"image": "a_7_100_200", "score": 1, "hbox": [10, 20, 30, 40]})
    pattern = run("merge", "-", stdin=tile, status=1).stderr.split("--tile-pattern '")[1]
    merged = run("merge", "-", "--tile-pattern", pattern.partition("'")[0], stdin=tile)
    assert scenes.records(merged) == [{"image": "a", "score": 1, "hbox": [110, 220, 130, 240]}]


def test_column_and_row_numbers_give_a_warning():
    with pytest.warns(obbtool.ObbWarning, match="column and row numbers"):
        on_tile("a_2_3", tile_pattern="{image}_{x}_{y}")


def test_tune_takes_a_pattern_and_passes_it_on(run, save):
    box = {"label": "s", "hbox": [10, 20, 30, 40]}
    moved = box | {"hbox": [110, 220, 130, 240]}
    save("truth.jsonl", scenes.jsonl(*(moved | {"image": name} for name in "ab")))
    save("tiles.jsonl", scenes.jsonl(*(box | {"image": f"{n}_100_200", "score": 1} for n in "ab")))
    run("tune", "truth.jsonl", "tiles.jsonl", "--tile-pattern", "{image}_{x}_{y}", "-o", "c.yaml")
    merged = run("merge", "tiles.jsonl", "--config", "c.yaml").stdout
    assert json.loads(run("eval", "truth.jsonl", "-", "--json", stdin=merged).stdout)["map"] == 1


PREDICTION = "0 0.25 0.25 0.5 0.25 0.5 0.75 0.25 0.75 0.9\n"


def corners(merged):
    (record,) = scenes.records(merged)
    return record["quad"][:2] + record["quad"][4:6]


@pytest.mark.parametrize(
    ("name", "pattern", "box"),
    [
        ("P__1000__800___100", None, [1050, 350, 1300, 850]),
        ("P_800_0_1200_200", "{image}_{x}_{y}_{x2}_{y2}", [900, 50, 1000, 150]),
        ("P_800_0_400x200", "{image}_{x}_{y}_{w}x{h}", [900, 50, 1000, 150]),
        ("P_2_800_100_400", "{image}_{scale}_{x}_{y}_{size}", [450, 100, 500, 200]),
    ],
)
def test_a_normalised_tile_takes_its_size_from_its_name_if_none_is_given(
    name, pattern, box, run, save
):
    save(f"tiles/{name}.txt", PREDICTION)
    merged = run("merge", "tiles", *(["--tile-pattern", pattern] if pattern else []))
    assert corners(merged) == box


def test_a_tile_that_may_be_smaller_than_its_name_says_needs_its_size(run, save):
    save("tiles/P__1000__800___0.txt", PREDICTION)
    assert "--image-size" in run("merge", "tiles", status=1).stderr
    assert corners(run("merge", "tiles", "--image-size", 1000)) == [1050, 250, 1300, 750]


@pytest.mark.parametrize("field", ["1", "1000"])
@pytest.mark.parametrize("size", ["--images images", "--image-size 1000x400"])
def test_a_normalised_tile_takes_the_size_that_is_given(field, size, run, save):
    save(f"tiles/P__{field}__800___0.txt", PREDICTION)
    Path("images").mkdir()
    Image.new("L", (1000, 400)).save(f"images/P__{field}__800___0.png")
    merged = run("merge", "tiles", *size.split())
    assert (corners(merged), "Warning" in merged.stderr) == ([1050, 100, 1300, 300], False)


def test_the_tiles_of_other_tables_prove_that_a_scene_is_large():
    tables = [
        obbtool.Detections.from_arrays(
            [[0, 0, 0.5, 0.5]], scores=[1], images=name, unit="normalised"
        )
        for name in ("P__100__80___0", "P__100__0___80")
    ]
    assert obbtool.merge(tables).boxes.tolist() == [[80, 0, 130, 50], [0, 80, 50, 130]]


def test_small_tiles_do_not_prove_that_a_larger_tile_is_full(run, save):
    for name in "P__500__100___100", "P__1000__0___0":
        save(f"tiles/{name}.txt", PREDICTION)
    said = run("merge", "tiles", status=1).stderr
    assert "'P__1000__0___0' is not certain" in said
    assert "--image-size" not in said  # No one size is right for both tiles.


def test_the_tile_size_serves_normalised_tiles_of_a_resized_scene(run, save):
    save("tiles/P__0.5__800___0.txt", PREDICTION)
    Path("scenes").mkdir()
    Image.new("L", (3600, 2000)).save("scenes/P.png")
    merged = run("merge", "tiles", "--tile-size", 1000, "--images", "scenes")
    assert corners(merged) == [2100, 500, 2600, 1500]


def test_a_normalised_record_takes_its_own_size(run):
    tile = {"image": "P__1000__800___0", "score": 1, "image_size": [1000, 400]}
    merged = run("merge", "-", stdin=scenes.jsonl(tile | {"hbox": [0.25, 0.25, 0.5, 0.75]}))
    assert scenes.records(merged) == [{"image": "P", "score": 1, "hbox": [1050, 100, 1300, 300]}]
    assert "Warning" not in merged.stderr


def test_a_normalised_tile_without_a_size_is_refused(run, save):
    save("tiles/P__1__800___0.txt", PREDICTION)
    assert "pass --image-size WxH, or pass --images" in run("merge", "tiles", status=1).stderr


def test_a_size_larger_than_the_tiles_name_says_gives_a_warning(run, save):
    save("tiles/P__1000__800___0.txt", PREDICTION)
    assert "name says 1000x1000" in run("merge", "tiles", "--image-size", 4000).stderr


@pytest.mark.parametrize(
    ("box", "crs"),
    [([9, 48, 9.0003, 48.0001], "EPSG:4326"), ([5e5, 53e5, 500_030, 5_300_010], "EPSG:32632")],
)
def test_offsets_are_not_added_to_a_map(box, crs, run):
    tiles = scenes.jsonl(
        *({"image": f"P__1__{x}___0", "score": 1, "crs": crs, "hbox": box} for x in (0, 800))
    )
    assert "`obbtool nms` with --across-images" in run("merge", "-", stdin=tiles, status=1).stderr
    assert len(scenes.records(run("nms", "-", "--across-images", stdin=tiles))) == 1


def test_tiles_that_are_normalised_in_part_are_refused(run, save):
    for x, box in (0, [10, 20, 30, 40]), (800, [0.1, 0.2, 0.3, 0.4]):
        save(f"tiles/P__1000__{x}___0.jsonl", scenes.jsonl({"score": 1, "hbox": box}))
    assert "800___0.jsonl, line 1 are normalised" in run("merge", "tiles", status=1).stderr
