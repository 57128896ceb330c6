import json
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

GOOD = {"image": "a", "label": "ship", "score": 0.5, "rbox": [1, 2, 3, 4, 0.5]}
MIXED = [
    {"image": "港", "label": 3, "score": 0.25, "hbox": [0, 0, 4, 2], "track": None},
    {"image": 7, "difficult": False, "rbox": [2, 1, 4, 2, 0], "meta": {"tags": [1, "x"]}},
    {"label": 'say "a"\n', "difficult": 2, "quad": [0, 0, 4, 0, 0, 2, 4, 2], "id": 2**63 + 1},
    {"score": 1e-300, "poly": [0, 0, 2, 0, 4, 0, 4, 2, 0, 2], "sizes": [1, 2]},
]


def rewritten(path, **options):
    obbtool.write(obbtool.read(path, **options), "out.jsonl")
    return list(map(json.loads, Path("out.jsonl").read_bytes().splitlines()))


@pytest.mark.parametrize("name", ["middle.jsonl", "middle.json"])
def test_records_pass_through_unchanged(name, save):
    obbtool.write(obbtool.read(save("in.jsonl", scenes.jsonl(*MIXED))), name)
    assert rewritten(name) == MIXED


def test_mixed_kinds_are_compared_as_they_are(save):
    found = obbtool.read(save("in.json", json.dumps(MIXED)))
    assert (obbtool.iou(found.boxes, found.boxes) == 1).all()
    assert found.difficult.tolist() == [False, False, True, False]


def test_kinds_and_keys_may_change_deep_in_a_large_file(save):
    records = [GOOD] * 20_000 + MIXED
    assert rewritten(save("in.jsonl", scenes.jsonl(*records))) == records


def test_ground_truth_keeps_its_images_without_boxes(save):
    truth = [{"image": "a", "hbox": [0, 0, 1, 1]}, {"image": "b"}]
    assert rewritten(save("truth.jsonl", scenes.jsonl(*truth))) == truth
    assert rewritten(save("found.jsonl", scenes.jsonl(GOOD, {"image": "b"}))) == [
        GOOD,
        {"image": "b"},
    ]


@pytest.mark.parametrize("name", ["in.json", "in.jsonl", "in.txt", "in"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(GOOD),
        "\ufeff\r\n  " + json.dumps(GOOD) + "\r\n\r\n",
        json.dumps(GOOD, indent=2),
        json.dumps([GOOD], indent=2),
        json.dumps(GOOD | {"score": "0.5", "rbox": ["1", "2e0", 3, 4, 0.5], "quad": None}),
    ],
)
def test_the_content_decides_how_json_is_read(name, text, save):
    assert rewritten(save(name, text)) == [GOOD]


