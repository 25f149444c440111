"""Trains a small network with DistributedDataParallel. Only the import and the backend's name are mrc's.

On each of two hosts, with --node-rank 0 and 1:

    torchrun --nnodes 2 --node-rank 0 --master-addr node1 examples/ddp_training.py

Unplug one of the planes while it runs: the steps go on, and end at the same parameters. torchrun itself
needs its TCP connection to the master address again when the job ends.
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import mrc.torch  # noqa: F401 (adds the backend)

WIDTH, BATCH = 512, 32


def train(steps: int) -> nn.Module:
    torch.manual_seed(0)
    teacher = torch.randn(WIDTH, 1) / WIDTH**0.5
    network = nn.Sequential(
        nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)
    )
    model = DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    data = torch.Generator().manual_seed(1 + dist.get_rank())
    for step in range(1, steps + 1):
        inputs = torch.randn(BATCH, WIDTH, generator=data)
        loss = nn.functional.mse_loss(model(inputs), inputs @ teacher)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on every rank that torchrun starts.")
    parser.add_argument("--backend", default="mrc", help="mrc, or gloo to compare")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save", metavar="FILE", help="where rank 0 stores the parameters")
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    network = train(arguments.steps)
    if arguments.save and dist.get_rank() == 0:
        torch.save(network.state_dict(), arguments.save)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
