"""KITTI's label and result files."""

from pathlib import Path

import numpy as np
import pytest

import obbtool

CAR = "Car 0.25 1 -1.5 614.25 181.75 727.5 284.75 1.5 1.75 4.25 1.0 1.7 13.25 -1.625"
DONT_CARE = "DontCare -1 -1 -10.0 5.0 6.0 70.0 80.0 -1.0 -1.0 -1.0 -1000.0 -1000.0 -1000.0 -10.0"
RESULT = "Cyclist -1 -1 0.5 1.0 2.0 30.0 40.0 1.75 0.5 2.0 -3.0 1.3 9.0 7.5 43.75"
ONLY_2D = "Car 0 0 -10.0 1.0 2.0 30.0 40.0 -1.0 -1.0 -1.0 -1000.0 -1000.0 -1000.0 -10.0"


def test_a_label_becomes_a_box3d_with_z_up_and_the_cameras_fields(save):
    save("k/000007.txt", f"{CAR}\n{DONT_CARE}\n")
    save("k/000008.txt", "")
    table = obbtool.read("k")
    assert table.boxes[0].tolist() == pytest.approx([1, 13.25, -0.95, 4.25, 1.75, 1.5, 1.625])
    assert (table.images.table, table.difficult.tolist()) == (("000007", "000008"), [False, True])
    assert {key: column[0] for key, column in table.extras.items()} == {
        "truncation": 0.25,
        "occlusion": 1,
        "alpha": -1.5,
        "image_box": [614.25, 181.75, 727.5, 284.75],
    }
    assert obbtool.read("k", box="hbox").boxes.tolist() == table.extras["image_box"].tolist()
    assert obbtool.check("k").to_dict()["errors"] == 0


@pytest.mark.parametrize("lines", [[CAR, DONT_CARE], [RESULT.replace("7.5", "2.5")], [ONLY_2D]])
@pytest.mark.parametrize("through", ["a.jsonl", "a.csv", "a.npz", "a.parquet"])
def test_files_survive_a_round_trip(lines, through, save):
    save("k/000007.txt", "\n".join(lines) + "\n")
    obbtool.write("k", through)
    obbtool.write(through, "back/", format="kitti")
    assert Path("back/000007.txt").read_text().splitlines() == lines


def test_3d_boxes_in_a_folder_are_kitti_with_a_file_for_each_frame(save, run):
    save("k/000007.txt", f"{RESULT}\n{RESULT}")
    save("k/000008.txt", "")
    run("nms", "k", "-o", "kept/")
    assert [len(path.read_text().split()) for path in sorted(Path("kept").iterdir())] == [16, 0]


@pytest.mark.parametrize("size", ["-1 -1 -1 -1000 -1000 -1000 -10", "0 0 0 0 0 0 0"])
def test_labels_without_any_3d_size_are_axis_aligned_boxes(size, save):
    save("k/1.txt", DONT_CARE)
    save("k/2.txt", f"car 0 0 0 1 2 30 40 {size}")
    assert obbtool.read("k").boxes.tolist() == [[5, 6, 70, 80], [1, 2, 30, 40]]


def test_line_ends_blank_lines_and_a_byte_order_mark_make_no_difference(save):
    save("k/1.txt", f"\ufeff\r\n{CAR} \r\n\r\n")
    save("k/2.txt", "\n")
    save("k/3.txt", f"{CAR}\r\r" + CAR.replace(" ", "\t"))
    table = obbtool.read("k")
    assert np.ptp(table.boxes, axis=0).max() == 0
    places = [Path(table.origins.locate(row)).name for row in range(3)]
    assert places == ["1.txt, line 2", "3.txt, line 1", "3.txt, line 3"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (CAR[:-7], "14 fields"),
        (RESULT, "16 fields"),
        (CAR.replace("4.25 1.0", "4,25 1.0"), "field 11"),
        (CAR.replace(" 1.5 ", " -1.5 "), "negative side"),
        (CAR.replace("0.25", "nan"), "nan"),
    ],
)
def test_the_error_for_a_bad_line_gives_its_file_and_number(line, cause, save):
    for name, text in ("1", CAR), ("2", ""), ("3", f"{CAR}\n{line}\n"):
        save(f"k/{name}.txt", text)
    with pytest.raises(obbtool.ObbError, match=rf"3\.txt, line 2: .*{cause}"):
        obbtool.read("k")


def test_what_kitti_cannot_hold_gives_an_error_or_a_warning():
    def table(numbers, label="Car", **options):
        return obbtool.Detections.from_arrays([numbers], labels=label, images="1", **options)

    with pytest.raises(obbtool.ObbError, match="of the kind rbox"):
        obbtool.write(table([0, 0, 4, 2, 1]), "k/", format="kitti")
    with pytest.raises(obbtool.ObbError, match="not one word"):
        obbtool.write(table([0, 0, 4, 2], "small car"), "k/", format="kitti")
    with pytest.warns(obbtool.ObbWarning, match="image_box"):
        obbtool.write(table([0, 0, 0, 4, 2, 2, 1], box="box3d"), "k/")
