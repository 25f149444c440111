"""Each operation runs on mrc and on Gloo in the same processes, and must give the same tensors."""

import functools
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.utils._python_dispatch import TorchDispatchMode

from tests.groups.ranks import on_all
from tests.torch.jobs import job, rank_tensor

SIZE = 3
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
OPERATIONS = {}


@pytest.fixture(scope="module")
def ranks():
    with job(SIZE) as ranks:
        yield ranks


@functools.cache
def gloo():
    return dist.new_group(backend="gloo")


def operation(function):
    OPERATIONS[function.__name__] = function
    return function


def blocks(make):
    return [make(salt=salt) for salt in range(SIZE)]


@operation
def all_reduce(group, make):
    dist.all_reduce(tensor := make(), group=group)
    return tensor


@operation
def all_reduce_coalesced(group, make):
    tensors = [make(), make(salt=1).flatten()[:3].clone()]
    group.allreduce_coalesced(tensors, dist.AllreduceCoalescedOptions()).wait()
    return tensors


@operation
def broadcast(group, make):
    dist.broadcast(tensor := make(), 1, group)
    return tensor


@operation
def reduce(group, make):
    dist.reduce(tensor := make(), 2, group=group)
    return tensor if dist.get_rank() == 2 else None  # Gloo leaves partial sums elsewhere


@operation
def all_gather(group, make):
    dist.all_gather(outputs := blocks(make), make(salt=7), group)
    return outputs


@operation
def all_gather_single(group, make):
    dist.all_gather_single(output := torch.cat(blocks(make)), make(salt=7), group)
    return output


@operation
def all_gather_coalesced(group, make):
    outputs = [[block, block[:1].clone()] for block in blocks(make)]
    group.allgather_coalesced(outputs, [make(salt=7), make(salt=8)[:1]]).wait()
    return outputs


@operation
def reduce_scatter(group, make):
    dist.reduce_scatter(output := make(salt=7), blocks(make), group=group)
    return output


@operation
def reduce_scatter_single(group, make):
    whole = torch.cat(blocks(make))
    dist.reduce_scatter_single(output := make(salt=7), whole, group=group)
    return output, whole


@operation
def gather(group, make):
    outputs = blocks(make) if dist.get_rank() == 1 else None
    dist.gather(make(salt=7), outputs, 1, group)
    return outputs


@operation
def scatter(group, make):
    dist.scatter(output := make(salt=7), blocks(make) if dist.get_rank() == 2 else None, 2, group)
    return output


@operation
def all_to_all_single(group, make):
    whole = torch.cat(blocks(make))
    dist.all_to_all_single(output := torch.zeros_like(whole), whole, group=group)
    return output


@operation
def all_to_all(group, make):
    dist.all_to_all(outputs := blocks(make), [block + 1 for block in blocks(make)], group)
    return outputs


@operation
def uneven_all_to_all(group, make):
    rank, rows = dist.get_rank(), len(make())
    sent, received = [peer * rows for peer in range(SIZE)], [rank * rows] * SIZE
    whole = torch.cat(blocks(make))
    output = whole.new_zeros(sum(received), *whole.shape[1:])
    dist.all_to_all_single(output, whole, received, sent, group)
    return output


@operation
def batch_isend_irecv(group, make):
    rank, output = dist.get_rank(), make(salt=7)
    receive = dist.P2POp(dist.irecv, output, (rank - 1) % SIZE, group, tag=5)
    for work in dist.batch_isend_irecv(
        [receive, dist.P2POp(dist.isend, make(), (rank + 1) % SIZE, group, tag=5)]
    ):
        work.wait()
    return output


@operation
def recv_from_any(group, make):
    received = {}
    if dist.get_rank() != 1:
        dist.send(make(), 1, group, tag=9)
    while dist.get_rank() == 1 and len(received) < SIZE - 1:
        tensor = make()
        received[dist.recv(tensor, group=group, tag=9)] = tensor
    dist.barrier(group)
    return received


@operation
def functional_collectives(group, make):
    whole = torch.cat(blocks(make))
    outputs = [
        functional.all_reduce(make(), "max", group),
        functional.broadcast(make(), 1, group),
        functional.all_gather_tensor(make(), 0, group),
        functional.reduce_scatter_tensor(whole, "sum", 0, group),
        functional.all_to_all_single(whole, None, None, group),
        *functional.all_reduce_coalesced([make(), whole], "sum", group),
        *functional.all_gather_into_tensor_coalesced([make(), whole], group),
        *functional.reduce_scatter_tensor_coalesced([whole, whole + 1], "sum", [0, 0], group),
    ]
    return [output + 0 for output in outputs]


