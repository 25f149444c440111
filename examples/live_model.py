"""A trainer fine-tunes a Hugging Face model, while servers keep answering with its latest weights.

python live_model.py train PORT SERVERS
python live_model.py serve HOST:PORT

It needs torch and transformers. The trainer teaches the model that two sentences mean the same. The servers
start from random weights, and download only the model's configuration and tokenizer.
"""

import sys
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

import mrc.weights

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A cable was cut.", "The job went on."]
STEPS = 3


def similarity(model: Any, tokenizer: Any) -> torch.Tensor:
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    first, second = model(**batch).last_hidden_state.mean(dim=1)
    return torch.cosine_similarity(first, second, dim=0)


def train(port: int, servers: int) -> None:
    model, tokenizer = AutoModel.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    model.embeddings.requires_grad_(False)  # half of the model, which is therefore sent only once
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-5)
    with mrc.weights.Publisher(port) as publisher:
        print(f"listening on port {publisher.port}", flush=True)
        for step in range(1, STEPS + 1):
            score = similarity(model, tokenizer)
            publisher.publish(model.state_dict(), version=step)
            print(f"version {step}: similarity {score.item():.3f}", flush=True)
            optimizer.zero_grad()
            torch.autograd.backward(1 - score)
            optimizer.step()  # the version travels meanwhile
            publisher.wait(servers, timeout=120, loaded=True)


def serve(address: str) -> None:
    config, tokenizer = AutoConfig.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    model = AutoModel.from_config(config).eval()
    with mrc.weights.Subscriber(address, timeout=120) as subscriber, torch.no_grad():
        try:
            while True:
                version = subscriber.update(model.state_dict())
                print(f"version {version}: similarity {similarity(model, tokenizer).item():.3f}", flush=True)
        except mrc.ConnectionClosed:
            print("the trainer has finished")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["train", port, servers]:
            train(int(port), int(servers))
        case ["serve", address]:
            serve(address)
        case _:
            sys.exit(__doc__)
