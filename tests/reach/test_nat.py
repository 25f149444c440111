"""Addresses and ports are translated on the way, and the translation changes."""

import time

import pytest

from tests.lab.traffic import both_families, eventually
from tests.reach.link import SIZE
from tests.reach.setups import PORT
from tests.reach.shapes import addresses, at, default_route, routed, run_job


def masqueraded(net, **options):
    """Host a is behind the router, and b has no route to it."""
    a, router, b = routed(net)
    b.ip("route del 0.0.0.0/0", "route del ::/0")
    return a, router, b, router.masquerade(router.nics[1], **options)


def outside_ports(router):
    return {flow.seen_as for flow in router.conntrack.flows() if flow.seen_as != flow.source}


@both_families
@pytest.mark.parametrize("random_ports", [False, True], ids=["kept", "random"])
def test_a_masqueraded_dialler_moves_data_both_ways_over_many_ports(net, link, family, random_ports):
    a, router, b, _ = masqueraded(net, random_ports=random_ports)
    link(a, b, at(b, family)).exchange_until(lambda _: len(outside_ports(router)) >= 32)
    assert len(outside_ports(router)) >= 32


@both_families
@pytest.mark.parametrize("port", [PORT, 8000])
def test_a_listener_behind_a_published_port(net, link, family, port):
    a, router, b = routed(net)
    a.ip("route del 0.0.0.0/0", "route del ::/0")
    router.masquerade(router.nics[0]).publish(port, getattr(b, family), PORT)
    link(a, b, at(router.nics[0], family, port)).exchange()


def test_two_containers_with_the_same_address_on_different_hosts(net, link):
    containers, hosts = [net.host(name) for name in "ab"], [net.router(name) for name in "xy"]
    outside = net.cable(*hosts, addresses(0, 1), addresses(0, 2)).nics
    for container, host, nic in zip(containers, hosts, outside, strict=True):
        net.cable(container, host, "172.17.0.2/16", "172.17.0.1/16")
        container.ip("route add default via 172.17.0.1")
        nat = host.masquerade(nic)
    nat.publish(8000, "172.17.0.2", PORT)
    link(*containers, at(outside[1], port=8000), client={"port": PORT}).exchange()


def test_a_translated_plane_and_a_direct_one_share_the_load(net, link):
    a, _, b, _ = masqueraded(net)
    direct = net.cable(a, b, addresses(5, 1), addresses(5, 2))
    pair = link(a, b, at(direct.nics[1]))
    pair.assert_sent_by("eth0", "eth1")
    pair.assert_survives(direct.black_hole())


@pytest.mark.parametrize("senders", ["a", "b"])
@pytest.mark.parametrize("change", ["port", "address"])
@pytest.mark.parametrize("stale_ports", ["drop", "reject"])
def test_a_rebinding(net, link, stale_ports, change, senders):
    a, router, b, nat = masqueraded(net)
    router.firewall(on=router.nics[1], reject=stale_ports == "reject")
    router.ip("address add 10.0.2.99/24 dev eth1")
    pair = link(a, b, at(b))
    pair.exchange()
    before = outside_ports(router)
    nat.rebind("10.0.2.99" if change == "address" else None)
    pair.exchange(senders)
    assert outside_ports(router) and not outside_ports(router) & before


@pytest.mark.parametrize("senders", ["a", "b"])
def test_flows_that_time_out_while_the_connection_is_idle(net, link, senders):
    a, router, b, _ = masqueraded(net, random_ports=True)
    router.conntrack.set_udp_timeout(1)
    pair = link(a, b, at(b))
    pair.exchange()
    with a.black_hole(), b.black_hole():  # Keep-alives must not be what saves it.
        eventually(lambda: not router.conntrack.flows())
    pair.exchange(senders)


def test_a_forged_source_address_does_not_attract_our_traffic(net, link):
    """For a while the dialler's genuine packets bear a bystander's address. The limit is QUIC's."""
    a, router, b, bystander = net.host("a"), net.router("router"), net.host("b"), net.host("bystander")
    default_route(a, net.cable(a, router, addresses(1, 2), addresses(1, 1)).nics[1])
    switch = net.switch("switch")
    for number, host in enumerate((router, b, bystander), 1):
        net.cable(host, switch, addresses(2, number))
    outside = router.nics[1]
    nat, heard = router.masquerade(outside), bystander.firewall()
    router.firewall(on=outside)
    pair = link(a, b, at(b))
    pair.exchange()

    nat.rebind(bystander.ipv4)
    before = outside.counters().tx_bytes, bystander.nics[0].counters().rx_bytes
    exchange = pair.begin("b")
    for _ in range(20):
        pair.near.send(b"", tag=1)
        time.sleep(0.05)
    attracted = bystander.nics[0].counters().rx_bytes - before[1]
    forged = outside.counters().tx_bytes - before[0]
    assert any(address == bystander.ipv4 for address, _ in outside_ports(router))
    assert attracted <= min(3 * forged, SIZE), f"in {heard.packets} packets"

    nat.rebind()
    exchange.finish()


def test_a_group_whose_first_rank_is_behind_published_ports(net):
    a, router, b = routed(net)
    a.ip("route del 0.0.0.0/0", "route del ::/0")
    nat = router.masquerade(router.nics[0])
    for port in 23456, 5000:
        nat.publish(port, b.ipv4, port)
    run_job([b, a], router.nics[0].ipv4, MRC_PORT=5000)
