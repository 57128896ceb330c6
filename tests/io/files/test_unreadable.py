import bz2
import gzip
import io
import lzma
import pickle
import sqlite3
import tarfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

import obbtool


def zipped(first):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(first, "x")
        archive.writestr("P1.txt", "0 0 9 0 9 9 0 9 ship 0\n")
    return stream.getvalue()


def tarred():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("labels/P1.txt"))
    return stream.getvalue()


def database():
    with closing(sqlite3.connect("made.db")) as connection:
        connection.executescript("create table boxes (x);")
    return Path("made.db").read_bytes()


def image(format):
    Image.new("RGB", (4, 4)).save(stream := io.BytesIO(), format)
    return stream.getvalue()


PICKLE, OTHER = "pickle.*from_arrays", "neither UTF-8 text nor a binary format.*unpack.*export"
FILES = [
    *[("a.pkl", lambda n=n: pickle.dumps([1.5], n), PICKLE) for n in (0, 2, 5)],
    ("a.pkl.gz", lambda: gzip.compress(pickle.dumps([1.5])), PICKLE),
    ("a.pt", lambda: zipped("a/data.pkl"), PICKLE),
    ("a.db", database, OTHER),
    ("a.feather", lambda: b"ARROW1\0\0\xff\xff\xff\xff", OTHER),
    ("a.joblib", lambda: zlib.compress(pickle.dumps(list(range(99)))), OTHER),
    ("a.xls", lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", OTHER),
    ("a.mat", lambda: b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM", OTHER),
    ("a.h5", lambda: b"\x89HDF\r\n\x1a\n", OTHER),
    ("a.tar", tarred, OTHER),
    ("a.tar.gz", lambda: gzip.compress(tarred()), OTHER),
    ("a.7z", lambda: b"7z\xbc\xaf\x27\x1c", OTHER),
    ("a.jsonl.xz", lambda: lzma.compress(b"{}"), OTHER),
    ("a.jsonl.bz2", lambda: bz2.compress(b"{}"), OTHER),
    ("a.jsonl.zst", lambda: b"\x28\xb5\x2f\xfd\0", OTHER),
    *[(f"a.{f}", lambda f=f: image(f), OTHER) for f in ("jpeg", "tiff", "webp", "bmp")],
]


@pytest.mark.parametrize(("name", "make", "message"), FILES, ids=[name for name, *_ in FILES])
def test_a_file_of_another_kind_is_refused_with_a_remedy(name, make, message, save):
    content = make()
    for path in name, "renamed.txt":
        with pytest.raises(obbtool.ObbError, match=message):
            obbtool.read(save(path, content))


def test_an_excel_workbook_is_not_read_as_a_zip(save):
    with pytest.raises(obbtool.ObbError, match=OTHER):
        obbtool.read(save("a.xlsx", zipped("[Content_Types].xml")))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"])
def test_text_in_another_encoding_is_told_to_become_utf8(encoding, save):
    with pytest.raises(obbtool.ObbError, match="save it as UTF-8"):
        obbtool.read(save("a.txt", "0 0 9 0 9 9 0 9 café 0\n".encode(encoding)))


def test_text_and_zips_that_begin_alike_are_still_read(save):
    assert len(obbtool.read(save("Task1_船.txt", "BM港 0.9 0 0 9 0 9 9 0 9\n"))) == 1
    assert len(obbtool.read(save("a.zip", zipped("xl/notes.md")))) == 1
