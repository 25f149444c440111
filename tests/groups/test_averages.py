"""Averages at the ends of every type's range, against exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.groups.ranks import results
from tests.groups.test_results import algorithms, groups  # noqa: F401

INTEGERS = ["i1", "u1", "i2", "u2", ">i4", "u4", "i8", ">i8", "u8"]
FLOATS = ["f2", "f4", ">f4", "f8", ">f8", "g"]


def extremes(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        tiny = info.smallest_subnormal
        return np.array([info.max, -info.max, info.max / 2, tiny, -3 * tiny, 1], dtype)
    info = np.iinfo(dtype)
    return np.array([info.max, info.min, info.max - 1, info.min + 1, 0, 1], dtype)


def samples(dtype, ranks):
    """Columns of equal extremes, of mixed ones, and then enough plain ones for chunks that never overflow."""
    values = extremes(np.dtype(dtype))
    mixed = np.random.default_rng(ranks).choice(values, (ranks, 60))
    return np.hstack(
        [np.tile(values, (ranks, 1)), mixed, np.full((ranks, 60), 3)], dtype=dtype, casting="unsafe"
    )


def exact(value):
    return Fraction(*value.as_integer_ratio()) if value.dtype.kind == "f" else Fraction(int(value))


def assert_average(actual, data):
    for value, column in zip(actual, data.T, strict=True):
        terms = list(map(exact, column))
        mean = sum(terms) / len(terms)
        if data.dtype.kind != "f":
            assert int(value) == math.trunc(mean), column
        else:
            info = np.finfo(data.dtype)
            rounding = exact(info.eps) * sum(map(abs, terms)) + exact(info.smallest_subnormal) / 2
            assert np.isfinite(value) and abs(exact(value) - mean) <= rounding, column


@pytest.mark.usefixtures("algorithms")
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_every_collective(groups, dtype):  # noqa: F811
    data = samples(dtype, len(groups))
    parts = results(group.reduce_scatter(data[group.rank], op="avg") for group in groups)
    assert_average(np.concatenate(parts), data)
    assert_average(results(group.reduce(data[group.rank].copy(), 0, "avg") for group in groups)[0], data)
    everywhere = results(group.all_reduce(data[group.rank].copy(), "avg") for group in groups)
    assert_average(everywhere[0], data)
    assert all((each == everywhere[0]).all() for each in everywhere)


@pytest.mark.usefixtures("algorithms")
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_infinities_and_complex_parts(trio, dtype):
    large = 2.0 ** (np.finfo(dtype).maxexp - 1)
    for odd in range(3):
        data = np.full((3, 3), complex(large, 3), dtype)
        data[odd, 1:] = complex(-np.inf, 3), complex(large, np.nan)
        results(group.all_reduce(data[group.rank], "avg") for group in trio)
        np.testing.assert_array_equal(data.real, [[large, -np.inf, large]] * 3)
        np.testing.assert_array_equal(data.imag, [[3, 3, np.nan]] * 3)


@pytest.mark.parametrize(
    ("dtype", "value"), [("u1", 200), ("f2", 60_000), ("f4", 2.0**127), ("i8", -(2**63))]
)
def test_real_sizes(trio, dtype, value):
    for length in 30_000 // np.dtype(dtype).itemsize, 1_500_001:
        data = np.full((3, length), value, dtype)
        data[:, : length // 2] = 1
        expected = data.copy()
        results(group.all_reduce(data[group.rank], "avg") for group in trio)
        assert (data == expected).all()
