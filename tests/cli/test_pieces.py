"""Large inputs are read, worked on and written in pieces. Tiny pieces must change nothing."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

SIZES = {
    "obbtool.io.files.source._HEAD_BYTES": 300,
    "obbtool.io.files.source._CHUNK_BYTES": 700,
    "obbtool.io.selections._BLOCK_ROWS": 20,
    "obbtool.ops.ordering._CHUNK_ROWS": 37,
    "obbtool.ops.iou._BLOCK_PAIRS": 1,
}


@pytest.fixture
def shrink(monkeypatch):
    return lambda: [monkeypatch.setattr(name, size) for name, size in SIZES.items()]


@pytest.fixture
def found(rng, save):
    boxes, scores = scenes.crowd(rng, 80, "quad", field=100)
    names = rng.integers(0, [6, 3], (len(boxes), 2)).tolist()
    rows = [
        {"image": f"P{image}", "label": label, "quad": box}
        for (image, label), box in zip(names, boxes.tolist(), strict=True)
    ]
    save(
        "truth.jsonl",
        scenes.jsonl(*(r | {"difficult": n % 9 == 0} for n, r in enumerate(rows[::3]))),
    )
    return scenes.jsonl(*(row | {"score": s} for row, s in zip(rows, scores.tolist(), strict=True)))


@pytest.mark.parametrize(
    "command",
    [
        "nms -",
        "nms found.jsonl --method soft-gaussian",
        "nms - --method fuse --keep-top-k 20",
        "iou truth.jsonl - --pairs",
        "iou truth.jsonl - --match",
        "iou truth.jsonl - --to npy --decimals 3",
        "eval truth.jsonl - --iou 0.5,0.1 --details --json",
        "eval truth.jsonl - --protocol all --max-dets 9 --json",
    ],
)
def test_the_size_of_the_pieces_changes_no_result(command, found, shrink, run, save):
    save("found.jsonl", found)
    whole = run(*command.split(), stdin=found).stdout_bytes
    shrink()
    assert run(*command.split(), stdin=found).stdout_bytes == whole


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n"])
@pytest.mark.parametrize("fault", [b"{", b"\xff", b'{"score": 1, "hbox": [0, 0, -1, 1]}'])
def test_a_late_fault_is_placed_on_its_line(ending, fault, found, shrink, run):
    shrink()
    text = b"\xef\xbb\xbf" + b"\n" * 2000 + found.replace("\n", ending).encode() + fault
    line = 2001 + 400 * len(ending.replace("\r\n", "\n"))
    assert f"line {line}:" in run("nms", "-", stdin=text, status=1).stderr


def test_a_matrix_on_disk_need_not_fit_in_memory(rng, shrink, run, monkeypatch):
    np.save("a.npy", boxes := scenes.rboxes(rng, 50).astype(np.float32))
    matrix = obbtool.iou(boxes, boxes)
    shrink()
    monkeypatch.setattr("obbtool.ops.iou.fits_in_memory", lambda size: False)
    run("iou", "a.npy", "a.npy", "-o", "m.npy")
    np.testing.assert_array_equal(np.load("m.npy"), matrix, strict=True)


def test_a_matrix_that_the_disk_cannot_hold_is_refused_at_once(run):
    np.save("a.npy", np.ones((5_000_000, 4), np.float16))
    assert "100,000.0 GB" in run("iou", "a.npy", "a.npy", "-o", "m.npy", status=1).stderr


@pytest.mark.parametrize("key", ["image", "score", "note", "difficult", "hbox"])
def test_the_scanner_reads_and_refuses_what_the_json_parser_does(key, run, monkeypatch):
    values = (
        r"1 -0.5 01 1. .5 +1 1e2 1E-2 1e 1e999 1e-999 0.1234567890123456789 12345678901234567890 "
        r'- -a nan Infinity true null nul 3.0 "" "7" "é\"\\" "\u00e9" "\x" "a [1] {} 1,2'
    )
    plain = {"image": '"p"', "score": "0.5", "note": "1", "difficult": "0", "hbox": "[-1,-1,9,9]"}

    def outcome(value):
        odd = plain | {key: f"[-1,-1,9,{value}]" if key == "hbox" else value}
        lines = (
            "{" + ",".join(f'"{k}": {v}' for k, v in row.items()) + "}\n" for row in (plain, odd)
        )
        Path("a.jsonl").write_text("".join(lines), "utf-8")
        try:
            obbtool.write(obbtool.read("a.jsonl"), "b.json")
        except obbtool.ObbError as error:
            return str(error)
        return json.loads(Path("b.json").read_bytes())

    scanned = list(map(outcome, values.split()))
    monkeypatch.setattr("obbtool.io.files.scanning.scan_objects", lambda *_: None)
    assert scanned == list(map(outcome, values.split()))


@pytest.mark.parametrize(
    ("label", "result", "status", "said"),
    [
        ("ship 0\n", "+0.9 0 0 4 0 4 2 0 2\n", 0, []),
        ("ship 0\n0 0 1 0 1 1 0 1 dam", "0.9 0 0 4 0 4 2 0 2\n", 1, ["P1."]),
        ("ship 0\n", "0.9 0 0 4\n", 1, ["Task1"]),
        ("ship 0\n1 2\n", "0.9 0 0 4\n", 1, ["P1."]),
    ],
)
def test_reading_both_sides_at_once_changes_nothing(label, result, status, said, run, save):
    save("truth/P1.txt", f"0 0 4 0 4 2 0 2 {label}")
    save("found/Task1_ship.txt", f"P1 {result}")
    apart, together = (run("eval", "truth", "found", "--threads", n, status=status) for n in (1, 2))
    assert (together.stdout, together.stderr) == (apart.stdout, apart.stderr)
    assert re.findall(r"P1\.|Task1", together.stderr) == said


@pytest.mark.parametrize("protocol", ["dota", "mmrotate", "icdar15"])
def test_piles_of_objects_need_not_give_all_their_pairs(protocol, rng, run, monkeypatch):
    def pile(count, **more):
        boxes = [50, 50, 20, 10, 0] + rng.integers(0, 3, (count, 5)) * [1, 1, 1, 1, 0]
        return obbtool.Detections.from_arrays(boxes, images=rng.integers(0, 3, count), **more)

    obbtool.write(pile(300, difficult=rng.random(300) < 0.2), "t.jsonl")
    obbtool.write(pile(200, scores=rng.random(200)), "d.jsonl")
    command = "eval", "t.jsonl", "d.jsonl", "--protocol", protocol, "--iou", "0.5,0.95", "--json"
    whole = run(*command).stdout
    monkeypatch.setattr("obbtool.ops.pairs._SPARE_PAIRS", 0)
    assert run(*command).stdout == whole


def test_the_whole_number_zero_has_no_sign(run):
    line = '{"hbox":[-0,-0.0,1,1],"score":1}\n'
    assert '"hbox":[0.0,-0.0,' in run("convert", "-", stdin=line * 99).stdout.splitlines()[-1]
