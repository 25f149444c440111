"""Fits a linear model as all_reduce.py does, but outlives the loss of ranks, and takes in new ones.

RANK=0 WORLD_SIZE=3 MASTER_ADDR=node1 MASTER_PORT=29500 python examples/elastic.py --kill-rank 1
python examples/elastic.py --join ADDRESS     # with the address that any rank has printed
"""

import argparse
import os
import signal

import numpy as np

import mrc

FEATURES, SAMPLES, STEPS = 64, 512, 200


def train(group: mrc.Group, victim: bool) -> float:
    truth = np.random.default_rng(0).standard_normal(FEATURES)
    inputs = np.random.default_rng().standard_normal((SAMPLES, FEATURES))
    targets = inputs @ truth
    state, size = np.zeros(1 + FEATURES), 0  # the step, and the weights
    while state[0] < STEPS:
        try:
            if group.world_size != size:
                # A failed call may have finished on some ranks, and leaves its array undefined on the others.
                state, size = group.broadcast(state.copy(), root=0).wait(), group.world_size
            gradient = inputs.T @ (inputs @ state[1:] - targets) / SAMPLES
            state[1:] -= 0.5 * group.all_reduce(gradient, op="avg").wait()
            state[0] += 1
            if victim and state[0] == STEPS // 2:
                os.kill(os.getpid(), signal.SIGKILL)
            if state[0] % 10 == 5:
                group.grow()
        except mrc.Error as error:
            print(error)
            group.shrink()
            size = 0
    return float(np.abs(state[1:] - truth).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--join", metavar="ADDRESS")
    parser.add_argument("--kill-rank", type=int, help="which dies halfway")
    arguments = parser.parse_args()
    with mrc.Group.join(arguments.join) if arguments.join else mrc.Group.from_env() as group:
        print(f"rank {group.rank} is at {group.address}", flush=True)
        error = train(group, group.rank == arguments.kill_rank)
        print(f"rank {group.rank} of {group.world_size}: error {error:.1e}")


if __name__ == "__main__":
    main()
