import os
from pathlib import Path

import pytest

import obbtool
from obbtool.io.files.sink import write_file, write_folder

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def tree():
    return {path.as_posix(): path.is_file() and path.read_text() for path in Path().rglob("*")}


def failing():
    yield b"new"
    raise OSError(28, "No space left on device")


def test_a_failed_write_changes_nothing(save):
    save("out/a.txt", "old")
    before = tree()
    for write in (
        lambda: write_file("out/a.txt", failing()),
        lambda: write_folder("out", {"a.txt": [b"new"], "b.txt": failing()}),
        lambda: write_folder("fresh", {"a.txt": [b"new"], "b.txt": failing()}),
    ):
        with pytest.raises(obbtool.ObbError, match="No space left"):
            write()
        assert tree() == before


def test_other_files_in_a_folder_stay_and_are_mentioned(save):
    for name in ("a.txt", "stale.txt", "image.png"):
        save(f"out/{name}", "1 2 3 4")
    with pytest.warns(obbtool.ObbWarning, match=r"1 older file.*'stale.txt'"):
        write_folder("out", {"a.txt": [b"new"]})
    assert tree() == {
        "out": False,
        "out/a.txt": "new",
        "out/stale.txt": "1 2 3 4",
        "out/image.png": "1 2 3 4",
    }


@posix_only
def test_replacing_a_file_keeps_its_link_and_its_mode(save):
    Path(save("real.json", "old")).chmod(0o640)
    Path("link.json").symlink_to("real.json")
    write_file("link.json", [b"new"])
    assert Path("link.json").is_symlink()
    assert (Path("real.json").read_text(), Path("real.json").stat().st_mode & 0o777) == (
        "new",
        0o640,
    )


@posix_only
def test_pipes_are_read_and_written_in_place():
    source, sink = os.pipe()
    obbtool.write(obbtool.Detections.from_arrays([[0, 0, 1, 2]]), f"/dev/fd/{sink}")
    os.close(sink)
    assert obbtool.read(f"/dev/fd/{source}").boxes.tolist() == [[0, 0, 1, 2]]
    os.close(source)


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({}, "absent.json", "absent.json: No such file"),
        ({}, "", "path is empty"),
        ({"set/boxes/P1.txt": ""}, "set", "only 'boxes'"),
        ({"set/a.txt": "", "set/b.json": ""}, "set", "mixes '.json', '.txt' files.*`format`"),
        ({"set.zip": b"PK\x03\x04\xff"}, "set.zip", "damaged or truncated"),
        ({"photo.png": b"\x89PNG\r\n"}, "photo.png", "neither UTF-8 text nor a binary format"),
    ],
)
def test_a_wrong_path_is_explained(files, path, message, save):
    for name, content in files.items():
        save(name, content)
    with pytest.raises(obbtool.ObbError, match=message):
        obbtool.read(path)


def test_naming_the_format_picks_from_a_mixed_folder(save):
    save("set/notes.txt", "not boxes")
    save("set/b.json", "[[0, 0, 1, 1]]")
    assert len(obbtool.read("set", format="json")) == 1
