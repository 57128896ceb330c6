"""OpenPCDet's labels for custom data: `x y z dx dy dz heading name [score]`."""

import math

import pytest

import obbtool

import scenes

BOX = "10 5 -1 4 2 1.5 0.5"
NUMBERS = [10, 5, -1, 4, 2, 1.5, 0.5]


def test_labels_are_3d_boxes_in_the_lidars_frame(run, save):
    save("gt/000000.txt", "")
    save("gt/000001.txt", f"# format: [x y z dx dy dz heading_angle category_name]\n{BOX} Van\n")
    assert scenes.records(run("convert", "gt")) == [
        {"image": "000001", "label": "Van", "box_type_3d": "LiDAR", "box3d": NUMBERS},
        {"image": "000000"},
    ]


def test_results_are_scored_by_volume(save):
    save("gt/1.txt", "10 5 -1 4 2 1.5 0 Van\n")
    save("dt/1.txt", "11 5 -1 4 2 1.5 0 Van 0.9\r\n10 5 0 4 2 1.5 0\tVan  0.8 \r\n")
    assert obbtool.iou("gt", "dt")[0] == pytest.approx([3 / 5, 0.5 / 2.5])
    assert obbtool.read("dt").scores.tolist() == [0.9, 0.8]
    assert [obbtool.evaluate("gt", "dt", iou=iou).tp for iou in (0.5, 0.7)] == [1, 0]


def test_lidar_results_are_refused_against_kittis_camera_frame(run, save):
    save("gt/1.txt", "Car 0 0 0 10 10 50 90 1.5 2 4 1 2 30 0\n")
    save("dt/1.txt", f"{BOX} Car 0.9\n")
    assert "not in the camera's" in run("eval", "gt", "dt", status=1).stderr


def test_a_detectors_heading_may_pass_a_full_turn_but_degrees_must_be_declared(save):
    save("a.txt", "0 0 0 4 2 1 7 Car 0.5\n")
    assert obbtool.read("a.txt").boxes[0, -1] == pytest.approx(7 - math.tau)
    assert obbtool.read("a.txt", angle="deg-cw").boxes[0, -1] == pytest.approx(math.radians(7))
    with pytest.raises(obbtool.ObbError, match="angle 90 is too large for radians"):
        obbtool.read(save("b.txt", "0 0 0 4 2 1 90 Car\n"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{BOX} Van", "line 2: this line has no score"),
        (f"{BOX} 0.9", "line 2: the first 7 numbers are followed by '0.9'"),
        (f"{BOX} 0.9 1", "line 2: the first 7 numbers are followed by '0.9 1'"),
        (f"{BOX} Van 0.9 17", "line 2: the first 7 numbers are followed by 'Van 0.9 17'"),
        (f"{BOX} Van nan", "line 2"),
        ("10 5 -1 4 2 1.5 Van 0.9", "line 2: field 7 is 'Van'"),
        ("10 5 -1 -4 2 1.5 0 Van 0.9", "line 2.*negative"),
    ],
)
def test_a_faulty_line_is_named(line, message, save):
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.read(save("a.txt", f"{BOX} Van 0.9\n{line}\n"))


def test_a_dota_file_that_lacks_a_number_is_still_dota(save):
    save("a.txt", "0 0 4 0 4 2 0 ship 0\n0 0 4 0 4 2 0 2 ship 0\n")
    with pytest.raises(obbtool.ObbError, match=r"line 1: .* should be 'x1 y1"):
        obbtool.read("a.txt")


@pytest.mark.parametrize("start", ["", "# "])
def test_a_header_still_gives_the_order_of_the_columns(start, save):
    save("a.txt", f"{start}x y z w l h yaw label\n{BOX} Van\n")
    assert obbtool.read("a.txt").boxes.tolist() == [[10, 5, -1, 2, 4, 1.5, 0.5]]
