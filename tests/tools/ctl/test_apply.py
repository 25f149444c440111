import errno
import itertools
import os
import signal
import socket
import subprocess
import sys

import pytest

from mrc._tools.netlink._kernel import Kernel
from tests.tools.ctl.hosts import ip, snapshot

FILE = """version = 1
[[plane]]
interface = "p0"
mtu = 4200
addresses = ["192.168.7.1/24", "fd07::1/64"]
routes = [{to = "default", via = "192.168.7.254"}, {to = "fd08::/32", via = "fe80::1"}]
[[plane]]
interface = "spare"
addresses = ["192.168.7.2/24"]
routes = [{to = "172.20.0.0/16", via = "192.168.7.254"}]
"""
OTHER = """version = 1
[[plane]]
interface = "p0"
mtu = 2000
addresses = ["192.168.7.3/24"]
routes = [{to = "default", via = "192.168.7.254"}]
"""


@pytest.fixture
def host(make_lab):
    (host,) = make_lab(1, 1, rate=None).hosts
    ip(host, "link add spare type veth peer name far\nlink set far up\n")
    return host


def test_apply_is_idempotent_and_remove_restores_the_host(host, ctl):
    before = snapshot(host)
    planned = ctl.apply(host, FILE, "--dry-run")
    assert snapshot(host) == before
    assert not (ctl.directory / "state").exists()
    assert ctl.apply(host, FILE) == planned
    applied = snapshot(host)
    assert {("p0", 4200, True), ("spare", 1500, True)} <= set(applied["links"])
    assert ("p0", "fd07::1", 64) in applied["addresses"]
    assert "via 192.168.7.254 dev p0" in ip(host, "route get 172.20.0.9 from 192.168.7.1\n")
    assert "via 192.168.7.254 dev spare" in ip(host, "route get 172.20.0.9\n")
    assert "default" not in ip(host, "route\n")
    assert ctl.apply(host, FILE) == []
    planned = ctl.remove(host, "--dry-run")
    assert snapshot(host) == applied
    assert ctl.remove(host) == planned
    assert snapshot(host) == before
    assert ctl.remove(host) == []
    assert not list((ctl.directory / "state").glob("*.json"))


def test_an_edited_file_with_prune_gives_the_same_host_as_a_first_apply(host, ctl):
    before = snapshot(host)
    ctl.apply(host, OTHER)
    expected = snapshot(host)
    ctl.apply(host, FILE)
    ctl.apply(host, OTHER, "--prune")
    assert snapshot(host) == expected
    ctl.remove(host)
    assert snapshot(host) == before


def test_what_others_made_before_or_since_is_left_alone(host, ctl):
    ip(
        host,
        "address add fd07::1/64 dev p0 nodad\nroute add 172.20.0.0/16 dev p0\nrule add pref 4972 table 9\n",
    )
    expected = snapshot(host)
    ctl.apply(host, FILE)
    ip(host, "address add 192.168.7.99/24 dev p0\nlink set p0 mtu 3000\n")
    ctl.remove(host)
    assert ("p0", 3000, True) in snapshot(host)["links"]
    ip(host, "address delete 192.168.7.99/24 dev p0\nlink set p0 mtu 9000\n")
    assert snapshot(host) == expected


def test_apply_repairs_what_a_link_going_down_erased(host, ctl):
    ctl.apply(host, FILE)
    expected = snapshot(host)
    ip(host, "link set spare down\n")
    assert snapshot(host)["routes"] != expected["routes"]
    ctl.apply(host, FILE)
    assert snapshot(host) == expected


def test_a_refusal_by_the_kernel_is_rolled_back(host, ctl):
    with host.enter(), open("/proc/sys/net/ipv6/conf/spare/disable_ipv6", "w") as setting:
        setting.write("1")
    before = snapshot(host)
    status, report = ctl.attempt(host, FILE.replace('"192.168.7.2/24"', '"192.168.7.2/24", "fd09::2/64"'))
    assert status == 1
    assert "cannot add address fd09::2/64 dev spare" in report["error"]
    assert snapshot(host) == before


def _before_nth_change(patch, nth, action):
    calls, change = itertools.count(), Kernel.change

    def changing(*arguments):
        if next(calls) == nth:
            action()
        change(*arguments)

    patch.setattr(Kernel, "change", changing)


