"""Fits a linear model whose data is spread over the ranks, with numpy alone.

On each host, with RANK from 0 up:

    RANK=0 WORLD_SIZE=2 MASTER_ADDR=node1 MASTER_PORT=29500 python examples/all_reduce.py
"""

import numpy as np

import mrc

FEATURES, SAMPLES, STEPS = 64, 512, 100


def main() -> None:
    with mrc.Group.from_env() as group:
        truth = np.random.default_rng(0).standard_normal(FEATURES)
        inputs = np.random.default_rng(1 + group.rank).standard_normal((SAMPLES, FEATURES))
        targets = inputs @ truth

        weights = np.random.default_rng().standard_normal(FEATURES)
        group.broadcast(weights, root=0).wait()
        for _ in range(STEPS):
            gradient = inputs.T @ (inputs @ weights - targets) / SAMPLES
            group.all_reduce(gradient, op="avg").wait()
            weights -= 0.5 * gradient
        print(f"rank {group.rank} of {group.world_size}: error {np.abs(weights - truth).max():.1e}")


if __name__ == "__main__":
    main()
