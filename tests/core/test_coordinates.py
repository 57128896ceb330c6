"""Incompatible coordinates are refused, each suggested remedy works, and valid data passes."""

import json
import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

UTM = "EPSG:32632"
PIXELS = np.array([[100 + 50 * n, 100 + 20 * n, 130 + 50 * n, 110 + 20 * n] for n in range(6)])
SIZE = 1000
METRES = np.tile([500_000, 5_300_000], 2) + PIXELS[:, [0, 3, 2, 1]] * np.tile([0.3, -0.3], 2)
DEGREES = np.tile([9, 48], 2) + PIXELS * 1e-5
table = obbtool.Detections.from_arrays


def records(boxes, images="ab", **keys):
    return scenes.jsonl(
        *(
            {"image": images[n % len(images)], "label": "s", "score": 0.9, "hbox": box} | keys
            for n, box in enumerate(np.asarray(boxes).tolist())
        )
    )


@pytest.fixture(autouse=True)
def _one_scene_in_every_unit(save):
    save("pixels.jsonl", records(PIXELS))
    save("normalised.jsonl", records(PIXELS / SIZE))
    save("utm.jsonl", records(METRES, crs=UTM))
    save("next-zone.jsonl", records(METRES, crs="EPSG:32633"))
    save("metres.jsonl", records(METRES))
    save("wgs84.jsonl", records(DEGREES, crs="EPSG:4326"))
    save("degrees.jsonl", records(DEGREES))


def arguments_for(command, *names):
    return command.format(*(f"{name}.jsonl" for name in names)).split()


def mean_ap(run, *arguments):
    return json.loads(run("eval", *arguments, "--json").stdout)["map"]


COMMANDS_WITH_TWO_INPUTS = [
    "eval {0} {1}",
    "compare {0} {0} {1}",
    "tune {0} {1}",
    "iou {0} {1}",
    "iou {0} {1} -o matrix.npy",
    "iou {0} {1} --pairs",
    "iou {0} {1} --match",
    "nms {0} {1}",
    "nms {0} {1} --method fuse",
    "check {0} {1}",
]
DESCRIPTIONS = {
    "pixels": "are pixels",
    "normalised": "are normalised",
    "utm": "are in 'EPSG:32632'",
    "next-zone": "are in 'EPSG:32633'",
    "metres": "are metres",
    "wgs84": "are in 'EPSG:4326' (degrees",
    "degrees": "are degrees",
}
COMPATIBLE = {"utm", "metres"}, {"next-zone", "metres"}, {"wgs84", "degrees"}


@pytest.mark.parametrize("command", COMMANDS_WITH_TWO_INPUTS)
def test_incompatible_coordinates_are_refused_and_both_are_named(command, run):
    for pair in permutations(DESCRIPTIONS, 2):
        if set(pair) not in COMPATIBLE:
            message = run(*arguments_for(command, *pair), status=1).stderr
            assert all(DESCRIPTIONS[name] in message for name in pair), message


@pytest.mark.parametrize(
    "pair", [*map(sorted, COMPATIBLE), *((name, name) for name in DESCRIPTIONS)]
)
def test_records_need_not_name_the_system_that_they_share(pair, run):
    for order in pair, pair[::-1]:
        assert mean_ap(run, *arguments_for("{} {}", *order)) == 1
        kept = run(*arguments_for("nms {} {}", *order))
        assert (len(scenes.records(kept)), "Warning" in kept.stderr) == (len(PIXELS), False)


