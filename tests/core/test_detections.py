"""Building a `Detections` table, and selecting its rows."""

import numpy as np
import pytest

import obbtool

table = obbtool.Detections.from_arrays


@pytest.fixture
def found():
    boxes = [[0, 0, 4, 2], [0, 0, 2, 2], [0, 0, 4, 2]]
    return table(boxes, scores=[0.9, 0.8, 0.7], labels=["ship", "buoy", "ship"], images=[1, 1, "1"])


def test_rows_are_picked_as_in_an_array(found):
    assert found[found.labels == "ship"].scores.tolist() == [0.9, 0.7]
    assert found[found.labels != "ship"].scores.tolist() == [0.8]
    assert found[np.isin(found.labels, ["buoy", "raft"])].scores.tolist() == [0.8]
    assert (found.labels[1], list(found[::-2].labels), len(found[-1])) == ("buoy", ["ship"] * 2, 1)
    with pytest.raises(obbtool.ObbError, match="a boolean for each box"):
        found[True]


def test_a_table_can_be_passed_as_an_array_of_boxes(found):
    assert obbtool.iou(found, found[:1]).ravel().tolist() == [1, 0.5, 1]
    assert obbtool.nms(found, found.scores, 0.3, labels=found.labels).tolist() == [0, 1]


def test_a_number_and_the_same_number_as_text_are_one_image(found):
    assert obbtool.suppress(found).scores.tolist() == [0.9, 0.8]


def test_checked_boxes_cannot_change():
    boxes, scores = np.ones((1, 5)), np.ones(1)
    made = table(boxes, scores=scores)
    boxes[:], scores[:] = np.nan, np.nan
    assert (made.boxes.tolist(), made.scores.tolist()) == ([[1] * 5], [1])
    with pytest.raises(ValueError, match="read-only"):
        made.boxes[0, 0] = np.nan


@pytest.mark.parametrize(
    "call",
    [
        lambda: obbtool.merge(17),
        lambda: obbtool.suppress(np.ones((1, 5))),
        lambda: obbtool.write(np.ones((1, 5)), "out.json"),
        lambda: obbtool.evaluate(np.ones((1, 5)), np.ones((1, 5))),
    ],
)
def test_what_is_not_a_table_is_refused(call):
    with pytest.raises(obbtool.ObbError, match="from_arrays"):
        call()


@pytest.mark.parametrize(
    "column", [{"difficult": ["0"]}, {"labels": [0.5]}, {"images": ["a", "b"]}]
)
def test_a_bad_column_is_named(column):
    with pytest.raises(obbtool.ObbError, match=f"^{next(iter(column))}: "):
        table([[0, 0, 1, 1]], **column)


@pytest.mark.parametrize("dtype", ["u1", "i4", ">i8", "f2", "f8"])
@pytest.mark.parametrize("lowest", [0, -1])
def test_many_class_numbers_in_an_array_are_read_as_those_in_a_list(dtype, lowest, rng):
    labels, boxes = (3 * rng.integers(lowest, 40, 900)).astype(dtype), np.ones((900, 5))
    given, right = (
        obbtool.Detections.from_arrays(boxes, labels=values).labels
        for values in (labels, labels.tolist())
    )
    assert (given.table, given.tolist()) == (right.table, right.tolist())
    assert set(map(type, given.table)) == {int}
    with pytest.raises(obbtool.ObbError, match="whole number"):
        obbtool.Detections.from_arrays(boxes, labels=labels + 0.5)