def test_a_failure_anywhere_in_an_edit_brings_back_the_earlier_file(host, ctl):
    def fail():
        raise OSError(errno.ENOMEM, "no memory")

    ctl.apply(host, FILE)
    before = snapshot(host)
    for nth in itertools.count(0, 2):
        with pytest.MonkeyPatch.context() as patch:
            _before_nth_change(patch, nth, fail)
            status, report = ctl.attempt(host, OTHER, "--prune")
        if status == 0:
            break
        assert report["error"].endswith("no memory; everything is as it was")
        assert snapshot(host) == before
    assert nth > 10


def test_a_signal_rolls_back(host, ctl, monkeypatch):
    before = snapshot(host)
    _before_nth_change(monkeypatch, 5, lambda: os.kill(os.getpid(), signal.SIGTERM))
    assert ctl.attempt(host, FILE) == (1, {"error": "interrupted; everything is as it was"})
    assert snapshot(host) == before


def test_remove_cleans_up_after_a_crash(host, ctl):
    before = snapshot(host)
    ctl.file(host).write_text(FILE)
    program = (
        "import os, sys; from mrc.cli import main; from mrc._tools.netlink._kernel import Kernel;"
        "Kernel._change_rule = lambda *_: os._exit(9); main(sys.argv[1:])"
    )
    words = ["ctl", "apply", ctl.file(host), "--state-dir", ctl.directory / "state"]
    with host.enter():
        assert subprocess.run([sys.executable, "-c", program, *words]).returncode == 9
    assert snapshot(host) != before
    ctl.remove(host)
    assert snapshot(host) == before


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"spare"', '"spare"\nparent = "p0"\nvlan = 5', "plane[1].interface: spare exists and is not VLAN 5"),
        (
            '"spare"',
            '"v"\nparent = "p0"\nvlan = 5\nmtu = 9000',
            "plane[1].mtu: is 9000; allowed: at most p0's",
        ),
        ("192.168.7.2/24", "10.0.0.1/24", "plane[1].addresses: the host has address 10.0.0.1/24 dev p0"),
        ("192.168.7.2/24", "192.168.8.2/24", "plane[1].routes[0].via: 192.168.7.254 is no neighbour"),
        ("version = 1", "version = 1\nrouting.first_table = 999", "routing.first_table: something else uses"),
        ("mtu =", "mut =", "plane[0].mut: unknown key; allowed: interface, "),
    ],
)
def test_a_file_that_does_not_suit_the_host_changes_nothing(host, ctl, old, new, complaint):
    ip(host, "route add 172.30.0.0/16 dev p0 table 1000\n")
    before = snapshot(host)
    status, report = ctl.attempt(host, FILE.replace(old, new))
    assert status == 2
    assert report["error"].startswith(f"{ctl.file(host)}: {complaint}")
    assert snapshot(host) == before


def test_nics_in_one_subnet_each_send_and_receive_their_own_bytes(make_lab, ctl):
    a, b = make_lab(2, 1, rate=None).hosts
    switch = a.nics[0]._port.peer.node.namespace
    for number, host in enumerate((a, b), 1):
        ip(
            host,
            f"link add second type veth peer name s{number} netns /proc/{os.getpid()}/fd/{switch.fileno()}\n",
        )
        ip(switch, f"link set s{number} master bridge up\n")
        second = f'[[plane]]\ninterface = "second"\naddresses = ["10.0.0.10{number}/24"]'
        ctl.apply(host, f'version = 1\n[[plane]]\ninterface = "p0"\n{second}')
        with host.enter(), open("/proc/sys/net/ipv4/conf/all/rp_filter", "w") as setting:
            setting.write("1")

    def moved():
        rows = [{row[0]: row for row in host._node.read_table("dev")} for host in (a, b)]
        return [(int(rows[0][name][9]), int(rows[1][name][1])) for name in ("p0:", "second:")]

    for plane, (source, target) in enumerate([("10.0.0.1", "10.0.0.2"), ("10.0.0.101", "10.0.0.102")]):
        with a.enter():
            sender = socket.socket(type=socket.SOCK_DGRAM)
        with b.enter():
            receiver = socket.socket(type=socket.SOCK_DGRAM)
        with sender, receiver:
            sender.bind((source, 0))
            receiver.bind((target, 0))
            receiver.settimeout(10)
            start = moved()
            for _ in range(100):
                sender.sendto(bytes(1000), receiver.getsockname())
                receiver.recv(2000)
        grown = [
            [new - old for old, new in zip(*pair, strict=True)] for pair in zip(start, moved(), strict=True)
        ]
        assert min(grown[plane]) > 100_000 and max(grown[1 - plane]) < 10_000
