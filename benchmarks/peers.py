"""Time obbtool beside other tools on the same inputs, and print the results as Markdown tables."""

import warnings
from fnmatch import fnmatchcase
from importlib.metadata import version
from platform import python_version

import array_races
import click
import file_races
import numpy as np
import scoring_races
import training_races

import obbtool

TABLES = array_races.TABLES | training_races.TABLES | scoring_races.TABLES | file_races.TABLES
NAMES = [name for rows in TABLES.values() for name in rows]
PACKAGES = (
    "numpy torch hotcoco lsnms opencv-python-headless powerboxes shapely ultrafast-pycocotools"
)
HEADER = "| row | workload | obbtool | compared with | ratio | difference |\n" + "|---" * 6 + "|"


@click.command(epilog=f"Rows: {', '.join(NAMES)}.")
@click.argument("patterns", nargs=-1, metavar="[ROW]...")
@click.option("--seconds", default=1.0, help="How long to repeat each row. With 0, it runs once.")
def main(patterns: tuple[str, ...], seconds: float) -> None:
    """Time all the rows, or those that match a name or a pattern such as 'eval*'."""
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        if not (matching := [name for name in NAMES if fnmatchcase(name, pattern)]):
            raise click.UsageError(f"no row matches {pattern!r}. --help lists the rows.")
        chosen.update(matching)
    warnings.simplefilter("ignore", obbtool.ObbWarning)  # They would interrupt the tables.
    versions = (f"{package} {version(package)}" for package in PACKAGES.split())
    click.echo(f"Python {python_version()}, {', '.join(versions)}.\n")
    for title, rows in TABLES.items():
        if not (names := [name for name in rows if name in chosen]):
            continue
        click.echo(f"### {title}\n\n{HEADER}")
        for name in names:
            workload, build = rows[name]
            # Each row has its own generator, so its input does not depend on which rows run.
            for index, cells in enumerate(build(np.random.default_rng(1)).run(seconds)):
                labels = ["", ""] if index else [f"`{name}`", workload]
                click.echo(f"| {' | '.join(labels + cells)} |")
        click.echo()


if __name__ == "__main__":
    main()
