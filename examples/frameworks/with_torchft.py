"""Trains with torchft, whose replicas may die and come back. Start a lighthouse, and then each replica:

torchft_lighthouse --min_replicas 2
TORCHFT_LIGHTHOUSE=http://node1:29510 torchrun --standalone examples/frameworks/with_torchft.py
"""

from collections.abc import Iterator
from typing import Any

import torch
import torchft

from mrc.torch.ft import ProcessGroupMRC


def steps(network: torch.nn.Module, **options: Any) -> Iterator[tuple[int, int]]:
    """Yields the number of each step that was committed, and of the replicas that took part in it."""
    manager = torchft.Manager(
        ProcessGroupMRC(), network.load_state_dict, network.state_dict, min_replica_size=2, **options
    )
    model = torchft.DistributedDataParallel(manager, network)
    optimizer = torchft.Optimizer(manager, torch.optim.SGD(network.parameters(), lr=0.1))
    try:
        while True:
            before, x = manager.current_step(), torch.randn(4, 8)
            optimizer.zero_grad()  # finds the replicas that are there now
            torch.autograd.backward(torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)))
            optimizer.step()  # does nothing if one of them was lost meanwhile
            if manager.current_step() > before:
                yield manager.current_step(), manager.num_participants()
    finally:
        manager.shutdown(wait=False)


if __name__ == "__main__":
    for step, replicas in steps(torch.nn.Linear(8, 1)):
        print(f"step {step} on {replicas} replicas", flush=True)
        if step >= 200:
            break
