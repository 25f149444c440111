"""Paused, killed, silent and restarted peers are told apart."""

import contextlib
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mrc
from tests.api.peers import eventually
from tests.lab.traffic import both_families
from tests.netns.pair import PATIENCE, PORT, add_firewall
from tests.netns.peer import SIZE, start_peer

DATA = random.Random(1).randbytes(SIZE)


@pytest.fixture
def dial(lab):
    """Connects the first host to a peer process on the second."""
    a, b = lab.hosts
    with contextlib.ExitStack() as cleanup:

        def connect(family="ipv4", **options):
            with a.enter():
                endpoint = cleanup.enter_context(mrc.Endpoint(**options))
            connection = endpoint.connect((getattr(b, family), PORT), timeout=PATIENCE)
            cleanup.callback(connection.abort)
            return connection, connection.region("target", timeout=PATIENCE)

        yield connect


def contents(connection, remote):
    copy = bytearray(SIZE)
    connection.read(remote, into=copy).wait(timeout=PATIENCE)
    return copy


def test_a_paused_peer_is_not_dead_and_does_not_blame_us_for_its_pause(lab, dial):
    peer = start_peer(lab.hosts[1], peer_timeout=1.0)
    connection, remote = dial()
    connection.write(bytes(SIZE), remote).wait(timeout=PATIENCE)
    before = connection.stats().packets_resent
    peer.send_signal(signal.SIGSTOP)
    transfer = connection.write(DATA, remote)
    time.sleep(1.5)
    assert not transfer.done()
    peer.send_signal(signal.SIGCONT)
    transfer.wait(timeout=PATIENCE)
    assert contents(connection, remote) == DATA
    assert connection.stats().packets_resent - before < SIZE // 4096 // 2
    assert sum(path.state == "assumed_bad" for path in connection.stats().paths) < 13


@both_families
def test_a_killed_peer_is_lost_through_icmp_long_before_the_timeout(lab, dial, family):
    peer = start_peer(lab.hosts[1])
    connection, remote = dial(family, peer_timeout=PATIENCE * 10)
    peer.kill()
    peer.wait()
    with pytest.raises(mrc.PeerLost, match=getattr(lab.hosts[1], family)):
        connection.write(DATA, remote).wait(timeout=PATIENCE)


@both_families
def test_a_dialler_that_dies_during_discovery_is_lost_through_icmp(lab, family):
    a, b = lab.hosts
    # Without the answers to its pings, the acceptor goes on looking for planes.
    pongs = add_firewall(b, "input", "meta l4proto udp @th,64,8 0xf0 @th,80,8 8 counter name seen drop")
    source = f"import mrc; kept = mrc.Endpoint().connect(('{getattr(b, family)}', {PORT})); input()"
    with b.enter(), mrc.Endpoint(PORT, peer_timeout=PATIENCE * 10) as endpoint:
        with a.popen([sys.executable, "-c", source], stdin=subprocess.PIPE) as dialler:
            connection = endpoint.accept(PATIENCE)
            eventually(pongs)
            dialler.kill()
        assert not connection.stats().planes
        with pytest.raises(mrc.PeerLost, match="port is closed"):
            connection.recv().wait(PATIENCE)


def test_a_firewall_that_rejects_one_plane_does_not_make_a_pause_fatal(lab, dial):
    peer = start_peer(lab.hosts[1])
    connection, remote = dial(peer_timeout=PATIENCE)
    with lab.hosts[1].enter():
        Path("/proc/sys/net/ipv4/icmp_ratelimit").write_text("0")
    rejected = add_firewall(lab.hosts[1], "input", "iifname p1 meta l4proto udp counter name seen reject")
    started = time.monotonic()
    while time.monotonic() - started < 0.7:
        connection.write(DATA[: SIZE // 8], remote).wait(timeout=PATIENCE)
    peer.send_signal(signal.SIGSTOP)
    before, transfer = rejected(), connection.write(DATA, remote)
    time.sleep(0.7)
    peer.send_signal(signal.SIGCONT)
    transfer.wait(timeout=PATIENCE)
    assert rejected() > before > 0 and contents(connection, remote) == DATA


def test_a_silent_peer_is_lost_after_the_timeout_even_with_nothing_to_send(lab, connect):
    pair = connect(*lab.hosts, client={"peer_timeout": 1.0})
    start = time.monotonic()
    pair.write()
    with lab.black_hole() as hole, pytest.raises(mrc.PeerLost, match=pair.b.ipv4):
        pair.sender.recv().wait(timeout=PATIENCE)
    assert time.monotonic() - start >= 1 and hole.packets > 0


def test_a_peer_restarted_on_the_same_port_is_a_new_peer(lab, dial):
    peer = start_peer(lab.hosts[1])
    old_connection, old_remote = dial(peer_timeout=PATIENCE * 10)
    with lab.black_hole():  # No ICMP error gives the restart away.
        peer.kill()
        peer.wait()
        start_peer(lab.hosts[1])
    with pytest.raises(mrc.PeerLost):
        old_connection.write(DATA, old_remote).wait(timeout=PATIENCE)
    with pytest.raises(mrc.RemoteAccessError):
        dial()[0].write(DATA, old_remote).wait(timeout=PATIENCE)
    assert contents(*dial()) == bytes(SIZE)


@pytest.mark.parametrize(
    ("host", "hook", "rule", "port"),
    [
        (0, "postrouting", "meta l4proto udp counter name seen snat ip to 10.0.0.1:1100-1200", PORT),
        (1, "prerouting", f"udp dport 5000 counter name seen redirect to :{PORT}", 5000),
    ],
    ids=["masqueraded client", "published port"],
)
def test_plain_packets_survive_address_translation(lab, connect, host, hook, rule, port):
    a, b = lab.hosts
    translated = add_firewall(lab.hosts[host], hook, rule, kind="nat")
    pair = connect(a, b, address=(b.ipv4, port), client={"encrypt": False}, server={"encrypt": False})
    pair.write_until_spread()
    assert translated() > 0
