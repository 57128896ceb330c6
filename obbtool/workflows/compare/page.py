"""The HTML page of a comparison, which shows the objects that one run found and another missed."""

from collections.abc import Mapping, Sequence

import numpy as np

from obbtool.core.box_column import BoxColumn
from obbtool.core.errors import printable
from obbtool.core.names import Names
from obbtool.evaluation.explorer.document import Cases, Page
from obbtool.evaluation.matching import UNMATCHED, Verdict
from obbtool.evaluation.mistakes import Mistakes
from obbtool.evaluation.provenance import Provenance
from obbtool.evaluation.verdicts import Matches
from obbtool.io.results.model import Section
from obbtool.workflows.compare.changes import Run, changes_table


def build_page(
    runs: Mapping[str, Run],
    tiles: Mapping[str, str],
    by_class: Sequence[Section],
    headlines: Sequence[str],
    provenance: Provenance,
) -> Page:
    """Build the page for the named runs. The tables in `by_class` have a row for each class."""
    first = next(iter(runs.values())).matches
    values = {
        "headlines": headlines,
        "sources": provenance.sources,
        "rules": first.protocol.description(),
        "warnings": provenance.warnings,  # Loading the images can add more.
        "tiles": tiles,
        "changes": changes_table(runs),
        "tables": by_class,
    }
    facts = {
        "objects": len(first.ignored),
        "runs": list(map(printable, runs)),
        "measure": first.protocol.similarity.measure.title,
    }
    return Page("comparison", values, _build_cases(first, list(map(_Boxes, runs.values()))), facts)


class _Boxes:
    """A run's true and false positives, at the score threshold of its best F1."""

    def __init__(self, run: Run) -> None:
        matches, self.finds = run.matches, run.finds
        ranks = np.flatnonzero(matches.verdicts[0, : run.kept] != Verdict.IGNORED)
        self.table = matches.inputs.detections[matches.ranking[ranks]]
        self.shapes = BoxColumn.from_boxes(matches.shapes[0][matches.ranking[ranks]])
        self.scores = (
            matches.state.scores[ranks] if matches.inputs.scored else np.full(len(ranks), np.nan)
        )
        self.is_tp = matches.verdicts[0, ranks] == Verdict.TRUE_POSITIVE
        mistakes = Mistakes.of(matches)
        self.partners, self.overlaps = mistakes.partners[ranks], mistakes.overlaps[ranks]


def _build_cases(first: Matches, runs: Sequence[_Boxes]) -> Cases:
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
