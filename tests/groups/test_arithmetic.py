"""The library's short floats against torch's, and its loops at every length and alignment."""

import numpy as np
import pytest

from tests.groups.ranks import local_groups, results

torch = pytest.importorskip("torch", reason="needs torch")

OPS = {"sum": torch.add, "prod": torch.mul, "min": torch.minimum, "max": torch.maximum}
SHORT = [
    "float16",
    "bfloat16",
    *(f"float8_{name}" for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")),
]


@pytest.fixture(scope="module")
def pair():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # other tests fork
    with local_groups(2) as groups:
        yield groups
    torch.set_num_threads(threads)


def operands(dtype):
    """Every pair of 8-bit codes. Every 16-bit one, with a random one and with a neighbour."""
    if dtype.itemsize == 1:
        codes = np.mgrid[:256, :256].reshape(2, -1).astype("u1")
    else:
        every, random = np.arange(1 << 16), np.random.default_rng(0)
        others = random.permutation(every), every + random.integers(-2000, 2000, len(every))
        codes = np.stack([np.tile(every, 2), np.concatenate(others)]).astype("i2")
    return torch.from_numpy(codes).view(dtype)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("name", SHORT)
def test_short_floats_round_as_torch_does(pair, name, op):
    data = operands(getattr(torch, name))
    expected = OPS[op](*data.float()).to(data.dtype).float()
    tails = data[:, 7::1031].clone()  # which the loops for a processor without vectors take
    results([group.all_reduce(data[group.rank], op) for group in pair])
    results(
        [
            group.all_reduce(tails[group.rank, at : at + 1], op)
            for at in range(tails.shape[1])
            for group in pair
        ]
    )
    torch.testing.assert_close(data[0].float(), expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(data[0].view(torch.uint8), data[1].view(torch.uint8))
    torch.testing.assert_close(tails[0].float(), expected[7::1031], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", ["i1", "u8", "f2", ">f2", "f4", "f8", "c8", ">c16", "G"])
@pytest.mark.parametrize("op", ["sum", "prod", "avg"])
def test_any_alignment_and_length(pair, dtype, op):
    dtype = np.dtype(dtype)
    for length in 1, 7, 33, 1025:
        memory = np.full((2, length * dtype.itemsize + 2), 0x55, "u1")
        arrays = [row[1:-1].view(dtype) for row in memory]
        for rank, array in enumerate(arrays):
            array[:] = 2 * (np.arange(length) % 4 + rank) + (2j * rank if dtype.kind == "c" else 0)
        expected = arrays[0] * arrays[1] if op == "prod" else (arrays[0] + arrays[1]) / (1 + (op == "avg"))
        results([group.all_reduce(arrays[group.rank], op) for group in pair])
        assert (arrays[0] == expected).all() and (arrays[1] == expected).all()
        assert (memory[:, [0, -1]] == 0x55).all()


def test_a_thread_that_flushes_subnormal_numbers_gets_them_all_the_same(pair):
    data = np.ones((2, 100), "u4")
    assert torch.set_flush_denormal(True)
    try:
        results([group.all_reduce(data[group.rank].view("f4")) for group in pair])
    finally:
        torch.set_flush_denormal(False)
    assert (data == 2).all()
