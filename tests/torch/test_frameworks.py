"""The manual's recipes for other libraries, as examples/frameworks has them."""

import importlib.util
import os
import socket

import pytest
import torch
import torch.distributed as dist

from tests.groups.ranks import free_port, on_all
from tests.torch.jobs import job


def need(package):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"needs {package}")


def train(recipe, backend):
    torch.set_num_threads(1)
    model = importlib.import_module(f"examples.frameworks.with_{recipe}").main(backend)
    assert dist.get_backend() == backend and dist.group.WORLD._get_sequence_number_for_group() > 8
    weights = [parameter.tolist() for parameter in model.parameters()]
    dist.destroy_process_group()
    return weights


def forget_accelerates_state():
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="module")
def ranks():
    """One pair for all, since importing these libraries is most of the time."""
    with job(2, backend=None, LOCAL_WORLD_SIZE="2", TORCHELASTIC_RUN_ID="test", HF_HUB_OFFLINE="1") as ranks:
        yield ranks


def use_port(port):
    os.environ["MASTER_PORT"] = str(port)


@pytest.mark.parametrize(
    ("recipe", "package"),
    [("accelerate", "accelerate"), ("trainer", "transformers"), ("lightning", "lightning")],
)
def test_the_weights_are_gloos_to_the_bit(ranks, recipe, package):
    need(package)
    weights = []
    for backend in "mrc", "gloo":
        on_all(ranks, use_port, free_port(socket.SOCK_STREAM))
        weights += on_all(ranks, train, recipe, backend)
        if recipe != "lightning":
            on_all(ranks, forget_accelerates_state)
    assert weights == weights[:1] * 4


replica = {}


def start_replica(lighthouse, name):
    from examples.frameworks.with_torchft import steps

    torch.set_num_threads(1)
    socket.gethostname = lambda: "localhost"  # where torchft tells the others to fetch its state
    store = replica["store"] = dist.TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
    places = {"store_addr": "localhost", "store_port": store.port, "hostname": "localhost"}
    replica["network"] = network = torch.nn.Linear(8, 1)
    replica["steps"] = steps(
        network, lighthouse_addr=lighthouse, replica_id=name, rank=0, world_size=1, **places
    )


def train_until_there_are(replicas):
    step = next(step for step, count in replica["steps"] if count == replicas)
    return step, replica["network"].weight.tolist()


def test_torchft_goes_on_without_a_replica_and_takes_in_another():
    need("torchft")
    from torchft.coordination import LighthouseServer

    port = free_port(socket.SOCK_STREAM)
    lighthouse = LighthouseServer(f"127.0.0.1:{port}", 2, join_timeout_ms=100, heartbeat_timeout_ms=1000)
    try:
        with job(4, backend=None) as ranks:
            for name, rank in zip("abcd", ranks, strict=True):
                rank.start(start_replica, f"http://127.0.0.1:{port}", name)
            for rank in ranks:
                rank.result()
            outcomes = [on_all(ranks[:3], train_until_there_are, 3)]
            ranks[0].process.kill()  # it has the store through which the three met
            outcomes.append(on_all(ranks[1:3], train_until_there_are, 2))
            outcomes.append(on_all(ranks[1:], train_until_there_are, 3))
    finally:
        lighthouse.shutdown()
    assert all(outcome == outcome[:1] * len(outcome) for outcome in outcomes)
    assert outcomes[0][0][0] < outcomes[1][0][0] < outcomes[2][0][0]
