"""What shows only when the command is a process of its own."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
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
    assert "obbtool.ops.suppression.table" in imports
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


ENDLESS = {
    "matrix": "obbtool.iou(stars, stars)",
    "aligned": "obbtool.iou(many, many[::-1], aligned=True)",
    "pairs": "obbtool.iou_pairs(stars, stars)",
    "nms": "obbtool.nms(stars, np.ones(len(stars)), 0.99)",
}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("call", ENDLESS.values(), ids=ENDLESS)
def test_a_signal_stops_a_kernel_that_would_run_long(call):
    program = f"""
import signal, numpy as np, obbtool, obbtool.backends.cpu as cpu
turns = np.exp(np.arange(1024) * 2j * np.pi / 1024)
stars = (np.random.default_rng(0).uniform(1, 2, (2000, 1024)) * turns).view(float)
many = np.tile(stars, (5, 1))
signal.signal(signal.SIGALRM, signal.default_int_handler)
# The alarm is set as the boxes are handed to the kernel.
cpu._packed = lambda boxes: signal.setitimer(signal.ITIMER_REAL, 0.3) and np.array(boxes)
{call}
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=120
    )
    assert done.stderr.endswith("KeyboardInterrupt\n")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_a_signal_stops_few_pairs_that_all_take_the_slow_path():
    program = """
import signal, numpy as np, obbtool.backends.cpu as cpu
slivers, out = np.tile([0, 0, 1e9, 1, 0.7], (2400, 1)), np.zeros((2400, 2400))
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    cpu._core.Engine("baseline", 1).matrix(slivers, slivers, cpu._core.Mode.iou, out)
except KeyboardInterrupt:
    print("finished" if out.all() else "stopped")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "stopped\n"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "a full disk"])
def test_a_stopped_matrix_leaves_the_old_file_and_nothing_else(stop, rng, save):
    import resource

    np.save("a.npy", scenes.boxes(rng, 9000, "quad"))
    most = 10**6 if stop == "a full disk" else resource.RLIM_INFINITY
    command = [*OBBTOOL, "iou", "a.npy", "a.npy", "-o", save("out.npy", "old")]

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=limited) as process:
        while stop != "a full disk" and process.poll() is None:
            if any(Path().glob(".obbtool-*/out.npy")):
                process.send_signal(getattr(signal, stop))
                break
        assert b"Traceback" not in process.stderr.read()
        assert process.wait() == {"SIGINT": 130, "SIGTERM": 143}.get(stop, 1)
    assert (sorted(os.listdir()), Path("out.npy").read_text()) == (["a.npy", "out.npy"], "old")
