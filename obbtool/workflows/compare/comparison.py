"""`Comparison`: the result of `compare`, with its tables and its conclusions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from obbtool.core.errors import (
    option,
    plural,
    printable,
    quote,
)
from obbtool.evaluation.metrics import metrics_of
from obbtool.evaluation.provenance import Provenance
from obbtool.evaluation.result import Explorable
from obbtool.io.formats.csv import encode_rows
from obbtool.io.results.markdown import as_table, as_warning
from obbtool.io.results.model import (
    Best,
    Block,
    Link,
    Section,
    figure,
    format_difference,
    percent_decimals,
)
from obbtool.io.results.result import FOLDER, round_floats
from obbtool.workflows.compare.bootstrap import Bootstrap, Estimate
from obbtool.workflows.compare.changes import Run, changes_table

if TYPE_CHECKING:
    from obbtool.evaluation.explorer.document import Page

_FEW_IMAGES = 30
_MIN_IMAGES, _MIN_RESAMPLES = 2, 40
"""With fewer, an interval means nothing. Each 2.5% tail needs at least one resample."""
_ROUNDING_ERROR = 1e-12
_SCHEMA_VERSION = 1
_LATEX_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # After \\ or a rule, these would be its arguments.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class Comparison(Explorable):
    """The result of `compare`.

    `save` writes .json, the table of runs and classes as .md, .csv or .tex, or an .html page that
    shows the objects that one run found and another missed. `show` displays the page in a notebook.

    Attributes
    ----------
    difference : float
        B's mAP minus A's. With the icdar15 protocol or without scores, B's F1 minus A's.
    interval : list of float, or None
        The two ends of the 95% interval of that difference.
    runs : list of dict
        For each run in order: its `name`, `map` and `classes`, its `difference` from the first run,
        the `interval` of that difference, and the numbers of objects that it `gained` and `lost`.
    failures : list of str
        Why `--fail-if-worse` would fail: a sentence for each run whose whole interval is below 0,
        or one sentence if there are too few images or resamples to tell. Empty if it would pass.
    """

    _suffixes = (".json", ".md", ".csv", ".tex", ".html", FOLDER)
    _settings = ("protocol",)

    def __init__(
        self,
        runs: Mapping[str, Run],
        bootstrap: Bootstrap,
        suspicions: list[dict[str, Any]],
        provenance: Provenance,
    ) -> None:
        self._runs, self._bootstrap = runs, bootstrap
        self._suspicions, self._provenance = suspicions, provenance
        self._first, *self._others = runs
        self._protocol = runs[self._first].matches.protocol
        self._estimates = dict(zip(runs, bootstrap.estimates, strict=True))
        self._metric_key = "map" if bootstrap.uses_ap else "f1"
        self._class_metric = "AP" if bootstrap.uses_ap else "F1"
        self._metric = self._protocol.map_name if bootstrap.uses_ap else "F1"
        _, self.difference, self.interval = bootstrap.estimates[1][-1]
        self.runs = list(map(self._run_entry, runs))

    @property
    def failures(self) -> list[str]:
        if shortage := self._shortage():
            return [f"it is not known whether a run is worse. {shortage}"]
        overall = {name: self._estimates[name][-1] for name in self._others}
        return [
            f"the {self._metric} of {quote(name)} is {-difference:.4g} below that of "
            f"{quote(self._first)}, with a 95% interval of {interval[0]:+.4g} to "
            f"{interval[1]:+.4g}."
            for name, (_, difference, interval) in overall.items()
            if interval and _direction(interval) == "worse"
        ]

    def _run_entry(self, name: str) -> dict[str, Any]:
        def entry(key: str, estimate: Estimate) -> dict[str, Any]:
            value, difference, interval = estimate
            return {key: value, "difference": difference, "interval": interval}

        *by_class, overall = self._estimates[name]
        entries = (entry("ap" if self._bootstrap.uses_ap else "f1", e) for e in by_class)
        changes = self._runs[name].changes_from(self._runs[self._first])
        return {
            "name": name,
            "map": metrics_of(self._runs[name].matches.state).map,
            **entry(self._metric_key, overall),
            "gained": changes["gained"],
            "lost": changes["lost"],
            "classes": dict(zip(self._bootstrap.classes, entries, strict=True)),
        }

    def to_dict(self) -> dict[str, Any]:
        """Each run's metrics and differences, as `obbtool compare --json` prints them."""
        bootstrap = self._bootstrap
        *by_class, overall = (
            {"a": a.value, "b": b.value, "difference": b.difference, "interval": b.interval}
            for a, b in zip(*bootstrap.estimates[:2], strict=True)
        )
        changed = [{"image": image, "a": a, "b": b} for image, a, b in bootstrap.changed_images]
        return deepcopy(
            {
                "schema_version": _SCHEMA_VERSION,
                "protocol": self._protocol.to_dict(),
                "figure": self._metric_key,
                "resamples": bootstrap.resamples,
                "seed": bootstrap.seed,
                "images": bootstrap.images,
                **overall,
                "classes": dict(zip(bootstrap.classes, by_class, strict=True)),
                "changed_images": changed,
                "runs": self.runs,
                "suspicions": self._suspicions,
            }
        )

    def _blocks(self, decimals: int | None) -> list[Block]:
        bootstrap, rules = self._bootstrap, self._protocol.description()
        if len(self.runs) > 2:
            tables = *self._class_tables(decimals), changes_table(self._runs)
            return [*tables, *self._conclusions(), rules]

        differences = self._differences_table(self._others[0], decimals)
        header = ["class", "A", "B", "B - A", "95% interval"]
        sections = [
            differences._replace(title=self._class_metric, header=header, remark=""),
            changes_table(dict(zip("AB", self._runs.values(), strict=True))),
        ]
        if changed := [[str(name), f"{a:,}", f"{b:,}"] for name, a, b in bootstrap.changed_images]:
            remark = "False positives plus false negatives, at each run's best-F1 score threshold."
            sections.append(
                Section("The images that changed most", ["image", "A", "B"], changed, None, remark)
            )
        conclusion = self._conclusion("B", "A", self.interval)
        return [*sections, f"{conclusion}, {self._describe_resampling()}", rules]

    def _encode(self, suffix: str, decimals: int | None) -> bytes:
        rules = self._protocol.description()
        if suffix == ".md":
            warnings = map(as_warning, self._provenance.warnings)
            parts = as_table(self._table_by_run(decimals)), *warnings, rules
            return "\n\n".join(parts).encode() + b"\n"
        if suffix == ".tex":
            return _encode_latex(self._table_by_run(decimals, in_percent=True), rules)
        if suffix == ".csv":
            totals = [self._metric_key, "difference", "low", "high"]
            rows: list[list[Any]] = [["run", *self._bootstrap.classes, *totals, "rules"]]
            for name, estimates in self._estimates.items():
                _, difference, interval = estimates[-1]
                numbers = [*(e.value for e in estimates), difference, *(interval or (None, None))]
                rows.append([name, *round_floats(numbers, decimals, ()), rules])
            return encode_rows(rows)
        return super()._encode(suffix, decimals)

    def _page(self, decimals: int | None) -> Page:
        from obbtool.workflows.compare.page import build_page

        tiles = {name: figure(run[-1].value, decimals) for name, run in self._estimates.items()}
        conclusion = " ".join(map(str.strip, self._conclusions()))
        headlines = f"{len(self.runs)} runs compared by {self._metric}", conclusion
        tables = self._class_tables(decimals)
        return build_page(self._runs, tiles, tables, headlines, self._provenance)

    def _table_by_run(self, decimals: int | None, in_percent: bool = False) -> Section:
        """A row for each run, as in a paper. Each column's best value is marked, with its ties."""
        scale = 100 if in_percent else 1
        if in_percent:
            decimals = percent_decimals(decimals)

        def column(*estimates: Estimate) -> list[str]:
            texts = [figure(scale * estimate.value, decimals) for estimate in estimates]
            best = figure(scale * max(estimate.value for estimate in estimates), decimals)
            return [Best(text) if text == best else text for text in texts]

        estimates = self._bootstrap.estimates
        rows = list(map(list, zip(self._estimates, *map(column, *estimates), strict=True)))
        rows[0] += ["", ""]
        for row, run in zip(rows[1:], estimates[1:], strict=True):
            row += _difference_cells(run[-1], decimals, scale)
        return Section(
            f"{self._class_metric} by class{', in percent' if in_percent else ''}",
            ["run", *self._bootstrap.classes, self._metric, "difference", "95% interval"],
            rows,
            remark=f"Differences are from the first run, {self._describe_resampling()}",
        )

    def _class_tables(self, decimals: int | None) -> list[Section]:
        """Each run's differences from the first. Three or more runs get an overview before them."""
        tables = [self._differences_table(name, decimals) for name in self._others]
        if len(tables) == 1:
            return tables
        return [self._overview(decimals), *(table._replace(remark="") for table in tables)]

    def _overview(self, decimals: int | None) -> Section:
        """A row for each class and a column for each run, which fits a screen."""
        table = self._table_by_run(decimals)
        header, *rows = map(list, zip(table.header, *table.rows, strict=True))
        linked = [[Link(name, {"class": name}), *cells] for name, *cells in rows[:-3]]
        return table._replace(header=["class", *header[1:]], rows=linked, more_rows=rows[-3:])

    def _differences_table(self, name: str, decimals: int | None) -> Section:
        """One run against the first, with an interval for each class."""

        def row(label: str, a: Estimate, b: Estimate) -> list[str]:
            values = figure(a.value, decimals), figure(b.value, decimals)
            return [label, *values, *_difference_cells(b, decimals)]

        view = {"first": self._first, "second": name}
        labels = [Link(label, view | {"class": label}) for label in self._bootstrap.classes]
        total_name = self._metric if self._bootstrap.uses_ap else "all"
        estimates = self._estimates[self._first], self._estimates[name]
        *rows, total = map(row, [*labels, total_name], *estimates)
        return Section(
            f"{self._class_metric} of {name}, compared with {self._first}",
            ["class", self._first, name, "difference", "95% interval"],
            rows,
            total,
            f"The intervals are {self._describe_resampling()}",
        )

    def _conclusions(self) -> list[str]:
        lines = (self._conclusion(run["name"], "it", run["interval"]) for run in self.runs[1:])
        return [f"Compared with {self._first}:", *(f"  {line}." for line in lines)]

    def _conclusion(self, name: str, baseline: str, interval: list[float] | None) -> str:
        if not interval or self._shortage():
            return f"{name} cannot be judged against {baseline}"
        return f"{name} is {_direction(interval) or f'not clearly different from {baseline}'}"

    def _shortage(self) -> str:
        """What is lacking for any conclusion. Empty if nothing is."""
        if self._bootstrap.images < _MIN_IMAGES:
            return f"A conclusion needs at least {_MIN_IMAGES} images."
        # All runs have the same resamples, so all have an interval or none has.
        if self._bootstrap.resamples < _MIN_RESAMPLES or not self.interval:
            return (
                f"A conclusion needs at least {_MIN_RESAMPLES} resamples that contain an object. "
                f"Pass {option('resamples', 1000)}."
            )
        return ""

    def _describe_resampling(self) -> str:
        resamples, images = self._bootstrap.resamples, self._bootstrap.images
        text = f"based on {plural(resamples, 'resample')} of {plural(images, 'image')}."
        if shortage := self._shortage():
            return f"{text} {shortage}"
        if images < _FEW_IMAGES:
            text += " With so few images, the interval is probably too narrow."
        return text


