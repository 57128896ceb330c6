"""The tutorial and the recipes run as written, and print what their pages show.

A `text` block is the output of the `sh` block before it, with standard error mixed in. In it,
`...` stands for anything, and the width of white space does not matter.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BASH = shutil.which("bash")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"(?<![A-Za-z\d.:])\d+(?:\.\d+)?")
LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

pytestmark = pytest.mark.skipif(BASH is None, reason="needs bash")


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def recipes():
    _, *parts = re.split(r"^## (.*)\n", read_page("recipes.md"), flags=re.MULTILINE)
    return [
        pytest.param(text, id=heading.lower().replace(" ", "-"))
        for heading, text in zip(parts[::2], parts[1::2], strict=True)
    ]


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


def follow(text):
    """Run a page's blocks in order, and check the output and the figures that it quotes."""
    for folder in ("samples", "configs"):
        shutil.copytree(ROOT / folder, folder)
    blocks = BLOCK.findall(text)
    assert blocks, "there is nothing to run"
    names, transcript, output = {}, "", None
    for language, content in blocks:
        if language == "sh":
            output = run_shell(content)
            transcript += content + output
        elif language == "pycon":
            run_python(content, names)
            transcript += content
        else:
            assert language == "text", f"no test runs a block of {language!r}"
            assert output is not None, "output is shown before any command"
            # The padding lets a leading or trailing `...` stand for nothing too.
            shown, printed = (f"<{part.strip()}>" for part in (content, output))
            shown = re.sub(r"\s*\.\.\.\s*", "...", shown)
            assert doctest.OutputChecker().check_output(shown, printed, LENIENT), output
    quoted = set(NUMBER.findall(BLOCK.sub("", text)))
    assert quoted <= set(NUMBER.findall(transcript)), "the prose has a figure that no run gave"


def test_the_tutorial_runs_as_written():
    follow(read_page("tutorial.md"))
    assert "0.9192" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("text", recipes())
def test_a_recipe_runs_as_written(text):
    follow(text)


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse | true\n```",
        "```sh\necho mAP 0.5\n```\n```text\n...\nmAP 0.6\n```",
        "```sh\necho mAP 0.5\n```\nThe mAP is 0.6.",
        "```pycon\n>>> 1 + 1\n3\n```",
        "```bash\ntrue\n```",
    ],
    ids=["failing-pipe", "stale-output", "stale-figure", "stale-python", "block-not-run"],
)
def test_a_wrong_page_is_caught(text):
    with pytest.raises(AssertionError):
        follow(text)
