"""Ultralytics' raw heads: the images' sizes, the network's size, the unit and the last channel."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import obbtool

import scenes

STANDARD, P2, P6 = (8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64)
SIZED = "--image-size", "128x128", "--images", "images"


def head(size=(128, 128), strides=STANDARD, last=-0.3):
    """A head of 2 + 1 channels after the box. Its first row is an object at the image's centre."""
    width, height = size
    rng = np.random.default_rng(0)
    rows = [
        [x + rng.uniform(-1, 2) * stride, y + rng.uniform(-1, 2) * stride, 9, 9, 0.01, 0.01, last]
        for stride in strides
        for y in range(0, height, stride)
        for x in range(0, width, stride)
    ]
    rows[0] = [width / 2, height / 2, 32, 8, 0.01, 0.75, 0]
    return np.array(rows, np.float32).T[None]


@pytest.fixture
def images():
    """a is 256x128, and b is stored as 512x256 but shown as 256x512."""
    Path("images").mkdir()
    Image.new("L", (256, 128)).save("images/a.png")
    (exif := Image.Exif())[274] = 6
    Image.new("L", (512, 256)).save("images/b.jpg", exif=exif)
    return {"a": [128, 64, 64, 16, 0], "b": [128, 256, 128, 32, 0]}


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("heads/b.npy", "b"),
        ("heads/b.npy heads/a.npy", "ba"),
        ("heads", "ab"),
        ("heads/a.npy --image-names b", "b"),
        ("batch.npy --image-names b,a", "ba"),
        ("named.npz", "ba"),
        ("heads/a.npy --config c.yaml", "a"),
    ],
)
def test_each_size_comes_from_the_image_of_that_name(arguments, names, images, run, save):
    Path("heads").mkdir()
    for name in images:
        np.save(f"heads/{name}.npy", head())
    np.save("batch.npy", batch := np.concatenate([head(), head()]))
    np.savez("named.npz", out=batch, images=["b", "a"], original_sizes=[[256, 512], [256, 128]])
    save("c.yaml", "decode: {original-size: 9x9}")
    found = scenes.records(run("decode", *arguments.split(), *SIZED))
    assert [(row["image"], row["rbox"]) for row in found] == [(n, images[n]) for n in names]


def test_a_decoded_tile_can_be_merged_and_scored(images, run, save):
    Path("images/a.png").rename("images/quay__1__100___50.png")
    np.save("quay__1__100___50.npy", head())
    decoded = run("decode", "quay__1__100___50.npy", *SIZED, "--classes", "car,ship").stdout
    merged = run("merge", "-", stdin=decoded).stdout
    save("t.jsonl", scenes.jsonl({"image": "quay", "label": "ship", "hbox": [196, 106, 260, 122]}))
    result = run("eval", "t.jsonl", "-", "--iou", 0.99, "--json", stdin=merged)
    assert json.loads(result.stdout)["tp"] == 1


def test_an_image_that_cannot_be_found_needs_a_name(images, run):
    np.save("output0.npy", head())
    piped = Path("output0.npy").read_bytes()
    for path, cause in ("output0.npy", "no image named 'output0'"), ("-", "has no names"):
        error = run("decode", path, *SIZED, stdin=piped, status=1).stderr
        assert cause in error
        assert "--image-names" in error
        (row,) = scenes.records(run("decode", path, *SIZED, "--image-names", "a", stdin=piped))
        assert row["rbox"] == images["a"]


def test_original_sizes_from_two_sources_must_not_conflict(images, run):
    np.savez("a.npz", out=head(), original_sizes=[128, 256])
    assert "is 256x128, but" in run("decode", "a.npz", *SIZED, status=1).stderr
    assert "not both" in run("decode", "a.npz", *SIZED, "--original-size", "9x9", status=2).stderr
    assert scenes.records(run("decode", "a.npz", *SIZED[:2]))[0]["image_size"] == [128, 256]


@pytest.mark.parametrize(
    ("size", "strides", "wrong"),
    [
        ((320, 320), STANDARD, "512x512"),
        ((320, 320), STANDARD, "300x300"),
        ((320, 320), STANDARD, "640x640"),  # The same count as with strides of 16, 32 and 64.
        ((384, 256), STANDARD, "256x384"),
        ((384, 256), STANDARD, "384x384"),
        ((256, 256), P2, "512x512"),  # The same count as P6.
        ((512, 512), P6, "256x256"),
        ((160, 160), (4, 8, 16), "320x320"),
        ((320, 320), (16, 32), "640x640"),
    ],
)
def test_the_rows_must_fit_the_networks_size(size, strides, wrong, run):
    np.save("a.npy", head(size, strides))
    error = run("decode", "a.npy", "--image-size", wrong, status=1).stderr
    remedy = re.search(r"Pass (--image-size \w+)", error)[1].split()
    assert remedy[1] == "{}x{}".format(*size)
    assert len(scenes.records(run("decode", "a.npy", *remedy))) == 1


