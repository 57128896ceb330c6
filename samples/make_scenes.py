"""Draw the sample labels as adjacent GeoTIFFs, and write an area that covers two of them.

Usage: make_scenes.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image, ImageDraw

import obbtool

SIDE, METRES_PER_PIXEL = 1848, 0.2
CRS, WEST, NORTH = "EPSG:32632", 500_000, 5_300_000
BACKGROUND = 74, 96, 88
COLOURS = {
    "harbor": (150, 140, 120),
    "large-vehicle": (230, 190, 70),
    "plane": (240, 240, 245),
    "ship": (190, 215, 235),
    "small-vehicle": (205, 80, 70),
    "storage-tank": (175, 175, 185),
}


def draw_scene(labels: Path) -> np.ndarray:
    truth, image = obbtool.read(labels), Image.new("RGB", (SIDE, SIDE), BACKGROUND)
    for label, corners in zip(truth.labels.tolist(), truth.boxes.tolist(), strict=True):
        ImageDraw.Draw(image).polygon(corners, COLOURS[str(label)])
    return np.moveaxis(np.asarray(image), -1, 0)


def main(folder: Path) -> None:
    (folder / "scenes").mkdir(exist_ok=True)
    side = SIDE * METRES_PER_PIXEL
    for index, labels in enumerate(sorted((folder / "labelTxt").iterdir())):
        to_map = rasterio.Affine(
            METRES_PER_PIXEL, 0, WEST + index * side, 0, -METRES_PER_PIXEL, NORTH
        )
        profile = {"crs": CRS, "transform": to_map, "compress": "deflate", "blockysize": 64}
        path = folder / "scenes" / f"{labels.stem}.tif"
        with rasterio.open(path, "w", "GTiff", SIDE, SIDE, 3, dtype="uint8", **profile) as scene:
            scene.write(draw_scene(labels))

    west, east, south = round(WEST + 2 * side), round(WEST + 4 * side), round(NORTH - side)
    ring = [[west, south], [east, south], [east, NORTH], [west, NORTH], [west, south]]
    crs = {"type": "name", "properties": {"name": CRS}}
    outline = {"type": "Polygon", "crs": crs, "coordinates": [ring]}
    (folder / "surveyed.geojson").write_text(json.dumps(outline) + "\n", newline="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
