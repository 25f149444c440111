"""Every collective against numpy, for awkward numbers of ranks and elements, with both algorithms."""

import array
import math
import time

import numpy as np
import pytest

from mrc._collectives import plans
from mrc._transport import lib
from tests.groups.ranks import TIMEOUT, local_groups, results

LENGTHS = [0, 1, 5, 331]


HOSTS = {"two-hosts": "aabb", "uneven-hosts": "abacbb", "a-crowded-host": "aaaaaaaaaab"}


@pytest.fixture(scope="module", params=[1, 2, 3, 4, 7, *HOSTS])
def groups(request):
    hosts = HOSTS.get(request.param)
    with local_groups(len(hosts) if hosts else request.param, hosts=hosts) as groups:
        yield groups


@pytest.fixture(params=["small", "large"])
def algorithms(request, monkeypatch):
    """Large arrays in miniature: 331 elements make several rounds of uneven chunks."""
    if request.param == "large":
        monkeypatch.setattr(plans, "TUNING", {"algorithm": lib.MRC_FEWEST_BYTES, "chunk_size": 72})


def numbers(groups, *shape, dtype=np.int64):
    return np.random.default_rng(math.prod(shape)).integers(1, 100, (len(groups), *shape)).astype(dtype)


def assert_all_equal(arrays, expected):
    for actual, right in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(actual, right, strict=True)


