"""The same programs run in a job on mrc and in one on Gloo, and must see the same.

`test_operations` compares the collectives over types and sizes. These are the other calls, and torch's tools.
"""

import ast
import contextlib
import json
import pickle
import time
from datetime import timedelta
from pathlib import Path
from types import FunctionType
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.distributed_c10d import _coalescing_manager
from torch.nn.parallel import DistributedDataParallel

from tests.groups.ranks import TIMEOUT, on_all
from tests.torch.jobs import HAS_BACKEND, job, rank_tensor

SIZE = 4
PROGRAMS = {}
NO_BACKEND_INVOLVED = {
    "breakpoint",
    "get_default_backend_for_device",
    "get_node_local_rank",
    "is_available",
    "is_torchelastic_launched",
    "register_rendezvous_handler",
    "rendezvous",
    "supports_complex",
    *(f"is_{name}_available" for name in ("gloo", "mpi", "nccl", "ucc", "xccl")),
}
GLOO_LACKS = {"shrink_group"}  # see test_elastic


@pytest.fixture(scope="module")
def running():
    with contextlib.ExitStack() as stack:
        yield stack, []


@pytest.fixture
def jobs(running, request):
    """One pair serves test after test, until a failure leaves its ranks out of step."""
    (stack, pair), failures = running, request.session.testsfailed
    if not pair:
        pair += [stack.enter_context(job(SIZE, backend)) for backend in ("mrc", "gloo")]
    yield pair
    if request.session.testsfailed > failures:
        pair.clear()
        stack.close()


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def program_for_the_backend(function):
    """torch 2.13 has no such call, or keeps it for its own backends."""
    return program(function) if HAS_BACKEND else function


def total(group=None):
    dist.all_reduce(tensor := rank_tensor(3), group=group)
    return tensor


def on_gloo():
    """Gloo's split and merge now and then hang on a busy host, so it makes those groups the usual way."""
    return dist.get_backend() == "gloo"


def anonymous(text):
    return text.replace(dist.get_backend(), "BACKEND")


def describe(group):
    if group is None or group == dist.GroupMember.NON_GROUP_MEMBER:
        return group
    ranks = dist.get_process_group_ranks(group)
    return (
        (dist.get_rank(group), dist.get_world_size(group), ranks, group.rank(), group.size()),
        (dist.get_global_rank(group, 0), dist.get_group_rank(group, ranks[-1]), total(group)),
        (anonymous(dist.get_backend(group)), anonymous(dist.get_backend_config(group)).split(",")[0]),
        (group.group_name, group.group_desc, dist.is_backend_available(dist.get_backend(group))),
    )


@program
def groups():
    before = dist.get_pg_count()
    made = [
        dist.new_group([3, 1], group_desc="odd"),
        dist.new_group([2, 0, 1], sort_ranks=False),
        dist.new_subgroups(2)[0],
        dist.new_subgroups_by_enumeration([[0, 3], [1]])[0],
        *dist.init_device_mesh("cpu", (2, 2)).get_all_groups(),
    ]
    described = list(map(describe, [dist.group.WORLD, *made]))
    for group in filter(None, made):
        dist.destroy_process_group(group)
    return described, dist.get_pg_count() - before, dist.is_initialized()


@program
def older_names():
    own, rows = rank_tensor(2), [[torch.zeros(2)] for _ in range(SIZE)]
    dist.all_gather_into_tensor(whole := torch.zeros(2 * SIZE), own)
    dist.reduce_scatter_tensor(part := torch.zeros(2), whole)
    dist.all_gather_coalesced(rows, [own], async_op=True).wait()
    dist.all_reduce_coalesced(both := [rank_tensor(1), rank_tensor(2, 2)])
    return whole, part, rows, both


@program
def coalescing():
    sums, wholes = [rank_tensor(2), rank_tensor(3)], [torch.zeros(2 * SIZE), torch.zeros(3 * SIZE)]
    with _coalescing_manager():
        for whole, own in zip(wholes, sums, strict=True):
            dist.all_gather_single(whole, own)
    with _coalescing_manager(async_ops=True) as pending:
        for tensor in sums:
            dist.all_reduce(tensor)
    pending.wait()
    return sums, wholes


@program
def handles():
    work = dist.all_reduce(rank_tensor(2), async_op=True)
    deadline = time.monotonic() + TIMEOUT
    while not work.is_completed():
        assert time.monotonic() < deadline
    seen = [work.wait(), work.is_success(), work.exception(), work.result(), work.get_future().wait()]
    if dist.get_rank() == 2:
        dist.isend(rank_tensor(2), 0).wait()
    elif dist.get_rank() == 0:
        (work := dist.irecv(tensor := torch.zeros(2))).wait()
        seen += [work._source_rank(), work.is_completed(), tensor]
    return seen, isinstance(work, dist.Work)


