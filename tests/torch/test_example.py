"""examples/ddp_training.py under torchrun, on two lab hosts."""

import os
import subprocess
import sys

import torch
import torch.distributed as dist

from tests.groups.ranks import EXAMPLES, TIMEOUT, on_all
from tests.torch.jobs import job

STEPS, CUT_AFTER = 40, 5


def torchrun(lab, node, *words):
    launcher = f"--nnodes {len(lab.hosts)} --node-rank {node} --master-addr {lab.hosts[0].ipv4}"
    command = [sys.executable, "-m", "torch.distributed.run", *launcher.split(), EXAMPLES / "ddp_training.py"]
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    return lab.hosts[node].popen([*command, *words], stdout=subprocess.PIPE, text=True, env=variables)


def train_here():
    from examples.ddp_training import train

    assert dist.get_backend() == "gloo"
    return {name: tensor.numpy() for name, tensor in train(STEPS).state_dict().items()}


def test_training_with_a_plane_cut_ends_where_gloo_does_without_the_cut(make_lab, tmp_path):
    lab = make_lab(hosts=2)
    nodes = [torchrun(lab, node, "--steps", str(STEPS), "--save", tmp_path / "mrc.pt") for node in (0, 1)]
    assert any(line.startswith(f"step {CUT_AFTER}:") for line in nodes[0].stdout)
    carried = lab.hosts[1].nics[0].counters().tx_bytes
    with lab.planes[0].black_hole() as cut:  # the plane of the first handshake
        assert any(line.startswith(f"step {STEPS}:") for line in nodes[0].stdout)
    # torchrun's own store is on that plane, over TCP, and it is needed again to exit.
    assert [node.wait(TIMEOUT) for node in nodes] == [0, 0]
    assert carried > 1 << 20 and cut.packets > 0

    with job(2, "gloo") as ranks:
        expected = {name: torch.from_numpy(array) for name, array in on_all(ranks, train_here)[0].items()}
    torch.testing.assert_close(torch.load(tmp_path / "mrc.pt"), expected)
