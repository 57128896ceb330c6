import gzip
import io
import json
import sys
import zipfile

import numpy as np
import pytest

import obbtool
from obbtool.io.files.source import InputFile

LINE = b"0 0 9 0 9 9 0 9 ship 0\n"


def records(rng, count):
    rows = ({"image": f"P{n % 7}", "rbox": rng.uniform(1, 3, 5).tolist()} for n in range(count))
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.mark.parametrize("count", [2, 15_000])
def test_gzip_reads_as_what_it_holds(count, rng, save, run):
    text = records(rng, count)
    expected = run("convert", save("a.jsonl", text)).stdout
    half = len(text) // 2
    compressed = gzip.compress(text[:half], 1) + b"\0\0" + gzip.compress(text[half:], 1)
    assert run("convert", save("a.jsonl.gz", compressed)).stdout == expected
    assert run("convert", save("misnamed.jsonl", compressed)).stdout == expected
    assert run("convert", "-", stdin=compressed).stdout == expected
    assert run("convert", save("plain.jsonl.gz", text)).stdout == expected


def test_the_name_without_gz_gives_the_image_and_the_format(save):
    save("labels/P1.v2.txt.gz", gzip.compress(LINE))
    save("labels/P2.txt", LINE)
    save("labels/P3.txt.GZ", gzip.compress(b""))
    assert obbtool.read("labels").images.table == ("P1.v2", "P2", "P3")
    np.save(array := io.BytesIO(), [[0, 0, 1, 2]])
    assert len(obbtool.read(save("a.npy.gz", gzip.compress(array.getvalue())))) == 1


def test_a_file_beside_its_gzip_copy_is_refused(save):
    save("labels/P1.txt.gz", gzip.compress(LINE))
    save("labels/P1.txt", LINE)
    with pytest.raises(obbtool.ObbError, match=r"both P1.txt and P1.txt.gz"):
        obbtool.read("labels")


def test_lines_stream_without_the_whole_file(rng, save):
    file = InputFile(save("a.jsonl.gz", gzip.compress(records(rng, 25_000), 1)))
    lengths = [chunk.length for chunk in file.chunks()]
    assert len(lengths) > 1
    assert sum(lengths) == 25_000
    assert "data" not in vars(file)


def test_damaged_gzip_never_reads_as_other_boxes(save):
    whole = gzip.compress(LINE * 3)
    truncated = [whole[:end] for end in range(2, len(whole))]
    for data in [*truncated, whole + b"more", whole[:-8] + b"\xff" + whole[-7:]]:
        with pytest.raises(obbtool.ObbError, match="damaged or truncated"):
            obbtool.read(save("P1.txt.gz", data))


def test_gzip_that_expands_too_far_is_refused_before_it_is_parsed(save, run):
    bomb = gzip.compress(b"not boxes\n" * 10**5) * 101
    with pytest.raises(obbtool.ObbError, match="more than 100 times"):
        obbtool.read(save("a.jsonl.gz", bomb))
    blank = gzip.compress(b" " * 10**6) * 101
    assert "the safety limit" in run("convert", "-", stdin=blank, status=1).stderr


def test_gzip_within_a_zip_shares_its_limit():
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("P1.txt.gz", gzip.compress(LINE))
    assert obbtool.read("set.zip").images.tolist() == ["P1"]
    compressed = gzip.compress(b" " * 2 * 10**6)
    with zipfile.ZipFile("set.zip", "w") as archive:
        for number in range(100):
            archive.writestr(f"P{number}.txt.gz", compressed)
    with pytest.raises(obbtool.ObbError, match="the safety limit"):
        obbtool.read("set.zip")


def test_closed_standard_input_is_explained(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(obbtool.ObbError, match="standard input is closed"):
        obbtool.read("-")
