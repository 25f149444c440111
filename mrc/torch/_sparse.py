"""all_reduce of a sparse tensor, which DDP needs for embeddings with sparse gradients."""

import torch

from mrc._collectives import Call, Plan, Planner, as_buffer


def all_reduce(planner: Planner, tensor: torch.Tensor, op: str) -> Plan:
    """Every rank gathers all entries and adds them up in the order of the ranks."""
    if op != "sum" or not tensor.is_cpu:
        raise ValueError("the mrc backend reduces sparse tensors only on the CPU and with ReduceOp.SUM")

    def concatenated(call: Call, rows: torch.Tensor, counts: list[int]) -> torch.Tensor:
        whole = rows.new_empty((sum(counts), *rows.shape[1:]))
        blocks = [as_buffer(part, writable=True) for part in torch.split(whole, counts)]
        planner.all_gather(as_buffer(rows.contiguous(), writable=False), blocks).run(call)
        call.flush()
        return whole

    def run(call: Call) -> None:
        with torch.no_grad():
            own = tensor.coalesce()
            counts = concatenated(call, torch.tensor([len(own.values())]), [1] * call.size).tolist()
            indices = concatenated(call, own.indices().T, counts).T
            values = concatenated(call, own.values(), counts)
            total = torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=True)
            tensor.copy_(total.coalesce())

    shape = f"{list(tensor.shape)} with {tensor.sparse_dim()} sparse dimensions"
    return Plan(f"all_reduce({shape}, {str(tensor.dtype).removeprefix('torch.')}, sum)", run)
