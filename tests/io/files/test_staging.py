"""A folder is all old or all new, whatever happens while its files move in."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import obbtool
from obbtool.io.files import signals, staging
from obbtool.io.files.sink import staged_folder, write_folder

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")
NAMES = "a.txt", "b.txt", "c.txt", "d.txt"
OLD = {"a.txt": "old", "c.txt": "old", "d.txt": "old"}
NEW = dict.fromkeys(NAMES, "new")


@pytest.fixture(autouse=True)
def _old_folder(save):
    for name, text in OLD.items():
        save(f"out/{name}", text)


def write(text="new", folder="out"):
    write_folder(folder, {name: [text.encode()] for name in NAMES})


def contents(folder="out"):
    return {path.name: path.is_file() and path.read_text() for path in Path(folder).iterdir()}


def before_each_move(monkeypatch, action):
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda old, new: (action(old), replace(old, new)))


def fail(*_, **__):
    raise OSError(5, "Input/output error")


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("failing", NAMES)
def test_a_move_that_fails_half_way_is_undone(failing, has_links, monkeypatch):
    def action(path):
        if path.name == failing and path.read_text() == "new":
            fail()

    before_each_move(monkeypatch, action)
    if not has_links:
        monkeypatch.setattr(os, "link", fail)
    with pytest.raises(obbtool.ObbError, match="out: cannot write: Input/output error"):
        write()
    assert contents() == OLD


def test_old_files_that_cannot_be_put_back_are_kept_and_named(monkeypatch):
    before_each_move(
        monkeypatch, lambda p: (p.name == "c.txt" or p.read_text() == "old") and fail()
    )
    with pytest.raises(obbtool.ObbError, match="1 file could not be restored") as caught:
        write()
    (backup,) = Path("out").glob(".*")
    assert backup.name in str(caught.value)
    assert (backup / "a.txt").read_text() == "old"


SIGNALLED = """
import os, pathlib, signal, sys
replace = pathlib.Path.replace
def signalled(old, new):
    if old.name == "c.txt":
        os.kill(os.getpid(), number)
    return replace(old, new)
pathlib.Path.replace, number = signalled, getattr(signal, sys.argv[1])
signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
from obbtool.io.files.sink import write_folder
write_folder("out", {name: [b"new"] for name in sys.argv[2:]})
"""


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_takes_effect_once_all_files_have_moved(name):
    done = subprocess.run([sys.executable, "-c", SIGNALLED, name, *NAMES], capture_output=True)
    assert (done.returncode, contents()) == (-getattr(signal, name), NEW)


@pytest.mark.parametrize("in_thread", [False, True])
def test_handlers_are_left_as_they_were(in_thread):
    before = list(map(signal.getsignal, signals.STOPS))
    with ThreadPoolExecutor() as pool:
        pool.submit(write).result() if in_thread else write()
    assert (list(map(signal.getsignal, signals.STOPS)), contents()) == (before, NEW)


@posix_only
def test_a_handler_that_c_code_has_set_survives():
    program = """
import faulthandler, signal
from obbtool.io.files.sink import write_folder
faulthandler.register(signal.SIGUSR1)
write_folder("out", {"a.txt": []})
signal.raise_signal(signal.SIGUSR1)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "most recent call first" in done.stderr) == (0, True)


@posix_only
def test_a_second_run_waits_for_the_first(monkeypatch):
    is_waiting_or_done, second = threading.Event(), []
    monkeypatch.setattr(staging.time, "sleep", lambda _: is_waiting_or_done.set())

    def action(path):
        if path.name == "c.txt" and not second:
            second.append(pool.submit(write, "second"))
            second[0].add_done_callback(lambda _: is_waiting_or_done.set())
            is_waiting_or_done.wait()

    before_each_move(monkeypatch, action)
    with ThreadPoolExecutor() as pool:
        write("first")
        second[0].result()
    assert contents() == dict.fromkeys(NAMES, "second")


def test_a_folder_that_another_run_has_just_made_is_filled():
    with staged_folder("fresh", NAMES) as staged:
        for name in NAMES:
            (staged / name).write_text("new")
        write("other", "fresh")
    assert (contents("fresh"), sorted(os.listdir())) == (NEW, ["fresh", "out"])


@posix_only
def test_a_link_to_a_folder_that_is_not_there_yet_is_followed():
    Path("link").symlink_to("real")
    write(folder="link/")
    assert (contents("real"), Path("link").is_symlink()) == (NEW, True)
