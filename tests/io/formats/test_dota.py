"""DOTA labels and Task1 results."""

from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

CORNERS = "1 2 9 4 8 8 0 6"
QUAD = [1, 2, 9, 4, 8, 8, 0, 6]
HEADER = "imagesource:synthetic\ngsd:0.2\n"
LABELS = f"{HEADER}{CORNERS} Boeing 737 0\n{CORNERS} 船 2\n{CORNERS} ship 0\n"
RESULTS = f"P1 0.9 {CORNERS}\nP1.v2 0.25 {CORNERS}\n"
WAYS_TO_SAVE = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank-lines": lambda text: "\n" + text.replace("\n", "\n \t\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "padded": lambda text: text.replace(" ", "   ").replace("\n", " \n "),
    "unfinished-line": str.rstrip,
    "spaced-header": lambda text: text.replace("imagesource:synthetic\ngsd:", "GSD: "),
    "no-header": lambda text: text.replace(HEADER, ""),
    "some-flags-missing": lambda text: text.replace("ship 0", "ship"),
    "notation": lambda text: text.replace(CORNERS, "+1 2. 0.9e1 4.00 8E0 80e-1 1e-999 6"),
}


def columns(found):
    scores = None if found.scores is None else found.scores.tolist()
    lists = found.images, found.labels, found.difficult, found.boxes
    return [*(column.tolist() for column in lists), scores]


@pytest.mark.parametrize("change", WAYS_TO_SAVE)
def test_labels_are_read_however_they_were_saved(change, save):
    found = obbtool.read(save("P1.txt", WAYS_TO_SAVE[change](LABELS)))
    names = ["Boeing 737", "船", "ship"]
    assert columns(found) == [["P1"] * 3, names, [False, True, False], [QUAD] * 3, None]


@pytest.mark.parametrize("name", ["Task1_ship.txt", "ship.txt"])
@pytest.mark.parametrize("change", WAYS_TO_SAVE)
def test_results_are_read_however_they_were_saved(name, change, save):
    found = obbtool.read(save(name, WAYS_TO_SAVE[change](RESULTS)))
    assert columns(found) == [["P1", "P1.v2"], ["ship"] * 2, [False] * 2, [QUAD] * 2, [0.9, 0.25]]


@pytest.mark.parametrize("style", ["", ".0f", ".2f", ".9f", ".14f", "+.3e"])
def test_numbers_are_read_to_the_last_bit(style, rng, save):
    numbers = rng.normal(size=(500, 8)) * 10.0 ** rng.integers(-8, 20, (500, 8))
    rows = [[format(number, style) for number in row] for row in numbers.tolist()]
    found = obbtool.read(save("P1.txt", "".join(" ".join(row) + " ship\n" for row in rows)))
    assert found.boxes.tolist() == [list(map(float, row)) for row in rows]


def test_empty_files_name_an_image_or_a_class(save):
    for name in ("labels/A.txt", "results/buoy.txt", "labels/.hidden.txt", "labels/P1.png"):
        save(name, "")
    save("labels/classes.txt", "ship\n")
    save("labels/P1.txt", LABELS)
    save("results/ship.txt", RESULTS)
    assert obbtool.read("labels").images.table == ("A", "P1")
    assert obbtool.read("results").labels.table == ("buoy", "ship")


def test_a_line_of_numbers_alone_needs_its_format_named(save):
    line = f"000017 0.9 {CORNERS}\n"
    with pytest.raises(obbtool.ObbError, match=r"ship.txt, line 1: .*format=.task1"):
        obbtool.read(save("ship.txt", line))
    assert obbtool.read("ship.txt", format="task1").images.tolist() == ["000017"]
    assert obbtool.read(save("Task1_ship.txt", line)).images.tolist() == ["000017"]
    indexed = obbtool.read(save("P1.txt", f"{CORNERS} 1 0"), format="dota", classes=["a", "b"])
    assert indexed.labels.tolist() == ["b"]


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("Task1_a.txt", "P1 0.9 1 2 9 4", "6 fields.*truncated"),
        ("Task1_a.txt", f"P1 {CORNERS}\n", "9 fields"),
        ("Task1_a.txt", f"P1 0.9 {CORNERS} 3\n", "11 fields"),
        ("Task1_a.txt", f"P1 0,9 {CORNERS}\n", "field 2 is '0,9'"),
        ("Task1_a.txt", f"P1 1_0 {CORNERS}\n", "field 2 is '1_0'"),
        ("Task1_a.txt", f"P1 1\0 {CORNERS}\n", "field 2"),
        ("Task1_a.txt", f"P1 nan {CORNERS}\n", "score is nan"),
        ("Task1_a.txt", "P1 0.9 1 2 9 4 8 8 0 inf\n", "finite"),
        ("P1.txt", f"{CORNERS}\n", "8 fields"),
        ("P1.txt", "1 2 9 4 8 8 0 ship 0\n", "field 8 is 'ship'"),
        ("P1.txt", f"{CORNERS} 7 ship 0\n", "not a class and a difficulty"),
        ("P1.txt", f"{CORNERS} ship 0.93\n", "not a class and a difficulty"),
        ("P1.txt", f"{CORNERS} ship 0,checked\n", "not a class and a difficulty"),
        ("P1.txt", f"{CORNERS} ship 0\0\n", "not a class and a difficulty"),
        ("P1.txt", f"{CORNERS} ship 0 0\n", "not a class and a difficulty"),
        ("P1.txt", "1 2 9 4 8 NaN 0 6 ship 0\n", "finite"),
    ],
)
def test_the_error_for_a_bad_line_gives_its_number(name, line, cause, save):
    before = RESULTS if name.startswith("Task1") else "gsd:1\r\n\r\n"
    with pytest.raises(obbtool.ObbError, match=f"^{name}, line 3: .*{cause}"):
        obbtool.read(save(name, before + line))


