import numpy as np
import pytest

from obbtool.backends.host import argsort_descending
from obbtool.ops.ordering import argsort_codes, places_by_code


@pytest.mark.parametrize("count", [0, 1, 2, 1024, 5001])
def test_orders_are_stable(count, rng):
    values = rng.integers(-5, 5, count) * rng.choice([1.0, -1.0], count)
    assert np.array_equal(argsort_descending(values), np.argsort(-values, kind="stable"))
    for scale in (1, 1 << 59):
        codes = rng.integers(0, 9, count) * scale
        assert np.array_equal(argsort_codes(codes), np.argsort(codes, kind="stable"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_that_differ_in_their_last_bits_are_still_ordered(dtype, rng):
    values = rng.choice([-2.5, -0.0, 0.0, 0.5, 1e30], 3000).astype(dtype)
    values += np.spacing(values) * rng.integers(0, 4, 3000).astype(dtype)
    np.testing.assert_array_equal(argsort_descending(values), np.argsort(-values, kind="stable"))


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", ">f8", "<i4"])
def test_values_are_ordered_for_any_dtype_and_memory_layout(dtype, rng):
    values = rng.integers(-50, 50, 600).astype(dtype)
    values.flags.writeable = False
    for view in (values, values[::3], values[::-1]):
        np.testing.assert_array_equal(argsort_descending(view), np.argsort(-view, kind="stable"))


@pytest.mark.parametrize("scale", [1, 1 << 40])
def test_places_count_the_earlier_rows_of_the_same_code(scale, rng):
    codes, rows = rng.integers(0, 9, 200) * scale, rng.permutation(200)
    right = [np.sum(codes[rows[:k]] == codes[row]) for k, row in enumerate(rows)]
    assert places_by_code(rows, codes).tolist() == right
