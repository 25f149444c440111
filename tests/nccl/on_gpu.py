"""torch.distributed over the plugin, on one GPU: python -m tests.nccl.on_gpu

It needs a CUDA build of torch, and the right to make network namespaces. Two lab hosts share the GPU, and
NCCL takes them for two nodes. pytest does not collect this.
"""

import os
import sys
import tempfile
from datetime import timedelta

from benchmarks.front_ends import Process, over_mrc, snapshot
from mrc.lab import Lab, isolate

SIZES = [1, 257, 65537, (4 << 20) + 1]
RUNS = [
    ("collectives", {}),
    ("collectives", {"NCCL_PROTO": "LL"}),
    ("collectives", {"NCCL_ALGO": "allreduce:Tree"}),
    ("exchange", {}),
    ("train", {}),
    ("abort", {}),
]


def collectives(torch, dist, rank):
    for size in SIZES:
        ramp = torch.arange(size, device="cuda") % 4093
        total, both = ramp + rank, torch.empty(2 * size, dtype=ramp.dtype, device="cuda")
        dist.all_reduce(total)
        dist.all_gather_into_tensor(both, ramp + rank)
        assert torch.equal(total, 2 * ramp + 1) and torch.equal(both, torch.cat([ramp, ramp + 1]))


def exchange(torch, dist, rank):
    for size in SIZES:
        ramp = torch.arange(size, device="cuda")
        got = torch.empty_like(ramp)
        calls = [dist.P2POp(dist.isend, ramp + rank, 1 - rank), dist.P2POp(dist.irecv, got, 1 - rank)]
        for work in dist.batch_isend_irecv(calls):
            work.wait()
        assert torch.equal(got, ramp + 1 - rank)


def train(torch, dist, rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024, bias=False).cuda())
    for step in range(5):
        model.zero_grad()
        model(torch.full((1, 1024), 2.0 * rank + step, device="cuda")).sum().backward()
        assert (model.module.weight.grad == step + 1).all()


def abort(torch, dist, rank):
    """The new group must work, after the old one was aborted in the middle of a transfer."""
    group, data = dist.new_group(), torch.ones(64 << 20, device="cuda")
    dist.all_reduce(data[:1], group=group)
    torch.cuda.synchronize()
    work = dist.all_reduce(data, group=group, async_op=True)
    assert not work.is_completed()
    dist.distributed_c10d._abort_process_group(group)
    collectives(torch, dist, rank)


def run_rank(name, rank, store):
    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl", f"file://{store}", timedelta(seconds=120), 2, rank)
    globals()[name](torch, dist, rank)
    print('{"stage": "finished"}', flush=True)
    sys.stdin.read()
    dist.destroy_process_group()


def run_job(name, settings):
    with Lab() as lab, lab.drop(0.01) as loss, tempfile.TemporaryDirectory() as folder:
        settings = {"NCCL_SOCKET_IFNAME": "p0", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0", **settings}
        ranks = [
            Process(
                host,
                over_mrc("nccl", [sys.executable, "-m", __spec__.name, name, rank, f"{folder}/store"]),
                {"NCCL_HOSTID": host.name, **settings},
            )
            for rank, host in enumerate(lab.hosts)
        ]
        for rank in ranks:
            rank.expect("finished", 300)
            assert snapshot(rank.host, rank.child.pid)["totals"]["bytes_received"] > 16 << 20
        for rank in ranks:
            rank.release()
        assert [rank.child.wait(60) for rank in ranks] == [0, 0], [rank.log for rank in ranks]
    assert loss.packets


if __name__ == "__main__" and sys.argv[1:]:
    run_rank(sys.argv[1], int(sys.argv[2]), sys.argv[3])
elif __name__ == "__main__":
    isolate()
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    for run in RUNS:
        run_job(*run)
        print("passed:", *run)
