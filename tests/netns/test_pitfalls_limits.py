"""Firewalls, descriptor limits and peers that never answer."""

import os
import sys

import numpy as np
import pytest

import mrc
from mrc.dissect import read_capture
from tests.lab.traffic import both_families
from tests.netns.pair import MIB, PATIENCE, PORT, add_firewall


@both_families
def test_one_destination_port_is_all_that_a_firewall_must_open(lab, connect, family):
    rules = f"udp dport {PORT} accept", "meta l4proto { udp, tcp } counter name seen drop"
    refused = [add_firewall(host, "input", *rules) for host in lab.hosts]
    pair = connect(*lab.hosts, family=family, client={"port": PORT})
    pair.write_until_spread()
    pair.receiver.send(b"reply").wait(timeout=PATIENCE)
    assert pair.sender.recv().wait(timeout=PATIENCE) == b"reply"
    # Only the pings that look for pinholes go elsewhere.
    assert max(count() for count in refused) < 20 and pair.sender.stats().packets_sent > 1000


def test_sends_refused_with_eperm_are_only_loss_and_open_no_new_ports(lab, connect, tmp_path):
    rule = "meta l4proto udp numgen random mod 10 0 counter name seen drop"
    refused = [add_firewall(host, "output", rule) for host in lab.hosts]
    with lab.hosts[0].capture(tmp_path / "ports.pcap", snaplen=128):
        pair = connect(*lab.hosts, client={"paths": 16})
        pair.write(times=2)
    assert min(count() for count in refused) > 0
    ours = {nic.ipv4 for nic in pair.a.nics}
    sources = {packet.source for packet in read_capture(tmp_path / "ports.pcap")}
    assert 8 <= len({port for address, port in sources if address in ours}) <= 16 + 4 + 1  # spares, own port


def test_a_dead_peer_fails_all_its_work_and_no_other_peers(make_lab, connect):
    a, b, c = make_lab(hosts=3).hosts
    pair = connect(a, b, client={"peer_timeout": 1.0, "port": PORT})
    with c.enter(), mrc.Endpoint() as other, other.connect((a.ipv4, PORT)) as bystander:
        accepted = pair.client.accept(timeout=PATIENCE)
        hole, buffer = b.black_hole(), bytearray(MIB)
        work = [pair.sender.write(buffer, pair.remote) for _ in range(3)]
        work += pair.sender.send(buffer), pair.sender.recv(into=buffer)
        for transfer in work:
            with pytest.raises(mrc.PeerLost):
                transfer.wait(timeout=PATIENCE)
        assert hole.packets > 0
        buffer.clear()  # Python refuses this while anything still pins the buffer.
        bystander.send(b"alive")
        assert accepted.recv().wait(timeout=PATIENCE) == b"alive"


def test_a_region_can_be_revoked_from_a_stalled_peer(lab, connect):
    pair = connect(*lab.hosts)
    with lab.delay(0.2) as delay:
        transfer = pair.sender.write(pair.source, pair.remote)
        pair.region.close()
        snapshot = pair.target.copy()
        with pytest.raises(mrc.RemoteAccessError):
            transfer.wait(timeout=PATIENCE)
    assert delay.packets > 0 and np.array_equal(pair.target, snapshot)


def test_descriptors_do_not_grow_with_peers(lab, connect):
    before = len(os.listdir("/proc/self/fd"))
    pair = connect(*lab.hosts)
    with_one = len(os.listdir("/proc/self/fd"))
    for _ in range(100):
        connection = pair.client.connect((pair.b.ipv4, PORT))
        connection.write(b"x", pair.remote).wait(timeout=PATIENCE)
    assert pair.server.stats().connections == 101
    assert len(os.listdir("/proc/self/fd")) == with_one < before + 2 * 300


def test_running_out_of_descriptors_names_the_limit(lab):
    script = """
import mrc, os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
before = os.listdir("/proc/self/fd")
try:
    mrc.Endpoint(paths=128)
except (mrc.Error, OSError) as error:
    print(error)
assert os.listdir("/proc/self/fd") == before
"""
    message = lab.hosts[0].run([sys.executable, "-c", script], check=True).stdout
    assert "64" in message and ("ulimit" in message or "RLIMIT_NOFILE" in message)
