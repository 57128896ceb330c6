"""Each layout in cases/files.json gives its right result, or a message that names the cause."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import obbtool
from obbtool.cli import cli

CASES = json.loads((Path(__file__).parent.parent / "cases/files.json").read_text("utf-8"))


def shape(record):
    (box,) = (record[kind] for kind in ("hbox", "rbox", "quad", "poly") if kind in record)
    return box + box[-2:] if len(box) == 6 else box


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_file_is_read_right_or_the_cause_is_named(case, save):
    for name, content in case["files"].items():
        if name.endswith(".npy"):
            np.save(name, np.float32(content))
        else:
            data = content.encode("latin-1" if name.endswith(".pkl") else "utf-8")
            save(name, gzip.compress(data) if name.endswith(".gz") else data)
    done = CliRunner().invoke(cli, case["args"].split(), catch_exceptions=False)

    if cause := case.get("or_warn_naming") or (done.exit_code and case.get("or_stop_naming")):
        assert re.search(cause, done.stderr, re.IGNORECASE)
        return
    assert done.exit_code == 0, done.stderr
    if "metrics" in case:
        found = json.loads(done.stdout)
        assert {key: found[key] for key in case["metrics"]} == pytest.approx(case["metrics"])
        return
    assert "Warning" not in done.stderr or case["name"] == "normalised-tiles"
    for found, right in zip(
        map(json.loads, done.stdout.splitlines()), case["records"], strict=True
    ):
        assert obbtool.iou(shape(found), shape(right))[0, 0] > 0.995
        assert found.get("score") == pytest.approx(right.get("score"), abs=1e-6)
        assert found.get("difficult") == right.get("difficult")
        named = [key for key in ("image", "label", "text") if key in right]
        assert [found[key] for key in named] == [right[key] for key in named]
