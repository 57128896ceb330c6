"""Write the synthetic samples: labels of four scenes, and a simulated detector's results on tiles.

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
class Box:
    label: str
    x: float
    y: float
    length: float
    width: float
    angle: float
    difficult: bool = False

    def point(self, along: float, across: float) -> tuple[float, float]:
        """Return the point at these distances along and across the box, from its centre."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.x + along * cos - across * sin, self.y + along * sin + across * cos

    def corners(self) -> list[float]:
        signs = (-1, -1), (1, -1), (1, 1), (-1, 1)
        return [c for i, j in signs for c in self.point(i * self.length / 2, j * self.width / 2)]


def random_object(rng: Random, label: str, x: float, y: float, angle: float) -> Box:
    scale = rng.uniform(0.85, 1.15)
    length, width = (side * scale for side in SIZES[label])
    return Box(label, x, y, length, width, angle, difficult=rng.random() < 0.05)


def row_of(rng: Random, label: str, line: Box, across: float, count: int) -> Iterator[Box]:
    """Place objects side by side along a line and at right angles to it, with some gaps."""
    for slot in range(count):
        if rng.random() < 0.85:
            x, y = line.point((slot - (count - 1) / 2) * SIZES[label][1] * 1.35, across)
            yield random_object(rng, label, x, y, line.angle + math.pi / 2 + rng.gauss(0, 0.03))


def axis(x: float, y: float, angle: float) -> Box:
    """Make a box of size 0, to use as the line of a row of objects."""
    return Box("", x, y, 0, 0, angle)


def marina(rng: Random) -> Iterator[Box]:
    for x, y in (620, 640), (900, 930), (1180, 1220):
        pier = replace(random_object(rng, "harbor", x, y, -0.7), difficult=False)
        yield pier
        for side in (-52, 52):
            yield from row_of(rng, "ship", pier, side, 16)


def car_park(rng: Random) -> Iterator[Box]:
    for aisle in (-90, -60, 0, 30):
        yield from row_of(rng, "small-vehicle", axis(920, 900, 0.45), aisle, 24)
    yield from row_of(rng, "large-vehicle", axis(920, 900, 0.45), 170, 18)


def airfield(rng: Random) -> Iterator[Box]:
    for apron in (-120, 120):
        yield from row_of(rng, "plane", axis(900, 950, 1.1), apron, 9)
    yield from row_of(rng, "small-vehicle", axis(1400, 500, 1.1), 0, 14)


def terminal(rng: Random) -> Iterator[Box]:
    for row in (-75, 0, 75):
        yield from row_of(rng, "storage-tank", axis(860, 820, 0), row, 7)
    yield from row_of(rng, "large-vehicle", axis(940, 1120, 0.1), 0, 14)
    pier = random_object(rng, "harbor", 1400, 1450, 0.3)
    yield pier
    yield from row_of(rng, "ship", pier, 52, 8)


SCENES = {"airfield": airfield, "car-park": car_park, "marina": marina, "terminal": terminal}


def add_noise(rng: Random, box: Box, error: float) -> Box:
    """Return the box as a detector might predict it."""
    x, y = box.point(rng.gauss(0, error) * box.length, rng.gauss(0, error) * box.width)
    length, width = (side * rng.lognormvariate(0, error) for side in (box.length, box.width))
    turn = rng.gauss(0, 2 * error) * box.width / box.length
    return Box(box.label, x, y, length, width, box.angle + turn)


def detect(rng: Random, boxes: list[Box], left: int, top: int) -> Iterator[tuple[Box, float]]:
    """Simulate one tile's detections: most objects, with duplicates and false positives."""
    for box in boxes:
        if not (0 < box.x - left < TILE_SIDE and 0 < box.y - top < TILE_SIDE):
            continue
        if rng.random() < (0.5 if box.difficult else 0.08):
            continue
        in_tile = replace(box, x=box.x - left, y=box.y - top)
        yield add_noise(rng, in_tile, 0.06), rng.betavariate(6, 2)
        if rng.random() < 0.25:
            yield add_noise(rng, in_tile, 0.13), rng.betavariate(2, 5)
        if box.label in MISTAKEN_FOR and rng.random() < 0.03:
            yield replace(in_tile, label=MISTAKEN_FOR[box.label]), rng.betavariate(2, 4)
    for _ in range(rng.randint(2, 5)):
        x, y, angle = rng.uniform(0, TILE_SIDE), rng.uniform(0, TILE_SIDE), rng.uniform(-1.5, 1.5)
        yield random_object(rng, rng.choice(list(SIZES)), x, y, angle), rng.betavariate(2, 4)


def main(folder: Path) -> None:
    rng = Random(SEED)
    files: dict[str, list[str]] = defaultdict(list)
    for image, scene in SCENES.items():
        boxes = list(scene(rng))
        files[f"labelTxt/{image}.txt"] += ["imagesource:synthetic", "gsd:0.2"]
        for box in boxes:
            # Like real labels, these are whole pixels and not exact rectangles.
            quad = " ".join(str(round(c + rng.gauss(0, 0.4))) for c in box.corners())
            files[f"labelTxt/{image}.txt"].append(f"{quad} {box.label} {box.difficult:d}")
        starts = range(0, IMAGE_SIDE - TILE_SIDE + 1, TILE_STEP)
        for left, top in ((left, top) for top in starts for left in starts):
            for detection, score in detect(rng, boxes, left, top):
                quad = " ".join(f"{c:.1f}" for c in detection.corners())
                line = f"{image}__1__{left}___{top} {score:.4f} {quad}"
                files[f"tiles/Task1_{detection.label}.txt"].append(line)
    for name, lines in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join(lines) + "\n", newline="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