@pytest.mark.parametrize(
    "spelling",
    [
        "epsg:32632",
        32632,
        "urn:ogc:def:crs:EPSG::32632",
        "urn:ogc:def:crs:EPSG:6.3:32632",
        "http://www.opengis.net/def/crs/EPSG/0/32632",
        {"type": "EPSG", "properties": {"code": 32632}},
        'PROJCS["UTM 32N",GEOGCS["WGS 84",AUTHORITY["EPSG","4326"]],AUTHORITY["EPSG","32632"]]',
        'PROJCRS["UTM 32N",BASEGEOGCRS["WGS 84",ID["EPSG",4326]],ID["EPSG",32632]]',
    ],
)
def test_one_system_has_many_spellings(spelling, run, save):
    save("spelt.jsonl", records(METRES, crs=spelling))
    assert mean_ap(run, "utm.jsonl", "spelt.jsonl") == 1
    run("eval", "next-zone.jsonl", "spelt.jsonl", status=1)


@pytest.mark.parametrize(
    ("first", "boxes", "keys"),
    [("pixels", PIXELS / SIZE, {}), ("utm", METRES, {"crs": "EPSG:32633"})],
)
def test_different_images_may_have_different_units(first, boxes, keys, run, save):
    save("both.jsonl", Path(f"{first}.jsonl").read_text() + records(boxes, "cd", **keys))
    assert len(scenes.records(run("nms", "both.jsonl"))) == 2 * len(PIXELS)
    assert json.loads(run("check", "both.jsonl", "--json").stdout)["findings"] == []
    assert "line 7" in run("nms", "both.jsonl", "--across-images", status=1).stderr


@pytest.mark.parametrize("truth_keys", [{}, {"image_size": [SIZE, SIZE]}])
def test_a_folder_that_is_normalised_in_part_is_refused(truth_keys, run, save):
    save("truth.jsonl", records(PIXELS, "aaabbb", **truth_keys))
    parts = save("mixed/a.jsonl", records(PIXELS[:3], "a")), "mixed/b.jsonl"
    save(parts[1], records(PIXELS[3:] / SIZE, "b"))
    message = run("eval", "truth.jsonl", "mixed", status=1).stderr
    assert re.search(
        r"b.jsonl, line 1 are normalised.* pass each file as an input.*--image-size", message
    )
    assert mean_ap(run, "truth.jsonl", *parts, "--image-size", SIZE) == 1


NEED_PIXELS_OR_METRES = [
    "eval {0} {0} --protocol ultralytics",
    "eval {0} {0} --protocol mmrotate",
    "compare {0} {0} {0} --protocol ultralytics",
    "tune {0} {0} --protocol ultralytics",
    "iou {0} {0} --mode probiou",
    "iou {0} {0} --mode probiou -o matrix.npy",
    "iou {0} {0} --mode probiou --match",
    "nms {0} --mode probiou",
    "nms {0} --pixel-inclusive",
]
NEED_PIXELS = ["anchors --coverage {0}", "anchors --fit {0}"]


@pytest.mark.parametrize("command", NEED_PIXELS_OR_METRES + NEED_PIXELS)
@pytest.mark.parametrize("name", ["normalised", "wgs84", "degrees"])
def test_a_computation_in_pixels_refuses_normalised_boxes_and_degrees(command, name, run):
    if "ultralytics" in command:  # It uses ProbIoU only for rotated boxes.
        run("convert", f"{name}.jsonl", "--to-box", "quad", "-o", f"{name}.jsonl")
    message = run(*arguments_for(command, name), status=1).stderr
    assert (
        f"needs pixels, but the coordinates at {name}.jsonl, line 1 {DESCRIPTIONS[name]}" in message
    )


@pytest.mark.parametrize("command", NEED_PIXELS_OR_METRES + NEED_PIXELS)
def test_an_image_size_scales_normalised_boxes_to_pixels(command, run, save):
    save("exact.jsonl", records(PIXELS / 1024))
    scaled = run(*arguments_for(command, "exact"), "--image-size", 1024).stdout
    save("exact.jsonl", records(PIXELS))
    assert scaled == run(*arguments_for(command, "exact"), "--image-size", 1024).stdout


@pytest.mark.parametrize("command", NEED_PIXELS_OR_METRES)
def test_metres_are_accepted_in_place_of_pixels(command, run):
    assert "needs pixels" not in run(*arguments_for(command, "utm")).stderr


