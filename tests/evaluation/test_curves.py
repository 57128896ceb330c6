import numpy as np
import pytest

from obbtool.evaluation.curves import AVERAGES, Curves, aps_by_class
from obbtool.evaluation.matching import Verdict, VerdictTable


@pytest.mark.parametrize("average", AVERAGES.values(), ids=AVERAGES)
def test_classes_averaged_together_get_what_each_gets_alone(average, rng):
    labels = np.minimum(rng.zipf(1.3, 3000), 60) - 1
    kinds = [Verdict.TRUE_POSITIVE, Verdict.FALSE_POSITIVE, Verdict.IGNORED]
    verdicts = rng.choice(kinds, (3, len(labels))).astype(np.int8)
    truths = np.append(np.bincount(labels, minlength=60), [5, 0])
    aps = aps_by_class(average, VerdictTable.of(verdicts), labels, truths)
    for (threshold, code), ap in np.ndenumerate(aps):
        row = verdicts[threshold, labels == code]
        hits = row[row != Verdict.IGNORED] == Verdict.TRUE_POSITIVE
        right = average.of(Curves.of(hits, truths[code]))[0] if truths[code] else np.nan
        assert ap == pytest.approx(right, abs=1e-14, nan_ok=True)


def test_a_table_of_verdicts_behaves_as_the_array_that_it_stands_for(rng):
    verdicts = rng.choice(list(Verdict), (3, 200), p=[0.7, 0.1, 0.2]).astype(np.int8)
    table, rows = VerdictTable.of(verdicts), rng.permutation(200)[:120]
    assert 0 < len(table.rows) < 200
    assert np.array_equal(table.take(rows).array, verdicts[:, rows])
    both = VerdictTable.concatenate([table.take(rows), table])
    assert np.array_equal(both.array, np.hstack([verdicts[:, rows], verdicts]))
