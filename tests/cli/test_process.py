"""What shows only when the command is a process of its own."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import click
import numpy as np
import pytest

from obbtool.cli import console
from obbtool.core import progress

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


def run_without(descriptor, command):
    return subprocess.run(
        [*OBBTOOL, *command.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: os.close(descriptor),
    )


@pytest.fixture
def box(save):
    save("a.jsonl", text := '{"score":1.0,"hbox":[0.0,0.0,1.0,1.0]}\n')
    return text


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX descriptors")
@pytest.mark.parametrize(
    "command",
    ["nms a.jsonl", "nms a.jsonl -o /dev/stdout", "iou a.jsonl a.jsonl", "check a.jsonl", "--help"],
)
def test_output_that_has_nowhere_to_go_is_a_failure(command, box):
    done = run_without(1, command)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith(("Error: standard output", "Error: /dev/stdout is closed"))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX descriptors")
def test_a_closed_stream_that_carries_no_data_does_no_harm(box):
    assert run_without(1, "nms a.jsonl -o b.jsonl").returncode == 0
    assert Path("b.jsonl").read_text() == box
    for command, outcome in ("nms a.jsonl", (0, box)), ("nms absent.jsonl", (1, "")):
        done = run_without(2, command)
        assert (done.returncode, done.stdout) == outcome


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX descriptors")
def test_a_link_to_standard_output_is_standard_output(box, save):
    Path("link").symlink_to("/dev/stdout")
    with Path(save("log", "before\n")).open("ab") as log:
        subprocess.run([*OBBTOOL, "nms", "a.jsonl", "-o", "link"], stdout=log, check=True)
    assert Path("log").read_text() == f"before\n{box}"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX descriptors")
def test_the_file_behind_standard_input_is_an_input(box, save):
    with Path("a.jsonl").open() as given:
        command = [*OBBTOOL, "iou", "-", save("b.jsonl", box), "--pairs", "-o", "a.jsonl"]
        done = subprocess.run(command, stdin=given, capture_output=True, text=True)
    assert ("is also an input" in done.stderr, Path("a.jsonl").read_text()) == (True, box)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_signal_during_the_exit_is_no_traceback(box):
    program = """
import atexit, signal
from obbtool.__main__ import main
atexit.register(signal.raise_signal, signal.SIGTERM)
main()
"""
    command = [sys.executable, "-c", program, "nms", "-q", "a.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGTERM, box, "")


@pytest.mark.parametrize(("path", "status"), [("a.jsonl", 0), ("missing.jsonl", 1)])
def test_the_exit_waits_for_threads_and_runs_each_handler_once(box, path, status):
    program = """
import atexit, threading
from obbtool.__main__ import main
atexit.register(print, "handler", end="")
threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
main()
"""
    command = [sys.executable, "-c", program, "nms", "-q", path, "-o", "b.jsonl"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=buffered)
    assert (done.returncode, done.stdout) == (status, "thread\nhandler")


def test_python_can_fill_and_free_its_arenas_and_import_typing_extensions_after_the_start():
    pytest.importorskip("typing_extensions")
    program = """
from obbtool.__main__ import main
try:
    main()
finally:
    import typing_extensions
    print([sum([float(number) for number in range(2_000_000)]) for _ in range(2)])
"""
    printed = subprocess.check_output([sys.executable, "-c", program, "--version"], text=True)
    assert printed.splitlines()[1] == str([2_000_000 * 1_999_999 / 2] * 2)


def test_threads_can_grow_and_shrink_their_stacks_after_the_start():
    program = """
from concurrent.futures import ThreadPoolExecutor
from obbtool.__main__ import main
def total(number):
    return number and number + total(number - 1)
try:
    main()
finally:
    print(list(ThreadPoolExecutor(4).map(total, range(900))))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, "--version"], text=True)
    assert printed.splitlines()[1] == str([n * (n + 1) // 2 for n in range(900)])


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX descriptors")
def test_a_closed_standard_input_is_one_message():
    done = run_without(0, "nms -")
    assert (done.returncode, done.stderr.partition(".")[0]) == (
        1,
        "Error: standard input is closed",
    )


def test_a_system_error_without_a_place_does_not_blame_standard_output():
    with pytest.raises(click.ClickException, match=r"^TimeoutError\.$"), console.reporting(True):
        raise TimeoutError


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
    assert "obbtool.workflows.suppress" in imports
    assert not any(f" {name}" in imports for name in ("rich", "torch", "obbtool.evaluation"))


def test_long_work_shows_progress_on_a_terminal(monkeypatch, capsys):
    drawn = threading.Event()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "_SECONDS_BEFORE_BAR", 0)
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
cpu.as_contiguous = lambda boxes: signal.setitimer(signal.ITIMER_REAL, 0.3) and np.array(boxes)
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
    cpu._core.Engine("baseline", 1).matrix(slivers, slivers, cpu._core.Mode.iou, True, out)
except KeyboardInterrupt:
    print("finished" if out.all() else "stopped")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "stopped\n"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "a full disk"])
def test_a_stopped_matrix_leaves_the_old_file_and_nothing_else(stop, rng, save):
    import resource

    np.save("a.npy", scenes.boxes(rng, 9000, "quad"))
    most = 10**6 if stop == "a full disk" else resource.RLIM_INFINITY
    command = [*OBBTOOL, "iou", "a.npy", "a.npy", "-o", save("out.npy", "old")]

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        for number in signal.SIGINT, signal.SIGHUP, signal.SIGQUIT:
            signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=limited) as process:
        while stop != "a full disk" and process.poll() is None:
            if any(Path().glob(".obbtool-*/out.npy")):
                process.send_signal(getattr(signal, stop))
                break
        assert b"Traceback" not in process.stderr.read()
        assert process.wait() == (1 if stop == "a full disk" else 128 + getattr(signal, stop))
    assert (sorted(os.listdir()), Path("out.npy").read_text()) == (["a.npy", "out.npy"], "old")


def test_a_terminal_shows_an_announcement_at_once_and_once_only(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with console.reporting(quiet=False), progress.stage("Working"):
        for _ in range(2):
            progress.announce("compiling")
        assert capsys.readouterr().err.count("compiling") == 1
    assert "compiling" not in capsys.readouterr().err
