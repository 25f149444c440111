"""Another host has one of the peer's addresses, and an endpoint on the same port."""

import pytest

import mrc
from tests.netns.pair import MIB, PORT, configure


@pytest.fixture
def lab(make_lab):
    """On plane 1, host 2 answers for the address that host 1 has on a device without a cable."""
    lab = make_lab(hosts=3, planes=2, rate=None)
    a, b, c = lab.hosts
    configure(b, "link add stub up type bridge", "address add 172.17.0.2/16 dev stub", "link set p1 down")
    configure(c, "address add 172.17.0.2/16 dev p1")
    configure(a, "address add 172.17.0.3/16 dev p1")
    return lab


def test_it_becomes_no_further_plane_of_a_plain_address(lab, connect):
    a, b, c = lab.hosts
    with c.enter():
        bystander = mrc.Endpoint(PORT)
    with bystander:
        pair = connect(a, b, size=MIB)
        pair.write_until(lambda: bystander.stats().unknown_packets > 0)
        pair.write()
        assert pair.planes_up() == {"p0"} and bystander.stats().connections == 0
    assert c.nics[1].counters().rx_bytes < MIB // 8


def test_a_dial_fails_rather_than_reach_it_when_the_peer_is_cut_off(lab):
    a, b, c = lab.hosts
    with b.enter(), mrc.Endpoint(PORT) as server, c.enter(), mrc.Endpoint(PORT) as bystander:
        assert f"172.17.0.2:{PORT}" in server.address
        with a.enter(), mrc.Endpoint() as client, b.black_hole() as hole:
            with pytest.raises(mrc.ConnectError, match="another endpoint answers"):
                client.connect(server.address, timeout=0.5)
            assert hole.packets > 0 and bystander.stats().connections == 0
