import numpy as np
import pytest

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


def test_an_rbox_is_scaled_but_not_turned():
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
