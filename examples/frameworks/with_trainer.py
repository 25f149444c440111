"""Trains with Hugging Face's Trainer: torchrun --nproc-per-node 2 examples/frameworks/with_trainer.py"""

import tempfile

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

import mrc.torch  # noqa: F401 (adds the backend)


class Model(torch.nn.Linear):
    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:  # type: ignore[override]
        return {"loss": torch.nn.functional.mse_loss(super().forward(x), labels)}


def main(backend: str = "mrc") -> torch.nn.Module:
    dist.init_process_group(backend)  # first, or on the CPU the Trainer takes Gloo whatever it is told

    torch.manual_seed(0)
    model, data = Model(8, 1), [{"x": x, "labels": x.sum(0, keepdim=True)} for x in torch.randn(64, 8)]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, use_cpu=True, learning_rate=0.1, save_strategy="no")
        Trainer(model, arguments, train_dataset=data).train()
    return model


if __name__ == "__main__":
    main()
