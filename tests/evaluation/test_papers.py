"""What goes into a paper: the table of runs, and the figure of curves."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import obbtool
from obbtool.evaluation import figure

import scenes

table = obbtool.Detections.from_arrays
BOXES = np.array([[20.0 * k, 0, 20 * k + 9, 9] for k in range(8)])
TRUTH = table(BOXES, labels=["_a$x^$", "=b&c"] * 4, images=np.arange(8) // 2)


def run_of(rows):
    return table(
        BOXES[rows], labels=TRUTH.labels[rows], images=TRUTH.images[rows], scores=np.ones(len(rows))
    )


RUNS = [run_of(np.array(rows)) for rows in ([0, 1], [0, 1, 2, 4], [1, 3, 5, 7, 0])]


def test_each_run_is_compared_with_the_first_as_it_would_be_alone():
    together = obbtool.compare(TRUTH, *RUNS, resamples=200)
    assert [entry["map"] for entry in together.runs] == pytest.approx(
        [obbtool.evaluate(TRUTH, run).map for run in RUNS]
    )
    for entry, run in zip(together.runs[1:], RUNS[1:], strict=True):
        alone = obbtool.compare(TRUTH, RUNS[0], run, resamples=200)
        assert (entry["difference"], entry["interval"]) == (alone.difference, alone.interval)


def test_the_table_marks_the_best_and_keeps_names_as_text():
    result = obbtool.compare(TRUTH, *RUNS, names=["R_50", "[ours]", "100%"], ap="area")
    for suffix in "tex", "md", "csv":
        result.save(f"t.{suffix}")
    tex = Path("t.tex").read_text()
    assert r"run & =b\&c & \_a\$x\textasciicircum{}\$ & mAP" in tex
    assert r"{[}ours{]} & 25.00 & \textbf{75.00} & 50.00 & $+$25.00" in tex
    assert r"100\% & \textbf{100.00} & 25.00 & \textbf{62.50}" in tex
    assert r"| \[ours\] | 0.2500 | **0.7500** | 0.5000 | +0.2500 |" in Path("t.md").read_text()
    header, *rows = csv.reader(Path("t.csv").read_text().splitlines())
    assert (header[1], rows[2][:5]) == ("'=b&c", ["100%", "1.0", "0.25", "0.625", "0.375"])
    assert "*0.6250" in str(result)


def test_runs_are_named_by_what_tells_their_paths_apart(run, save):
    obbtool.write(TRUTH, "t.jsonl")
    paths = [save(f"runs/{name}/val/found.jsonl", "") for name in ("s", "m", "l")]
    for detections, path in zip(RUNS, paths, strict=True):
        obbtool.write(detections, path)
    found = json.loads(run("compare", "t.jsonl", *paths, "--json").stdout)
    assert [entry["name"] for entry in found["runs"]] == ["s", "m", "l"]
    run("compare", "t.jsonl", *paths, "--names", "a,b", status=2)


@pytest.mark.parametrize(
    ("suffix", "start"), [("pdf", b"%PDF"), ("svg", b"<?xml"), ("png", b"\x89PNG")]
)
def test_a_figure_is_the_same_each_time(suffix, start):
    pytest.importorskip("matplotlib")
    result = obbtool.evaluate(TRUTH, RUNS[2], ap="area")
    for name in "ab":
        result.save(f"{name}.{suffix}")
    assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()
    assert Path(f"a.{suffix}").read_bytes().startswith(start)
    assert suffix != "svg" or "_a$x^$  0.250" in Path("a.svg").read_text()


def test_a_figures_curve_encloses_the_ap_by_area():
    result = obbtool.evaluate(
        scenes.SAMPLES / "labelTxt", obbtool.merge(scenes.SAMPLES / "tiles"), ap="area"
    )
    for name, metrics in result.classes.items():
        recalls, precisions = figure.envelope_steps(result.curves[name])
        assert np.diff(recalls) @ precisions[1:] == pytest.approx(metrics.ap)


def test_without_matplotlib_a_figure_is_refused_before_the_work(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[plots]" in run("eval", "none", "none", "-o", "c.pdf", status=1).stderr
