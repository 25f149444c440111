"""Hosts as they are found."""

import platform
import subprocess
import sys

import pytest

from tests.lab.traffic import both_families, eventually
from tests.needs import need_root, need_tools
from tests.reach.link import PATIENCE
from tests.reach.setups import PORT
from tests.reach.shapes import RANK, addresses, at, output, python, rails, run_job


def add_pods(host, count):
    host.ip(*(f"link add cali{n} up type veth peer name pod{n}" for n in range(count)))
    host.ip(*(f"link set pod{n} up" for n in range(count)))


def add_services(host, count):
    """As kube-proxy does on every node, on a device that leads nowhere."""
    host.ip("link add kube-ipvs0 type bridge")
    host.ip(*(f"address add 10.96.{n >> 7}.{n % 128 + 1}/32 dev kube-ipvs0" for n in range(count)))


def bridges(count):
    """Container networks, with the same addresses on every host."""
    for n in range(count):
        pair = f"link add v{n} up master br-{n} type veth peer name c{n}", f"link set c{n} up"
        yield from (f"link add br-{n} up type bridge", f"address add 172.20.{n}.1/24 dev br-{n}", *pair)


CLUTTER = {
    "pods": lambda host: add_pods(host, 150),
    "services": lambda host: add_services(host, 2000),
    "bridges": lambda host: host.ip(*bridges(70)),
}


@pytest.mark.parametrize("kind", CLUTTER)
def test_nics_that_come_after_much_clutter_are_all_used(net, link, kind):
    a, b = net.host("a"), net.host("b")
    for host in a, b:
        CLUTTER[kind](host)
    for number in 0, 1:
        net.cable(a, b, addresses(number, 1), addresses(number, 2))
    link(a, b, at(b)).assert_sent_by("eth0", "eth1")


def test_a_job_that_excludes_two_interfaces_of_hundreds(net):
    a, b, _ = rails(net, 1)
    add_pods(a, 100)
    run_job([a, b], a.ipv4, MRC_INTERFACES="^docker0,lo")


@pytest.mark.parametrize("dialled", ["10.0.0.2", "10.0.0.249", "10.0.1.2"])
@pytest.mark.parametrize("interfaces", [None, "eth0,eth1"])
def test_many_addresses_on_one_nic_crowd_out_nothing(net, link, dialled, interfaces):
    a, b, _ = rails(net, 2)
    for first, host in (50, a), (150, b):
        host.ip(*(f"address add 10.0.0.{first + n}/24 dev eth0" for n in range(100)))
    link(a, b, (dialled, PORT), server={"interfaces": interfaces}).assert_sent_by("eth0", "eth1")


def single_family_rails(net, family, count):
    a, b = net.host("a"), net.host("b")
    for host in (a, b) if family == "ipv4" else ():
        host.sysctl({"ipv6/conf/default/disable_ipv6": 1})
    side = family == "ipv6"
    return a, b, [net.cable(a, b, addresses(n, 1)[side], addresses(n, 2)[side]) for n in range(count)]


@both_families
@pytest.mark.parametrize("renumbered", ["a", "b"])
def test_a_renumbered_nic_returns_and_then_stands_in_for_the_other(net, link, family, renumbered):
    a, b, cables = single_family_rails(net, family, 2)
    pair = link(a, b, at(b, family))
    pair.assert_sent_by("eth0", "eth1")
    new = addresses(0, 77)[family == "ipv6"] + " nodad" * (family == "ipv6")
    (a if renumbered == "a" else b).ip("address flush dev eth0", f"address add {new} dev eth0")
    pair.assert_sent_by("eth0", "eth1")
    pair.assert_survives(cables[1].black_hole())


@pytest.mark.parametrize("interfaces", [None, "eth0,eth1"])
@pytest.mark.parametrize("subnet", [0, 7], ids=["same addresses", "new addresses"])
def test_a_nic_that_is_deleted_and_made_again(net, link, interfaces, subnet):
    a, b, cables = rails(net, 2)
    pair = link(a, b, at(b), client={"interfaces": interfaces}, server={"interfaces": interfaces})
    pair.assert_sent_by("eth0", "eth1")
    cables[0].remove()
    pair.exchange()
    net.cable(a, b, addresses(subnet, 1), addresses(subnet, 2), name="eth0")
    pair.assert_sent_by("eth0", "eth1")
    pair.assert_survives(cables[1].black_hole())


def test_a_nic_that_is_added_later_joins(net, link):
    a, b, _ = rails(net, 1)
    pair = link(a, b, at(b))
    net.cable(a, b, addresses(1, 1), addresses(1, 2))
    pair.assert_sent_by("eth0", "eth1")


