"""Each file in tests/cases gives its expected result, or an error that names the cause.

If a case has a remedy, the command must give the expected result once the remedy is added.
"""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import obbtool
from obbtool.cli import cli

CASES = [
    case
    for name in ("files", "meaning")
    for case in json.loads((Path(__file__).parents[2] / f"cases/{name}.json").read_text("utf-8"))
]


def box_of(record):
    (box,) = (record[kind] for kind in ("hbox", "rbox", "quad", "poly") if kind in record)
    return box + box[-2:] if len(box) == 6 else box


def run_pipeline(pipeline):
    """The result of the pipeline's last command, or of the first command that fails."""
    piped = ""
    for command in pipeline.split("|"):
        words = command.strip().removeprefix("obbtool ").split()
        done = CliRunner().invoke(cli, words, piped, catch_exceptions=False)
        if done.exit_code:
            break
        piped = done.stdout
    return done


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_file_is_read_correctly_or_the_error_names_the_cause(case, save):
    for name, content in case["files"].items():
        if name.endswith(".npy"):
            np.save(name, np.float32(content))
        else:
            data = content.encode("latin-1" if name.endswith(".pkl") else "utf-8")
            save(name, gzip.compress(data) if name.endswith(".gz") else data)
    done = run_pipeline(command := case.get("shell") or case["args"])

    if done.exit_code and "or_stop_naming" in case:
        assert re.search(case["or_stop_naming"], done.stderr, re.IGNORECASE)
        if "remedy" not in case:
            return
        done = run_pipeline(f"{command} {case['remedy']}")
    assert done.exit_code == 0, done.stderr
    if "metrics" in case:
        found = json.loads(done.stdout)
        assert {key: found[key] for key in case["metrics"]} == pytest.approx(case["metrics"])
        return
    skips_something = case["name"] in ("task1-beside-notes", "cvat-two-point-polygon")
    assert ("Warning" in done.stderr) == skips_something
    for found, expected in zip(
        map(json.loads, done.stdout.splitlines()), case["records"], strict=True
    ):
        assert obbtool.iou(box_of(found), box_of(expected))[0, 0] > 0.995
        assert found.get("score") == pytest.approx(expected.get("score"), abs=1e-6)
        assert found.get("difficult") == expected.get("difficult")
        named = [key for key in ("image", "label", "text") if key in expected]
        assert [str(found[key]) for key in named] == [str(expected[key]) for key in named]
