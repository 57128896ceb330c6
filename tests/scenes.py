"""Seeded boxes and files for the tests."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "samples"
CONFIGS = ROOT / "configs"
KINDS = ("hbox", "rbox", "quad", "dart", "star")


def cases(name):
    return json.loads((ROOT / "tests" / "cases" / f"{name}.json").read_text())


def for_each_case(cases):
    """Run the test once for each case."""
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


def numbers(values, dtype=float):
    """Convert a case's numbers to an array. In JSON, infinity and NaN are written as text."""
    return np.array(values, object).astype(float).astype(dtype)


def records(result):
    return list(map(json.loads, result.stdout.splitlines()))


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def rboxes(rng, count, field=60):
    centres, sides = rng.uniform(0, field, (count, 2)), rng.uniform(5, 60, (count, 2))
    return np.column_stack([centres, sides, rng.uniform(-np.pi, np.pi, count)])


def map_onto_rboxes(rboxes, unit_points):
    """Map complex points of the square from -0.5 to 0.5 onto each rbox, as rows of x, y."""
    x, y, width, height, angle = rboxes.T[:, :, None]
    local = unit_points.real * width + 1j * unit_points.imag * height
    return np.ascontiguousarray(x + 1j * y + local * np.exp(1j * angle)).view(float)


def quads(rboxes):
    return map_onto_rboxes(rboxes, np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2)


def as_kind(rng, rboxes, kind):
    """Make a box of this kind at each rbox. Darts and stars are concave."""
    if kind == "rbox":
        return rboxes
    if kind == "hbox":
        return np.hstack([rboxes[:, :2] - rboxes[:, 2:4] / 2, rboxes[:, :2] + rboxes[:, 2:4] / 2])
    if kind == "dart":
        return map_onto_rboxes(rboxes, np.array([0.2 + 0.1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2)
    count, shortest = (4, 0.5) if kind == "quad" else (7, 0.1)
    radii = rng.uniform(shortest, 0.7, (len(rboxes), count))
    return map_onto_rboxes(rboxes, radii * np.exp(2j * np.pi * (np.arange(count) + 0.5) / count))


def boxes(rng, count, kind, field=60):
    return as_kind(rng, rboxes(rng, count, field), kind)


def crowd(rng, objects, kind="rbox", field=500):
    """Make five near copies of each object, with scores that are often equal."""
    copies = np.repeat(rboxes(rng, objects, field), 5, axis=0)
    copies += rng.normal(0, 1, copies.shape) * [3, 3, 0.5, 0.5, 0.1]
    return as_kind(rng, rng.permutation(copies), kind), rng.random(len(copies)).round(2)


def awkward_pairs(rng, count, orders):
    """Make pairs of rboxes that touch, are nested, nearly parallel, thin or tiny.

    Their aspect ratios go up to 10**orders.
    """

    def choose(*choices):
        return np.choose(rng.integers(len(choices), size=count), choices)

    def log_uniform(low, high):
        return 10 ** rng.uniform(low, high, count)

    length, aspect = log_uniform(-4, 4), choose(log_uniform(0, 1), log_uniform(0, orders))
    right_angles = rng.integers(-2, 3, count) * np.pi / 2
    angle = choose(rng.uniform(-3, 3, count), right_angles, right_angles + log_uniform(-17, -3))
    centre = length * log_uniform(-1, 3) * np.exp(1j * rng.uniform(0, 7, count))
    shrink = choose(1, 0.7, log_uniform(-0.7 * orders, 0))
    width, height = length * shrink, length / aspect * choose(shrink, np.maximum(shrink, 0.5))

    def offset(big, small):
        return choose(0, (big + small) / 2, (big - small) / 2, big * rng.uniform(-1, 1, count) / 2)

    shift = offset(length, width) + 1j * offset(length / aspect, height)
    moved = centre + shift * np.exp(1j * angle)
    turn = choose(
        0, np.pi, log_uniform(-17, -3), rng.normal(size=count) / aspect, rng.random(count)
    )
    return (
        np.column_stack([centre.real, centre.imag, length, length / aspect, angle]),
        np.column_stack([moved.real, moved.imag, width, height, angle + turn]),
    )


def geotiff(path, pixels, transform=None, crs="EPSG:32632", **profile):
    """Write a GeoTIFF. `pixels` is an array [bands, height, width], or a blank (width, height)."""
    import rasterio

    if isinstance(pixels, tuple):
        pixels = np.zeros((1, *pixels[::-1]), np.uint8)
    if transform:
        profile |= {"transform": rasterio.Affine(*transform), "crs": crs}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(
            path, "w", "GTiff", *pixels.shape[::-1], dtype=pixels.dtype, **profile
        ) as file,
    ):
        file.write(pixels)
    return path
