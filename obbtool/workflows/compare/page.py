"""The HTML page of a comparison, which shows the objects that one run found and another missed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from obbtool.core.arrays import Mask
from obbtool.core.box_column import BoxColumn
from obbtool.core.errors import printable
from obbtool.core.names import Names
from obbtool.evaluation.explorer.document import Cases, Page
from obbtool.evaluation.matching import UNMATCHED, Verdict
from obbtool.evaluation.mistakes import Mistakes
from obbtool.evaluation.operating_point import best_overall_point
from obbtool.evaluation.verdicts import Matches
from obbtool.io.results.model import Link, Section, format_score_threshold


def build_page(
    matches: Mapping[str, Matches],
    by_class: Section,
    conclusion: str,
    sources: Mapping[str, str],
    suspicions: list[dict[str, Any]],
) -> Page:
    """Build the page for the named runs. `by_class` is the table of their metrics."""
    runs = [_Run(run, name) for name, run in matches.items()]
    first = matches[runs[0].name]
    linked = [[Link(name, {"class": name}), *cells] for name, *cells in by_class.rows]
    values = {
        "headlines": [f"{len(runs)} runs compared", conclusion],
        "sources": sources,
        "rules": first.protocol.description(),
        "suspicions": suspicions,
        "tiles": dict(zip(by_class.header[1:], by_class.more_rows[0][1:], strict=True)),
        "tables": [_changes_table(runs, ~first.ignored), by_class._replace(rows=linked)],
    }
    facts = {
        "objects": len(first.ignored),
        "runs": [printable(run.name) for run in runs],
        "measure": first.protocol.similarity.measure.title,
    }
    return Page("comparison", values, _build_cases(first, runs), facts)


class _Run:
    """A run's true and false positives, at the score threshold of its best F1."""

    def __init__(self, matches: Matches, name: str) -> None:
        point, kept = best_overall_point(matches)
        ranks = np.flatnonzero(matches.verdicts[0, :kept] != Verdict.IGNORED)
        self.name, self.threshold = name, point.score_threshold
        self.table = matches.inputs.detections[matches.ranking[ranks]]
        self.shapes = BoxColumn.from_boxes(matches.shapes[0][matches.ranking[ranks]])
        self.scores = (
            matches.state.scores[ranks] if matches.inputs.scored else np.full(len(ranks), np.nan)
        )
        self.is_tp = matches.verdicts[0, ranks] == Verdict.TRUE_POSITIVE
        mistakes = Mistakes.of(matches)
        self.partners, self.overlaps = mistakes.partners[ranks], mistakes.overlaps[ranks]
        self.finds: Mask = np.isin(np.arange(len(matches.ignored)), self.partners[self.is_tp])
        """For each object, whether this run detects it."""


def _changes_table(runs: Sequence[_Run], is_counted: Mask) -> Section:
    """How many objects each run gained and lost against the first, with links to them."""
    first = runs[0]

    def row(run: _Run) -> list[str]:
        view = {"first": first.name, "second": (runs[1] if run is first else run).name}
        changes = {
            "gained": run.finds & ~first.finds,
            "lost": first.finds & ~run.finds,
            "both": run.finds & first.finds,
            "neither": ~(run.finds | first.finds) & is_counted,
        }
        cells = (Link(f"{mask.sum():,}", view | {"show": key}) for key, mask in changes.items())
        false_positives = view | {"show": "false-first" if run is first else "false-second"}
        return [
            run.name,
            format_score_threshold(run.threshold),
            *([""] * len(changes) if run is first else cells),
            Link(f"{np.sum(~run.is_tp):,}", false_positives),
        ]

    return Section(
        f"Objects found, compared with {first.name}",
        ["run", "scores above", "gained", "lost", "by both", "by neither", "FP"],
        list(map(row, runs)),
        remark="Each run uses its best-F1 score threshold, and the first IoU threshold.",
    )


def _build_cases(first: Matches, runs: Sequence[_Run]) -> Cases:
    """The boxes that the page shows: the objects, and then each run's detections."""
    truth, count = first.inputs.truth, len(first.ignored)
    tables = [truth, *(run.table for run in runs)]
    images = Names.concatenate([table.images for table in tables])
    runs_disagree = np.any([run.finds != runs[0].finds for run in runs], axis=0)
    disagreements = np.bincount(truth.images.codes[runs_disagree], minlength=len(images.table))
    cases = Cases(
        truth,
        [BoxColumn.from_boxes(first.shapes[1]), *(run.shapes for run in runs)],
        images,
        disagreements,
    )
    labels = Names.concatenate([table.labels for table in tables])
    cases.add_facet("class", labels.table, labels.codes)
    cases.columns |= {
        "run": np.repeat(np.arange(-1, len(runs)), list(map(len, tables))),
        "ignored": first.ignored,
        "hit": np.concatenate([np.zeros(count, bool), *(run.is_tp for run in runs)]),
        "partner": np.concatenate([np.full(count, UNMATCHED), *(run.partners for run in runs)]),
        "score": np.concatenate([np.zeros(count), *(run.scores for run in runs)]),
        "overlap": np.rint(
            1e4 * np.concatenate([np.zeros(count), *(run.overlaps for run in runs)])
        ).astype(int),
    }
    return cases
