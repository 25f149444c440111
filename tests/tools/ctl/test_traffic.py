"""What a file does to real transfers, seen on the wire."""

import struct

import pytest

from mrc._profile._profile import load_profile
from mrc.lab import LeafSpine
from tests.tools.ctl.hosts import ip
from tests.tools.ctl.transfers import SIZE, transfers


@pytest.mark.parametrize("to", ["10.0.0.0/8", "default"])
def test_routed_planes_with_one_destination_prefix_each_use_their_own_device(make_lab, ctl, to):
    lab = make_lab(2, 2, rate=None, fabric=LeafSpine(leaves=2, spines=1))
    for leaf, host in enumerate(lab.hosts):
        ip(host, "route flush proto static\n")
        ip(host, "route flush proto static\n", "-6")
        plane = '[[plane]]\ninterface = "p{0}"\nroutes = [{{to = "{1}", via = "10.{0}.{2}.254"}}]\n'.format
        ctl.apply(host, "version = 1\n" + plane(0, to, leaf) + plane(1, to, leaf))
    a, b = lab.hosts
    with transfers(ctl, a, b, b.nics[1].ipv4) as link:
        link.write_until(lambda: sum(plane.bytes_acknowledged > SIZE for plane in link.planes()) == 2)
        for plane in link.planes():
            forwarded = lab.planes[int(plane.interface[1])].spines[0].counters().tx_bytes
            assert plane.bytes_acknowledged < forwarded < plane.bytes_sent + SIZE


def test_structured_evs_and_classes_reach_the_wire(make_lab, ctl, tmp_path):
    a, b = make_lab(2, 1, rate=None).hosts
    for host in a, b:
        ctl.file(host).write_text(
            'version = 1\ndscp.data = 26\n[profile]\nmode = "generated"\nformat = "structured"\ncount = 8\n'
            "fields = [{width = 10, init = 0x100, mask = 7}, {width = 8, max = 31}, {width = 4}]"
        )
    with transfers(ctl, a, b, b.ipv6) as link, a.capture(tmp_path / "a.pcap", snaplen=58):
        before = [path.sent for path in link.paths()]
        link.write_until(
            lambda: all(path.sent > sent for path, sent in zip(link.paths(), before, strict=True))
        )
    data, at, seen = (tmp_path / "a.pcap").read_bytes(), 24, set()
    while at < len(data):
        kept, length = struct.unpack_from("II", data, at + 8)
        if length > 4096:
            first, port = struct.unpack_from("!I36xH", data, at + 30)
            seen.add((port, first & 0xFFFFF, first >> 22 & 63))
        at += 16 + kept
    assert seen == {(ev.source_port, ev.flow_label, 26) for ev in load_profile(ctl.file(a)).tables[0]}
