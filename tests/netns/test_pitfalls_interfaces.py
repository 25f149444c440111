"""Hosts whose interfaces mislead a transport that guesses."""

import ipaddress

import pytest

import mrc
from mrc.dissect import Addresses, read_capture
from tests.lab.traffic import both_families
from tests.netns.pair import PORT, configure


def test_a_docker0_with_the_same_address_on_both_hosts_is_no_plane(lab, connect):
    a, b = lab.hosts
    for host in a, b:
        configure(
            host,
            "link add docker0 up type veth peer name container",
            "link set container up",
            "address add 172.17.0.1/16 dev docker0",
        )
    with a.enter(), mrc.Endpoint(port=PORT) as decoy:  # It hears what `a` sends to b's docker0 address.
        pair = connect(a, b)
        pair.write_until_spread()
        assert pair.planes_up() == {"p0", "p1", "p2", "p3"}
        with pytest.raises(TimeoutError):
            decoy.accept(timeout=0)


@both_families
def test_loopback_is_never_offered_to_another_host(lab, connect, tmp_path, family):
    a, b = lab.hosts
    configure(b, "address add 127.0.1.1/8 dev lo")
    with a.capture(tmp_path / "handshake.pcap"):
        bare = {"public": True, "encrypt": False}
        pair = connect(a, b, family=family, client=bare, server=bare)
    packets = [captured.packet for captured in read_capture(tmp_path / "handshake.pcap")]
    entries = [
        entry.address for packet in packets if Addresses in packet for entry in packet[Addresses].addresses
    ]
    offered = {address.ipv4_mapped or address for address in map(ipaddress.IPv6Address, entries)}
    assert {getattr(nic, family) for nic in a.nics + b.nics} <= set(map(str, offered))
    assert not any(address.is_loopback for address in offered)
    assert "127." not in pair.server.address and "[::1]" not in pair.server.address


def test_a_named_nic_carries_everything_though_the_route_prefers_another(lab, connect):
    a, b = lab.hosts
    configure(a, f"route add {b.nics[2].ipv4}/32 via {b.ipv4} dev p0")
    pair = connect(a, b, address=(b.nics[2].ipv4, PORT), client={"interfaces": "p2"})
    assert [round(share) for share in pair.share_of_a_write()] == [0, 0, 1, 0]
    assert a.nics[0].counters().tx_bytes < 4096
    assert list(pair.planes()) == ["p2"] and pair.planes()["p2"].bytes_sent >= pair.source.nbytes


def put_in_one_subnet(lab):
    for first, host in zip((1, 11), lab.hosts, strict=True):
        for number, nic in enumerate(host.nics):
            device = f"dev {nic.interface}"
            configure(host, f"address flush {device}", f"address add 10.99.0.{first + number}/24 {device}")


def test_nics_in_one_subnet_each_carry_their_share(make_lab, connect):
    lab = make_lab(planes=2)
    put_in_one_subnet(lab)
    pair = connect(*lab.hosts, address=("10.99.0.11", PORT))
    pair.write_until_spread()
    assert pair.planes_up() == {"p0", "p1"}


def test_strict_reverse_path_filtering_in_one_subnet_leaves_a_working_plane(make_lab, connect):
    lab = make_lab(planes=2)
    put_in_one_subnet(lab)
    for host in lab.hosts:
        with host.enter(), open("/proc/sys/net/ipv4/conf/all/rp_filter", "w") as setting:
            setting.write("1")
    pair = connect(*lab.hosts, address=("10.99.0.11", PORT))
    assert [round(share) for share in pair.share_of_a_write()] == [1, 0]
    assert pair.planes_up() == {"p0"}
