"""`obbtool backends`."""

from typing import Any

import click

from obbtool import progress
from obbtool.analysis.backends import verify
from obbtool.backends import BACKENDS, Unavailable, get_backend
from obbtool.cli.options import shared as options
from obbtool.files.sink import STDOUT, write_file
from obbtool.ops.precision import PRECISIONS
from obbtool.report import backends, documents


@click.command(
    "backends",
    epilog="""\b
Examples:
  obbtool backends
  obbtool backends cuda torch:cuda:1 --verify
""",
)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@options.common
@click.option(
    "--verify/--no-verify",
    "verifies",
    help="Compare each one's answers with cpu's. Exits with 3 if any differs, or if one that was "
    "named cannot run.",
)
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS[1:]),
    help="Verify in this precision alone.  [default: both]",
)
@click.option("--json/--no-json", "as_json", help="Print JSON, not a table.")
def command(names: tuple[str, ...], verifies: bool, precision: str | None, as_json: bool) -> None:
    """List the backends: whether each can run here, on what, and what to install if not."""
    precisions = [precision] if precision else PRECISIONS[1:]
    found: dict[str, dict[str, Any]] = {}
    for name in names or BACKENDS:
        with progress.stage(f"Trying {name}"):
            try:
                backend = get_backend(name)
            except Unavailable as error:
                found[name] = {"available": False, "cause": error.cause, "remedy": error.remedy}
                continue
            found[name] = {"available": True, "device": backend.description}
            if verifies:
                found[name] |= verify(backend, precisions)._asdict()

    text = (
        documents.as_json(found, None, ()) if as_json else f"{backends.as_table(found)}\n".encode()
    )
    write_file(STDOUT, [text])
    if verifies and not all(entry.get("agrees", not names) for entry in found.values()):
        raise options.GateFailed