@program
def sequence_numbers():
    group, numbers = dist.new_group(), []
    for call in total, dist.barrier, lambda group: dist.broadcast(torch.ones(1), 0, group):
        call(group)
        numbers.append(group._get_sequence_number_for_group())
    (dist.recv if dist.get_rank() % 2 else dist.send)(torch.ones(1), dist.get_rank() ^ 1, group)
    numbers.append(group._get_sequence_number_for_group())
    if HAS_BACKEND:
        (work := dist.barrier(group, async_op=True)).wait()
        numbers.append(work._get_sequence_number())
    return numbers


@program
def a_timeout_changed_later():
    group, timed_out = dist.new_group([0, 1]), False
    if dist.get_rank() == 0:
        brief = timedelta(seconds=0.1)
        dist.set_timeout(brief, group) if HAS_BACKEND else group.set_timeout(brief)
        started = time.monotonic()
        with pytest.raises(RuntimeError, match=r"(?i)time.?out|timed out"):
            total(group)
        timed_out = time.monotonic() - started < TIMEOUT / 2
    dist.barrier()
    return timed_out


@program
def a_group_bound_to_a_device():
    """As `device_id=` leaves the default group. Subgroups for CPU tensors must still work."""
    name = dist.get_backend()
    with mock.patch.object(dist.distributed_c10d, "_get_split_source", lambda _: None):
        group = dist.new_group(backend=name, device_id=torch.device("cuda", 0))
    return total(group)


@program_for_the_backend
def a_backend_for_each_device():
    group = dist.new_group(backend=f"cpu:{dist.get_backend()},cuda:gloo")
    names = [dist.get_backend_impl(group, torch.device(kind)).name() for kind in ("cpu", "cuda")]
    assert names == [dist.get_backend(), "gloo"]
    dist.all_gather_object(ranks := [None] * SIZE, dist.get_rank(), group)
    return total(group), ranks


@program
def splitting():
    ranks = [dist.get_rank() % 2, dist.get_rank() % 2 + 2]
    if on_gloo():
        group = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])[0]
    else:
        group = dist.group.WORLD.split_group(ranks, group_name=f"half {ranks[0]}")
        assert group.group_name == f"half {ranks[0]}"
    group.allreduce(tensor := rank_tensor(2)).wait()
    group.shutdown()
    return group.rank(), group.size(), tensor


@program_for_the_backend
def splitting_as_a_gpu_job_does():
    """torch splits only a default group that is bound to an accelerator."""
    if on_gloo():
        group = dist.new_subgroups_by_enumeration([[0, 3], [1]], group_desc="part")[0]
    else:
        dist.group.WORLD.bound_device_id = torch.device("cpu", 0)
        with mock.patch.multiple(
            torch.accelerator, is_available=lambda: True, current_accelerator=lambda: torch.device("cpu")
        ):
            group = dist.split_group(split_ranks=[[0, 3], [1]], group_desc="part")
        dist.group.WORLD.bound_device_id = None
    if dist.get_rank() == 2:
        assert group in (None, dist.GroupMember.NON_GROUP_MEMBER)
        return None
    *described, (_, *apart_from_its_name) = describe(group)
    return described, apart_from_its_name


@program_for_the_backend
def merging():
    pair = dist.new_subgroups(2)[0]
    if on_gloo():
        whole = dist.new_group()
    else:
        store = dist.PrefixStore("merging", dist.group.WORLD.get_group_store())
        whole = pair.merge_remote_group(store, SIZE, timedelta(seconds=TIMEOUT), "merged")
    whole.allreduce(tensor := rank_tensor(2)).wait()
    whole.shutdown()
    return whole.size(), tensor


@program_for_the_backend
def a_monitored_barrier():
    return dist.monitored_barrier(timeout=timedelta(seconds=TIMEOUT))


@program_for_the_backend
def what_torch_refuses_for_both():
    whole = torch.zeros(SIZE) if dist.get_rank() == 0 else None
    for call in dist.gather_single, dist.gather_into_tensor:
        with pytest.raises(RuntimeError, match="does not support gather_single"):
            call(torch.ones(1), whole)


