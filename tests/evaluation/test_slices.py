"""`eval --by`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

table = obbtool.Detections.from_arrays
TRUTH = scenes.SAMPLES / "labelTxt"
pytestmark = pytest.mark.filterwarnings("ignore:the mAP leaves out")


@pytest.fixture
def found():
    obbtool.write(merged := obbtool.merge(scenes.SAMPLES / "tiles"), "found.jsonl")
    return merged


@pytest.mark.parametrize("protocol", ["dota", "mmrotate", "coco", "ultralytics", "icdar15", "tiou"])
def test_a_slice_equals_a_run_on_its_images_alone(protocol, found):
    names = obbtool.read(TRUTH).images.table
    by = {name: place % 2 for place, name in enumerate(names)}
    slices = obbtool.evaluate(TRUTH, found, protocol=protocol, by=by).to_dict()["slices"]
    for place in range(2):
        alone = obbtool.evaluate(TRUTH, found, protocol=protocol, only_images=names[place::2])
        assert slices[str(place)] == {key: alone.to_dict()[key] for key in slices[str(place)]}


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("image,site\nmarina.tif,wet\nairfield,dry\n", "s.csv"),
        (
            "\ufeffSite;File_Name;gsd\r\n wet;val/marina.png;1\r\n\r\ndry;airfield;2\r\n;x;\r\n",
            "s.csv:site",
        ),
    ],
)
def test_a_csv_file_of_the_images_gives_the_slices(text, key, found, run, save):
    save("s.csv", text)
    result = run("eval", TRUTH, "found.jsonl", "--by", key, "--json", "-o", "m.csv", "-o", "m.md")
    slices = json.loads(result.stdout)["slices"]
    assert {name: metrics["images"] for name, metrics in slices.items()} == {
        "dry": 1,
        "wet": 1,
        "(none)": 2,
    }
    assert "no value of 'site' for 2 images" in result.stderr.lower()
    totals = [
        row
        for row in csv.DictReader(Path("m.csv").read_text().splitlines())
        if row["class"] == "(all)"
    ]
    assert [int(row["tp"]) for row in totals] == [
        228,
        *(metrics["tp"] for metrics in slices.values()),
    ]
    assert "| wet |" in Path("m.md").read_text()


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("image,a,b\nmarina,1,2\n", "s.csv", "as in s.csv:a"),
        ("marina,wet\n", "s.csv", "no column named 'image'"),
        ("image,a\nmarina,1\nmarina.png,2\n", "s.csv", "List each image only once"),
        (
            "image,a\nmarina,wet, cold\n",
            "s.csv",
            "line 2: this row has 3 fields, but the header has 2",
        ),
        ("image,a\nharbour,1\n", "s.csv", "none of the images listed"),
        ("", "weather", "no field 'weather'"),
    ],
)
def test_what_cannot_be_sliced_is_refused(text, key, message, found, run, save):
    save("s.csv", text)
    assert message in run("eval", TRUTH, "found.jsonl", "--by", key, status=1).stderr


def test_a_field_that_varies_within_an_image_is_refused():
    truth = table([[0, 0, 9, 9]] * 2, extras={"occluded": [True, False]})
    with pytest.raises(obbtool.ObbError, match="row 1: 'occluded' is False here"):
        obbtool.evaluate(truth, table([[0, 0, 9, 9]], scores=[1]), by="occluded")


def test_cocos_images_and_dotas_headers_have_fields_even_without_objects(save):
    images = [
        {"id": k, "file_name": f"{name}.jpg", "gsd": gsd}
        for k, (name, gsd) in enumerate([("a", 10), ("b", 2)])
    ]
    save(
        "t.json",
        json.dumps({"images": images, "annotations": [{"image_id": 0, "bbox": [0, 0, 9, 9]}]}),
    )
    save("dota/a.txt", "imagesource:GF\r\ngsd:10\r\n0 0 9 0 9 9 0 9 ship 0\r\n")
    save("dota/b.txt", "imagesource:GF\ngsd:2\n")
    found = table([[0, 0, 9, 9]] * 2, scores=np.ones(2), images=["a", "b"])
    for truth in "t.json", "dota":
        slices = obbtool.evaluate(truth, found, by="gsd").slices
        assert [(name, metrics.tp, metrics.fp) for name, metrics in slices.items()] == [
            ("2", 0, 1),
            ("10", 1, 0),
        ]


def images_by_slice(truth, by):
    found = table([[0, 0, 9, 9]], scores=[1], images="a")
    return {name: m.images for name, m in obbtool.evaluate(truth, found, by=by).slices.items()}


@pytest.mark.parametrize(
    "text",
    [
        "Flights of May, 2024\n\nimage;weather\na;sun\nb;SUN\nc;haze\n",
        "sep=;\nImage Name;WEATHER;;\na.png;sun;;\n;;;\nb.png;Sun;;\nc.png;haze;;\n",
        "# img weather\na sun\nb SUN\nc haze\nb sun\n",
        ",id,weather\n0,a,sun\n1,b,sun\n,id,weather\n0,c,haze\n",
    ],
)
@pytest.mark.parametrize("by", ["s.csv", "s.csv:Weather"])
def test_the_csv_is_read_like_any_other_and_in_any_letter_case(text, by, save):
    save("s.csv", text)
    assert images_by_slice(table([[0, 0, 9, 9]] * 3, images=[*"abc"]), by) == {"haze": 1, "sun": 2}


def test_a_field_and_its_values_may_have_any_letter_case():
    weather = ["sun", "SUN", "Sun", "Haze"]
    truth = table([[0, 0, 9, 9]] * 4, images=[*"aabc"], extras={"Weather": weather})
    assert images_by_slice(truth, "weather") == {"Haze": 1, "sun": 2}
    assert images_by_slice(truth, {"a": "x", "b": "X", "c": "x"}) == {"x": 3}


def test_images_whose_names_differ_in_letter_case_stay_apart():
    assert images_by_slice(table([[0, 0, 9, 9]] * 2, images=[*"aA"]), "Image") == {"a": 1, "A": 1}