@pytest.mark.parametrize("folder", ["labelTxt", "tiles"])
def test_a_folder_survives_a_round_trip(folder):
    given = obbtool.read(scenes.SAMPLES / folder)
    obbtool.write(given, "middle.jsonl")
    obbtool.write(obbtool.read("middle.jsonl"), "out/")
    assert columns(obbtool.read("out")) == columns(given)


def test_rboxes_are_written_as_corners_and_levels_are_kept(save):
    record = {"image": "P1", "label": "ship", "difficult": 2, "rbox": [0, 0, 4, 2, np.pi / 2]}
    obbtool.write(obbtool.read(save("in.jsonl", scenes.jsonl(record, {"image": "P2"}))), "out/")
    *corners, label, level = Path("out/P1.txt").read_text().split()
    assert list(map(float, corners)) == pytest.approx([1, -2, 1, 2, -1, 2, -1, -2])
    assert (label, level, Path("out/P2.txt").read_text()) == ("ship", "2", "")


def test_a_warning_names_the_fields_that_a_format_drops(save):
    record = {"image": "P1", "label": "ship", "score": 0.5, "track": 4, "quad": QUAD}
    found = obbtool.read(save("in.jsonl", scenes.jsonl(record)))
    with pytest.warns(obbtool.ObbWarning, match="DOTA cannot hold 'track', 'score'"):
        obbtool.write(found, "labels", format="dota")
    with pytest.warns(obbtool.ObbWarning, match="Task1 cannot hold 'track';"):
        obbtool.write(found, "Task1_ship.txt")


@pytest.mark.parametrize(
    ("format", "change", "message"),
    [
        ("dota", {"image": "../escaped"}, "cannot be used as a file"),
        ("dota", {"image": "p1"}, "the same file on a case-insensitive"),
        ("dota", {"image": None}, "has no image"),
        ("dota", {"label": "route 6"}, "would be read back incorrectly"),
        ("dota", {"label": "a\nb"}, "would be read back incorrectly"),
        ("task1", {"label": "a/../../escaped"}, "cannot be used as a file"),
        ("task1", {"label": None}, "has no label"),
        ("task1", {"image": "two words"}, "not one word"),
        ("task1", {"score": None}, "has no score"),
        ("task1", {"quad": None, "poly": [*QUAD, 0, 4]}, "5 corners"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_writing(format, change, message, save):
    good = {"image": "P1", "label": "ship", "score": 0.5, "quad": QUAD}
    found = obbtool.read(save("in.jsonl", scenes.jsonl(good, good | change)))
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.write(found, "out", format=format)
    assert [path.name for path in Path().iterdir()] == ["in.jsonl"]


def test_several_classes_do_not_fit_one_file():
    with pytest.raises(obbtool.ObbError, match="need 6 files"):
        obbtool.write(obbtool.read(scenes.SAMPLES / "tiles"), "all.txt")


def test_a_file_truncated_inside_its_last_field_is_refused(save):
    before = f"{CORNERS} large-vehicle 0\n{CORNERS} "
    with pytest.raises(obbtool.ObbError, match=r"line 2: .*'large-veh'.*truncated"):
        obbtool.read(save("P1.txt", before + "large-veh"))
    with pytest.raises(obbtool.ObbError, match=r"line 2: .*truncated"):
        obbtool.read(save("P1.txt", before + "shi"))
    with pytest.raises(obbtool.ObbError, match=r"line 1: .*truncated"):
        obbtool.read(save("ship.txt", "P1 0.9" + " 144.0" * 7 + " 14"))
    assert len(obbtool.read(save("ship.txt", "P1 0.9" + " 144.25" * 7 + " 14.5"))) == 1


def test_class_indices_survive_task1():
    found = obbtool.Detections.from_arrays([QUAD] * 2, scores=[1, 1], labels=[0, 1], images="P1")
    obbtool.write(found, "out/")
    assert obbtool.read("out", classes={1: "b", 0: "a"}).labels.tolist() == ["a", "b"]


def test_a_single_class_can_be_written_to_a_file_named_after_it():
    found = obbtool.Detections.from_arrays([QUAD], scores=[1], labels="ship", images="P1")
    obbtool.write(found, "ship.txt")
    assert columns(obbtool.read("ship.txt")) == columns(found)
    with pytest.warns(obbtool.ObbWarning, match="will be 'best'"):
        obbtool.write(found, "best.txt")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,5;2;9;4;8;8;0;6;ship", "spaces between fields"),
        ("image score x1 y1", "header line"),
        ("1 2 3 4 0.5", "columns="),
        ("3" + " 50" * 8, 'format="yolo"'),
    ],
)
def test_other_text_is_refused_with_its_likely_cause(line, cause, save):
    with pytest.raises(obbtool.ObbError, match=cause):
        obbtool.read(save("in.txt", line))


def test_a_bad_class_is_reported_before_a_truncated_last_line(save):
    with pytest.raises(obbtool.ObbError, match=r"line 2: .*not a class"):
        obbtool.read(save("P1.txt", f"{CORNERS} ship 0\n{CORNERS} \xa0\n{CORNERS} ship"))