@pytest.mark.parametrize("text", ["", "\n \n", "[]", "\ufeff"])
@pytest.mark.parametrize("name", ["in.json", "in.jsonl", "in.txt"])
def test_an_empty_file_has_no_boxes(name, text, save):
    assert len(obbtool.read(save(name, text))) == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"rbox": [1, 2, 3]}', "rbox has 3 numbers"),
        ('{"quad": []}', "quad has 0 numbers"),
        ('{"poly": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]}', "poly has 11 numbers"),
        ('{"rbox": [1, 2, -3, 4, 0]}', "negative side"),
        ('{"hbox": [5, 5, 2, 2]}', "negative side"),
        ('{"rbox": [1, 2, 3, 4, 87.5]}', "87.5 is too large for radians.*angle=.deg-cw"),
        ('{"rbox": [1, NaN, 3, 4, 0]}', "NaN"),
        ('{"rbox": [1, -Infinity, 3, 4, 0]}', "Infinity"),
        ('{"rbox": [1, 1e999, 3, 4, 0]}', "finite"),
        ('{"rbox": [1, "nan", 3, 4, 0]}', "finite"),
        ('{"rbox": [1, null, 3, 4, 0]}', "must be a list of 5 numbers"),
        ('{"rbox": [1, true, 3, 4, 0]}', "must be a list of 5 numbers"),
        ('{"rbox": [1, 2, 3, 4, 0], "score": "high"}', "must be a number"),
        ('{"rbox": [1, 2, 3, 4, 0], "score": "nan"}', "score is nan"),
        ('{"rbox": [1, 2, 3, 4, 0], "label": ["a"]}', "neither text nor a whole number"),
        ('{"rbox": [1, 2, 3, 4, 0], "difficult": "maybe"}', "true, false"),
        ('{"rbox": [1, 2, 3, 4, 0], "hbox": [1, 2, 3, 4]}', "both hbox and rbox"),
        ('{"image": "a", "bbox": [1, 2, 3, 4]}', "no box.*'bbox'"),
        ("[1, 2, 3, 4]", "must be an object"),
        ("{'rbox': [1, 2, 3, 4, 0]}", "not valid JSON"),
        ('{"rbox": [1, 2', "truncated"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_record_is_located(line, cause, save):
    with pytest.raises(obbtool.ObbError, match=f"^in.jsonl, line 4: .*{cause}"):
        obbtool.read(save("in.jsonl", scenes.jsonl(GOOD, {"image": "b"}) + "\n" + line))


def test_lines_are_counted_across_batches(save):
    with pytest.raises(obbtool.ObbError, match="line 30001: "):
        obbtool.read(save("in.jsonl", scenes.jsonl(*[GOOD] * 30_000, {"rbox": [1]})))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps([GOOD, {"rbox": [1]}]), "record 2: rbox has 1 number"),
        (json.dumps([GOOD, GOOD], indent=0)[:-30], r"line \d+: .*truncated"),
        ("[\n[1, 2, 3, 4],\n[1, 2, NaN, 4]]", "line 3: .*NaN"),
        ("[[1, 2, 3, 4], [1, 2, 3, 4, 0]]", "record 2: this row has 5 columns"),
        (json.dumps([GOOD]).encode("utf-16"), "line 1: .*UTF-8"),
        (b'[\n{"label": "caf\xe9"}]', "line 2: .*UTF-8"),
    ],
)
def test_a_bad_document_is_located(content, message, save):
    with pytest.raises(obbtool.ObbError, match=f"^in.json, {message}"):
        obbtool.read(save("in.json", content))


@pytest.mark.parametrize(
    ("convention", "given", "radians"),
    [
        ("deg-cw", 30, np.pi / 6),
        ("opencv", -90, -np.pi / 2),
        ("deg-ccw", 30, -np.pi / 6),
        ("detectron2", 30, -np.pi / 6),
        ("rad-ccw", 0.5, -0.5),
        ("deg-cw", 390, np.pi / 6),
        ("rad-cw", 7, 7 - 2 * np.pi),
        (None, 6.2832, 6.2832),
    ],
)
def test_angles_are_written_as_clockwise_radians_within_a_turn(convention, given, radians, save):
    [record] = rewritten(save("in.json", f"[[1, 2, 3, 4, {given}]]"), angle=convention)
    assert record == {"rbox": pytest.approx([1, 2, 3, 4, radians])}


def test_each_file_of_a_folder_may_have_a_different_layout(save):
    save("all/a.json", json.dumps(GOOD))
    save("all/b.json", json.dumps([GOOD], indent=2))
    save("all/c.json", json.dumps(GOOD).replace(", ", ",\n "))
    assert rewritten("all") == [GOOD] * 3


def test_inputs_without_image_names_are_not_merged_silently(save):
    assert obbtool.read(save("a.json", '{"image_id": 4, "hbox": [0, 0, 1, 1]}')).images[0] == 4
    paths = [save(name, '[{"hbox": [0, 0, 9, 9], "score": 1}]') for name in ("P1.json", "P2.json")]
    with pytest.raises(obbtool.ObbError, match="several inputs do not say which image"):
        obbtool.suppress(paths)
    assert len(obbtool.suppress(paths, fields={"image": ""})) == 1