@pytest.mark.parametrize("strides", [STANDARD, P2, P6])
def test_centres_that_follow_no_grid_leave_only_the_count(strides):
    rows = head((256, 256), strides)
    rows[:, :2] = 128
    assert len(obbtool.decode(rows, image_size=(256, 256))) == 1
    with pytest.raises(obbtool.ObbError, match=r"image_size=\(256, 256\)"):
        obbtool.decode(rows, image_size=(384, 384))


@pytest.mark.parametrize("layout", ["ultralytics", "ultralytics-detect"])
def test_a_normalised_head_needs_its_unit(layout):
    rows = head((384, 256), last=0.01)
    rows[:, :4] /= np.c_[[384, 256, 384, 256]]
    rows[0, 0, -1] = 2.5
    options = {"layout": layout, "image_size": (384, 256)}
    with pytest.raises(obbtool.ObbError, match='unit="normalised"'):
        obbtool.decode(rows, **options)
    found = obbtool.decode(rows, unit="normalised", **options)
    assert found.shapes.bounding_boxes()[0] == pytest.approx([176, 124, 208, 132])
    with pytest.raises(obbtool.ObbError, match="384x256"):
        obbtool.decode(rows, unit="normalised", layout=layout, image_size=(256, 384))


@pytest.mark.parametrize(
    ("remedy", "expected"),
    [
        ("--layout ultralytics", {"label": 1, "rbox": [64, 64, 32, 8, 0.875]}),
        ("--classes a,b", {"label": "b", "rbox": [64, 64, 32, 8, 0.875]}),
        ("--layout ultralytics-detect", {"label": 2, "hbox": [48, 60, 80, 68]}),
        ("--classes a,b,c", {"label": "c", "hbox": [48, 60, 80, 68]}),
    ],
)
@pytest.mark.parametrize("elsewhere", [0, 0.001, 0.04])
def test_a_last_channel_within_0_to_1_may_be_a_class(remedy, expected, elsewhere, run):
    rows = head(last=elsewhere)
    rows[0, -1, 0] = 0.875
    np.save("a.npy", rows)
    assert remedy.partition(" a,")[0] in run("decode", "a.npy", status=1).stderr
    (row,) = scenes.records(run("decode", "a.npy", *remedy.split()))
    assert {key: row[key] for key in expected} == expected


def test_values_prove_angles_or_their_absence():
    assert obbtool.decode(head(last=1.1)).boxes.tolist() == [[64, 64, 32, 8, 0]]
    assert obbtool.decode(head()[:, [0, 1, 2, 3, 5]]).boxes.tolist() == [[48, 60, 80, 68]]


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        (-0.3, {"classes": [*"abc"]}, "2 classes, but `classes` lists 3"),
        (-0.3, {"layout": "ultralytics-detect"}, 'angles, pass layout="ultralytics"'),
        (0.01, {"layout": "ultralytics", "classes": [*"abc"]}, 'layout="ultralytics-detect"'),
        (-0.3, {"activation": "sigmoid"}, "could hold angles, or the scores"),
    ],
)
def test_options_that_do_not_fit_the_last_channel_are_refused(last, options, message):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.decode(head(last=last), **options)


def test_a_negative_side_spans_the_same_corners():
    rows = head()
    rows[0, 2] *= -1
    assert obbtool.decode(rows).boxes.tolist() == [[64, 64, 32, 8, 0]]
    assert obbtool.decode([[64, 64, 32, -8, 0.5, 1, 0]]).boxes.tolist() == [[64, 64, 32, 8, 0]]


def test_clip_keeps_boxes_within_the_original_image():
    options = {"image_size": (100, 100), "original_size": (200, 100), "clip": True}
    hbox, rbox = [-5, 20, 50, 90, 0.5, 1], [110, 50, 20, 10, 0.5, 1, 0]
    assert obbtool.decode([hbox], **options).boxes.tolist() == [[0, 0, 100, 100]]
    assert obbtool.decode([rbox], **options).boxes.tolist() == [[200, 50, 40, 20, 0]]


@pytest.mark.parametrize("strides", [(8,), (8, 32)])
def test_any_set_of_strides_fits_its_own_size(strides):
    assert len(obbtool.decode(head((640, 640), strides), image_size=(640, 640))) == 1


@pytest.mark.parametrize("noise", [-6e-8, 1 + 2e-7])
def test_the_rounding_of_a_sigmoid_does_not_prove_an_angle(noise):
    rows = head(last=0.01)
    rows[0, -1, 5] = noise
    with pytest.raises(obbtool.ObbError, match="could hold angles, or the scores"):
        obbtool.decode(rows)
    assert obbtool.decode(rows, classes=["a", "b", "c"]).boxes.shape[1] == 4
