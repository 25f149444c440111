"""What an endpoint takes from its host."""

import time

import pytest

import mrc
from tests.lab.traffic import both_families
from tests.reach.link import PATIENCE
from tests.reach.shapes import at, output, python, rails

MANY = """
import mrc, os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
for _ in range(3):  # eight processes, so that no limit on one process is what is measured
    os.fork()
endpoints = [mrc.Endpoint() for _ in range(32)]
os.write(1, b"open\\n")
sys.stdin.read()
os._exit(0)
"""


def test_256_default_endpoints_leave_ports_for_others(net):
    host = net.host("a")
    with python(host, MANY) as holders:
        assert [holders.stdout.readline() for _ in range(8)] == ["open\n"] * 8
        bound = host.run(["cat", "/proc/net/udp", "/proc/net/udp6"], check=True).stdout.splitlines()
    assert len(bound) < 28232 * 7 // 8  # of Linux's ephemeral ports


COUNT_DESCRIPTORS = """
import mrc, os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
before = len(os.listdir("/proc/self/fd"))
with mrc.Endpoint() as endpoint, endpoint.connect(sys.argv[1]) as connection:
    connection.write(bytes(16 << 20), connection.region("r")).wait(20)
    print(len(os.listdir("/proc/self/fd")) - before)
"""


def test_eight_busy_endpoints_would_fit_in_1024_descriptors(net):
    a, b, _ = rails(net, 2)
    with b.enter(), mrc.Endpoint(port=4971) as server:
        server.register(bytearray(16 << 20), name="r")
        assert int(output(python(a, COUNT_DESCRIPTORS, b.ipv4))) <= 1000 // 8


@both_families
@pytest.mark.parametrize("closed_by", ["the kernel", "a firewall"])
def test_a_closed_port_is_refused_without_waiting_for_the_deadline(net, family, closed_by):
    a, b, _ = rails(net, 1)
    if closed_by == "a firewall":
        b.firewall(reject=True)
    with a.enter(), mrc.Endpoint() as endpoint:
        began = time.monotonic()
        with pytest.raises(mrc.ConnectError, match=r"refused|nothing listens"):
            endpoint.connect(at(b, family), timeout=PATIENCE)
        assert time.monotonic() - began < PATIENCE / 2
