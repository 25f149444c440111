"""A job whose store is at a tunnel's address keeps all its traffic inside it."""

import os
import sys

from tests.groups.ranks import TIMEOUT, launcher_variables
from tests.netns.overlay import FIRST_IPV4, FIRST_IPV6, Overlay
from tests.netns.pair import MIB

PROGRAM = f"""
import os, sys, torch, torch.distributed as dist, mrc.torch

def work(**options):
    dist.init_process_group("mrc", **options)
    for group in dist.group.WORLD, dist.new_group([1, 2]):
        if dist.get_rank(group) >= 0:
            dist.all_reduce(tensor := torch.ones({MIB // 4}), group=group)
            assert (tensor == dist.get_world_size(group)).all()
    dist.barrier()
    dist.destroy_process_group()

work()
os.environ["MASTER_ADDR"] = sys.argv[1]  # which an init_method overrules
work(init_method="tcp://[{FIRST_IPV6}]:29501", rank=int(os.environ["RANK"]), world_size=3)
"""


def test_nothing_goes_round_the_tunnel(make_lab):
    lab = make_lab(hosts=3, planes=2, rate=None)
    overlay = Overlay(lab)
    ranks = [
        host.popen(
            [sys.executable, "-c", PROGRAM, lab.hosts[0].ipv4],
            env=os.environ | launcher_variables(rank, 3, 29500, FIRST_IPV4),
        )
        for rank, host in enumerate(lab.hosts)
    ]
    assert [rank.wait(2 * TIMEOUT) for rank in ranks] == [0, 0, 0]
    overlay.assert_carried_everything(2 * MIB)
