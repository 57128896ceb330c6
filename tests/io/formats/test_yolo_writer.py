"""Writing YOLO's track ids and its five columns."""

from pathlib import Path

import pytest

import obbtool

import scenes

QUADS = """\
77 0.786037 1.58333 1.32696 1.28382 1.08337 0.291977 0.542447 0.59148 0.999999 1
45 0.654895 1.0874 0.948853 1.34355 1.15854 0.801009 0.864582 0.544868 0.999998 2
"""
HBOXES = """\
77 0.818541 0.713763 0.362918 0.572475 0.999999 1
45 0.858968 0.768168 0.282063 0.463664 0.999998 2
"""
"""Both are from `Results.save_txt` of Ultralytics 8.4.190, for models with random weights."""
RECORD = {"image": "a", "label": 0, "hbox": [10, 20, 50, 40]}
SIZE = "--image-size", "100x200"


@pytest.mark.parametrize("through", ["a.jsonl", "a.csv", "a.npz"])
@pytest.mark.parametrize(
    ("text", "flags"),
    [(QUADS, "--to yolo"), (HBOXES, "--to yolo --to-box hbox"), (HBOXES, "--to yolo-hbox")],
)
def test_tracks_are_written_as_ultralytics_wrote_them(text, flags, through, run, save):
    run("convert", save("a.txt", text), "-o", through)
    done = run("convert", through, *flags.split())
    assert done.stdout == text
    assert "Warning" not in done.stderr


def test_hboxes_get_five_columns_only_on_request(run):
    def written(*flags):
        return run("convert", "-", *SIZE, "--to", "yolo", *flags, stdin=scenes.jsonl(RECORD)).stdout

    assert written() == "0 0.1 0.1 0.5 0.1 0.5 0.2 0.1 0.2\n"
    assert written("--to-box", "hbox") == "0 0.3 0.15 0.4 0.1\n"


def test_five_columns_hold_the_bounding_box_and_round_what_is_written(run):
    line = scenes.jsonl({"image": "a", "label": 0, "quad": [10, 30, 30, 20, 51, 30, 30, 43]})
    done = run("convert", "-", *SIZE, "--to", "yolo-hbox", "--decimals", 3, stdin=line)
    assert done.stdout == "0 0.305 0.158 0.41 0.115\n"
    assert "changed the shape" in done.stderr


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"track": 1}, {"track": 2}),
        ({"score": 0.5, "track": 2}, {"score": 0.5}),
        ({"score": 0.5, "track": 2}, {"score": 0.5, "track": None}),
        ({"score": 0.5, "track": 2}, {"score": 0.5, "track": "07"}),
        ({"score": 0.5, "track": 2}, {"score": 0.5, "track": 2.5}),
    ],
)
def test_ids_that_would_not_read_back_are_left_out_of_every_file(first, second, run):
    lines = scenes.jsonl(RECORD | first, RECORD | second | {"image": "b"})
    done = run("convert", "-", *SIZE, "--to", "yolo-hbox", "-o", "out/", stdin=lines)
    assert "cannot hold 'track'" in done.stderr
    assert Path("out/a.txt").read_text() == Path("out/b.txt").read_text()
    back = scenes.records(run("convert", "out"))
    assert [row.get("score") for row in back] == [first.get("score")] * 2


def test_the_track_ids_of_ultralytics_results_are_written():
    found = obbtool.Detections.from_arrays(
        [[0.25, 0.25, 0.75, 0.5]],
        scores=[0.5],
        labels=3,
        images="a",
        extras={"track_id": [7]},
        unit="normalised",
    )
    obbtool.write(found, "run/", format="yolo-hbox")
    assert Path("run/a.txt").read_text() == "3 0.5 0.375 0.5 0.25 0.5 7\n"
