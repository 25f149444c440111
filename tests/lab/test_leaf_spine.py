import itertools

import pytest

from mrc.lab import LeafSpine
from tests.lab.traffic import both_families, drain, eventually, exchange, numbered, udp_socket, works

PORTS = range(20000, 20128)


@pytest.fixture
def lab(make_lab):
    return make_lab(2, 1, fabric=LeafSpine())


def arrivals(source, target, family="ipv4"):
    """The source ports from which a packet gets through."""
    with udp_socket(target, family, 9) as receiver:
        for port in PORTS:
            with udp_socket(source, family, port) as sender:
                sender.connect((getattr(target, family), 9))
                sender.send(port.to_bytes(2) + bytes(4000))
        return {int.from_bytes(payload[:2]) for payload in drain(receiver, 0.02)}


@both_families
def test_hosts_reach_each_other_on_every_plane(make_lab, family):
    lab = make_lab(5, 2, fabric=LeafSpine(leaves=3, spines=2))
    subnets = [host.nics[1].ipv4 for host in lab.hosts]
    assert subnets == ["10.1.0.1", "10.1.0.2", "10.1.1.3", "10.1.1.4", "10.1.2.5"]
    for number, (a, b) in enumerate(itertools.permutations(lab.hosts, 2)):
        assert works(a, b, plane=number % 2, family=family)


@both_families
def test_source_ports_pick_the_spine_and_keep_it(lab, family):
    spines = lab.planes[0].spines
    assert arrivals(*lab.hosts, family) == set(PORTS)
    carried = [spine.counters().tx_bytes // 4000 for spine in spines]
    assert min(carried) >= 10
    groups = []
    for spine in spines:
        with spine.black_hole() as hole:
            groups.append(set(PORTS) - arrivals(*lab.hosts, family))
        assert hole.packets == len(groups[-1])
    assert sorted(itertools.chain(*groups)) == list(PORTS)
    assert all(0 <= count - len(group) <= 1 for count, group in zip(carried, groups, strict=True))


def test_one_direction_of_one_link_fails(lab):
    a, b = lab.hosts
    with lab.planes[0].spines[2].links[1].inbound.black_hole() as hole:
        assert len(arrivals(b, a)) == len(PORTS)
        assert len(arrivals(a, b)) == len(PORTS) - hole.packets < len(PORTS)


@both_families
def test_leaves_route_around_an_unplugged_spine_and_return(lab, family):
    spine = lab.planes[0].spines[0]
    with spine.unplug():
        eventually(lambda: arrivals(*lab.hosts, family) == set(PORTS))
    before = spine.counters().tx_bytes
    eventually(
        lambda: arrivals(*lab.hosts, family) == set(PORTS) and spine.counters().tx_bytes > before + 9000
    )


def test_a_rebooting_spine_loses_packets_and_heals_itself(lab):
    reboot = lab.planes[0].spines[1].reboot(0.8)
    while reboot.active:
        arrivals(*lab.hosts)
    assert reboot.packets > 0 and lab.faults == ()
    assert arrivals(*lab.hosts) == set(PORTS)


@both_families
def test_relayed_faults_and_link_faults_work_on_routers(lab, family):
    a, b = lab.hosts
    a.nics[0].down().heal()
    copies = [spine.duplicate(1) for spine in lab.planes[0].spines]
    with lab.delay(0.001) as delay:
        assert sorted(exchange(a, b, numbered(9), family=family, expect=lambda: 18)) == sorted(
            numbered(9) * 2
        )
    assert delay.packets == sum(fault.packets for fault in copies) == 9


def test_uplinks_have_their_own_rate(make_lab):
    lab = make_lab(4, 1, rate=None, fabric=LeafSpine(uplink_rate="20M"))
    a, neighbour, far, _ = lab.hosts
    counters = lab.planes[0].queue_counters
    assert len(exchange(a, neighbour, numbered(200, 8000))) == 200
    got = exchange(a, far, numbered(200, 8000), expect=lambda: 200 - counters().dropped)
    assert len(got) == 200 - counters().dropped < 200
