"""What the fuzzer has found, each as a small file."""

import zipfile
from pathlib import Path

import obbtool


def test_a_zips_nameless_entry_is_passed_over():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("Xjunk", "")
        archive.writestr("Task1_ship.txt", "P1 0.5 0 0 4 0 4 2 0 2\n")
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"Xjunk", b"\0junk"))
    assert len(obbtool.read("a.zip")) == 1
