"""The layout, the samples, the manual, and the promises made to earlier releases."""

import ast
import doctest
import inspect
import json
import re
import runpy
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest
from PIL import Image

import obbtool
from obbtool.io.formats import registry

import scenes

RELEASED = Path(__file__).parent / "released"
PACKAGES = ["core", "backends", "ops", "io", "evaluation", "workflows", "compat", "cli", "__main__"]
"""A module imports only from its own package, and from those before it."""


def imports_of(path, modules):
    """The package's modules that a file imports anywhere, even in a function or for types alone."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in modules else node.module


def import_graph(package):
    names = {
        ".".join(p.relative_to(package.parent).with_suffix("").parts): p
        for p in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__"): path for name, path in names.items()}
    del modules[package.name]  # It only lists the public names.
    return {name: set(imports_of(path, modules)) - {name} for name, path in modules.items()}


def test_imports_point_down():
    def level(module):
        return PACKAGES.index(module.split(".")[1])

    graph = import_graph(scenes.ROOT / "obbtool")
    assert [(a, b) for a, imported in graph.items() for b in imported if level(b) > level(a)] == []


def test_no_modules_import_each_other():
    assert list(TopologicalSorter(import_graph(scenes.ROOT / "obbtool")).static_order())


def test_a_cycle_within_a_folder_would_be_caught(save):
    save("pack/__init__.py", "")
    save("pack/floor/__init__.py", "")
    save("pack/floor/a.py", "from pack.floor import b")
    save("pack/floor/b.py", "def late():\n    from pack.floor.a import name")
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(Path("pack"))).prepare()


def test_formats_holds_only_formats():
    modules = {entry.module.partition(":")[0] for entry in registry.FORMATS.values()}
    others = {path.stem for path in (scenes.ROOT / "obbtool/io/formats").glob("*.py")} - modules
    assert others == {"__init__", "base", "registry"}


def test_the_samples_are_what_their_script_writes(tmp_path):
    def files(folder):
        return {path.relative_to(folder): path.read_text() for path in folder.glob("*/*.txt")}

    runpy.run_path(str(scenes.SAMPLES / "make_samples.py"))["main"](tmp_path)
    assert files(tmp_path) == files(scenes.SAMPLES)
    runpy.run_path(str(scenes.SAMPLES / "make_scenes.py"))["main"](tmp_path)
    for path in (scenes.SAMPLES / "scenes").iterdir():
        with Image.open(path) as kept, Image.open(tmp_path / "scenes" / path.name) as drawn:
            assert kept.tobytes() == drawn.tobytes()


@pytest.mark.slow
def test_the_sample_detector_learns():
    pytest.importorskip("torchmetrics")
    command = [sys.executable, scenes.SAMPLES / "train.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    first, _, middle, _, last = map(float, re.findall(r"mAP (\S+)", printed))
    assert first < 0.05 < middle < last
    assert last > 0.6


def test_the_readme_shows_what_the_demo_prints(run):
    merged = run("merge", scenes.SAMPLES / "tiles").stdout
    table = run("eval", scenes.SAMPLES / "labelTxt", "-", stdin=merged).stdout
    assert table in (scenes.ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/training.md"])
def test_the_manuals_python_runs(page, monkeypatch):
    if "training" in page:
        pytest.importorskip("torchmetrics")
    monkeypatch.chdir(scenes.ROOT)
    code = "\n".join(re.findall(r"```pycon\n(.*?)```", Path(page).read_text("utf-8"), re.DOTALL))
    outcome = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(code, {}, page, page, 0)
    )
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("name", obbtool.__all__)
def test_a_public_name_is_in_the_reference_and_explains_every_parameter(name):
    assert f"::: obbtool.{name}\n" in (scenes.ROOT / "docs/api.md").read_text("utf-8")
    value = getattr(obbtool, name)
    assert value.__doc__
    if inspect.isfunction(value) or name == "Evaluator":
        section = inspect.getdoc(value).split("Parameters\n----------\n")[1]
        section = re.split(r"\n\n(?=\S)", section)[0]
        headings = re.findall(r"^(\S.*?)(?: : .*)?$", section.replace("\\\n", ""), re.MULTILINE)
        documented = [word.lstrip("*") for heading in headings for word in heading.split(", ")]
        assert sorted(documented) == sorted(inspect.signature(value).parameters)
        assert "numpy._typing" not in str(inspect.signature(value))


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


HEAVY = [
    "rich",
    "torch",
    "PIL",
    "yaml",
    "jinja2",
    "zipfile",
    "shutil",
    "logging",
    "obbtool.evaluation.details",
    "obbtool.workflows.cluster",
]


@pytest.mark.parametrize("command", ["merge {0}/tiles", "eval {0}/labelTxt {0}/labelTxt --json"])
def test_a_plain_command_imports_nothing_that_it_does_not_use(command):
    words = [word.format(scenes.SAMPLES) for word in command.split()]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "obbtool", *words],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert "obbtool.core.detections" in imported
    assert imported.isdisjoint(HEAVY)
