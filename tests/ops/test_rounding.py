from decimal import ROUND_HALF_EVEN, Decimal

import numpy as np
import pytest
import torch

import obbtool
from obbtool.core.errors import OptionError
from obbtool.ops.rounding import nearest_bfloat16

import scenes

CASES = scenes.cases("round")


def bits(values):
    """Equal where the values are, with the sign of zero and any NaN."""
    return [repr(value) for value in values.tolist()]


@scenes.for_each_case(CASES["cases"])
def test_tensors_round_as_torch_does(case):
    dtype = getattr(torch, case["dtype"])
    given, right = (
        torch.tensor(scenes.numbers(case[key])).to(dtype) for key in ("input", "output")
    )
    rounded = obbtool.round_decimals(given, case["decimals"])
    assert (rounded.dtype, bits(rounded)) == (dtype, bits(right))


@scenes.for_each_case([case for case in CASES["cases"] if case["dtype"] != "bfloat16"])
def test_arrays_round_as_torch_does(case):
    given, right = (scenes.numbers(case[key], case["dtype"]) for key in ("input", "output"))
    rounded = obbtool.round_decimals(given, case["decimals"])
    assert (rounded.dtype, bits(rounded)) == (case["dtype"], bits(right))


@scenes.for_each_case(CASES["numpy_int32_cases"])
def test_int32_rounds_as_numpy_does_or_refuses_to_overflow(case):
    for given, right in zip(case["input"], case["output"], strict=True):
        array = np.array([given], np.int32)
        if right == -(2**31) and case["decimals"] < 0:
            with pytest.raises(obbtool.ObbError, match=r"cannot hold|from -308 to 308"):
                obbtool.round_decimals(array, case["decimals"])
        else:
            rounded = obbtool.round_decimals(array, case["decimals"])
            assert (rounded.dtype, rounded.tolist()) == (np.int32, [right])


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("decimals", [-1, -7, -18, -19, -30])
def test_wide_integers_are_exact(dtype, decimals, rng):
    values = rng.integers(0, 4 * 10**18, 50).astype(dtype) // 5 * 5
    right = [int(Decimal(v).scaleb(decimals).quantize(1, ROUND_HALF_EVEN)) for v in values.tolist()]
    assert obbtool.round_decimals(values, decimals).tolist() == [n * 10**-decimals for n in right]


@pytest.mark.parametrize("decimals", [-308, -30, -2, 0, 3, 15, 23, 50, 308])
def test_float64_follows_numpy(decimals, rng):
    values = rng.normal(size=500) * 10.0 ** rng.integers(-60, 60, 500)
    with np.errstate(all="ignore"):
        right = np.round(values, decimals)
    assert bits(obbtool.round_decimals(values, decimals)) == bits(right)


@pytest.mark.parametrize("decimals", [-309, 309])
def test_more_than_308_decimals_are_refused(decimals):
    with pytest.raises(OptionError, match="from -308 to 308"):
        obbtool.round_decimals([1.5], decimals)


def test_bfloat16_is_narrowed_as_torch_does(rng):
    values = rng.integers(0, 2**32, 50_000, dtype=np.uint32)
    values[::2] &= 0xFFFF8000  # Halves.
    values = values.view(np.float32)
    assert bits(nearest_bfloat16(values)) == bits(torch.tensor(values).bfloat16())


def test_any_shape_is_kept_and_the_input_is_not_changed():
    values = np.full((2, 0, 3), 1.5), np.array(2.5), np.array([[15]])
    assert [obbtool.round_decimals(v, 0).shape for v in values] == [(2, 0, 3), (), (1, 1)]
    assert not np.shares_memory(obbtool.round_decimals(values[2]), values[2])


@pytest.mark.parametrize("arguments", [(["a"], 0), ([1.5], 0.5), ([[1], [1, 2]], 0), ([1j], 0)])
def test_bad_arguments(arguments):
    with pytest.raises(obbtool.ObbError):
        obbtool.round_decimals(*arguments)
