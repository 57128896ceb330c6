"""The guides and the examples in the reference run as written, and print what their pages show.

A `text` block is the output of the `sh` block before it, with standard error mixed in. In it,
`...` stands for anything, and the width of white space does not matter. A `python` block needs
another tool, so a test supplies a function that writes the files which that tool would write, or
that runs the block against a mock of the tool.
"""

import doctest
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import click
import numpy as np
import pytest
from PIL import Image

import obbtool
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


def run_blocks(text, stand_ins=()):
    """Run a page's blocks in order and check the output shown. Return all input and output."""
    blocks = BLOCK.findall(text)
    assert blocks, "there is nothing to run"
    names, transcript, output, stand_ins = {}, "", None, list(stand_ins)
    for language, content in blocks:
        if language == "sh":
            output = run_shell(content)
            transcript += content + output
        elif language == "pycon":
            run_python(content, names)
            transcript += content
        elif language == "python" and stand_ins:
            compile(content, "the manual", "exec")
            stand_ins.pop(0)()
            transcript += content
        else:
            assert language == "text", f"no test runs a block of {language!r}"
            assert output is not None, "output is shown before any command"
            # The padding lets a leading or trailing `...` stand for nothing too.
            shown, printed = (f"<{part.strip()}>" for part in (content, output))
            shown = re.sub(r"\s*\.\.\.\s*", "...", shown)
            assert doctest.OutputChecker().check_output(shown, printed, LENIENT), output
    return transcript


def run_with_mocks(page, word, modules):
    """Run the `python` block that has this word, with these modules. Return what it defines."""
    [code] = (c for kind, c in BLOCK.findall(read_page(page)) if kind == "python" and word in c)
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        exec(code, names := {})
    return SimpleNamespace(**names)


def follow_guide(text, stand_ins=()):
    """Run a guide's blocks, and check that every figure in its prose comes from them."""
    transcript = run_blocks(text, stand_ins)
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