@pytest.mark.usefixtures("algorithms")
@pytest.mark.parametrize("length", LENGTHS)
class TestAnyLength:
    def test_all_reduce(self, groups, length):
        data = numbers(groups, length)
        expected = [data.sum(0)] * len(groups)
        results(group.all_reduce(data[group.rank]) for group in groups)
        assert_all_equal(data, expected)

    def test_reduce_scatter(self, groups, length):
        data = numbers(groups, length, 2)
        data.flags.writeable = False
        parts = results(group.reduce_scatter(data[group.rank]) for group in groups)
        assert_all_equal(parts, np.array_split(data.sum(0), len(groups)))

    def test_all_gather(self, groups, length):
        data = numbers(groups, length)
        assert_all_equal(
            results(group.all_gather(data[group.rank]) for group in groups), [data] * len(groups)
        )

    def test_all_to_all(self, groups, length):
        data = numbers(groups, len(groups), length)
        assert_all_equal(results(group.all_to_all(data[group.rank]) for group in groups), data.swapaxes(0, 1))

    def test_broadcast(self, groups, length):
        for root in {0, len(groups) // 2, len(groups) - 1}:
            data = numbers(groups, length)
            expected = [data[root].copy()] * len(groups)
            results(group.broadcast(data[group.rank], root) for group in groups)
            assert_all_equal(data, expected)

    def test_reduce_changes_only_the_root(self, groups, length):
        for root in {0, len(groups) // 2, len(groups) - 1}:
            data = numbers(groups, length)
            expected = data.copy()
            expected[root] = data.sum(0)
            results(group.reduce(data[group.rank], root) for group in groups)
            assert_all_equal(data, expected)

    def test_gather_then_scatter(self, groups, length):
        for root in {0, len(groups) // 2, len(groups) - 1}:
            data = numbers(groups, length)
            gathered = results(group.gather(data[group.rank], root=root) for group in groups)
            assert [result is not None for result in gathered] == [group.rank == root for group in groups]
            assert_all_equal(gathered[root], data)
            back = np.zeros_like(data)
            results(group.scatter(gathered[group.rank], back[group.rank], root) for group in groups)
            assert_all_equal(back, data)


def test_uneven_all_to_all(groups):
    random = np.random.default_rng(0)
    counts = random.choice([0, 1, 7, 9000], (len(groups), len(groups)))
    blocks = [[random.random((count, 2)) for count in row] for row in counts]
    received = results(
        group.all_to_all(np.concatenate(blocks[rank]), send_counts=counts[rank], recv_counts=counts[:, rank])
        for rank, group in enumerate(groups)
    )
    assert_all_equal(received, [np.concatenate(column) for column in zip(*blocks, strict=True)])


@pytest.mark.usefixtures("algorithms")
def test_inputs_may_overlap_results(groups):
    data = numbers(groups, len(groups), 50)
    original = data.copy()
    results(group.all_to_all(data[group.rank], data[group.rank]) for group in groups)
    assert_all_equal(data, original.swapaxes(0, 1))
    results(group.reduce_scatter(data[group.rank], data[group.rank, 0]) for group in groups)
    assert_all_equal(data[:, 0], original.sum(1))
    results(group.all_gather(data[group.rank, 0], data[group.rank]) for group in groups)
    assert_all_equal(data, [original.sum(1)] * len(groups))


@pytest.mark.usefixtures("algorithms")
@pytest.mark.parametrize("op", ["sum", "avg", "min", "max"])
def test_every_rank_gets_the_same_bits(groups, op):
    random = np.random.default_rng(1)
    data = (random.standard_normal((len(groups), 301)) * 10.0 ** random.integers(-9, 9, 301)).astype("f4")
    data[:, ::3] = random.choice([0.0, -0.0], data[:, ::3].shape)
    data[:, ::7] = random.choice([np.nan, -np.nan, np.inf, -np.inf], data[:, ::7].shape)
    results(group.all_reduce(data[group.rank], op) for group in groups)
    assert len({row.tobytes() for row in data}) == 1


def test_nobody_leaves_a_barrier_before_all_have_come(groups):
    early = [group.barrier() for group in groups[1:]]
    time.sleep(0.05)
    assert not any(handle.done() for handle in early)
    assert results([groups[0].barrier(), *early]) == [None] * len(groups)


def traffic(groups, start, counter):
    """What each rank's counter gains in one collective."""
    before = [getattr(group._comm.membership.stats(), counter) for group in groups]
    results(map(start, groups))
    return np.subtract([getattr(group._comm.membership.stats(), counter) for group in groups], before)


COLLECTIVES = {
    "all_reduce": lambda group, whole: group.all_reduce(whole),
    "broadcast": lambda group, whole: group.broadcast(whole),
    "reduce": lambda group, whole: group.reduce(whole),
    "reduce_scatter": lambda group, whole: group.reduce_scatter(whole),
    "all_gather": lambda group, whole: group.all_gather(whole[0]),
    "all_to_all": lambda group, whole: group.all_to_all(whole),
    "gather": lambda group, whole: group.gather(whole[0]),
    "scatter": lambda group, whole: group.scatter(whole, whole[0].copy()),
}


@pytest.mark.parametrize("name", COLLECTIVES)
def test_small_arrays_take_few_messages_and_large_ones_few_bytes(groups, request, name):
    size, block, hosts = len(groups), 3 << 17, HOSTS.get(request.node.callspec.params["groups"])
    messages = traffic(groups, lambda group: COLLECTIVES[name](group, np.ones((size, 4))), "messages_sent")
    assert messages.max() <= math.ceil(math.log2(size)) + bool(hosts)
    counter = "bytes_sent_away" if hosts else "bytes_sent"
    nbytes = traffic(groups, lambda group: COLLECTIVES[name](group, np.ones((size, block), "u1")), counter)
    if not hosts:
        blocks = {"all_reduce": 2 * (size - 1), "broadcast": size, "reduce": size}.get(name, size - 1)
        assert nbytes.max() <= blocks * block
    elif name not in ("all_to_all", "gather", "scatter"):  # in which each byte is sent only once anyway
        crossings = (len(set(hosts)) - 1) * (2 if name == "all_reduce" else 1)
        assert nbytes.sum() == crossings * size * block


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "c16", "i1", "g"])
@pytest.mark.parametrize("op", ["sum", "prod"])
def test_adding_on_arrival_gives_the_bits_of_adding_later(trio, dtype, op):
    """Three ranks' ring adds in one of three orders."""
    data = (np.random.default_rng(0).standard_normal((3, 1_000_003)) * 9).astype(dtype)
    combine = np.add if op == "sum" else np.multiply
    orders = [combine(data[last], combine(data[last - 1], data[last - 2])) for last in range(3)]
    results(group.all_reduce(np.zeros(1 << 18)) for group in trio)  # shared memory takes over meanwhile
    added = traffic(trio, lambda group: group.all_reduce(data[group.rank], op), "bytes_added_on_arrival")
    assert added.sum() >= data[0].nbytes
    assert (data == data[0]).all()
    if (dtype, op) == ("c16", "prod"):  # numpy may fuse its products
        np.testing.assert_allclose(data[0], orders[0])
    else:
        assert (np.array(orders) == data[0]).any(0).all()


@pytest.mark.parametrize("length", [9_001, 2_000_003])
def test_real_sizes(trio, length):
    """Past what a message carries eagerly, and enough to fill every lane."""
    data = numbers(trio, length, dtype=np.float32 if length > 10**6 else np.float64)
    total = data.sum(0)
    assert_all_equal(results(g.reduce_scatter(data[g.rank]) for g in trio), np.array_split(total, 3))
    results(group.all_reduce(data[group.rank]) for group in trio)
    assert_all_equal(data, [total] * 3)
    results(group.reduce(data[group.rank], 1) for group in trio)
    results(group.broadcast(data[group.rank], 1) for group in trio)
    assert_all_equal(data, [3 * total] * 3)


UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}


