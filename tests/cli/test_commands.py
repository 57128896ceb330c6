import json
from pathlib import Path

import numpy as np
import pytest

from obbtool.io.results import overlaps

import scenes

TILES, LABELS = scenes.SAMPLES / "tiles", scenes.SAMPLES / "labelTxt"
BOX = {"rbox": [50, 50, 20, 10, 0.3]}


def records(result):
    return list(map(json.loads, result.stdout.splitlines()))


@pytest.fixture
def sides(save):
    save("a.json", "[[0, 0, 4, 2], [10, 0, 12, 2]]")
    np.save("b.npy", [[1, 1, 2, 2, 0], [2, 1, 4, 2, 0]])
    return "a.json", "b.npy"


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        ([], [[0.5, 1], [0, 0]]),
        (["--mode", "ios"], [[1, 1], [0, 0]]),
        (["--aligned"], [0.5, 0]),
        (["--pairs", "--min-iou", 0.6, "--to", "json"], [{"a": 0, "b": 1, "iou": 1}]),
    ],
)
def test_iou_prints_json(flags, printed, sides, run):
    assert json.loads(run("iou", *sides, *flags).stdout) == printed


def test_iou_lists_pairs_and_matches(sides, run):
    def rows(flag):
        return [(row["a"], row["b"], row["iou"]) for row in records(run("iou", *sides, flag))]

    assert rows("--pairs") == [(0, 0, 0.5), (0, 1, 1)]
    assert rows("--match") == [(0, 1, 1), (1, None, 0), (None, 0, 0)]


def test_iou_writes_npy(sides, run):
    run("iou", *sides, "-o", "matrix.npy")
    run("iou", *sides, "--match", "-o", "matches.npy")
    assert np.load("matrix.npy").tolist() == [[0.5, 1], [0, 0]]
    assert np.load("matches.npy").tolist() == [[0, 1, 1], [1, -1, 0], [-1, 0, 0]]


def test_iou_can_describe_each_side(save, run):
    save("a.json", "[[0, 0, 8, 2, 30]]")
    save("b.json", "[[0, 0, 8, 2, -30]]")
    flags = "--angle", "deg-cw", "--truth-angle", "deg-ccw"
    assert json.loads(run("iou", "a.json", "b.json", *flags).stdout) == [[1]]


def test_a_terminal_is_told_when_it_sees_only_a_corner():
    assert "200 x 9 of the 300 x 20 values" in overlaps.matrix_text(
        np.zeros((300, 20)), "iou", 80, None
    )


def test_nms_takes_its_options_and_several_inputs(save, run):
    rows = [
        {"label": "ship", "score": 0.9, "track": 1, **BOX},
        {"label": "buoy", "score": 0.6, **BOX},
        {"label": "ship", "score": 0.3, "hbox": [40, 45, 60, 55]},
    ]
    save("first.jsonl", scenes.jsonl(rows[2]))

    def kept(*flags):
        return records(
            run(
                "nms",
                "first.jsonl",
                "-",
                "--field",
                "image=",
                *flags,
                stdin=scenes.jsonl(*rows[:2]),
            )
        )

    assert kept() == kept("--threads", 3, "--backend", "cpu") == rows[:2]
    assert kept("--iou", 0.9) == rows
    assert kept("--class-agnostic") == kept("--keep-top-k", 1) == rows[:1]
    assert kept("--score-threshold", 0.6) == rows[:1]


def test_merge_says_how_it_read_the_names_unless_quiet(run):
    line = scenes.jsonl({"image": "P__1024__8___0", "score": 1, **BOX})
    assert "as a size (1024)" in run("merge", "-", stdin=line).stderr
    assert run("merge", "-", "--quiet", stdin=line).stderr == ""


def test_merge_takes_a_tile_from_a_files_name(run):
    np.save("P__1__100___0.npy", [[10, 10, 4, 2, 0, 0.5, 3]])
    merged = {"image": "P", "label": 3, "score": 0.5, "rbox": [110, 10, 4, 2, 0]}
    assert records(run("merge", "P__1__100___0.npy")) == [merged]


@pytest.mark.parametrize("middle", ["m.json", "m.jsonl", "m/"])
def test_a_file_between_stages_changes_nothing(middle, run):
    piped = run("eval", LABELS, "-", "--json", stdin=run("merge", TILES).stdout).stdout
    run("merge", TILES, "-o", middle)
    run("eval", LABELS, middle, "-o", "one.json", "-o", "two.json")
    assert Path("one.json").read_text() == Path("two.json").read_text() == piped


def test_npy_goes_through_a_pipe(run):
    line = scenes.jsonl({"label": 2, "score": 0.5, **BOX})
    piped = run("nms", "-", "--to", "npy", stdin=line).stdout_bytes
    assert records(run("nms", "-", stdin=piped)) == [json.loads(line)]