@program
def the_profiler():
    with torch.profiler.profile() as profile:
        total()
        dist.barrier()
        dist.broadcast(torch.ones(1), 0)
        (dist.recv if dist.get_rank() % 2 else dist.send)(torch.ones(1), dist.get_rank() ^ 1)
    names = [anonymous(event.name) for event in profile.events()]
    kinds = ("BACKEND:", "c10d::") if HAS_BACKEND else "BACKEND:"
    return sorted(name for name in names if name.startswith(kinds))


@program
def the_flight_recorder():
    group = dist.new_group([1, 2, 3], group_desc="recorded")
    if dist.get_rank() == 0:
        return None
    total(group)
    dist.broadcast(torch.ones(2, 5), 1, group)
    trace = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())
    entries = [entry for entry in trace["entries"] if entry["process_group"][0] == group.group_name]
    as_json = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
    assert len(entries) == sum(entry["process_group"][0] == group.group_name for entry in as_json) == 2
    assert on_gloo() or trace["pg_config"][group.group_name]["ranks"] == "[1, 2, 3]"
    return [
        (entry["process_group"][1], entry["collective_seq_id"], entry["input_sizes"], entry["input_dtypes"])
        for entry in entries
    ]


@program_for_the_backend
def debugging_in_detail():
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    group = dist.new_group()
    dist.set_debug_level(dist.DebugLevel.OFF)
    result = total(group)
    with pytest.raises(RuntimeError, match="mismatch"):
        dist.all_reduce(torch.ones(1 + dist.get_rank()), group=group)
    dist.destroy_process_group(group)
    return result


def doubled_sum(tensor):
    dist.all_reduce(tensor := tensor * 2)
    return tensor + 1


@program
def modes_and_traced_graphs():
    from torch.distributed.tensor.debug import CommDebugMode
    from torch.fx.experimental.proxy_tensor import make_fx

    with CommDebugMode() as mode:
        doubled_sum(rank_tensor(2))
        dist.broadcast(torch.ones(1), 0)
    graph = make_fx(doubled_sum, tracing_mode="fake")(rank_tensor(2)).graph
    operator = torch.ops.c10d.broadcast_.default  # by itself, as a graph calls it
    (result,), work = operator([rank_tensor(2)], dist.group.WORLD.boxed(), 1, 0)
    work.wait()
    return str(dict(mode.get_comm_counts())), [str(node.target) for node in graph.nodes], result


@program
def compiling():
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
    compiled = torch.compile(model, backend="eager")
    for step in range(3):
        compiled(rank_tensor(3, 4, salt=step))[0].sum().backward()
    whole_graph = torch.compile(doubled_sum, backend="aot_eager", fullgraph=True)
    return [parameter.grad for parameter in model.parameters()], whole_graph(rank_tensor(2))


@program
def tensor_with_pipeline_parallelism():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("pp", "tp"))
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    model = parallelize_module(layers, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    inputs, index = torch.ones(4, 8), mesh["pp"].get_local_rank()
    with torch.no_grad():
        dist.all_gather(outputs := list(torch.zeros(SIZE, 4, 8)), model(inputs))
        dist.all_reduce(summed := model(inputs))
    stage = PipelineStage(model, index, 2, torch.device("cpu"), group=mesh["pp"].get_group())
    schedule = ScheduleGPipe(stage, 2, loss_fn=nn.functional.mse_loss)
    schedule.step(target=inputs) if index else schedule.step(inputs)
    return outputs, summed + 0, [parameter.grad.full_tensor() for parameter in model.parameters()]


def plain(value):
    if isinstance(value, torch.Tensor):
        return plain(value.tolist())
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def run(name):
    return plain(PROGRAMS[name]())


def assert_same(ours, gloos):
    if isinstance(gloos, list):
        for pair in zip(ours, gloos, strict=True):
            assert_same(*pair)
    else:
        assert ours == (pytest.approx(gloos, abs=1e-5) if isinstance(gloos, float) else gloos)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(jobs, name):
    assert_same(*(on_all(ranks, run, name) for ranks in jobs))


def named_events():
    with torch.profiler.profile() as profile, dist.record_comm("gradients"):
        total()
    return [event.name for event in profile.events()]


def test_a_program_may_name_its_events(jobs):
    """Gloo ignores the name."""
    assert all("gradients" in names for names in on_all(jobs[0], named_events))


def test_every_public_call_is_compared():
    """So that a release of torch that adds one is noticed."""
    files = (
        Path(__file__).with_name(name) for name in ("test_differential.py", "test_operations.py", "jobs.py")
    )
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    used = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "dist"
    }
    public = {name for name, value in vars(dist).items() if name[0] != "_" and type(value) is FunctionType}
    assert len(public) > 50 and public - used - NO_BACKEND_INVOLVED - GLOO_LACKS == set()