@pytest.mark.usefixtures("algorithms")
def test_operations_and_types(trio):
    for dtype in map(np.dtype, ["?", "i1", "u2", ">i4", "u8", "f2", "f4", "f8", "c8"]):
        for op, ufunc in (UFUNCS | (BITWISE if dtype.kind in "biu" else {})).items():
            if dtype.kind != "c" or op in ("sum", "prod"):
                data = (numbers(trio, 40) % 8).astype(dtype)
                expected = ufunc(ufunc(data[0], data[1]), data[2]).astype(dtype)
                results(group.all_reduce(data[group.rank], op) for group in trio)
                assert_all_equal(data, [expected] * 3)


@pytest.mark.usefixtures("algorithms")
@pytest.mark.parametrize(("dtype", "mean"), [("f8", [7 / 3, -7 / 3, 2]), ("i1", [2, -2, 2])])
def test_averages(trio, dtype, mean):
    data = np.array([[1, -1, 2], [2, -2, 2], [4, -4, 2]], dtype)
    assert np.concatenate(results(g.reduce_scatter(data[g.rank], op="avg") for g in trio)).tolist() == mean
    assert results(group.reduce(data[group.rank].copy(), 2, "avg") for group in trio)[2].tolist() == mean
    results(group.all_reduce(data[group.rank], "avg") for group in trio)
    assert data.tolist() == [mean] * 3


def test_scalars_records_and_plain_buffers(trio):
    assert results(group.all_reduce(np.array(group.rank + 0.5)) for group in trio) == [4.5] * 3
    assert results(group.all_gather(np.int16(group.rank)) for group in trio)[1].tolist() == [0, 1, 2]
    assert results(g.all_reduce(array.array("d", [g.rank, 1])) for g in trio)[2] == array.array("d", [3, 3])
    texts = results(group.broadcast(bytearray(5) if group.rank else b"hello") for group in trio)
    assert texts == [b"hello"] * 3
    records = np.array([(rank, "2020-01-01") for rank in range(3)], [("rank", "i1"), ("day", "M8[D]")])
    assert_all_equal(results(g.all_gather(records[g.rank]) for g in trio), [records] * 3)


def test_queued_calls_run_in_order_with_nobody_waiting(trio):
    data = np.ones((3, 20_000))
    for group in trio:
        for _ in range(5):
            group.all_reduce(data[group.rank])
    last = [group.all_gather(data[group.rank, :1]) for group in trio]
    deadline = time.monotonic() + TIMEOUT
    while not all(handle.done() for handle in last):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert (data == 3**5).all()
    assert last[0].wait(0).tolist() == [[3**5]] * 3
