import zipfile
from pathlib import Path

import pytest

import obbtool

LINE = "0 0 9 0 9 9 0 9 ship 0\n"


def zipped(files, name="set.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return name


def test_a_zip_reads_as_the_folder_that_it_was_made_from(save, run):
    files = {"b.txt": LINE, "港.txt": "", "classes.txt": "ship", "README.txt": "Hello", "a.png": ""}
    files |= {"__MACOSX/._b.txt": "\0\5", ".DS_Store": "\0"}
    for path, text in files.items():
        save(f"labels/{path}", text)
    expected = run("convert", "labels").stdout
    assert expected.count("\n") == 2
    for prefix in "", "set/labels/", "set\\labels\\":
        zipped({prefix + path: text for path, text in files.items()})
        assert run("convert", "set.zip").stdout == expected
    assert run("convert", "-", stdin=Path("set.zip").read_bytes()).stdout == expected


def test_one_folder_of_several_must_be_named():
    zipped({"train/a.txt": LINE, "val/a.txt": LINE * 2, "val/b.txt": "\n\n1 2"})
    with pytest.raises(obbtool.ObbError, match=r"splits 'train', 'val'.*set.zip/val"):
        obbtool.read("set.zip")
    assert len(obbtool.read("set.zip/train")) == 1
    with pytest.raises(obbtool.ObbError, match=r"val.b\.txt, line 3"):
        obbtool.read("set.zip/val")


def test_a_zip_that_expands_too_far_is_refused_unread(monkeypatch):
    zipped({"a.txt": "\n" * (10**8 + 1)})
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(obbtool.ObbError, match="more than 100 times"):
        obbtool.read("set.zip")


def test_a_damaged_zip_never_reads_as_other_boxes(save):
    whole = Path(zipped({"a.txt": LINE})).read_bytes()
    for place in range(len(whole)):
        try:
            table = obbtool.read(save("b.zip", whole[:place] + b"\xff" + whole[place + 1 :]))
        except obbtool.ObbError:
            continue
        assert table.boxes.tolist() == [[0, 0, 9, 0, 9, 9, 0, 9]]
