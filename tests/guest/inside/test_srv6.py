"""Source routing on the kernel's own seg6, judged from the switches."""

import contextlib
import os
import random
import socket
import struct
from ipaddress import IPv6Address

import pytest

import mrc
from mrc._tools.map._wire import End, _icrc
from mrc.lab import Capture, Lab, UsidFabric
from tests.tools.ctl.hosts import Controller, command, ip, snapshot
from tests.tools.ctl.transfers import SIZE, transfers

FABRIC = UsidFabric(leaves=2, spines=3)
UDP_SEGMENT = 103
FIRST_PORT, ENDPOINTS = 20000, 8


@pytest.fixture(scope="module")
def ctl(tmp_path_factory):
    return Controller(tmp_path_factory.mktemp("srv6"))


@pytest.fixture(scope="module")
def lab(ctl):
    with Lab(2, 2, rate=None, fabric=FABRIC) as lab:
        for host in lab.hosts:
            ctl.apply(host, FABRIC.controller_file(lab, host))
        yield lab


@pytest.fixture
def link(lab, ctl, monkeypatch):
    a, b = lab.hosts
    monkeypatch.setenv("MRC_ENCRYPT", "0")  # so that the packets can be checked by their ICRC
    with transfers(ctl, a, b, b.ipv6) as made:
        made.write_until(lambda: all(path.acknowledged for path in made.paths()))
        yield made


def spine_of(lab, ev):
    return lab.planes[ev % 2].spines[ev // 2]


def forwarded(spine):
    """Bytes towards the second host."""
    return spine.links[1].counters().tx_bytes


@contextlib.contextmanager
def arrivals(spines, directory):
    """Fills a list for each spine with the tunnelled packets that the first leaf sent to it."""
    seen = {spine: [] for spine in spines}
    with contextlib.ExitStack() as stack:
        files = {spine: directory / f"{number}.pcap" for number, spine in enumerate(spines)}
        ports = {spine.links[0]._port: file for spine, file in files.items()}
        captures = [stack.enter_context(Capture(p.node, [p.index], file, 9100)) for p, file in ports.items()]
        yield seen
    assert not any(capture.missed for capture in captures)
    for spine, file in files.items():
        data, at = file.read_bytes(), 24
        while at < len(data):
            (size,) = struct.unpack_from("I", data, at + 8)
            packet, at = data[at + 16 + 14 : at + 16 + size], at + 16 + size
            if packet[6] == socket.IPPROTO_IPV6 and packet[63] == 1:  # the inner source is the first host
                seen[spine].append(packet)


def test_each_ev_crosses_exactly_the_spine_that_its_program_names(lab, ctl, link, tmp_path):
    evs = command(None, "ctl", "show", ctl.file(lab.hosts[0]))[1]["evs"]
    before = [path.sent for path in link.paths()]
    with arrivals([spine for plane in lab.planes for spine in plane.spines], tmp_path) as seen:
        link.write_until(lambda: all(map(lambda p, n: p.sent > n, link.paths(), before)))
    assert len(evs) == len(seen) == 6
    for spine, packets in seen.items():
        ((ev, path),) = [(e["ev"], e["paths"][0]) for e in evs if e["paths"][0]["nodes"][2] == spine.name]
        ports = {int.from_bytes(packet[80:82]) for packet in packets}
        # Pings from the endpoint's own port, which is no EV, take each plane's first path.
        assert ports - ({link.sender.port} if ev < 2 else set()) == {FIRST_PORT + ev * ENDPOINTS}
        program = IPv6Address(path["program"]).packed
        assert {packet[24:40] for packet in packets} == {program[:4] + program[6:] + bytes(2)}
        write = max(packets, key=len)
        ports = struct.unpack_from("!HH", write, 80)
        source, target = (
            End(IPv6Address(write[at : at + 16]), n) for at, n in zip((48, 64), ports, strict=True)
        )
        assert len(write) > 4096 and write[-4:] == _icrc(source, target, write[88:-4])
    assert link.sender.stats().unsegmented_sends == 0


def test_an_ordinary_user_sends_a_gso_burst_along_a_program(lab):
    a, b = lab.hosts
    with b.enter():
        receiver = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    with receiver:
        receiver.bind((b.ipv6, 0))
        receiver.settimeout(20)
        before = forwarded(spine_of(lab, 4))
        with a.enter():
            os.seteuid(65534)
            try:
                with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as sender:
                    sender.bind((a.ipv6, FIRST_PORT + 4 * ENDPOINTS))
                    sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 1000)
                    sender.sendto(bytes(10_000), receiver.getsockname())
            finally:
                os.seteuid(0)
        assert [len(receiver.recv(20_000)) for _ in range(10)] == [1000] * 10
    assert forwarded(spine_of(lab, 4)) - before > 10_000


