"""The failures that the fuzzer has found, each reduced to a small file."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import obbtool


def test_a_zip_entry_without_a_name_is_skipped():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("Xjunk", "")
        archive.writestr("Task1_ship.txt", "P1 0.5 0 0 4 0 4 2 0 2\n")
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"Xjunk", b"\0junk"))
    assert len(obbtool.read("a.zip")) == 1


def test_a_separator_character_is_white_space_around_a_coordinate():
    Path("res_P1.txt").write_text("83, 41, 123, 1\x1c, 117, 60, 80, 70\n")
    assert obbtool.read("res_P1.txt").boxes.tolist() == [[83, 41, 123, 1, 117, 60, 80, 70]]


def test_a_normalised_number_that_overflows_is_refused():
    Path("a.txt").write_text("0 -1e308 0.5 0.15 0.1 0.3\n")
    with pytest.raises(obbtool.ObbError, match="line 1"):
        obbtool.read("a.txt", columns="label,cx/W,cy/H,w,h,angle", image_size=(640, 480))


def test_a_quad_too_large_to_test_for_crossing_is_refused_without_a_numpy_warning():
    np.save("a.npy", [[716, 259, 1252, 552, 4e252, 577, 702, 284, 0.5, 12]])
    with pytest.raises(obbtool.ObbError, match=r"row 1.*finite"):
        obbtool.read("a.npy")
