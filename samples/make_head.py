"""Write head.npz: a simulated Rotated RetinaNet output for the airfield's first tile.

Usage: make_head.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import obbtool

SAMPLES = Path(__file__).parent
SIDE, STRIDES, RATIOS = 1024, [8, 16, 32, 64, 128], [1, 0.5, 2]
SCALES = [4 * 2 ** (step / 3) for step in range(3)]
BEST_ANCHORS = 4


def main(folder: Path) -> None:
    classes = (SAMPLES.parent / "configs/dota-v1.0.txt").read_text().split()
    truth = obbtool.read(SAMPLES / "labelTxt/airfield.txt")
    truth = truth[truth.boxes.max(axis=1) < SIDE]
    anchors = obbtool.pyramid_anchors(SIDE, STRIDES, SCALES, RATIOS, rotations=[0])
    deltas = np.zeros((len(anchors), 5), np.float16)
    logits = np.full((len(anchors), len(classes)), -6, np.float16)
    for box, label in zip(truth.shapes.rectangles(), truth.labels.tolist(), strict=True):
        overlaps = obbtool.iou(box, anchors)[0]
        rows = np.argsort(-overlaps, kind="stable")[:BEST_ANCHORS]
        centres, sides = anchors[rows, :2], anchors[rows, 2:4]
        deltas[rows, :2] = (box[:2] - centres) / sides
        deltas[rows, 2:4] = np.log(box[2:4] / sides)
        deltas[rows, 4] = box[4]
        logits[rows, classes.index(str(label))] = 6 * overlaps[rows] - 1
    np.savez_compressed(folder / "head.npz", deltas=deltas, scores=logits, images=["airfield"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
