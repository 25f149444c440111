"""Only the listener's one UDP port is open."""

import json
import subprocess
import time

import pytest

from tests.lab.traffic import both_families
from tests.reach.setups import PORT
from tests.reach.shapes import TOOLS, at, rails, routed, run_job


@both_families
@pytest.mark.parametrize("reject", [False, True], ids=["drop", "reject"])
@pytest.mark.parametrize("guarded", ["a", "b", "ab"])
def test_hosts_with_firewalls_use_both_planes_and_survive_losing_one(net, link, guarded, reject, family):
    a, b, cables = rails(net, 2)
    for host, ports in (a, []), (b, [PORT]):
        if host.name in guarded:
            host.firewall(udp=ports, reject=reject)
    pair = link(a, b, at(b, family))
    pair.assert_sent_by("eth0", "eth1")
    pair.assert_survives(cables[0].black_hole())


@pytest.mark.parametrize("guarded", ["a", "b"])
def test_a_firewall_between_the_hosts(net, link, guarded):
    a, router, b = routed(net)
    router.firewall(on=router.nics[guarded == "a"], udp=[PORT] * (guarded == "b"))
    link(a, b, at(b)).exchange()


def source_ports(router, host):
    return {flow.source[1] for flow in router.conntrack.flows() if flow.source[0] == host.ipv4}


def test_a_dialler_behind_a_firewall_still_sprays(net, link):
    a, router, b = routed(net)
    router.firewall(on=router.nics[1])
    pair = link(a, b, at(b))
    pair.exchange_until(lambda _: len(source_ports(router, a)) >= 32)
    assert len(source_ports(router, a)) >= 32


def test_where_nothing_is_filtered_the_listener_sprays_to_one_port(net, link):
    a, router, b = routed(net)
    router.discard("ct state invalid")  # so that it tracks flows
    pair = link(a, b, at(b))
    pair.exchange_until(lambda _: len(source_ports(router, b)) >= 32)
    assert len(source_ports(router, b)) >= 32
    assert {flow.destination[1] for flow in router.conntrack.flows()} == {PORT, pair.client.port}


def test_a_firewall_that_starts_under_a_connection(net, link):
    a, b, _ = rails(net, 1)
    pair = link(a, b, at(b))
    pair.exchange()
    b.firewall(udp=[PORT])
    pair.assert_survives(a.firewall())


def test_a_firewall_that_forgets_its_flows(net, link):
    a, b, _ = rails(net, 1)
    a.firewall()
    pair = link(a, b, at(b))
    pair.exchange()
    assert a.conntrack.flows()
    a.conntrack.flush()
    pair.exchange(senders="b")


@pytest.mark.parametrize(
    "command",
    [
        ["mrc-perf", "-n", "4M", "--bidir", "--verify", "--timeout", "5", "-J", "-c"],
        ["mrc", "doctor", "--timeout", "5", "-J"],
        ["mrc", "map", "--paths", "8", "-n", "20", "--timeout", "5", "-J"],
    ],
    ids=["perf", "doctor", "map"],
)
def test_the_tools_need_only_the_servers_port(net, command):
    a, b, _ = rails(net, 2)
    a.firewall()
    b.firewall(udp=[PORT])
    server = b.popen([TOOLS / "mrc-perf", "-s"], stdout=subprocess.PIPE)
    with server.stdout:
        server.stdout.readline()
        done = a.run([TOOLS / command[0], *command[1:], b.ipv4])
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)


def test_a_group_needs_only_the_ports_that_the_manual_lists(net):
    switch, hosts = net.switch("switch"), [net.host(name) for name in "abc"]
    for number, host in enumerate(hosts, 1):
        net.cable(host, switch, f"10.0.0.{number}/24")
        host.firewall(udp=[5000, 23456] if number == 1 else [5000])
    run_job(hosts, "10.0.0.1", MRC_PORT=5000)


TORCH_RANK = """
import datetime, torch, torch.distributed as dist, mrc.torch
dist.init_process_group("mrc", timeout=datetime.timedelta(seconds=20))
dist.all_reduce(ones := torch.ones(100_000))
dist.destroy_process_group()
print(ones.mean().item())
"""


def test_torch_needs_only_its_store_and_the_ranks_ports(net):
    pytest.importorskip("torch")
    a, b, _ = rails(net, 1)
    a.firewall(udp=[5000], tcp=[23456])
    b.firewall(udp=[5000])
    run_job([a, b], a.ipv4, TORCH_RANK, MRC_PORT=5000)


@pytest.mark.parametrize("senders", ["a", "b"])
def test_the_path_between_the_own_ports_dies_behind_a_firewall(net, link, senders):
    a, router, b = routed(net)
    a.firewall()
    pair = link(a, b, at(b), client={"port": 5000})
    pair.exchange()
    dead = router.discard(f"udp sport {PORT} udp dport 5000", f"udp sport 5000 udp dport {PORT}")
    pair.exchange(senders)
    time.sleep(2.5)  # for the pinholes to lapse
    pair.exchange(senders)
    assert dead.packets
