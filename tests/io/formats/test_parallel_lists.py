"""A record may hold all of an image's boxes, with a list for each of their fields."""

import json

import numpy as np
import pytest

import obbtool

import scenes

BOXES = [[0, 0, 4, 2], [5, 5, 9, 8]]


def rows(table):
    columns = table.images, table.labels, table.scores, table.boxes
    return list(zip(*(column.tolist() for column in columns), strict=True))


def test_mmdetections_files_are_named_after_their_images(save):
    save("preds/a.json", json.dumps({"labels": [1, 0], "scores": [0.9, 0.4], "bboxes": BOXES}))
    save("preds/b.json", json.dumps({"labels": [], "scores": [], "bboxes": []}))
    found = obbtool.read("preds", classes=["car", "ship"])
    assert rows(found) == [("a", "ship", 0.9, BOXES[0]), ("a", "car", 0.4, BOXES[1])]


@pytest.mark.parametrize("count", range(1, 6))
def test_no_number_of_boxes_is_taken_for_one_box(count, rng, save):
    boxes, scores = scenes.rboxes(rng, count).tolist(), rng.random(count).tolist()
    record = {"image": "a", "who": ["x"] * count, "p": scores, "where": boxes, "sensor": "s"}
    fields = {"label": "who", "score": "p", "rbox": "where"}
    found = obbtool.read(save("a.jsonl", scenes.jsonl(record)), fields=fields)
    assert rows(found) == [("a", "x", *pair) for pair in zip(scores, boxes, strict=True)]
    assert found.extra_columns["sensor"].tolist() == ["s"] * count


def test_lists_of_different_lengths_are_refused(save):
    save("a.json", json.dumps({"labels": [1], "scores": [0.9, 0.4], "bboxes": BOXES}))
    with pytest.raises(obbtool.ObbError, match=r"'labels'.*there are 2 boxes"):
        obbtool.read("a.json")


@pytest.mark.parametrize(
    ("frame", "expected"),
    [("LiDAR", [1, 2, 3.75, 4, 2, 1.5, 0.5]), ("Camera", [1, 3, -1, 4, 1.5, 2, -0.5])],
)
def test_mmdet3ds_boxes_stand_on_their_bottom_face(frame, expected, save):
    lists = {"labels_3d": [2], "scores_3d": [0.5], "bboxes_3d": [[1, 2, 3, 4, 2, 1.5, 0.5]]}
    found = obbtool.read(save("000008.json", json.dumps(lists | {"box_type_3d": frame})))
    assert rows(found) == [("000008", 2, 0.5, expected)]


def test_paddleocr_3_gives_the_regions_that_it_recognised(save):
    kept, dropped = ([[x, 0], [x + 9, 0], [x + 9, 4], [x, 4]] for x in (0, 20))
    result = {"input_path": "in/a.png", "page_index": None, "dt_polys": [kept, dropped]}
    result |= {"rec_polys": [kept], "rec_texts": ["a b"], "rec_scores": [0.9]}
    found = obbtool.read(save("a_res.json", json.dumps(result | {"rec_boxes": [[0, 0, 9, 4]]})))
    assert rows(found) == [("a", "text", 0.9, np.ravel(kept).tolist())]
    assert found.extra_columns["text"].tolist() == ["a b"]


def test_scores_for_each_class_may_be_rows_unless_they_are_square():
    scores = np.array([[0.9, 0.1, 0.2], [0.3, 0.4, 0.8]])
    np.savez("rows.npz", bboxes=BOXES, scores=scores)
    np.savez("batch.npz", bboxes=[BOXES], scores=[scores.T])
    np.savez("both.npz", bboxes=[BOXES], scores=[scores])
    assert rows(obbtool.read("both.npz")) == rows(obbtool.read("batch.npz"))
    by_rows, in_a_batch = (obbtool.read(name) for name in ("rows.npz", "batch.npz"))
    assert sorted(row[1:] for row in rows(by_rows)) == sorted(row[1:] for row in rows(in_a_batch))
    np.savez("square.npz", bboxes=BOXES, scores=scores[:, :2])
    with pytest.raises(obbtool.ObbError, match="for each box or for each class"):
        obbtool.read("square.npz")


def test_a_record_may_have_a_score_for_every_class(save):
    save("a.json", json.dumps({"image": "a", "bboxes": BOXES, "scores": [[0.9, 0.1], [0.3, 0.4]]}))
    assert [row[1:3] for row in rows(obbtool.read("a.json"))] == [
        (0, 0.9),
        (1, 0.1),
        (0, 0.3),
        (1, 0.4),
    ]


def test_nested_lists_are_named_with_dots(save):
    save("a.jsonl", scenes.jsonl({"image": "a", "found": {"at": BOXES, "p": [0.9, 0.4]}}))
    found = obbtool.read("a.jsonl", fields={"hbox": "found.at", "score": "found.p"})
    assert rows(found) == [("a", None, 0.9, BOXES[0]), ("a", None, 0.4, BOXES[1])]


def test_records_without_a_name_are_never_pooled_or_taken_for_ids(save):
    record = {"hbox": BOXES[:1], "score": [0.5]}
    save("d/a.jsonl", scenes.jsonl(record))
    save("d/b.jsonl", scenes.jsonl(record, record))
    assert obbtool.read("d/b.jsonl").images.tolist() == ["record 1", "record 2"]
    for source in "d", ["d/a.jsonl", "d/b.jsonl"]:
        assert obbtool.read(source).images.tolist() == ["a", "b record 1", "b record 2"]


def test_boxes_in_a_lidars_frame_are_not_scored_against_kittis_labels(run, save):
    save("labels/000008.txt", "Car 0 0 0 10 10 90 90 2 1.5 4 1 2 3 0.5\n")
    lists = {"labels_3d": [0], "scores_3d": [0.5], "bboxes_3d": [[1, 2, 3, 4, 2, 1.5, 0.5]]}
    for frame in "LiDAR", "Camera":
        save(f"{frame}/000008.json", json.dumps(lists | {"box_type_3d": frame}))
    assert obbtool.evaluate("labels", "Camera", classes=["Car"]).map == pytest.approx(1)
    run("convert", "LiDAR", "-o", "piped.csv")
    for results in "LiDAR", "piped.csv":
        with pytest.raises(obbtool.ObbError, match="not in the camera's coordinate system"):
            obbtool.evaluate("labels", results, classes=["Car"])