def test_the_table_names_its_rules_and_both_means(save, run):
    save("truth.jsonl", scenes.jsonl({"label": "ship", **BOX}))
    save("classes.txt", "ship\n[red]\x1b[2J\n")
    arguments = "truth.jsonl", "-", "--classes", "classes.txt", "--iou", "0.5,0.75"
    table = run("eval", *arguments, stdin=scenes.jsonl({"label": 0, "score": 1, **BOX})).stdout
    assert table.splitlines() == [
        "class          truths  detections  TP  FP  precision  recall    AP50    AP75      AP",
        "------------------------------------------------------------------------------------",
        "ship                1           1   1   0     1.0000  1.0000  1.0000  1.0000  1.0000",
        "[red]\\x1b[2J        0           0   0   0          -       -       -       -       -",
        "------------------------------------------------------------------------------------",
        "all (1 image)       1           1   1   0     1.0000  1.0000  1.0000  1.0000  1.0000",
        "The counts, precision and recall are over all scores.",
        "",
        "mAP50/75 1.0000 over classes with ground truth",
        "    0.5000 over all listed classes (--mean-over listed)",
        "Protocol dota: IoU > 0.5, 0.75; VOC-style matching; 11-point AP; "
        "difficult objects ignored",
    ]


def test_eval_describes_each_side_with_its_own_flags(save, run):
    save("truth.json", "[[1, 0, 0, 8, 2, 30]]")
    save("found.json", "[[0, 0, 8, 2, 30, 0.9]]")
    arguments = "eval", "truth.json", "found.json", "--box", "rbox", "--angle", "deg-cw", "--json"
    assert "--truth-box" in run(*arguments, status=1).stderr
    assert json.loads(run(*arguments, "--truth-columns", "label,box").stdout)["map"] == 1


def test_empty_input_gives_empty_output(sides, run):
    assert run("nms", "-").stdout == run("merge", "-").stdout == ""
    assert run("iou", "-", "a.json", "--pairs").stdout == ""
    assert json.loads(run("iou", "-", "a.json").stdout) == []
    assert json.loads(run("iou", "a.json", "-").stdout) == [[], []]
    for name in ("e.json", "e.jsonl", "e.npy", "e/", "e.txt"):
        run("nms", "-", "-o", name)
        assert run("nms", name).stdout == ""
    assert "--allow-empty" in run("eval", LABELS, "-", status=1).stderr
    assert json.loads(run("eval", LABELS, "-", "--allow-empty", "--json").stdout)["map"] == 0


@pytest.mark.parametrize("command", [["nms"], ["merge"], ["eval", "truth.jsonl"]])
@pytest.mark.parametrize("bad", [{"rbox": [1, 2]}, {**BOX, "certainty": 0.5}])
def test_bad_input_is_one_message_and_old_output_stays(command, bad, save, run):
    where = {"image": "P__1__0___0"}
    save("truth.jsonl", scenes.jsonl(where | BOX))
    save("in.jsonl", scenes.jsonl(where | BOX | {"score": 1}, where | bad))
    result = run(*command, "in.jsonl", "-o", save("out.json", "old"), status=1)
    [message] = result.stderr.splitlines()
    assert message.startswith("Error: in.jsonl, line 2: ")
    assert (result.stdout, Path("out.json").read_text()) == ("", "old")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["nms", "a.json", "--iou", 50], 2, "--iou is 50, but"),
        (["nms", "a.json", "--iou", "nan"], 2, "--iou is nan, but must be a number"),
        (["nms", "a.json", "-o", "out.xyz"], 2, "--to"),
        (["nms", "a.json", "--columns", "score"], 2, "exactly one box"),
        (["nms", "-", "-"], 2, "only once"),
        (["eval", "a.json", "b.npy", "--iou", "0.5,x"], 2, "'x'"),
        (["eval", "a.json", "b.npy", "-o", "report.xyz"], 2, ".json"),
        (["iou", "a.json", "b.npy", "--pairs", "--aligned"], 2, "choose one"),
        (["iou", "a.json", "b.npy", "--min-iou", 0.5], 2, "needs --pairs"),
        (["nms", "absent\x1b.json"], 1, "absent\\x1b.json"),
        (["nms", "a.json"], 1, "no score"),
        (["nms", "a.json", "-o", "absent/out.json"], 1, "no folder absent"),
        (["nms", "a.json", "--backend", "tpu"], 1, "Choose from 'cpu'"),
    ],
)
def test_bad_usage_and_bad_input_have_their_own_status(arguments, status, message, sides, run):
    assert message in run(*arguments, status=status).stderr


@pytest.mark.parametrize("command", ["iou", "nms", "merge", "eval"])
def test_help_has_an_example(command, run):
    assert f"obbtool {command} " in run(command, "--help").stdout.partition("Examples:")[2]


def test_truth_classes_do_not_name_the_detections(save, run):
    save("truth.jsonl", scenes.jsonl({"label": 0, **BOX}))
    save("found.jsonl", scenes.jsonl({"label": 1, "score": 1, **BOX}))
    arguments = "eval", "truth.jsonl", "found.jsonl", "--truth-classes", save("t.txt", "ship\nbuoy")
    assert "--classes" in run(*arguments, status=1).stderr
    assert "mAP50 1.0000" in run(*arguments, "--classes", save("d.txt", "buoy\nship")).stdout


def test_verdicts_of_an_unknown_format_are_refused_without_suggesting_a_missing_flag(run):
    message = run("eval", "t.jsonl", "d.jsonl", "--verdicts", "v.foo", status=2).stderr
    assert "Use a .jsonl or .csv file" in message
    assert "--to" not in message


def test_rotations_that_look_like_radians_get_a_warning_on_one_grid_too(run, save):
    grid = "--base", save("b.json", "[[0, 0, 4, 2]]"), "--feat-size", "1x1", "--spatial-scale", 1
    assert "look like radians" in run("anchors", *grid, "--rotations", 0.5).stderr
