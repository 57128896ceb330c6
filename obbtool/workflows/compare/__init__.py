"""`compare`: whether detectors are really better than the first of them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

from obbtool.backends import Backend
from obbtool.core.arguments import FilePath, as_count
from obbtool.core.errors import (
    ObbError,
    OptionError,
    option,
    option_name,
    plural,
    printable,
    quote_list,
)
from obbtool.evaluation.metrics import metrics_of
from obbtool.evaluation.protocols import protocol_named
from obbtool.evaluation.result import Explorable
from obbtool.evaluation.scoring import Scoring, diagnose
from obbtool.evaluation.verdicts import Matches
from obbtool.io.classes import ClassList
from obbtool.io.files.sink import is_stream
from obbtool.io.files.source import STDIN, stem_of
from obbtool.io.formats.csv import encode_rows
from obbtool.io.reading import Source, input_title
from obbtool.io.results.markdown import as_table
from obbtool.io.results.model import (
    Best,
    Block,
    Section,
    figure,
    format_difference,
    percent_decimals,
)
from obbtool.io.results.result import FOLDER, round_floats
from obbtool.ops.tables import TableLike
from obbtool.workflows.compare.bootstrap import Bootstrap, Estimate, run_bootstrap

if TYPE_CHECKING:
    from obbtool.evaluation.explorer.document import Page

MAX_RESAMPLES = 10**6
_MAX_RUNS = 100
_FEW_IMAGES, _FEW_RESAMPLES = 30, 40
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


def compare(
    truth: TableLike,
    a: TableLike,
    b: TableLike,
    *others: TableLike,
    names: Sequence[str] | None = None,
    resamples: int = 1000,
    seed: int = 0,
    protocol: str = "dota",
    iou: float | Iterable[float] | None = None,
    ap: str | None = None,
    max_dets: int | None = None,
    mode: str = "iou",
    mean_over: str = "labelled",
    classes: ClassList | None = None,
    unlabelled: str = "error",
    only_images: FilePath | Iterable[str | int] | None = None,
    area: FilePath | None = None,
    area_layer: str | None = None,
    allow_empty: bool = False,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Comparison:
    """Tell whether detector B, and any others, are really better than A.

    Gives each difference in mAP with a 95% interval, from a paired bootstrap over the images. With
    the icdar15 protocol, or without scores, it compares F1.

    Parameters
    ----------
    truth : Detections or path
        The ground truth.
    a, b, *others : Detections or path
        The results of each detector. Each is called a run.
    names : list of str, optional
        A name for each run. By default, runs are named after their paths, or else A, B and so on.
    resamples : int, default 1000
        The number of bootstrap resamples of the images.
    seed : int, default 0
        Seed for the resampling.
    protocol, iou, ap, max_dets, mode, mean_over, classes, unlabelled, only_images, allow_empty
        As for `evaluate`.
    area, area_layer, backend, **reading
        As for `evaluate`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> boxes, images = [[0, 0, 4, 2]] * 2, ["P1", "P2"]
    >>> truth = Detections.from_arrays(boxes, images=images)
    >>> found = Detections.from_arrays(boxes, images=images, scores=[0.9, 0.8])
    >>> compare(truth, found[:1], found, ap="area").difference
    0.5
    """
    resamples, seed = as_count(resamples, "resamples", 1, MAX_RESAMPLES), as_count(seed, "seed")
    rules = protocol_named(protocol, iou, None, ap, max_dets, mean_over, unlabelled, mode)
    rules = rules.replace(table=None)
    inputs = (a, b, *others)
    names = _default_names(inputs) if names is None else list(map(str, names))
    if len(inputs) > _MAX_RUNS or not len(set(names)) == len(names) == len(inputs):
        raise OptionError(
            f"there are {plural(len(inputs), 'run')} to compare. Give at most {_MAX_RUNS} runs. "
            f"If you pass {option_name('names')}, give exactly one name for each run, and make "
            "all the names different."
        )
    reading["classes"] = classes
    scoring = Scoring(truth, rules, only_images, allow_empty, backend, reading, area, area_layer)

    runs = {name: scoring.matches(source) for name, source in zip(names, inputs, strict=True)}
    suspicions = [
        {"run": _letter(number).lower(), **suspicion}
        for number, run in enumerate(runs.values())
        for suspicion in diagnose(scoring, run.inputs, run.state, _letter(number))
    ]
    if rules.needs_result_files:
        _check_same_frames(runs)
    bootstrap = run_bootstrap(list(runs.values()), resamples, seed)
    sources = dict(zip(["Ground truth", *names], map(input_title, (truth, *inputs)), strict=True))
    return Comparison(runs, bootstrap, suspicions, sources)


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
        and the `interval` of that difference.
    """

    _suffixes = (".json", ".md", ".csv", ".tex", ".html", FOLDER)
    _settings = ("protocol",)

    def __init__(
        self,
        matches: Mapping[str, Matches],
        bootstrap: Bootstrap,
        suspicions: list[dict[str, Any]],
        sources: Mapping[str, str],
    ) -> None:
        self._matches, self._bootstrap = matches, bootstrap
        self._suspicions, self._sources = suspicions, sources
        self._protocol = next(iter(matches.values())).protocol
        self._estimates = dict(zip(matches, bootstrap.estimates, strict=True))
        self._metric_key = "map" if bootstrap.uses_ap else "f1"
        _, self.difference, self.interval = bootstrap.estimates[1][-1]
        self.runs = list(map(self._run_entry, matches))

    def _run_entry(self, name: str) -> dict[str, Any]:
        def entry(key: str, estimate: Estimate) -> dict[str, Any]:
            value, difference, interval = estimate
            return {key: value, "difference": difference, "interval": interval}

        *by_class, overall = self._estimates[name]
        entries = (entry("ap" if self._bootstrap.uses_ap else "f1", e) for e in by_class)
        return {
            "name": name,
            "map": metrics_of(self._matches[name].state).map,
            **entry(self._metric_key, overall),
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
            return [self._table_by_class(decimals), *self._conclusions(), rules]

        def row(name: str, a: Estimate, b: Estimate) -> list[str]:
            values = figure(a.value, decimals), figure(b.value, decimals)
            return [name, *values, *_difference_cells(b, decimals)]

        title, total_name = ("AP", "mAP") if bootstrap.uses_ap else ("F1", "all")
        *rows, total = map(row, [*bootstrap.classes, total_name], *bootstrap.estimates)
        sections = [Section(title, ["class", "A", "B", "B - A", "95% interval"], rows, total)]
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
            return f"{as_table(self._table_by_run(decimals))}\n\n{rules}\n".encode()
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

        table, conclusion = self._table_by_class(decimals), map(str.strip, self._conclusions())
        return build_page(
            self._matches, table, " ".join(conclusion), self._sources, self._suspicions
        )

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
        metric, overall = ("AP", "mAP") if self._bootstrap.uses_ap else ("F1", "F1")
        return Section(
            f"{metric} by class{', in percent' if in_percent else ''}",
            ["run", *self._bootstrap.classes, overall, "difference", "95% interval"],
            rows,
            remark=f"Differences are from the first run, {self._describe_resampling()}",
        )

    def _table_by_class(self, decimals: int | None) -> Section:
        """A row for each class and a column for each run, which fits a screen."""
        table = self._table_by_run(decimals)
        header, *rows = map(list, zip(table.header, *table.rows, strict=True))
        return table._replace(header=["class", *header[1:]], rows=rows[:-3], more_rows=rows[-3:])

    def _conclusions(self) -> list[str]:
        first, *others = self.runs
        lines = (self._conclusion(run["name"], "it", run["interval"]) for run in others)
        return [f"Compared with {first['name']}:", *(f"  {line}." for line in lines)]

    def _conclusion(self, name: str, baseline: str, interval: list[float] | None) -> str:
        low, high = interval or (0, 0)
        has_enough_data = self._bootstrap.images > 1 and self._bootstrap.resamples >= _FEW_RESAMPLES
        if not has_enough_data or low <= 0 <= high:
            return f"{name} is not clearly different from {baseline}"
        return f"{name} is {'better' if low > 0 else 'worse'}"

    def _describe_resampling(self) -> str:
        resamples, images = self._bootstrap.resamples, self._bootstrap.images
        text = f"based on {plural(resamples, 'resample')} of {plural(images, 'image')}."
        if images < _FEW_IMAGES:
            text += " With so few images, the interval is probably too narrow."
        return text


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


def _check_same_frames(runs: Mapping[str, Matches]) -> None:
    """Refuse runs that cover different frames, since KITTI scores only frames with results."""
    (first_name, first_frames), *others = (
        (name, set(run.inputs.truth.images.table[: run.inputs.images]))
        for name, run in runs.items()
    )
    for name, frames in others:
        if unshared := sorted(map(str, first_frames ^ frames)):
            raise ObbError(
                f"only one of {first_name} and {name} has results for {quote_list(unshared)}. "
                f"Pass {option('only_images')} with a list of the frames that both runs have."
            )


def _default_names(inputs: Sequence[TableLike]) -> list[str]:
    """Name runs by the stems of their paths or, if those repeat, by the parts that differ.

    >>> _default_names(["runs/v8/val/labels", "runs/v11/val/labels"])
    ['v8', 'v11']
    >>> _default_names(["old.jsonl", "-"])
    ['old', 'B']
    """
    paths = [next(iter(Source.of(source).paths), STDIN) for source in inputs]
    parts = {path: Path(os.path.abspath(path)).parts for path in paths if not is_stream(path)}
    common = set.intersection(*map(set, parts.values())) if parts else set()
    stems = {path: p[-1] if os.path.isdir(path) else stem_of(p[-1]) for path, p in parts.items()}
    differing = {path: "/".join(x for x in p if x not in common) for path, p in parts.items()}
    for candidates in stems, differing:
        names = [candidates.get(path) or _letter(number) for number, path in enumerate(paths)]
        if len(set(names)) == len(names):
            return names
    return list(map(_letter, range(len(inputs))))


def _letter(number: int) -> str:
    """A, B, ..., Z, AA, AB and so on, for the numbers from 0."""
    return ("" if number < 26 else _letter(number // 26 - 1)) + ascii_uppercase[number % 26]
