"""Write the synthetic samples: labels of four made-up scenes, and a made-up detector's tiles.

Usage: make_samples.py FOLDER
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

SEED = 7
IMAGE_SIDE, TILE_SIDE, TILE_STEP = 1848, 1024, 824
SIZES = {
    "harbor": (560, 26),
    "large-vehicle": (58, 14),
    "plane": (96, 88),
    "ship": (64, 19),
    "small-vehicle": (23, 10),
    "storage-tank": (52, 52),
}
MISTAKEN_FOR = {"small-vehicle": "large-vehicle", "large-vehicle": "ship", "ship": "harbor"}


@dataclass(frozen=True)
class Thing:
    label: str
    x: float
    y: float
    length: float
    width: float
    angle: float
    difficult: bool = False

    def point(self, along: float, across: float) -> tuple[float, float]:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.x + along * cos - across * sin, self.y + along * sin + across * cos

    def corners(self) -> list[float]:
        signs = (-1, -1), (1, -1), (1, 1), (-1, 1)
        return [c for i, j in signs for c in self.point(i * self.length / 2, j * self.width / 2)]


def place(rng: Random, label: str, x: float, y: float, angle: float) -> Thing:
    scale = rng.uniform(0.85, 1.15)
    length, width = (side * scale for side in SIZES[label])
    return Thing(label, x, y, length, width, angle, difficult=rng.random() < 0.05)


def rank(rng: Random, label: str, line: Thing, across: float, count: int) -> Iterator[Thing]:
    """Objects side by side along a line, each at right angles to it, with some places empty."""
    for slot in range(count):
        if rng.random() < 0.85:
            x, y = line.point((slot - (count - 1) / 2) * SIZES[label][1] * 1.35, across)
            yield place(rng, label, x, y, line.angle + math.pi / 2 + rng.gauss(0, 0.03))


def axis(x: float, y: float, angle: float) -> Thing:
    return Thing("", x, y, 0, 0, angle)


def marina(rng: Random) -> Iterator[Thing]:
    for x, y in (620, 640), (900, 930), (1180, 1220):
        pier = replace(place(rng, "harbor", x, y, -0.7), difficult=False)
        yield pier
        for side in (-52, 52):
            yield from rank(rng, "ship", pier, side, 16)


def car_park(rng: Random) -> Iterator[Thing]:
    for aisle in (-90, -60, 0, 30):
        yield from rank(rng, "small-vehicle", axis(920, 900, 0.45), aisle, 24)
    yield from rank(rng, "large-vehicle", axis(920, 900, 0.45), 170, 18)


def airfield(rng: Random) -> Iterator[Thing]:
    for apron in (-120, 120):
        yield from rank(rng, "plane", axis(900, 950, 1.1), apron, 9)
    yield from rank(rng, "small-vehicle", axis(1400, 500, 1.1), 0, 14)


def terminal(rng: Random) -> Iterator[Thing]:
    for row in (-75, 0, 75):
        yield from rank(rng, "storage-tank", axis(860, 820, 0), row, 7)
    yield from rank(rng, "large-vehicle", axis(940, 1120, 0.1), 0, 14)
    pier = place(rng, "harbor", 1400, 1450, 0.3)
    yield pier
    yield from rank(rng, "ship", pier, 52, 8)


SCENES = {"airfield": airfield, "car-park": car_park, "marina": marina, "terminal": terminal}


def guess(rng: Random, thing: Thing, error: float) -> Thing:
    """The object as a detector might box it."""
    x, y = thing.point(rng.gauss(0, error) * thing.length, rng.gauss(0, error) * thing.width)
    length, width = (side * rng.lognormvariate(0, error) for side in (thing.length, thing.width))
    turn = rng.gauss(0, 2 * error) * thing.width / thing.length
    return Thing(thing.label, x, y, length, width, thing.angle + turn)


def detect(rng: Random, things: list[Thing], left: int, top: int) -> Iterator[tuple[Thing, float]]:
    """One tile's output: most objects once, and duplicates, wrong classes and false alarms."""
    for thing in things:
        if not (0 < thing.x - left < TILE_SIDE and 0 < thing.y - top < TILE_SIDE):
            continue
        if rng.random() < (0.5 if thing.difficult else 0.08):
            continue
        seen = replace(thing, x=thing.x - left, y=thing.y - top)
        yield guess(rng, seen, 0.06), rng.betavariate(6, 2)
        if rng.random() < 0.25:
            yield guess(rng, seen, 0.13), rng.betavariate(2, 5)
        if thing.label in MISTAKEN_FOR and rng.random() < 0.03:
            yield replace(seen, label=MISTAKEN_FOR[thing.label]), rng.betavariate(2, 4)
    for _ in range(rng.randint(2, 5)):
        x, y, angle = rng.uniform(0, TILE_SIDE), rng.uniform(0, TILE_SIDE), rng.uniform(-1.5, 1.5)
        yield place(rng, rng.choice(list(SIZES)), x, y, angle), rng.betavariate(2, 4)


def main(folder: Path) -> None:
    rng = Random(SEED)
    files: dict[str, list[str]] = defaultdict(list)
    for image, scene in SCENES.items():
        things = list(scene(rng))
        files[f"labelTxt/{image}.txt"] += ["imagesource:synthetic", "gsd:0.2"]
        for thing in things:
            # Whole pixels, a little off, so that labels are not quite rectangles.
            quad = " ".join(str(round(c + rng.gauss(0, 0.4))) for c in thing.corners())
            files[f"labelTxt/{image}.txt"].append(f"{quad} {thing.label} {thing.difficult:d}")
        starts = range(0, IMAGE_SIDE - TILE_SIDE + 1, TILE_STEP)
        for left, top in ((left, top) for top in starts for left in starts):
            for found, score in detect(rng, things, left, top):
                quad = " ".join(f"{c:.1f}" for c in found.corners())
                line = f"{image}__1__{left}___{top} {score:.4f} {quad}"
                files[f"tiles/Task1_{found.label}.txt"].append(line)
    for name, lines in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join(lines) + "\n", newline="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
