import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import obbtool
from obbtool.backends import cpu
from obbtool.cli import cli

# `make test-quick` leaves out the tests under these paths.
SLOW = (
    "tests/backends/",
    "tests/cli/test_process.py",
    "tests/evaluation/explorer/",
    "tests/test_manual.py",
    "tests/test_real_data.py",
    "tests/workflows/test_cluster.py",
)


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("OBBTOOL_BACKEND", "OBBTOOL_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(params=cpu.instruction_sets())
def backend(request):
    """The `cpu` backend, once for each instruction set that this machine has."""
    return cpu.create(threads=2, instruction_set=request.param)


@pytest.fixture
def save():
    """Write a file in the scratch folder, and return its name."""

    def write(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.fixture
def run():
    """Run a command in this process, and check its exit status."""

    def invoke(*arguments, stdin="", status=0):
        result = CliRunner().invoke(cli, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    return invoke


@pytest.fixture
def data():
    if not os.environ.get("OBBTOOL_DATA"):
        pytest.skip("OBBTOOL_DATA does not name the folder of real data")
    return Path(os.environ["OBBTOOL_DATA"])


@pytest.fixture(autouse=True)
def _names_for_docstrings(request, doctest_namespace):
    """Let the examples in docstrings use obbtool's public names without importing them."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(
            {name: getattr(obbtool, name) for name in obbtool.__all__}, Path=Path
        )


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.relative_to(config.rootpath).as_posix().startswith(SLOW):
            item.add_marker(pytest.mark.slow)
