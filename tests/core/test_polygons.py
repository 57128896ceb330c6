"""Minimum-area rectangles and bounding boxes."""

import numpy as np
import pytest
import shapely

import obbtool
from obbtool.core.boxes import RBOX
from obbtool.core.polygons import min_area_rectangles

import scenes


def circles(rng, corners):
    return np.exp(1j * rng.uniform(0, 2 * np.pi, (20, corners))).view(float)


POINT_SETS = {
    "cloud": lambda rng: rng.normal(size=(50, 200)),
    "circle": lambda rng: circles(rng, 1024),
    "grid": lambda rng: rng.integers(0, 5, (300, 24)).astype(float),
    "outlier": lambda rng: np.c_[circles(rng, 60), np.full((20, 2), 1e4)],
    "near duplicates": lambda rng: np.tile(circles(rng, 5), 3) + rng.normal(0, 1e-15, (20, 30)),
}


@pytest.mark.parametrize("name", POINT_SETS)
@pytest.mark.parametrize("scale", [1, 1e-90, 1e90])
def test_no_rectangle_on_an_edge_of_the_hull_is_smaller(name, scale, rng):
    sets = POINT_SETS[name](rng)
    for points, area in zip(sets, RBOX.area(min_area_rectangles(sets * scale)), strict=True):
        hull = shapely.convex_hull(shapely.multipoints(points.reshape(-1, 2)))
        corners = shapely.get_coordinates(hull) @ [1, 1j]
        level = corners * np.exp(-1j * np.angle(np.diff(corners)))[:, None]
        right = (np.ptp(level.real, axis=1) * np.ptp(level.imag, axis=1)).min()
        assert area / scale**2 == pytest.approx(right, rel=1e-8)


def test_points_on_a_line_give_a_rectangle_of_that_length(rng):
    along, direction = rng.normal(size=(200, 7)), np.exp(1j * rng.uniform(0, 7, (200, 1)))
    sides = np.sort(min_area_rectangles((along * direction).view(float))[:, 2:4])
    assert sides == pytest.approx(np.c_[np.zeros(200), np.ptp(along, axis=1)], abs=1e-9)


def test_of_equal_rectangles_the_one_on_the_edge_after_the_first_leftmost_corner_wins():
    from_top, from_bottom = [0, 0, 2, 0, 2, 2, 0, 2], [0, 2, 0, 0, 2, 0, 2, 2]
    angles = min_area_rectangles(np.array([from_top, from_bottom], float))[:, 4]
    assert angles.tolist() == [0, -np.pi / 2]


@pytest.mark.parametrize("number", [np.nan, np.inf, -1e308])
def test_a_polygon_that_is_not_finite_gives_nan(number):
    fitted = min_area_rectangles(np.array([[0, 0, 2, 0, number, 2], [0, 0, 2, 0, 2, 1]]))
    assert np.isnan(fitted).all(axis=1).tolist() == [True, False]


def test_the_bounding_box_of_an_rbox_is_that_of_its_corners(rng):
    rboxes = scenes.rboxes(rng, 200)
    right = shapely.bounds(shapely.polygons(obbtool.convert(rboxes, "quad").reshape(-1, 4, 2)))
    assert np.array_equal(obbtool.convert(rboxes, "hbox"), right)
