import json
import shlex
from pathlib import Path

import click
import numpy as np
import pytest
import yaml

from obbtool.cli import cli

import scenes

NEAR = scenes.jsonl(
    {"label": 0, "score": 0.9, "hbox": [0, 0, 10, 10]},
    {"label": 1, "score": 0.8, "hbox": [0, 0, 10, 8]},
)
COMMANDS = {name: cli.get_command(None, name) for name in cli.list_commands(None)}


def kept(run, *options):
    return scenes.records(run("nms", "-", "--config", "c.yaml", *options, stdin=NEAR))


def test_flags_win(run, save):
    save("c.yaml", "nms:\n  class-agnostic: true\n  iou: 0.7\n  quiet: yes\neval:\n  iou: [0.5]\n")
    assert len(kept(run)) == 1
    assert len(kept(run, "--iou", 0.9)) == len(kept(run, "--no-class-agnostic")) == 2
    assert run("nms", "-", "--config", "c.yaml").stderr == ""
    assert "Kept" in run("nms", "-", "--no-quiet", "--config", "c.yaml").stderr


def test_the_environment_stands_between_flag_and_config(run, save, monkeypatch):
    save("c.yaml", "nms: {backend: in-config}")
    assert "'in-config'" in run("nms", "-", "--config", "c.yaml", status=1).stderr
    monkeypatch.setenv("OBBTOOL_BACKEND", "in-environment")
    assert "'in-environment'" in run("nms", "-", "--config", "c.yaml", status=1).stderr
    assert len(kept(run, "--backend", "cpu")) == 2


def test_a_flag_displaces_the_configs_alternative_to_it(run, save):
    save("c.yaml", "iou: {pairs: true, min-iou: 0.9}")
    save("a.jsonl", NEAR)
    assert json.loads(
        run("iou", "a.jsonl", "a.jsonl", "--config", "c.yaml", "--aligned").stdout
    ) == [1, 1]
    matched = run("iou", "a.jsonl", "a.jsonl", "--config", "c.yaml", "--match")
    assert len(scenes.records(matched)) == 2
    retinanet = "anchors", "--config", scenes.CONFIGS / "rotated-retinanet.yaml"
    assert len(scenes.records(run(*retinanet, "--image-size", 8, "--scales", 1))) == 5 * 3
    save("base.json", "[[0, 0, 4, 2]]")
    grid = "--base", "base.json", "--feat-size", "1x1", "--spatial-scale", 1
    assert scenes.records(run(*retinanet, *grid)) == [{"rbox": [2, 1, 4, 2, 0]}]


@pytest.mark.parametrize(
    "text",
    [
        "nms:\n  score-threshold: 85e-2",
        "\ufeff---\r\nnms:\r\n    score_threshold: '0.85'  # Why.\r\n    keep-top-k:\r\n",
        '{"nms": {"--score-threshold": 0.85, "from": "jsonl"}}',
        "merge: &both {score-threshold: 0.85, iou: 0}\nnms: {<<: *both, iou: 1}",
    ],
)
def test_configs_as_people_type_them(text, run, save):
    save("c.yaml", text)
    assert len(kept(run)) == 1


@pytest.mark.parametrize("text", ["", "# Nothing.", "nms:", "eval: {ap: area}"])
def test_a_config_that_sets_nothing_says_so(text, run, save):
    save("c.yaml", text)
    assert "has no options for the command nms" in run("nms", "-", "--config", "c.yaml").stderr


