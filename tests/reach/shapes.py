"""Small networks and programs that several tests share. Every NIC has both families."""

import os
import subprocess
import sys
from pathlib import Path

from tests.reach.link import PATIENCE
from tests.reach.setups import PORT

TOOLS = Path(sys.executable).parent


def addresses(subnet, number):
    return [f"10.0.{subnet}.{number}/24", f"fd00:{subnet}::{number}/64"]


def at(nic, family="ipv4", port=PORT):
    return getattr(nic, family), port


def default_route(host, gateway):
    host.ip(f"route add default via {gateway.ipv4}", f"route add default via {gateway.ipv6}")


def rails(net, count):
    """Hosts a and b with so many direct cables: eth0, eth1..."""
    a, b = net.host("a"), net.host("b")
    return a, b, [net.cable(a, b, addresses(n, 1), addresses(n, 2)) for n in range(count)]


def routed(net):
    """a - router - b. The router's NICs face a and b, in that order."""
    a, router, b = net.host("a"), net.router("router"), net.host("b")
    for subnet, host in enumerate((a, b), 1):
        default_route(host, net.cable(host, router, addresses(subnet, 2), addresses(subnet, 1)).nics[1])
    return a, router, b


def python(host, code, *arguments, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    command = [sys.executable, "-u", "-c", code, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return host.popen(command, env=environment, text=True, **pipes)


def output(child):
    said = child.communicate(timeout=30 + 2 * PATIENCE)[0].strip()
    assert child.returncode == 0, said
    return said


RANK = f"""
import mrc, numpy as np
with mrc.Group.from_env(timeout={PATIENCE + 3}) as group:
    print(group.all_reduce(np.ones(100_000)).wait({PATIENCE}).mean())
"""


def run_job(hosts, master, code=RANK, **variables):
    """One rank on each host, which must print the number of ranks."""
    job = {
        "WORLD_SIZE": len(hosts),
        "MASTER_ADDR": master,
        "MASTER_PORT": 23456,
        "LOCAL_RANK": 0,
        **variables,
    }
    for rank in [python(host, code, RANK=number, **job) for number, host in enumerate(hosts)]:
        assert output(rank).splitlines()[-1] == str(float(len(hosts)))