def test_the_ultralytics_guide(save):
    """The samples' detections stand in for those of a trained model."""
    found = obbtool.read("samples/tiles")
    names = sorted(found.labels.used())
    tiles = np.array([name.replace("__1__", "__1024__") for name in found.images])
    labels, rboxes = (
        np.searchsorted(names, found.labels.tolist()),
        obbtool.convert(found.boxes, "rbox"),
    )
    as_rboxes = obbtool.Detections.from_arrays(
        rboxes, scores=found.scores, labels=labels, images=tiles
    )
    confident = as_rboxes[found.scores > 0.25]
    predicted = obbtool.suppress(confident, 0.7, mode="probiou", method="fast")

    def save_txt(folder, images):
        for image in Path(images).iterdir():
            rows = predicted[predicted.images == image.stem]
            quads = obbtool.convert(rows.boxes, "quad") / 1024
            lines = zip(rows.labels, np.column_stack([quads, rows.scores]).tolist(), strict=True)
            text = "".join(" ".join(map(str, [label, *row])) + "\n" for label, row in lines)
            save(f"runs/obb/{folder}/labels/{image.stem}.txt", text)

    def predict():
        save_txt("predict", "survey/images")
        Path("heads").mkdir()
        for tile in set(tiles):
            rows, head = np.flatnonzero(tiles == tile), np.zeros((21504, 4 + len(names) + 1))
            head[: len(rows), [0, 1, 2, 3, -1]] = rboxes[rows]
            head[range(len(rows)), 4 + labels[rows]] = found.scores[rows]
            np.save(f"heads/{tile}.npy", head.T[None].astype("float32"))

    def run_sahi():
        merged = obbtool.merge(found, seams="ignore")
        columns = merged.images, merged.labels, merged.scores.tolist(), merged.boxes.tolist()
        results = [
            {
                "image_id": image,
                "bbox": [*np.min(points := np.reshape(quad, (4, 2)), 0), *np.ptp(points, 0)],
                "score": score,
                "category_id": names.index(label),
                "category_name": label,
                "segmentation": [list(map(int, quad))],
                "iscrowd": 0,
            }
            for image, label, score, quad in zip(*columns, strict=True)
        ]
        save("sahi.json", json.dumps(results))

    # test_ultralytics_recipe.py also runs the validator, in the real Ultralytics.
    def validate():
        class Base:
            init_metrics = _process_batch = gather_stats = get_stats = lambda *_: {}
            scale_preds = staticmethod(lambda preds, batch: preds)

        torch = MagicMock(**{"distributed.is_initialized.return_value": False})
        modules = {"torch": torch, "torch.distributed": torch.distributed}
        modules["ultralytics"] = MagicMock()
        modules["ultralytics.models.yolo.obb"] = MagicMock(OBBValidator=Base, OBBTrainer=Base)
        validator = run_with_mocks("ultralytics.md", "ExactValidator", modules).ExactValidator()
        validator.names, validator.metrics = {0: "ship"}, SimpleNamespace()
        corners = [[0, 0], [0.5, 0], [0.5, 0.2], [0, 0.2]]
        label = {"im_file": "a.png", "segments": [corners], "cls": np.zeros((1, 1))}
        validator.dataloader = MagicMock(**{"dataset.labels": [label]})
        validator.init_metrics(None)
        # An IoU of 0.72 passes five of the ten thresholds.
        preds = {"bboxes": [[50, 10, 72, 20, 0]], "cls": [0.0], "conf": [0.9]}
        validator._process_batch(preds, {"im_file": "a.png", "ori_shape": (100, 200)})
        validator.gather_stats()
        assert list(validator.get_stats().values()) == pytest.approx([1, 0.5, 0.5])

    steps = lambda: save_txt("val", "set/images/val"), validate, predict, run_sahi
    follow_guide(read_page("ultralytics.md"), steps)
    assert len(obbtool.read("exported.jsonl")) == len(predicted)
    assert len(obbtool.read("found.gpkg")) == len(obbtool.read("merged.jsonl")) > 200
    assert "car-park" in Path("val.txt").read_text()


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
    objects = "10 2 0.8 4 1.8 1.6 0.1 Vehicle", "20 5 0.8 0.8 0.6 1.7 0 Pedestrian"
    save("labels/000001.txt", "".join(f"{line}\n" for line in objects))
    save("predictions/000001.txt", "".join(f"{line} 0.9\n" for line in objects))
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
        "nms.md",
        "reports.md",
    ],
)
def test_the_examples_in_the_reference(page):
    run_blocks(read_page(page))


def test_the_examples_of_experiments():
    def log():
        mlflow, tensorboard = MagicMock(), MagicMock()
        modules = {"mlflow": mlflow, "torch.utils.tensorboard": tensorboard}
        figures = run_with_mocks("experiments.md", "mlflow", modules).figures
        [logged] = mlflow.log_metrics.call_args.args
        assert logged["mAP50"] == pytest.approx(0.9192, abs=5e-5)
        writer = tensorboard.SummaryWriter().__enter__()
        assert dict(call.args for call in writer.add_scalar.call_args_list) == logged

        labels, boxes = ["C++", "C##", "../a:b", "unlabelled"], [[0, 0, 4, 2]] * 4
        found = obbtool.Detections.from_arrays(boxes, labels=labels, scores=[1] * 4)
        truth = obbtool.Detections.from_arrays(boxes[:3], labels=labels[:3])
        with pytest.warns(obbtool.ObbWarning, match="unlabelled"):
            odd = figures(obbtool.evaluate(truth, found))
        assert list(odd.values()) == pytest.approx([1] * 5)
        assert all(re.fullmatch(r"(AP/)?\w+", name) for name in odd)

    run_blocks(read_page("experiments.md"), [log])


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
        "```python\npass\n```",
    ],
    ids=[
        "failing-pipe",
        "stale-output",
        "stale-figure",
        "stale-python",
        "block-not-run",
        "no-stand-in",
    ],
)
def test_a_wrong_page_is_caught(text):
    with pytest.raises(AssertionError):
        follow_guide(text)