def test_classes_are_a_list_or_a_file_beside_the_config(run, save):
    save("c.yaml", "nms: {classes: [no, 'a, b']}")
    assert [row["label"] for row in kept(run)] == ["no", "a, b"]
    save("far/names.txt", "ship\nplane\n")
    save("far/c.yaml", "nms: {classes: names.txt, background-label: 0, output: kept.json}")
    run("nms", "-", "--config", "far/c.yaml", stdin=NEAR)
    assert [row["label"] for row in json.loads(Path("kept.json").read_text())] == ["plane"]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        (
            "nms:\n  keep-topk: 5",
            2,
            "line 2: nms has no option 'keep-topk'. Did you mean 'keep-top-k'?",
        ),
        ("nms: {nms_threshold: 0.3}", 2, "Did you mean 'iou'?"),
        ("nms: {no-padded: true}", 2, "Write 'padded: false'"),
        ("nsm: {iou: 0.5}", 2, "'nsm' is not a command. Did you mean 'nms'?"),
        ("nms: {config: other.yaml}", 2, "no option 'config'"),
        ("nms:\n\n  iou: 50", 2, "c.yaml, line 3: --iou is 50, but"),
        ("nms: {iou: [0.1, 0.2]}", 2, "one value, not a list"),
        ("nms: {iou: {a: 1}}", 2, "give one value"),
        ("nms: {class-agnostic: maybe}", 2, "not a valid boolean"),
        ("iou: 0.5", 1, "line 1: expected keys with values"),
        ("nms:\n  iou: 0.1\n  iou: 0.2", 1, "line 3: 'iou' is given twice"),
        ("nms:\n\tiou: 0.1", 1, "not tabs"),
        ("nms: {iou: 0.1}".encode("utf-16"), 1, "neither UTF-8"),
        ("[" * 5000, 1, "nested too deeply"),
        ("nms: &a {<<: *a}", 1, "nested too deeply"),
        ("#" * 2**21, 1, "too long"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_configs(text, status, message, run, save):
    save("c.yaml", text)
    assert message in run("nms", "-", "--config", "c.yaml", status=status).stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_the_shared_options_and_a_negation_for_each_switch(name):
    options = [param for param in COMMANDS[name].params if isinstance(param, click.Option)]
    shared = {"--config", "--precision", *["--decimals"] * (name not in ("backends", "draw"))}
    assert shared <= {flag for o in options for flag in o.opts}
    assert all(
        option.secondary_opts for option in options if option.is_flag and option.expose_value
    )


@pytest.mark.parametrize("path", sorted(scenes.CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_each_shipped_config_runs_the_pipeline_in_its_heading(path, rng, run):
    def logits(*shape):
        return rng.normal(-8, 2, shape).astype(np.float32)

    np.savez("head.npz", deltas=np.zeros((196_416, 5), np.float32), scores=logits(196_416, 15))
    np.savez("rpn.npz", deltas=np.zeros((268_569, 4), np.float32), scores=logits(268_569))
    np.save("output0.npy", rng.uniform(0, 1, (1, 20, 50)) * np.c_[[900] * 4 + [1] * 16])
    np.save("boxes.npy", scenes.boxes(rng, 30, "hbox")[None])
    np.save("scores.npy", rng.random((1, 4, 30)))
    folders = {f"{name}/": scenes.SAMPLES / name for name in ("tiles", "labelTxt")}
    heading = " ".join(line[1:] for line in path.read_text().splitlines() if line.startswith("#  "))
    output, used = "", set()
    for stage in heading.split("|"):
        _, *words = shlex.split(stage)
        output = run(
            *[path if w == f"configs/{path.name}" else folders.get(w, w) for w in words],
            stdin=output,
        ).stdout
        assert output
        used.add(words[0])
    for name in yaml.safe_load(path.read_text()).keys() - used:
        assert run(name, "--config", path, "--coverage", folders["labelTxt/"]).stdout


def test_the_class_lists():
    names = {path.stem: path.read_text().split() for path in scenes.CONFIGS.glob("*.txt")}
    assert [len(set(names[f"dota-v{version}"])) for version in ("1.0", "1.5", "2.0")] == [
        15,
        16,
        18,
    ]
    assert names["dota-v1.5"][:15] == names["dota-v1.0"] == names["dota-v2.0"][:15]
    assert sorted(names["dota-v1.0-ultralytics"]) == sorted(names["dota-v1.0"])