def _direction(interval: list[float]) -> str | None:
    """Whether a run is "better" or "worse" than the first. None if its interval includes 0."""
    low, high = interval
    return "better" if low > _ROUNDING_ERROR else "worse" if high < -_ROUNDING_ERROR else None


def _difference_cells(estimate: Estimate, decimals: int | None, scale: int = 1) -> list[str]:
    ends = (format_difference(scale * end, decimals) for end in estimate.interval or ())
    return [format_difference(scale * estimate.difference, decimals), " to ".join(ends) or "-"]


def _encode_latex(table: Section, rules: str) -> bytes:
    """A booktabs tabular, for the author to put inside a table environment with a caption."""

    def escape(text: str) -> str:
        return "".join(_LATEX_ESCAPES.get(char, char) for char in printable(text))

    def number(cell: str) -> str:
        return rf"\textbf{{{cell}}}" if isinstance(cell, Best) else re.sub("[-+]", r"$\g<0>$", cell)

    def line(*cells: str) -> str:
        return f"{' & '.join(cells)} \\\\"

    lines = [
        f"% {table.title}. {table.remark}",
        f"% {printable(rules)}",
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line(*map(escape, table.header)),
        r"\midrule",
        *(line(escape(name), *map(number, cells)) for name, *cells in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "".join(f"{text}\n" for text in lines).encode()