@operation
def short_forms(group, make):
    largest, shared, at_root, stacked = make(), make(salt=1), make(salt=2), blocks(make)
    group.allreduce(largest, op=dist.ReduceOp.MAX, timeout=timedelta(seconds=20)).wait()
    group.broadcast(shared, root=2).wait()
    group.reduce(at_root, 1, dist.ReduceOp.MIN).wait()
    group.allgather(stacked, make(salt=3)).wait()
    return largest, shared, at_root if dist.get_rank() == 1 else None, stacked


def assert_like_gloo(function, *arguments):
    torch.testing.assert_close(
        function(dist.group.WORLD, *arguments), function(gloo(), *arguments), rtol=0, atol=0
    )


def compare_operation_under_a_mode(name):
    """Which on torch 2.13 takes another way to the group, and puts Gloo's calls through the same kernels."""
    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), named=None):
            if "c10d" in operator.namespace:
                seen.append(operator)
            return operator(*arguments, **named or {})

    def watched(group):
        seen.clear()
        with Watching():
            result = OPERATIONS[name](group, functools.partial(rank_tensor, 5, 3))
        assert seen
        return result, torch.tensor([hash(operator) % 9973 for operator in seen])

    assert_like_gloo(watched)


def compare_operation(name):
    assert dist.get_backend() == "mrc"
    for dtype in FLOATS + INTEGERS:
        assert_like_gloo(OPERATIONS[name], functools.partial(rank_tensor, 5, 3, dtype=dtype))
    for dtype in torch.float32, torch.bfloat16:
        assert_like_gloo(OPERATIONS[name], functools.partial(rank_tensor, 70_001, dtype=dtype))


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(ranks, name):
    on_all(ranks, compare_operation, name)
    on_all(ranks, compare_operation_under_a_mode, name)


def reduced(group, op, dtype):
    op = getattr(dist.ReduceOp, op)
    tensor, part = rank_tensor(6, dtype=dtype), torch.empty(2, dtype=dtype)
    dist.reduce_scatter_single(part, tensor, op, group)
    dist.all_reduce(tensor, op, group)
    return tensor, part


@pytest.mark.parametrize(
    ("op", "dtypes"),
    [(op, [*FLOATS, *INTEGERS, torch.bool]) for op in ("SUM", "PRODUCT", "MIN", "MAX")]
    + [(op, [*INTEGERS, torch.bool]) for op in ("BAND", "BOR", "BXOR")]
    + [("AVG", FLOATS)],
)
def test_reduce_op(ranks, op, dtypes):
    for dtype in dtypes:
        on_all(ranks, assert_like_gloo, reduced, op, dtype)


def objects(group):
    rank, gathered, at_root, part = dist.get_rank(), [None] * SIZE, [None] * SIZE, [None]
    own = {"rank": rank, "list": list(range(30_000 * rank))}
    dist.all_gather_object(gathered, own, group)
    dist.gather_object(own, at_root if rank == 0 else None, 0, group)
    dist.broadcast_object_list(shared := [own, rank], 2, group)
    dist.scatter_object_list(part, gathered[::-1], 1, group)
    if rank == 0:
        dist.send_object_list([own, "text"], 1, group)
    elif rank == 1:
        dist.recv_object_list(at_root := [None, None], 0, group)
    return gathered, at_root, shared, part


def compare_objects():
    assert objects(dist.group.WORLD) == objects(gloo())


def test_objects(ranks):
    on_all(ranks, compare_objects)