def test_the_zone_that_is_proposed_holds_the_boxes(run):
    message = run("nms", "degrees.jsonl", "--mode", "probiou", status=1).stderr
    assert "--to-crs EPSG:32632" in message  # Zone 32 north is from 6 to 12 degrees east.


@pytest.mark.parametrize(
    ("pair", "target"),
    [(("utm", "wgs84"), UTM), (("degrees", "utm"), UTM), (("metres", "wgs84"), "EPSG:CODE")],
)
def test_reprojection_is_proposed_into_metres(pair, target, run):
    assert f"--to-crs {target}" in run(*arguments_for("eval {} {}", *pair), status=1).stderr


def flags_in(message):
    """Return the options that a message suggests, and write the two GeoTIFFs that they need."""
    for name in "ab":
        scenes.geotiff(f"scenes/{name}.tif", (SIZE, SIZE), (0.3, 0, 500_000, 0, -0.3, 5_300_000))
    images = ["--images", "scenes"] * ("--images" in message)
    return " ".join(re.findall(r"--(?:to-)?crs [\w:]+", message)).split() + images


@pytest.mark.parametrize("scale", [1, SIZE])
def test_the_remedy_moves_even_float32_boxes_onto_the_map(scale, run):
    found = table(
        np.float32(PIXELS / scale),
        scores=[1] * 6,
        images=[*"ababab"],
        labels="s",
        unit="pixels" if scale == 1 else "normalised",
    )
    obbtool.write(found, "found.npz")
    flags = flags_in(run("eval", "utm.jsonl", "found.npz", status=1).stderr)
    assert mean_ap(run, "utm.jsonl", "found.npz", *flags, "--iou", 0.999) == 1


def test_the_remedy_converts_map_labels_to_pixels_for_anchors(run):
    flags = flags_in(run("anchors", "--coverage", "utm.jsonl", status=1).stderr)
    moved = run("anchors", "--coverage", "utm.jsonl", *flags).stdout
    direct = run("anchors", "--coverage", "pixels.jsonl").stdout
    assert moved.splitlines()[:8] == direct.splitlines()[:8]


def test_the_remedy_converts_degrees_to_metres(run):
    command = "nms", "degrees.jsonl", "--mode", "probiou"
    assert run(*command, *flags_in(run(*command, status=1).stderr)).stdout.count(UTM) == 6


def test_all_protocols_skips_those_that_need_pixels(run):
    run("convert", "degrees.jsonl", "--to-box", "quad", "-o", "quads.jsonl")
    done = run("eval", "degrees.jsonl", "quads.jsonl", "--protocol", "all", "--json")
    assert set(json.loads(done.stdout)["protocols"]) == {"dota", "coco", "icdar15"}
    assert "the ultralytics protocol is left out" in done.stderr


@pytest.mark.parametrize(("boxes", "unit"), [(PIXELS / SIZE, "normalised"), (DEGREES, "degrees")])
@pytest.mark.parametrize("function", [obbtool.iou, obbtool.match, obbtool.iou_pairs, obbtool.nms])
def test_the_array_functions_refuse_probiou_outside_pixels(function, boxes, unit):
    others = (np.ones(len(boxes)), 0.5) if function is obbtool.nms else (boxes,)
    with pytest.raises(obbtool.ObbError, match=f"ProbIoU needs coordinates in pixels.*{unit}"):
        function(boxes, *others, mode="probiou")


def test_probiou_accepts_unit_squares_and_padding():
    boxes = np.array([[0, 0, 1, 1, 0], [1, 0, 1, 1, 0], [0, 0, 0, 0, 0]], float)
    # Each variance is 1/12, so the Bhattacharyya distance at an offset of 1 is 12/8.
    expected = [1, 1 - np.sqrt(1 - np.exp(-1.5)), 0]
    assert obbtool.iou(boxes, boxes, mode="probiou")[0] == pytest.approx(expected, abs=2e-3)
    assert not obbtool.iou(boxes[2:], boxes[2:], mode="probiou").any()


