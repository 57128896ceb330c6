"""`obbtool backends`."""

from typing import Annotated

import click

from obbtool.backends import BACKENDS
from obbtool.cli import types
from obbtool.cli.command import command, gate
from obbtool.cli.flags import Argument, Flag
from obbtool.cli.report import PRINTING_FLAGS
from obbtool.io.files.sink import STDOUT, write_file
from obbtool.io.results.result import as_json
from obbtool.workflows.backends import TOLERANCES, backends_text, probe

_VERIFY = Flag(
    "Compare each backend's results with those of cpu. Exits with 3 if they differ, or if a "
    "backend that you named cannot run.",
    section="Verifying",
)
_PRECISION = Flag(
    "Verify only this precision. By default, both are verified.",
    types.choice(TOLERANCES),
    "Verifying",
)


@command(
    "backends",
    common="--verify --precision --json",
    examples=["obbtool backends", "obbtool backends cuda torch:cuda:1 --verify"],
)
def main(
    names: Annotated[tuple[str, ...], Argument("[NAME]...", click.STRING)],
    verify: Annotated[bool | None, _VERIFY],
    precision: Annotated[str | None, _PRECISION],
    json: Annotated[bool | None, PRINTING_FLAGS["json"]],
) -> None:
    """List the backends, and whether each can run here.

    If a backend cannot run, the list says what to install.
    """
    precisions = ([precision] if precision else list(TOLERANCES)) if verify else []
    found = {name: probe(name, precisions) for name in names or BACKENDS}
    text = as_json(found, None, ()) if json else f"{backends_text(found)}\n".encode()
    with gate(not verify or all(entry.get("agrees", not names) for entry in found.values())):
        write_file(STDOUT, [text])
