"""Several runs by class, as a paper prints them: in text, Markdown, CSV and LaTeX."""

import re
from typing import Any

from obbtool.core.errors import counted, printable
from obbtool.io.formats.csv import encode_rows
from obbtool.io.results.markdown import as_table
from obbtool.io.results.model import Best, Section, figure, signed

FEW_IMAGES, FEW_RESAMPLES = 30, 40
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # After \\ or a rule, these would be its arguments.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def _keys(found: dict[str, Any]) -> tuple[str, str, str]:
    """The key of a class's figure, the key of the whole run's, and what that is called."""
    return ("ap", "map", "mAP") if found["figure"] == "map" else ("f1", "f1", "F1")


def runs_by_classes(found: dict[str, Any], decimals: int | None, percent: bool = False) -> Section:
    """A row for each run. The best of each column is marked, and so is any that prints the same."""
    (of_class, of_all, name), runs = _keys(found), found["runs"]
    scale, places = (
        (100, 2 if decimals is None else max(decimals - 2, 0)) if percent else (1, decimals)
    )

    def column(values: list[float]) -> list[str]:
        texts = [figure(scale * value, places) for value in values]
        return [
            Best(text) if text == figure(scale * max(values), places) else text for text in texts
        ]

    def against_first(run: dict[str, Any]) -> list[str]:
        if run is runs[0]:
            return ["", ""]
        ends = (signed(scale * end, places) for end in run["interval"] or ())
        return [signed(scale * run["difference"], places), " to ".join(ends) or "-"]

    columns = [column([run["classes"][c][of_class] for run in runs]) for c in found["classes"]]
    columns.append(column([run[of_all] for run in runs]))
    each = zip(runs, *columns, strict=True)
    return Section(
        f"{'AP' if of_class == 'ap' else name} by class{', in percent' if percent else ''}",
        ["run", *found["classes"], name, "difference", "95% interval"],
        [[run["name"], *cells, *against_first(run)] for run, *cells in each],
        remark=f"Differences are from the first run, by {basis(found)}.{caution(found)}",
    )


def classes_by_runs(found: dict[str, Any], decimals: int | None) -> Section:
    """The same on its side, which suits a screen."""
    table = runs_by_classes(found, decimals)
    header, *rows = map(list, zip(table.header, *table.rows, strict=True))
    return table._replace(header=["class", *header[1:]], rows=rows[:-3], more_rows=rows[-3:])


def basis(found: dict[str, Any]) -> str:
    return f"{counted(found['resamples'], 'resample')} of {counted(found['images'], 'image')}"


def caution(found: dict[str, Any]) -> str:
    is_narrow = found["images"] < FEW_IMAGES
    return " With so few images, the interval is likely too narrow." if is_narrow else ""


def verdict(found: dict[str, Any], run: dict[str, Any], name: str, first: str) -> str:
    low, high = run["interval"] or (0, 0)
    if found["images"] < 2 or found["resamples"] < FEW_RESAMPLES or low <= 0 <= high:
        return f"{name} cannot be told from {first}"
    return f"{name} is {'better' if low > 0 else 'worse'}"


def verdicts(found: dict[str, Any]) -> list[str]:
    first, *others = found["runs"]
    each = (verdict(found, run, run["name"], "it") for run in others)
    return [f"Beside {first['name']}:", *(f"  {line}." for line in each)]


def as_markdown(found: dict[str, Any], rules: str, decimals: int | None) -> bytes:
    return f"{as_table(runs_by_classes(found, decimals))}\n\n{rules}\n".encode()


def as_csv(found: dict[str, Any], rules: str) -> bytes:
    of_class, of_all, _ = _keys(found)
    rows = (
        [
            run["name"],
            *(own[of_class] for own in run["classes"].values()),
            *(run[of_all], run["difference"], *(run["interval"] or (None, None)), rules),
        ]
        for run in found["runs"]
    )
    return encode_rows(
        [["run", *found["classes"], of_all, "difference", "low", "high", "rules"], *rows]
    )


def as_latex(found: dict[str, Any], rules: str, decimals: int | None) -> bytes:
    """A tabular in percent, for booktabs, to go inside the paper's own table and caption."""
    table = runs_by_classes(found, decimals, percent=True)

    def line(name: str, cells: list[str]) -> str:
        return f"{' & '.join([_escaped(name), *cells])} \\\\"

    def number(cell: str) -> str:
        return rf"\textbf{{{cell}}}" if isinstance(cell, Best) else re.sub("[-+]", r"$\g<0>$", cell)

    lines = [
        f"% {table.title}. {table.remark}",
        f"% {printable(rules)}",
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line(table.header[0], list(map(_escaped, table.header[1:]))),
        r"\midrule",
        *(line(name, list(map(number, cells))) for name, *cells in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "".join(f"{own}\n" for own in lines).encode()


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(mark, mark) for mark in printable(text))