def test_the_matrix_of_bare_arrays_only_warns(run, save):
    done = run("iou", save("a.json", "[[0, 0, 0.5, 0.5]]"), save("b.json", "[[0, 0, 10, 10]]"))
    assert json.loads(done.stdout) == [[pytest.approx(0.25 / 100)]]
    assert "A are normalised" in done.stderr


def birds_eye(rng):
    """Cars and pedestrians around the sensor, in metres."""
    centres = np.vstack([[0.5, 0.5], rng.normal(0, 15, (199, 2))])
    halves = np.vstack([[0.3, 0.3], rng.choice([[2.2, 0.9], [0.3, 0.3]], 199)])
    return np.hstack([centres - halves, centres + halves])


def of_every_size(rng):
    return np.outer(10 ** rng.uniform(-3, 3, 200), [1, 1, 2, 2])


VALID_SCENES = {
    "birds-eye": birds_eye,
    "pedestrians": lambda rng: birds_eye(rng)[:, [0, 1, 0, 1]] + [0, 0, 0.6, 0.6],
    "every-size": of_every_size,
    "integers": lambda rng: [[0, 0, 1, 1], [1, 0, 2, 1]],
    "halves": lambda rng: [[0, 0, 1, 1], [0.5, 0.5, 1.5, 1.5]],
    "tiny-box-in-corner": lambda rng: [[0, 0, 0.8, 0.6], [40, 40, 90, 70]],
    "whole-slide": lambda rng: PIXELS + 90_000,
    "collapsed": lambda rng: [[0, 0, 0, 0], [40, 40, 90, 70]],
}


@pytest.mark.parametrize("name", VALID_SCENES)
def test_valid_data_is_not_refused(name, rng, run, save):
    save("valid.jsonl", records(VALID_SCENES[name](rng)))
    for command in "eval {0} {0}", "nms {0} --across-images", "nms {0} --pixel-inclusive":
        assert "Warning" not in run(*arguments_for(command, "valid")).stderr
    run(*arguments_for("iou {0} {0} --mode probiou", "valid"))


def test_pixels_under_a_tools_default_system_are_still_pixels(run, save):
    for boxes in PIXELS / 2, PIXELS * 10:
        save("stamped.jsonl", records(boxes, crs="OGC:CRS84"))
        assert mean_ap(run, "stamped.jsonl", save("plain.jsonl", records(boxes))) == 1


@pytest.mark.filterwarnings("ignore:almost no detections matched", "ignore:6 detections had NaN")
@pytest.mark.parametrize("truth", ["pixels", "utm"])
@pytest.mark.parametrize("scale", [0, 1e-3, 1e9, np.nan])
def test_a_bad_model_in_training_scores_0(truth, scale):
    evaluator = obbtool.Evaluator("ultralytics")
    found = {"boxes": PIXELS * scale, "scores": [1] * 6, "images": "a", "labels": "s"}
    evaluator.update(f"{truth}.jsonl", found)
    assert evaluator.compute().map == 0


def test_normalised_arrays_in_training_are_told_to_be_scaled():
    truth = {"boxes": PIXELS[:, [0, 1, 2, 1, 2, 3, 0, 3]] / SIZE}
    with pytest.raises(
        obbtool.ObbError, match=r"ProbIoU needs pixels.*For arrays, you can also multiply"
    ):
        obbtool.Evaluator("ultralytics").update(truth, truth | {"scores": [1] * 6})


def test_mixed_coordinates_in_training_are_reported_at_the_end():
    (evaluator := obbtool.Evaluator()).update("utm.jsonl", "pixels.jsonl")
    with pytest.warns(obbtool.ObbWarning, match="almost no detections matched.*EPSG:32632"):
        evaluator.compute()
    with pytest.raises(obbtool.ObbError, match="cannot be compared"):
        evaluator.update("utm.jsonl", "next-zone.jsonl")
