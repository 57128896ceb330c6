"""What `--help` shows, and what one command takes from another's section of a config."""

import json
import re

import pytest

import obbtool
from obbtool.cli import cli

import scenes

COMMANDS = cli.list_commands(None)


def headings(text):
    return re.findall(r"^(\w.*):$", text, re.MULTILINE)


def test_commands_are_grouped_and_each_is_summed_up_whole(run):
    text = run("--help").stdout
    assert headings(text)[1:3] == ["Evaluate", "Post-process detections"]
    assert re.findall(r"^  ([a-z]+)  .*[a-zA-Z]\.$", text, re.MULTILINE) == COMMANDS


def test_evals_commonest_options_come_first(run):
    text = run("eval", "--help").stdout
    assert headings(text)[:3] == ["Scoring", "Output", "Choosing what to score"]
    assert re.findall(r"^  (--[\w-]+)", text.partition("Scoring:")[2], re.MULTILINE)[:2] == [
        "--protocol",
        "--iou",
    ]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_option_once_in_short_groups(name, run):
    text = run(name, "--help").stdout
    text = text[text.index(f"\n{headings(text)[0]}:") :]
    options = [p for p in cli.get_command(None, name).params if p.param_type_name == "option"]
    for option in options:
        assert option.help
        assert len(re.findall(rf"^  (?:\S+, )?{option.opts[-1]}(?![\w-])", text, re.MULTILINE)) == 1
    assert max(len(re.findall(r"^  -", group, re.MULTILINE)) for group in text.split("\n\n")) <= 12


@pytest.mark.parametrize("name", COMMANDS)
def test_brief_help_fits_one_screen(name, run):
    text = run(name, "-h").stdout
    assert 3 <= len(re.findall(r"^  -", text, re.MULTILINE)) <= 12
    assert len(text.splitlines()) <= 36
    assert "--help" in text


@pytest.mark.parametrize("name", COMMANDS)
def test_help_speaks_of_flags_and_not_of_python(name, run):
    assert not re.findall(r"`\w+`|\b(?:True|False|None)\b|\w_\w+=", run(name, "--help").stdout)


def test_anchors_offers_only_formats_that_need_no_image_or_map(run):
    offered = next(p for p in cli.get_command(None, "anchors").params if "--to" in p.opts)
    assert {"kitti", "shapefile"}.isdisjoint(offered.type.choices)
    for format in set(offered.type.choices) - {"parquet"}:
        pyramid = "--image-size", 8, "--strides", 8, "--scales", 1
        run("anchors", *pyramid, "--to", format, "-o", f"anchors.{format}")
        assert obbtool.read(f"anchors.{format}").boxes.tolist() == [[-4, -4, 4, 4]]


@pytest.mark.parametrize("command", ["compare", "tune"])
def test_compare_and_tune_inherit_the_rules_of_eval_but_not_its_output(command, run, save):
    obbtool.write(obbtool.merge(scenes.SAMPLES / "tiles"), "a.jsonl")
    inputs = [
        scenes.SAMPLES / "labelTxt",
        "a.jsonl",
        *(["a.jsonl"] if command == "compare" else []),
    ]

    def protocol(config, *flags):
        done = run(command, *inputs, "--json", "--config", save("set/c.yaml", config), *flags)
        document = json.loads(done.stdout)
        return [document["protocol"][key] for key in ("name", "iou", "ap")]

    shared = "eval: {protocol: mmrotate, iou: 0.7, output: set/report.html, fail-under: 1}\n"
    assert protocol(shared) == ["mmrotate", [0.7], "11point"]
    assert protocol(f"{shared}{command}: {{iou: 0.6, ap: area}}") == ["mmrotate", [0.6], "area"]
    assert protocol(shared, "--protocol", "dota") == ["dota", [0.7], "11point"]
    assert protocol("eval: {protocol: all}") == ["dota", [0.5], "11point"]


def test_listing_the_backends_says_nothing_of_using_one(run):
    assert run("backends", "cpu", "mlu-stub").stderr == ""


def test_merge_says_how_to_get_yolo_labels(run):
    tiles = scenes.SAMPLES / "tiles"
    said = run("merge", tiles, "--to", "yolo", "--image-size", 1848, "-o", "y/", status=2).stderr
    assert "obbtool convert - --to yolo" in said
    run(
        "convert",
        "-",
        "--to",
        "yolo",
        "--image-size",
        1848,
        "--classes",
        "harbor,large-vehicle,plane,ship,small-vehicle,storage-tank",
        "-o",
        "y/",
        stdin=run("merge", tiles).stdout,
    )
    assert len(obbtool.read("y")) == len(obbtool.merge(tiles))
