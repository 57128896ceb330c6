"""The guides and the examples in the reference run as written, and print what their pages show.

A `text` block is the output of the `sh` block before it, with standard error mixed in. In it,
`...` stands for anything, and the width of white space does not matter.
"""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
from PIL import Image

from obbtool.cli import cli

ROOT = Path(__file__).parent.parent
BASH = shutil.which("bash")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"(?<![A-Za-z\d.:])\d+(?:\.\d+)?")
FLAG = re.compile(r"^  (?:-\w, )?(--[\w-]+)", re.MULTILINE)
NOT_A_FIGURE = re.compile(r"\]\([^)]*\)|\b3D\b|\bmmrotate 1\.x")
LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

pytestmark = pytest.mark.skipif(BASH is None, reason="needs bash")


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def run_shell(script):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [BASH, "-euo", "pipefail", "-c", script],
        env={**os.environ, "PATH": path, "PYTHONUTF8": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=120,
    )
    assert result.returncode == 0, f"{script}\n{result.stdout}"
    return result.stdout


def run_python(session, names):
    examples = doctest.DocTestParser().get_doctest(session, names, "the manual", None, 0)
    outcome = doctest.DocTestRunner().run(examples, clear_globs=False)
    assert outcome.attempted
    assert not outcome.failed
    names.update(examples.globs)


def run_blocks(text):
    """Run a page's blocks in order and check the output shown. Return all input and output."""
    blocks = BLOCK.findall(text)
    assert blocks, "there is nothing to run"
    names, transcript, output = {}, "", None
    for language, content in blocks:
        if language == "sh":
            output = run_shell(content)
            transcript += content + output
        elif language == "pycon":
            run_python(content, names)
            transcript += content
        else:
            assert language == "text", f"no test runs a block of {language!r}"
            assert output is not None, "output is shown before any command"
            # The padding lets a leading or trailing `...` stand for nothing too.
            shown, printed = (f"<{part.strip()}>" for part in (content, output))
            shown = re.sub(r"\s*\.\.\.\s*", "...", shown)
            assert doctest.OutputChecker().check_output(shown, printed, LENIENT), output
    return transcript


def follow_guide(text):
    """Run a guide's blocks, and check that every figure in its prose comes from them."""
    transcript = run_blocks(text)
    quoted = set(NUMBER.findall(NOT_A_FIGURE.sub("", BLOCK.sub("", text))))
    assert quoted <= set(NUMBER.findall(transcript)), "the prose has a figure that no run gave"


@pytest.fixture(autouse=True)
def _samples_and_configs(tmp_path):
    for folder in ("samples", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)


def test_the_dota_guide():
    follow_guide(read_page("dota.md"))
    assert "0.9192" in Path("report.html").read_text("utf-8")


def test_the_maps_guide():
    follow_guide(read_page("maps.md"))


def test_the_ultralytics_guide(run, save, rng):
    for folder in ("images/val", "labels", "runs/obb/val"):
        Path(folder).mkdir(parents=True)
    for labels in Path("samples/labelTxt").iterdir():
        Image.new("L", (1848, 1848)).save(f"images/val/{labels.stem}.png")
    names = Path("configs/dota-v1.0-ultralytics.txt").read_text().split()
    save("data.yaml", f"val: images/val\nnames: {names}\n")
    as_yolo = "--to", "yolo", "--images", "images/val", "--classes", "data.yaml"
    run("convert", "samples/labelTxt", *as_yolo, "-o", "labels/val/")
    merged = run("merge", "samples/tiles").stdout
    run("convert", "-", *as_yolo, "-o", "runs/obb/val/labels/", stdin=merged)
    np.save("output0.npy", rng.uniform(0, 1, (1, 20, 50)) * np.c_[[900] * 4 + [1] * 16])
    follow_guide(read_page("ultralytics.md"))
    assert Path("exported.jsonl").read_text()


def test_the_scene_text_guide(run, save):
    first, second = "10,10,90,10,90,30,10,30", "10,50,90,50,90,70,10,70"
    save("gt/gt_img_1.txt", f"{first},EXIT\n{second},OPEN\n")
    save("results/res_img_1.txt", f"{first},EXIT\n{second},OVEN\n")
    shutil.make_archive("gt", "zip", "gt")
    shutil.make_archive("submission", "zip", "results")
    run("convert", "results", "-o", "detections.jsonl")
    Path("images").mkdir()
    Image.new("RGB", (100, 80)).save("images/img_1.jpg")
    follow_guide(read_page("text.md"))
    assert "OPEN" in Path("words/crops.jsonl").read_text()


def test_the_lidar_guide(save):
    car = "Car 0 0 0.1 100 100 200 180 1.5 1.6 4 2 1.7 20 0.2"
    save("label_2/000001.txt", f"{car}\n")
    save("results/000001.txt", f"{car} 0.9\n")
    save("ImageSets/val.txt", "000001\n")
    box = "10,2,0.8,4,1.8,1.6,0.1"
    save("truth.csv", f"frame,class,x,y,z,l,w,h,yaw\n1,Car,{box}\n")
    save("detections.csv", f"frame,class,score,x,y,z,l,w,h,yaw\n1,Car,0.9,{box}\n")
    follow_guide(read_page("lidar.md"))


@pytest.mark.parametrize(
    "page",
    [
        "anchors.md",
        "checking.md",
        "commands.md",
        "datasets.md",
        "decoding.md",
        "diagnosis.md",
        "drawing.md",
        "evaluation.md",
        "experiments.md",
        "nms.md",
        "reports.md",
    ],
)
def test_the_examples_in_the_reference(page):
    run_blocks(read_page(page))


def test_the_flags_page_shows_the_full_help_of_every_command(run):
    markdown = runpy.run_path(str(ROOT / "docs/flags_hook.py"))["describe_commands"]()
    sections = dict(re.findall(r"## (\w+)\n\n````text\n(.*?)\n````", markdown, re.DOTALL))
    assert list(sections) == cli.list_commands(click.Context(cli))
    for name, shown in sections.items():
        assert shown.startswith(f"Usage: obbtool {name} ")
        assert set(FLAG.findall(shown)) == set(FLAG.findall(run(name, "--help").stdout))


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse | true\n```",
        "```sh\necho mAP 0.5\n```\n```text\n...\nmAP 0.6\n```",
        "```sh\necho mAP 0.5\n```\nThe mAP is 0.6.",
        "```pycon\n>>> 1 + 1\n3\n```",
        "```bash\ntrue\n```",
    ],
    ids=["failing-pipe", "stale-output", "stale-figure", "stale-python", "block-not-run"],
)
def test_a_wrong_page_is_caught(text):
    with pytest.raises(AssertionError):
        follow_guide(text)
