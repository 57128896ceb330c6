"""`obbtool check`."""

from dataclasses import replace
from pathlib import Path

import click

from obbtool import progress
from obbtool.analysis.audit import audit
from obbtool.backends import Backend
from obbtool.cli.options import shared as options
from obbtool.cli.options import types
from obbtool.errors import ObbError, counted
from obbtool.files.sink import STDOUT, check_target, write_file
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources
from obbtool.report import audit as report
from obbtool.report import documents


@click.command(
    "check",
    epilog="""\b
Examples:
  obbtool check labelTxt/ --images images/
  obbtool check detections.jsonl --json
""",
)
@click.argument("paths", metavar="INPUT...", nargs=-1, required=True, type=types.PATH)
@options.common
@click.option("--json/--no-json", "as_json", help="Print JSON, with every finding.")
@click.option("-o", "--output", type=types.PATH, help="Also write that to a .json file.")
@options.decimals("the figures")
@options.reading
@options.backend
def command(
    paths: tuple[str, ...],
    as_json: bool,
    output: str | None,
    decimals: int | None,
    reading: ReadOptions,
    backend: Backend,
) -> None:
    """Audit labels or detections, and show what each class is like.

    Exits with 3 if there are errors, such as self-crossing boxes or boxes without area. Warnings,
    such as duplicates, leave the status at 0.
    """
    options.check_stdin_is_read_once(paths)
    if output:
        if Path(output).suffix.lower() != ".json":
            raise click.UsageError("the report's name must end with .json.")
        check_target(output)
    table = read_sources(paths, replace(reading, is_lenient=True))
    if not (len(table) or table.images.table):
        raise ObbError("there is nothing to check, which is what a failed earlier stage sends.")
    with progress.stage(f"Checking {counted(len(table), 'box')}"):
        result = audit(table, backend)

    document = documents.as_json(result.to_dict(), decimals, ()) if as_json or output else b""
    if output:
        write_file(output, [document])
    write_file(STDOUT, [document if as_json else f"{report.as_table(result, decimals)}\n".encode()])
    if result.count("error"):
        raise options.GateFailed
