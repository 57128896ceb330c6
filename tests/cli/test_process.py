"""What shows only when the command is a process of its own."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from obbtool import progress
from obbtool.cli import console

import scenes

OBBTOOL = [sys.executable, "-m", "obbtool"]


def test_a_closed_pipe_is_quiet(save):
    save("many.jsonl", scenes.jsonl({"score": 1, "hbox": [0, 0, 1, 1]}) * 50_000)
    command = [*OBBTOOL, "nms", "many.jsonl", "--iou", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b'{"score"')
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_message():
    with Path("/dev/full").open("wb") as full:
        command = [*OBBTOOL, "merge", scenes.SAMPLES / "tiles"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "Error: standard output: No space left on device.\n",
    )


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("obbtool me", ["plain,merge"]),
        ("obbtool eval --unl", ["plain,--unlabelled"]),
        ("obbtool eval --ap a", ["plain,area"]),
        ("obbtool nms --backend c", ["plain,cpu", "plain,cuda"]),
        ("obbtool nms sam", ["file,sam"]),
    ],
)
def test_completion(words, offered):
    asked = {"_OBBTOOL_COMPLETE": "bash_complete", "COMP_WORDS": words}
    asked["COMP_CWORD"] = str(words.count(" "))
    assert subprocess.check_output(OBBTOOL, env=os.environ | asked, text=True).split() == offered


def test_nms_imports_only_what_it_uses():
    command = [sys.executable, "-X", "importtime", "-m", "obbtool", "nms", "-"]
    imports = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    assert "obbtool.ops.nms" in imports
    assert not any(f" {name}" in imports for name in ("rich", "torch", "obbtool.evaluation"))


def test_long_work_shows_progress_on_a_terminal(monkeypatch, capsys):
    drawn = threading.Event()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "_PATIENCE", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(
        sys.stderr, "write", lambda text: "[b]a" in text and "50%" in text and drawn.set()
    )
    with console.reporting(quiet=False), progress.stage("Reading [b]a", total=10) as stage:
        stage.done = 5
        assert drawn.wait(timeout=60)
