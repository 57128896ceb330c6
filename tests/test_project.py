"""The layout, the samples, the manual, and the promises made to earlier releases."""

import ast
import doctest
import json
import re
import runpy
from pathlib import Path

import pytest

import obbtool

import scenes

RELEASED = Path(__file__).parent / "released"
FLOORS = [
    *(
        "errors",
        "progress",
        "memory",
        "arrays",
        "arguments",
        "boxes",
        "names",
        "detections",
        "backends",
    ),
    *("joining ops scenes files formats anchors", "decoding", "evaluation analysis", "report"),
    *("cluster", "cli", "compat", "__main__"),
]
LEVELS = {name: level for level, floor in enumerate(FLOORS) for name in floor.split()}


def test_imports_point_down():
    package = scenes.ROOT / "obbtool"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = LEVELS[path.relative_to(package).parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("obbtool."):
                assert LEVELS[node.module.split(".")[1]] <= own, (path, node.module)


def test_the_samples_are_what_their_script_writes(tmp_path):
    def files(folder):
        return {path.relative_to(folder): path.read_text() for path in folder.glob("*/*.txt")}

    runpy.run_path(str(scenes.SAMPLES / "make_samples.py"))["main"](tmp_path)
    assert files(tmp_path) == files(scenes.SAMPLES)


def test_the_readme_shows_what_the_demo_prints(run):
    merged = run("merge", scenes.SAMPLES / "tiles").stdout
    table = run("eval", scenes.SAMPLES / "labelTxt", "-", stdin=merged).stdout
    assert table in (scenes.ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_python_runs(page, monkeypatch):
    monkeypatch.chdir(scenes.ROOT)
    code = "\n".join(re.findall(r"```pycon\n(.*?)```", Path(page).read_text("utf-8"), re.DOTALL))
    outcome = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(code, {}, page, page, 0)
    )
    assert outcome.attempted
    assert not outcome.failed


def test_every_public_name_loads_and_is_in_the_manual():
    manual = (scenes.ROOT / "docs/python.md").read_text("utf-8")
    for name in obbtool.__all__:
        assert getattr(obbtool, name).__doc__
        assert f"`{name}" in manual


def test_released_records_still_open_whole():
    obbtool.write(obbtool.read(RELEASED / "records-1.jsonl"), "again.jsonl")
    before, after = (
        path.read_bytes() for path in (RELEASED / "records-1.jsonl", Path("again.jsonl"))
    )
    assert list(map(json.loads, after.splitlines())) == list(map(json.loads, before.splitlines()))


def assert_holds(now, then):
    assert isinstance(then, dict) or len(now) == len(then)
    for key, value in then.items() if isinstance(then, dict) else enumerate(then):
        if isinstance(value, dict | list):
            assert_holds(now[key], value)
        else:
            assert now[key] == pytest.approx(value), key


def test_released_metrics_keep_their_keys_and_values():
    result = obbtool.evaluate(RELEASED / "truth-1.jsonl", RELEASED / "records-1.jsonl")
    assert_holds(result.to_dict(), json.loads((RELEASED / "metrics-1.json").read_text()))


def test_a_released_config_gives_its_released_coverage(run, monkeypatch):
    monkeypatch.chdir(RELEASED)
    result = run("anchors", "--config", "anchors-1.yaml", "--coverage", "truth-1.jsonl", "--json")
    assert_holds(json.loads(result.stdout), json.loads(Path("coverage-1.json").read_text()))


@pytest.mark.parametrize("format", ["csv", "npz", "parquet"])
@pytest.mark.parametrize("name", ["records-1", "truth-1"])
def test_released_tables_still_open_whole(name, format, run):
    def records(path):
        rows = scenes.records(run("convert", path))
        # A table has no place for a null, and NPZ's names are all of one type.
        return [
            {k: str(v) if k in ("image", "label") else v for k, v in row.items() if v is not None}
            for row in rows
        ]

    assert records(RELEASED / f"{name}.{format}") == records(RELEASED / f"{name}.jsonl")


def test_a_released_audit_keeps_its_keys_and_values(run, monkeypatch):
    monkeypatch.chdir(RELEASED)
    result = run("check", "truth-1.jsonl", "--image-size", 20, "--json")
    assert_holds(json.loads(result.stdout), json.loads(Path("audit-1.json").read_text()))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("details-1", "eval {0}/labelTxt {1} --details --protocol all"),
        ("comparison-1", "compare {0}/labelTxt {1} {1}"),
        ("tuning-1", "tune {0}/labelTxt {0}/tiles --by-class --goal f1"),
    ],
)
def test_released_explanations_keep_their_keys_and_values(name, command, run):
    run("merge", scenes.SAMPLES / "tiles", "-o", "m.jsonl")
    result = run(*(word.format(scenes.SAMPLES, "m.jsonl") for word in command.split()), "--json")
    assert_holds(json.loads(result.stdout), json.loads((RELEASED / f"{name}.json").read_text()))
