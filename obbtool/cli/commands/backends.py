"""`obbtool backends`."""

from typing import Annotated

import click

from obbtool.backends import BACKENDS
from obbtool.cli.command import command, gate
from obbtool.cli.options.bundles import Argument, Flag, switch
from obbtool.io.files.sink import STDOUT, write_file
from obbtool.io.results.result import as_json
from obbtool.workflows.backends import TOLERANCES, backends_text, probe

_VERIFY = switch(
    "Compare each one's answers with cpu's. Exits with 3 if any differs, or if one that was named "
    "cannot run."
)
_PRECISION = Flag(
    type=click.Choice(list(TOLERANCES)), help="Verify in this precision alone.  [default: both]"
)


@command("backends", examples=["obbtool backends", "obbtool backends cuda torch:cuda:1 --verify"])
def main(
    names: Annotated[tuple[str, ...], Argument("[NAME]...", -1, are_paths=False)],
    verify: Annotated[bool, _VERIFY],
    precision: Annotated[str | None, _PRECISION],
    json: Annotated[bool, switch("Print JSON in place of a table.")],
) -> None:
    """List the backends, and whether each can run here.

    For one that cannot, it says what to install.
    """
    precisions = ([precision] if precision else list(TOLERANCES)) if verify else []
    found = {name: probe(name, precisions) for name in names or BACKENDS}
    text = as_json(found, None, ()) if json else f"{backends_text(found)}\n".encode()
    with gate(not verify or all(entry.get("agrees", not names) for entry in found.values())):
        write_file(STDOUT, [text])
