"""Data sent to a tunnel's address stays inside the tunnel. It runs over plane 0; plane 1 is the way round."""

import contextlib
import fcntl
import os
import select
import struct
import threading

import pytest

import mrc
from tests.netns.pair import MIB, PATIENCE, PORT, configure

INSIDE = ("10.77.0.2", PORT)
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


@pytest.fixture
def lab(make_lab):
    return make_lab(planes=2, rate=None)


def add_addresses(lab, device):
    for number, host in enumerate(lab.hosts, 1):
        configure(
            host,
            f"address add 10.77.0.{number}/24 dev {device}",
            f"address add fd77::{number}/64 dev {device} nodad",
            f"link set {device} up",
        )


def add_vxlan(lab, *, bridged=False):
    for host, other in zip(lab.hosts, reversed(lab.hosts), strict=True):
        configure(host, f"link add vx up type vxlan id 1 remote {other.ipv4} dstport 4789 dev p0")
        if bridged:
            configure(host, "link add overlay type bridge", "link set vx master overlay")
    add_addresses(lab, "overlay" if bridged else "vx")


@contextlib.contextmanager
def tun_devices(lab):
    """A VPN whose program is a thread that copies packets between the two hosts' devices."""
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/net/tun")
    stop = threading.Event()

    def relay(a, b):
        while not stop.is_set():
            for ready in select.select([a, b], [], [], 0.05)[0]:
                with contextlib.suppress(OSError):  # the other device is down
                    (b if ready is a else a).write(ready.read(65536))

    with contextlib.ExitStack() as stack:
        devices = []
        for host in lab.hosts:
            with host.enter():
                devices.append(stack.enter_context(open("/dev/net/tun", "r+b", buffering=0)))
            fcntl.ioctl(devices[-1], TUNSETIFF, struct.pack("16sH22x", b"vpn", IFF_TUN | IFF_NO_PI))
        add_addresses(lab, "vpn")
        thread = threading.Thread(target=relay, args=devices)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield


def assert_only_plane(pair, interface):
    pair.write(times=3)
    for end in pair.sender, pair.receiver:
        assert [plane.interface for plane in end.stats().planes] == [interface]


@pytest.mark.parametrize("address", [INSIDE, ("fd77::2", PORT)], ids=["ipv4", "ipv6"])
def test_nothing_goes_round_a_tun_device(lab, connect, address):
    with tun_devices(lab):
        pair = connect(*lab.hosts, address=address, size=MIB // 4)
        assert_only_plane(pair, "vpn")
        pair.sender.close()
    assert all(nic.counters().tx_bytes < 4096 for host in lab.hosts for nic in host.nics)


@pytest.mark.parametrize("device", ["vx", "overlay"])
def test_nothing_goes_round_a_vxlan_in_either_direction(lab, connect, device):
    add_vxlan(lab, bridged=device == "overlay")
    pair = connect(*lab.hosts, address=INSIDE, size=MIB)
    pair.receiver.send(pair.source)
    assert pair.sender.recv().wait(PATIENCE) == pair.source.tobytes()
    assert_only_plane(pair, device)
    assert all(host.nics[1].counters().tx_bytes < 4096 for host in lab.hosts)


@pytest.mark.parametrize("failure", ["link set vx down", "link delete vx", "route delete 10.77.0.0/24"])
def test_data_does_not_follow_the_default_route_when_the_tunnel_fails(lab, connect, failure):
    a, b = lab.hosts
    add_vxlan(lab)
    configure(a, f"route add default via {b.nics[1].ipv4}")
    pair = connect(a, b, address=INSIDE, size=MIB, client={"peer_timeout": 0.5})
    pair.write()
    configure(a, failure)
    with contextlib.suppress(mrc.PeerLost):
        pair.write()
    assert a.nics[1].counters().tx_bytes < 4096


@pytest.mark.parametrize("named_by", ["interfaces", "address"])
def test_the_user_may_name_ways_outside_the_tunnel(lab, connect, named_by):
    a, b = lab.hosts
    add_vxlan(lab)
    if named_by == "interfaces":
        pair = connect(a, b, address=INSIDE, size=MIB, client={"interfaces": "vx,p1"})
    else:
        pair = connect(a, b, address=f"{INSIDE[0]},{b.nics[1].ipv4}", size=MIB)
    pair.write_until(lambda: {"vx", "p1"} <= pair.planes_up() and a.nics[1].counters().tx_bytes > MIB)
