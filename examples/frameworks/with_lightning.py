"""Trains with Lightning: torchrun --nproc-per-node 2 examples/frameworks/with_lightning.py"""

# mypy: disable-error-code="misc"

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy

import mrc.torch  # noqa: F401 (adds the backend)


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(8, 1)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.linear(batch[0]), batch[0].sum(1, keepdim=True))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def main(backend: str = "mrc") -> torch.nn.Module:
    strategy = DDPStrategy(process_group_backend=backend)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_epochs=1, barebones=True)

    torch.manual_seed(0)
    model, data = Model(), torch.utils.data.TensorDataset(torch.randn(64, 8))
    trainer.fit(model, torch.utils.data.DataLoader(data, 4))
    return model


if __name__ == "__main__":
    main()
