"""Multi-plane networks with faults, in network namespaces on one machine.

with Lab(hosts=2, planes=4, rate="500M") as lab:
    a, b = lab.hosts
    server = b.popen(["mrc-perf", "-s", "-1"])
    with lab.planes[1].drop(0.05) as loss:
        a.run(["mrc-perf", "-c", b.ipv4, "-t", "2"], check=True)
    assert loss.packets > 0
"""

from mrc.lab._capture import Capture
from mrc.lab._conntrack import Conntrack, Flow
from mrc.lab._fabric import Plane
from mrc.lab._faults import Fault, Target
from mrc.lab._host import Host, Nic
from mrc.lab._lab import Lab
from mrc.lab._leaf_spine import LeafSpine
from mrc.lab._namespace import LabError, LabUnavailable, isolate
from mrc.lab._netfilter import Filter, Nat
from mrc.lab._network import Counters
from mrc.lab._queue import Queue, QueueCounters
from mrc.lab._spine import Link, Spine
from mrc.lab._topology import Cable, Switch, Topology
from mrc.lab._usid import UsidFabric

__all__ = [
    "Cable",
    "Capture",
    "Conntrack",
    "Counters",
    "Fault",
    "Filter",
    "Flow",
    "Host",
    "Lab",
    "LabError",
    "LabUnavailable",
    "LeafSpine",
    "Link",
    "Nat",
    "Nic",
    "Plane",
    "Queue",
    "QueueCounters",
    "Spine",
    "Switch",
    "Target",
    "Topology",
    "UsidFabric",
    "isolate",
]
