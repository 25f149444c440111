"""Trains with DistributedDataParallel, and goes on without a restart when a rank dies.

On each of three hosts:

    RANK=0 WORLD_SIZE=3 MASTER_ADDR=node1 MASTER_PORT=29500 python examples/elastic_training.py

Unplug a plane, and nothing happens. Kill rank 1 or 2, and the others repeat that step without it. Rank 0 has
torch's store, which making a group needs.
"""

import argparse
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import mrc.torch

WIDTH, BATCH = 256, 32


class Job:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.teacher = torch.randn(WIDTH, 1) / WIDTH**0.5
        self.network = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1))
        self.optimizer = torch.optim.SGD(self.network.parameters(), lr=0.02, momentum=0.5)
        self.step = 0
        torch.manual_seed(1 + dist.get_rank())

    def train(self, group: Any, steps: int) -> None:
        # One survivor may have finished a step that another has not, so all take the first one's state.
        model = DistributedDataParallel(self.network, process_group=group)
        state: list[Any] = [self.step, self.optimizer.state_dict()]
        dist.broadcast_object_list(state, group=group, group_src=0)
        self.step = state[0]
        self.optimizer.load_state_dict(state[1])

        while self.step < steps:
            inputs = torch.randn(BATCH, WIDTH)
            loss = nn.functional.mse_loss(model(inputs), inputs @ self.teacher)
            self.optimizer.zero_grad()
            torch.autograd.backward(loss)
            self.optimizer.step()
            self.step += 1
            if group.rank() == 0:
                print(f"step {self.step} on {group.size()} ranks: loss {loss.item():.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on the ranks that are left.")
    parser.add_argument("--steps", type=int, default=2000)
    steps = parser.parse_args().steps

    dist.init_process_group("mrc")
    job, group = Job(), dist.group.WORLD
    while True:
        try:
            job.train(group, steps)
            break
        except RuntimeError as error:
            if "mrc: " not in str(error):  # backward() wraps it in an error of torch's own
                raise
            started = time.monotonic()
            if not (lost := mrc.torch.lost_ranks(group)):
                raise
        ranks = [rank for index, rank in enumerate(dist.get_process_group_ranks(group)) if index not in lost]
        group = dist.new_group(ranks, use_local_synchronization=True)
        print(f"going on with ranks {ranks} after {time.monotonic() - started:.3f} s", flush=True)

    print(f"sum of the weights: {sum(each.sum().item() for each in job.network.parameters())}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
