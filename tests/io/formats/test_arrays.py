import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import obbtool

QUAD = [0, 0, 4, 0, 4, 2, 0, 2]


@pytest.fixture(params=["rows.npy", "rows.json", "rows.jsonl"])
def read_rows(request, save):
    def read(rows, **options):
        if request.param == "rows.npy":
            np.save(request.param, rows)
        elif request.param == "rows.json":
            save(request.param, json.dumps(rows))
        else:
            save(request.param, "\n".join(map(json.dumps, rows)))
        return obbtool.read(request.param, **options)

    return read


@pytest.mark.parametrize(
    ("row", "options", "box", "score", "label"),
    [
        ([1, 2, 3, 4], {}, [1, 2, 3, 4], None, None),
        ([1, 2, 3, 4, 0.5], {}, [1, 2, 3, 4, 0.5], None, None),
        ([1, 2, 3, 4, 0.5], {"box": "hbox"}, [1, 2, 3, 4], 0.5, None),
        ([1, 2, 3, 4, 0.5, 1], {"box": "hbox"}, [1, 2, 3, 4], 0.5, 1),
        ([1, 2, 3, 4, 0.5, 1], {"box": "rbox"}, [1, 2, 3, 4, 0.5], 1, None),
        ([1, 2, 3, 4, 0.5, 0.9, 2], {}, [1, 2, 3, 4, 0.5], 0.9, 2),
        (QUAD, {}, QUAD, None, None),
        ([*QUAD, 0.9], {}, QUAD, 0.9, None),
        ([*QUAD, 0.9, 1], {"classes": ["a", "b"]}, QUAD, 0.9, "b"),
        ([*QUAD, -1, 1, 0.9], {"box": "poly"}, [*QUAD, -1, 1], 0.9, None),
        ([2, 0.9, 1, 2, 3, 4], {"columns": "label,score,box"}, [1, 2, 3, 4], 0.9, 2),
        ([1, 2, 3, 4, 77, 0.9], {"columns": ["box", "_", "score"]}, [1, 2, 3, 4], 0.9, None),
    ],
)
def test_columns_are_box_then_score_then_class(row, options, box, score, label, read_rows):
    found = read_rows([row], **options)
    assert found.boxes.tolist() == [box]
    assert (found.scores and found.scores.item(), found.labels.tolist()) == (score, [label])


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ([1, 2, 3, 4, 0.5, 1], {}, "six columns are ambiguous. Pass box="),
        ([1, 2, 3], {}, "3 columns"),
        ([1] * 12, {}, 'box="poly"'),
        (QUAD, {"box": "hbox"}, "8 columns, but hbox"),
        (QUAD, {"columns": "score,box"}, "the box would have 7 numbers"),
        ([1, 2, 3, 4, 0.5, 2, 0.9], {}, "label column holds 0.9.*columns="),
        ([1, 2, 3, 4, 45], {}, "angle="),
        ([*QUAD, 0.9, 2], {"classes": ["a", "b"]}, "no class 2"),
    ],
)
def test_unclear_rows_are_refused(row, options, message, read_rows):
    with pytest.raises(obbtool.ObbError, match=rf"^rows\.\w+, \w+ 1: .*{message}"):
        read_rows([row], **options)


def test_bare_rows_keep_one_length_through_a_large_file(save):
    line = "[1, 2, 3, 4]".ljust(1 << 20) + "\n"
    with pytest.raises(obbtool.ObbError, match="line 2: this row has 5 columns"):
        obbtool.read(save("rows.jsonl", line + "[1, 2, 3, 4, 0]\n"))


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array_survives_a_round_trip(precision, order, rng):
    rows = np.array(np.column_stack([rng.random((9, 6)), np.arange(9)]), precision, order=order)
    np.save("in.npy", rows)
    obbtool.write(obbtool.read("in.npy"), "out.npy")
    assert np.load("out.npy").dtype == precision
    assert np.array_equal(np.load("out.npy"), rows)


def test_writing_says_what_an_array_cannot_hold():
    found = obbtool.Detections.from_arrays(
        [[0, 0, 1, 1]] * 2, scores=[0.5, 0.25], labels=["ship", "buoy"], images="P1"
    )
    with pytest.warns(obbtool.ObbWarning) as caught:
        obbtool.write(found, "out.npy")
    said = " ".join(str(warning.message) for warning in caught)
    assert all(part in said for part in ("'image'", "'ship', 'buoy'", 'columns="box,score,label"'))
    assert np.load("out.npy").tolist() == [[0, 0, 1, 1, 0.5, 0], [0, 0, 1, 1, 0.25, 1]]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_are_never_loaded(save):
    np.save("objects.npy", np.array([Trap()]))
    for name in ("objects.npy", save("plain.npy", pickle.dumps(Trap()))):
        with pytest.raises(obbtool.ObbError, match="pickle"):
            obbtool.read(name)
    assert not Path("unpickled").exists()


def test_a_file_truncated_anywhere_is_refused(save):
    np.save("whole.npy", np.ones((2, 5)))
    whole = Path("whole.npy").read_bytes()
    for length in range(len(whole)):
        with pytest.raises(obbtool.ObbError, match=r"^cut\.npy: .*truncated"):
            obbtool.read(save("cut.npy", whole[:length]))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((2, 4, 5)), "Reshape"),
        (np.array([["a"] * 4]), "plain numbers"),
        (np.zeros(3, [("x", float)]), "plain numbers"),
        (np.array([[0, 0, 1, 1], [0, 0, 1, np.nan]]), "row 2: .*nan"),
        (np.array([[*QUAD, np.nan]]), "row 1: the score is nan"),
    ],
)
def test_other_arrays_are_refused(array, message):
    np.save("in.npy", array)
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.read("in.npy")


def test_arrays_in_a_folder_are_images():
    Path("found").mkdir()
    np.save("found/P1.npy", [[0, 0, 1, 1]])
    np.save("found/P2.npy", np.empty((0, 4)))
    np.save("found/P3.v2.npy", [[0, 0, 1, 1]])
    found = obbtool.read("found")
    assert (found.images.tolist(), found.images.table) == (["P1", "P3.v2"], ("P1", "P2", "P3.v2"))
