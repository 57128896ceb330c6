"""Time obbtool and other tools on the same inputs, and compare their results."""

from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import array_races
import file_races
import numpy as np

if __name__ == "__main__":
    print("| workload | obbtool | compared with | ratio | difference |\n|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        for race in chain(
            array_races.races(np.random.default_rng(1)),
            file_races.races(np.random.default_rng(1), Path(folder)),
        ):
            print(race.row(), flush=True)
