"""Trains with accelerate: torchrun --nproc-per-node 2 examples/frameworks/with_accelerate.py"""

import torch
import torch.distributed as dist
from accelerate import Accelerator

import mrc.torch  # noqa: F401 (adds the backend)


def main(backend: str = "mrc") -> torch.nn.Module:
    dist.init_process_group(backend)  # first, or on the CPU accelerate takes Gloo whatever it is told
    accelerator = Accelerator(cpu=True)

    torch.manual_seed(0)
    network, data = torch.nn.Linear(8, 1), torch.utils.data.TensorDataset(torch.randn(64, 8))
    model, optimizer, batches = accelerator.prepare(
        network, torch.optim.SGD(network.parameters(), lr=0.1), torch.utils.data.DataLoader(data, 4)
    )
    for (x,) in batches:
        loss = torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        accelerator.print(f"loss {accelerator.reduce(loss.detach(), 'mean'):.4f}")
    return network


if __name__ == "__main__":
    main()