def odd_tensors(group):
    scalar, nothing, parameter = rank_tensor(), rank_tensor(0, 4), torch.nn.Parameter(rank_tensor(4))
    transposed, complex_ = rank_tensor(4, 5).T, rank_tensor(3, dtype=torch.complex64) * (1 + 2j)
    sparse = (rank_tensor(9, 2) // 4).to_sparse(1)
    for tensor in scalar, nothing, parameter, transposed, complex_, sparse:
        dist.all_reduce(tensor, group=group)
    columns = torch.zeros(4, SIZE)
    dist.all_gather(list(columns.unbind(1)), rank_tensor(4), group)
    with torch.inference_mode():
        dist.broadcast(inferred := rank_tensor(4, 5).T, 1, group)
    return scalar, nothing, parameter, transposed, complex_, sparse, columns, inferred


def test_odd_tensors(ranks):
    on_all(ranks, assert_like_gloo, odd_tensors)


def beyond_gloo():
    rank = dist.get_rank()
    rare = [torch.int16, torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2]
    for dtype in [*rare, torch.complex32, torch.complex128]:
        for length in 3, 200_000:
            dist.all_reduce(tensor := torch.full((length,), rank + 1).to(dtype))
            assert (tensor.to(torch.complex64) == 6).all(), dtype

    uneven = [torch.empty(peer * 20_000) for peer in range(SIZE)]
    dist.all_gather(uneven, torch.full((rank * 20_000,), float(rank)))
    dist.reduce_scatter(own := torch.empty(rank * 20_000), uneven)
    assert (own == SIZE * rank).all()

    dist.all_reduce(expanded := torch.tensor([[1.0], [torch.nan]]).expand(2, 3))
    assert expanded[0].tolist() == [SIZE] * 3 and expanded[1].isnan().all()

    dist.all_reduce(negated := torch.tensor([1 + 2j]).conj().imag)
    dist.group.WORLD.broadcast(conjugated := torch.tensor([rank + 1j]).conj(), 1).wait()
    dist.all_gather_single(on_gloo := torch.zeros(SIZE), negated, gloo())
    assert (negated.item(), conjugated.item(), on_gloo.tolist()) == (-6, 1 - 1j, [-6] * SIZE)

    every_other = torch.ones(8)
    first = dist.all_reduce(every_other[::2], async_op=True)
    assert dist.all_reduce(every_other[::2], async_op=True).get_future().wait()[0].tolist() == [9] * 4
    assert first.is_completed() and every_other.tolist() == [9, 1] * 4

    dist.all_reduce(resizable := torch.ones(1 << 16))
    resizable.untyped_storage().resize_(0)  # as FSDP does


def test_types_and_shapes_that_gloo_lacks(ranks):
    on_all(ranks, beyond_gloo)


def refusals():
    ones, backend = torch.ones(4), dist.group.WORLD._get_backend(torch.device("cpu"))
    for call, cause in [
        (lambda: backend.allreduce([torch.ones(1, device="meta")]), "CPU tensors.*meta"),
        (lambda: dist.irecv(torch.ones(1).expand(4)), "expanded"),
        (lambda: dist.all_reduce(ones, dist.ReduceOp.BAND), "not defined for float32"),
        (lambda: dist.all_reduce(ones, dist._make_nccl_premul_sum(2.0)), "PREMUL_SUM"),
        (lambda: backend.broadcast([ones.to_sparse()]), "dense"),
        (lambda: dist.all_gather([ones], ones), "each of 3 ranks"),
        (lambda: dist.all_gather_single(torch.ones(9), ones), "4 x float32.*3 x float32"),
        (lambda: dist.all_to_all_single(ones, ones.clone()), "4 rows cannot be shared equally by 3"),
        (lambda: dist.isend(ones, dist.get_rank()), "itself"),
        (lambda: dist.irecv(ones, 3), "ranks are 0 to 2"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            call()
    dist.all_reduce(ones)
    return ones.tolist()


def test_bad_arguments_fail_at_the_call_and_harm_nothing(ranks):
    assert on_all(ranks, refusals) == [[3] * 4] * 3


def any_source_in_the_background():
    """Large sends finish only if rank 0 finds their senders while it is in the barrier."""
    if dist.get_rank():
        for tag, length in (1, 0), (2, 50_000), (2, 50_000):
            dist.send(torch.full((length,), float(dist.get_rank())), 0, tag=tag)
        return dist.barrier()
    tensors = [torch.zeros(length) for length in [50_000] * 4 + [0] * 2]
    works = [dist.irecv(tensor, tag=2 if len(tensor) else 1) for tensor in tensors]
    dist.barrier()
    for work, tensor in zip(works, tensors, strict=True):
        assert work.get_future().wait()[0] is tensor or len(tensor) == 0
        assert (tensor == work._source_rank()).all()
    return sorted(work._source_rank() for work in works)


def test_receives_from_any_rank_progress_without_a_wait(ranks):
    assert on_all(ranks, any_source_in_the_background)[0] == [1, 1, 1, 2, 2, 2]


def too_small_a_tensor():
    if dist.get_rank() == 0:
        dist.send(torch.arange(4), 1)
    elif dist.get_rank() == 1:
        with pytest.raises(RuntimeError, match=r"rank 0 sent 32 bytes.*room for 16"):
            dist.recv(torch.arange(2), 0)
        dist.recv(tensor := torch.zeros(4, dtype=torch.int64), 0)
        return tensor.tolist()


def test_too_small_a_tensor_loses_no_message(ranks):
    assert on_all(ranks, too_small_a_tensor)[1] == [0, 1, 2, 3]
