"""`draw`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import obbtool

import scenes

table = obbtool.Detections.from_arrays
BOX = [40, 20, 100, 50]


@pytest.fixture
def pixels(rng):
    Path("images").mkdir()
    Image.fromarray(values := rng.integers(0, 100, (90, 160, 3), np.uint8)).save("images/a.png")
    return values


def crop_of(boxes, **options):
    obbtool.draw(boxes, "out", images="images", crops=True, **options)
    (path,) = Path("out").rglob("*.png")
    return np.asarray(Image.open(path))


def draw_pixels(boxes, **options):
    obbtool.draw(boxes, "out", images="images", **options)
    return np.asarray(Image.open("out/a.png"))


@pytest.mark.parametrize("margin", [0, 4])
@pytest.mark.parametrize(
    ("box", "quarter_turns"),
    [
        (BOX, 0),
        ([70, 35, 60, 30, 0], 0),
        ([70, 35, 30, 60, np.pi / 2], 1),
        ([70, 35, 60, 30, np.pi], 2),
        ([40, 20, 100, 20, 100, 50, 40, 50], 0),
        ([100, 50, 40, 50, 40, 20, 100, 20], 2),
        ([40, 20, 40, 50, 100, 50, 100, 20], 0),  # Anticlockwise, and still not mirrored.
        ([40, 20, 70, 20, 100, 20, 100, 50, 40, 50], 0),
    ],
)
def test_a_crop_is_the_images_pixels_straightened(box, quarter_turns, margin, pixels):
    expected = np.rot90(
        pixels[20 - margin : 50 + margin, 40 - margin : 100 + margin], quarter_turns
    )
    assert np.abs(crop_of(table([box]), margin=margin).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(6, 1), (3, 2)])
def test_a_crop_follows_the_images_exif_rotation(suffix, orientation, quarter_turns, pixels):
    (exif := Image.Exif())[274] = orientation
    Path("images/a.png").unlink()
    Image.fromarray(np.rot90(pixels, quarter_turns)).save(f"images/a.{suffix}", exif=exif)
    assert (crop_of(table([BOX])) == pixels[20:50, 40:100]).all()


@pytest.mark.parametrize(("kind", "crs"), [("hbox", "EPSG:32632"), ("quad", "EPSG:4326")])
def test_a_box_on_a_map_is_cropped_from_its_geotiff(kind, crs, rng):
    pytest.importorskip("rasterio")
    Path("images").mkdir()
    values = rng.integers(0, 255, (3, 90, 160), np.uint8)
    scenes.geotiff("images/a.tif", values, (2, 0, 500_000, 0, -2, 5_000_000))
    obbtool.write(
        obbtool.convert(table([BOX], images="a"), kind), "map.jsonl", images="images", to_crs=crs
    )
    assert (
        np.abs(crop_of("map.jsonl") - np.moveaxis(values, 0, -1)[20:50, 40:100].astype(int)).max()
        <= 1
    )


def test_crops_are_listed_under_safe_names_and_those_outside_are_counted(pixels, run):
    rows = [
        {"image": "a", "label": "../up", "hbox": box, "text": "hi"}
        for box in ([500, 0, 509, 9], [150, 80, 170, 99])
    ]
    result = run(
        "draw", "-", "--images", "images", "--crops", "-o", "out", stdin=scenes.jsonl(*rows)
    )
    assert "line 1: this box was not cropped" in result.stderr
    assert "This applies to 1 box" in result.stderr
    (entry,) = map(json.loads, Path("out/crops.jsonl").read_text().splitlines())
    assert (entry["text"], entry["crop"]) == ("hi", "__up/a_1.png")
    crop = np.asarray(Image.open(Path("out", entry["crop"])))
    assert (crop[:10, :10] == pixels[80:, 150:]).all()
    assert not crop[10:].any()


def test_only_the_outline_is_drawn(pixels):
    changed = (draw_pixels(table([BOX]), captions=False) != pixels).any(axis=2)
    assert changed[20, 40:100].all()
    assert changed[20:50, 100].all()
    assert not changed[24:46, 44:96].any()
    assert not changed[:16].any()


def test_verdicts_have_their_colours_and_a_threshold_keeps_missed_objects(pixels):
    boxes = [[10, 30, 30, 60], [60, 30, 80, 60], [110, 30, 130, 60]]
    found = table(boxes[1:], scores=[0.9, 0.2], images="a")
    drawn = draw_pixels(
        obbtool.evaluate(table(boxes[:2], images="a"), found).verdicts, score_threshold=0.5
    )
    assert [255, 92, 200] in drawn[45, 8:12].tolist()
    assert [86, 180, 233] in drawn[45, 58:62].tolist()
    assert (drawn[25:, 100:] == pixels[25:, 100:]).all()


def test_boxes_made_for_another_size_are_scaled_with_a_warning(pixels, save):
    record = {"image": "a", "hbox": [2 * n for n in BOX], "image_size": [320, 180]}
    with pytest.warns(obbtool.ObbWarning) as caught:
        crop = crop_of(save("t.jsonl", scenes.jsonl(record)))
    assert (crop == pixels[20:50, 40:100]).all()
    assert "is 160x90, but its labels say 320x180. The boxes are scaled" in str(caught[-1].message)


def test_labels_of_another_size_give_a_warning_and_the_remedy_works(pixels, run, save):
    save("t/a.txt", "200 80 300 80 300 140 200 140 ship 0\n")
    assert "pass --image-size" in run("draw", "t", "--images", "images", "-o", "first").stderr
    with pytest.warns(obbtool.ObbWarning, match="scaled to the size of the image file"):
        assert (crop_of("t", image_size=(320, 180)) == pixels[40:70, 100:150]).all()


def test_boxes_in_a_corner_of_every_image_give_a_warning(rng):
    for name in "abc":
        Image.new("RGB", (200, 200)).save(f"{name}.png")
    boxes = table(
        np.c_[rng.uniform(5, 95, (60, 2)), np.tile([6, 4, 0], (60, 1))], images=list("abc") * 20
    )
    with pytest.warns(obbtool.ObbWarning, match="top left.* 4.%"):
        obbtool.draw(boxes, "out", images=".")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("-o out", 2, "Pass --images"),
        ("--images images -o images", 1, "not a new or empty folder"),
        ("--images images -o out --margin 2", 2, "--crops"),
        ("--images images -o out", 1, "no file for any"),
    ],
)
def test_what_cannot_be_drawn_is_refused_and_leaves_nothing(flags, status, message, pixels, run):
    result = run(
        "draw", "-", *flags.split(), stdin=scenes.jsonl({"image": "b", "hbox": BOX}), status=status
    )
    assert message in result.stderr
    assert [path.name for path in Path().rglob("*")] == ["images", "a.png"]