def test_a_silent_spine_is_avoided_with_no_route_change_and_used_again(lab, link):
    def routes():
        return [node.read_table("ipv6_route") for node in lab._network.nodes]

    def state():
        return link.paths()[2].state

    spine, before = spine_of(lab, 2), routes()
    with spine.black_hole() as fault:
        link.write_until(lambda: state() == "assumed_bad")
        assert fault.packets > 0
        offered = spine.counters().rx_bytes
        link.write(8)
        assert spine.counters().rx_bytes - offered < SIZE / 4  # its share would be 1.3 SIZE; this is probes
        healed = forwarded(spine)
    link.write_until(lambda: forwarded(spine) - healed > SIZE)
    # Columns 6 and 7 count look-ups.
    assert [[row[:6] + row[8:] for row in table] for table in routes()] == [
        [row[:6] + row[8:] for row in table] for table in before
    ]


def test_a_connection_opens_though_the_first_spine_of_every_plane_is_silent(lab, ctl):
    a, b = lab.hosts
    with spine_of(lab, 0).black_hole() as first, spine_of(lab, 1).black_hole() as second:
        with transfers(ctl, a, b, b.ipv6) as link:
            link.write_until(lambda: sum(plane.bytes_acknowledged > 0 for plane in link.planes()) == 2)
        assert first.packets and second.packets


def test_a_denied_ev_carries_nothing(lab, link, tmp_path):
    a, spine = lab.hosts[0], spine_of(lab, 3)
    assert command(a, "ctl", "deny", 3, "--pid", os.getpid())[0] == 0
    sibling = spine_of(lab, 5)
    with arrivals([spine, sibling], tmp_path) as seen:
        before = forwarded(sibling)
        link.write_until(lambda: forwarded(sibling) - before > SIZE)
    assert seen[spine] == [] and seen[sibling]
    before = forwarded(spine)
    assert command(a, "ctl", "allow", 3, "--pid", os.getpid())[0] == 0
    link.write_until(lambda: forwarded(spine) - before > SIZE / 4)


def test_map_names_a_random_link_that_drops_5_percent_and_ctl_avoids_it(lab, ctl, tmp_path):
    a, b = lab.hosts
    plane, spine, leaf = random.choice(lab.planes), random.randrange(3), random.randrange(2)
    bad, deny_list = plane.spines[spine].links[leaf], tmp_path / "deny.toml"
    with bad.drop(0.05) as fault:
        with b.enter():
            server = mrc.Endpoint(4971, profile=ctl.file(b), public=True)
        with server:
            status, report = command(
                a, "map", "-f", ctl.file(a), "-o", deny_list, "-n", 150, "--timeout", 0.5
            )
        assert fault.packets > 0 and status == 1 and not report["silent_peers"], bad
        assert [each["nodes"] for each in report["faults"]] == [
            [f"{plane.name}/l{leaf}", f"{plane.name}/s{spine}"]
        ]
        assert 0.03 < report["faults"][0]["loss"] < 0.07

        for host in a, b:
            assert ctl.apply(host, FABRIC.controller_file(lab, host), "--deny", deny_list)
        dropped = fault.packets
        with transfers(ctl, a, b, b.ipv6) as link:
            link.write(8)
        assert fault.packets == dropped
    for host in a, b:
        ctl.apply(host, FABRIC.controller_file(lab, host))


def test_map_connects_first_to_a_peer_with_a_secret(lab, ctl, monkeypatch):
    a, b = lab.hosts
    monkeypatch.setenv("MRC_SECRET", "open sesame")
    with b.enter():
        server = mrc.Endpoint(4971, profile=ctl.file(b), secret="open sesame")
    with server:
        report = command(a, "map", "h1", "-f", ctl.file(a), "-n", 20)[1]
    answered = [path["ev"] for path in report["paths"] if path["peer"] and path["lost"] < path["sent"]]
    assert answered == list(range(6))


def test_source_routes_are_idempotent_kept_and_removed(make_lab, ctl, tmp_path):
    fabric, ctl = UsidFabric(leaves=2, spines=1), Controller(tmp_path)
    lab = make_lab(2, 1, rate=None, fabric=fabric)
    host = lab.hosts[0]
    before, text = snapshot(host), fabric.controller_file(lab, host)
    ctl.apply(host, text)
    assert "encap.red segs 1 [ fcbb:bb00:1000:2000:1001:f001:: ]" in ip(host, "route show table all\n", "-6")
    assert ctl.apply(host, text) == []
    assert ctl.apply(host, text.partition("[profile]")[0]) == []
    ctl.apply(host, "version = 1\nrouting.first_table = 3000")
    assert "End.DT6 table 3016" in ip(host, "route\n", "-6")
    assert ctl.apply(host, text) == []
    changes = ctl.apply(host, text.replace("[profile]", "[profile]\nendpoints = 2"))
    assert [change.split()[0] for change in changes] == ["remove", "add"] and "20000-20001" in changes[1]
    ctl.remove(host)
    assert snapshot(host) == before
    assert "run 'mrc ctl apply" in command(host, "map", "-f", ctl.file(host))[1]["error"]