def test_a_link_storm_hides_no_event_that_matters(net, link):
    """Thousands of events overflow a netlink socket. The one that tells of eth0 is in their midst."""
    a, b, cables = rails(net, 2)
    add_pods(a, 1)
    add_services(a, 1000)
    pair = link(a, b, at(b))
    pair.assert_sent_by("eth0", "eth1")
    storm = [f"address {verb} 10.97.0.1/32 dev cali0" for _ in range(1000) for verb in ("add", "del")]

    def states():
        return {plane.state for plane in pair.near.stats().planes if plane.interface == "eth0"}

    exchange = pair.begin()
    a.ip(*storm, "link set eth0 down", *storm)
    exchange.finish()
    eventually(lambda: states() <= {"link_down"})
    a.ip(*storm, "link set eth0 up", *storm)
    pair.assert_sent_by("eth0", "eth1")
    assert cables[0].nics[0].is_up
    assert not [e for e in pair.client.events() if e.kind == "plane_link_down" and e.interface == "eth1"]


# What systemd's RestrictAddressFamilies= does: socket(AF_NETLINK, ...) fails with EAFNOSUPPORT.
WITHOUT_NETLINK = f"""
import ctypes, errno, socket, struct
LOAD, IF_EQUAL, RETURN, ERRNO, ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
SOCKET = {41 if platform.machine() == "x86_64" else 198}
program = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 3, SOCKET), (LOAD, 0, 0, 16), (IF_EQUAL, 0, 1, socket.AF_NETLINK)]
program += [(RETURN, 0, 0, ERRNO | errno.EAFNOSUPPORT), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2
prctl = ctypes.CDLL(None).prctl
prctl(NO_NEW_PRIVS, 1, 0, 0, 0)
prctl(SET_SECCOMP, FILTER, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)
try:
    socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
    raise SystemExit("the filter does nothing")
except OSError:
    pass
"""
SERVER = """
import mrc, sys
with mrc.Endpoint(port=4971) as endpoint:
    endpoint.register(bytearray(1 << 20), name="r", access="rw")
    print("listening")
    sys.stdin.read()
"""
CLIENT = f"""
import mrc, os, sys, time
with mrc.Endpoint() as endpoint, endpoint.connect(sys.argv[1], {PATIENCE}) as connection:
    remote, data, copy = connection.region("r"), os.urandom(1 << 20), bytearray(1 << 20)
    used, deadline = set(), time.monotonic() + {PATIENCE}
    while len(used) < 2 and time.monotonic() < deadline:
        connection.write(data, remote)
        connection.read(remote, copy).wait({PATIENCE})
        assert copy == data
        used = {{plane.interface for plane in connection.stats().planes if plane.bytes_acknowledged}}
print(*sorted(used))
"""


@both_families
def test_without_netlink_every_plane_is_still_found(net, family):
    a, b, _ = single_family_rails(net, family, 2)
    server = python(b, WITHOUT_NETLINK + SERVER)
    assert (said := server.stdout.readline()) == "listening\n", said + server.communicate()[0]
    assert output(python(a, WITHOUT_NETLINK + CLIENT, getattr(b, family))) == "eth0 eth1"
    output(server)


def test_a_job_without_netlink(net):
    a, b, _ = rails(net, 1)
    run_job([a, b], a.ipv4, WITHOUT_NETLINK + RANK, MRC_INTERFACES="eth")


# Clones of one snapshot share a boot id and a host name, as lab hosts do, and their namespaces' numbers.
AS_A_CLONE = """
import os
shared = os.open(os.environ["SNAPSHOT"], os.O_RDONLY)
real = os.stat
os.stat = lambda path, **k: os.fstat(shared) if str(path).endswith("/ns/net") else real(path, **k)
"""


def test_machines_cloned_from_one_snapshot_are_not_taken_for_one(net):
    a, b, _ = rails(net, 1)
    run_job([a, b], a.ipv4, AS_A_CLONE + RANK, SNAPSHOT=__file__)
    assert a.nics[0].counters().tx_bytes > 100_000


ON_LOOPBACK = """
import mrc, os, sys
with mrc.Endpoint(port=0) as server, mrc.Endpoint() as client:
    target, data = bytearray(1 << 20), os.urandom(1 << 20)
    server.register(target, name="r")
    connection = client.connect((sys.argv[1], server.port), timeout=5)
    connection.write(data, connection.region("r")).wait(20)
    print(target == data)
"""


def test_under_gvisor(net, tmp_path):
    need_root()
    need_tools("runsc")
    sandbox = ["runsc", f"--root={tmp_path}", "--ignore-cgroups", "--network=none", "do"]
    command = [*sandbox, sys.executable, "-c", ON_LOOPBACK, "127.0.0.1"]
    done = net.host("a").run(command, stdin=subprocess.DEVNULL)
    assert done.stdout.strip() == "True", done.stderr
