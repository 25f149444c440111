"""Paths, devices and buffers that take less than they seem to."""

import contextlib
import logging
import os
import socket
import sys

import pytest

from tests.lab.traffic import both_families, eventually
from tests.netns.pair import MIB, configure

SO_NO_CHECK = 11
AT_1500 = {"ipv4": 1408, "ipv6": 1344}


def payloads(pair):
    return [plane.payload for _, plane in sorted(pair.planes().items())]


def logged(caplog, word):
    messages = [record.getMessage() for record in caplog.records if record.name.startswith("mrc")]
    return [message for message in messages if word in message]


@both_families
def test_an_mtu_black_hole_is_found_at_connect_time_and_named(lab, connect, caplog, family):
    hole = lab.planes[1].mtu_black_hole(1500)
    pair = connect(*lab.hosts, family=family)
    pair.write_until(lambda: "p1" in pair.planes())
    pair.write_until(lambda: payloads(pair) == [4096, AT_1500[family], 4096, 4096])
    pair.write()
    assert hole.packets > 0
    eventually(lambda: any("p1" in message for message in logged(caplog, str(AT_1500[family]))))


def test_an_mtu_black_hole_on_every_plane_means_small_packets(lab, connect):
    hole = lab.mtu_black_hole(1500)
    pair = connect(*lab.hosts)
    pair.write_until_spread()
    assert hole.packets > 0 and pair.sender.stats().payload == 1408


def test_plain_packets_keep_to_the_specifications_sizes(lab, connect):
    hole = lab.mtu_black_hole(1500)
    pair = connect(*lab.hosts, client={"encrypt": False}, server={"encrypt": False})
    pair.write_until_spread()
    assert hole.packets > 0 and pair.sender.stats().payload == 1024


def test_full_size_is_tried_again_later(lab, connect):
    with lab.mtu_black_hole(1500):
        pair = connect(*lab.hosts, client={"peer_timeout": 2.0})
        assert pair.sender.stats().payload == 1408
    eventually(lambda: pair.sender.stats().payload == 4096)
    pair.write()


@pytest.mark.parametrize(("family", "planes"), [("ipv6", [1]), ("ipv4", [0, 1, 2, 3])], ids=["one", "all"])
def test_an_mtu_black_hole_that_opens_during_a_write_is_stepped_down_to(lab, connect, family, planes):
    pair = connect(*lab.hosts, family=family)
    pair.write_until_spread()
    with pair.writing():
        holes = [lab.planes[number].mtu_black_hole(1500) for number in planes]
    pair.write_until(lambda: payloads(pair) == [AT_1500[family] if n in planes else 4096 for n in range(4)])
    pair.write_until_spread()
    assert all(hole.packets > 0 for hole in holes)


@pytest.mark.parametrize(("family", "end"), [("ipv4", "sender"), ("ipv6", "receiver")])
def test_an_interface_mtu_that_is_lowered_is_followed(lab, connect, family, end):
    pair = connect(*lab.hosts, family=family)
    pair.write_until_spread()
    configure(pair.a if end == "sender" else pair.b, *(f"link set p{n} mtu 1500" for n in range(4)))
    pair.write_until(lambda: payloads(pair) == [AT_1500[family]] * 4)
    pair.write_until_spread()


def test_loss_is_not_mistaken_for_an_mtu_black_hole(lab, connect):
    with lab.drop(0.2) as loss:
        pair = connect(*lab.hosts, size=MIB)
        pair.write_until(lambda: len(pair.planes_up()) == 4 and loss.packets > 500)
        assert payloads(pair) == [4096] * 4 and pair.sender.stats().payload == 4096


def udp_sockets_of(host):
    with host.enter(), open("/proc/thread-self/net/udp") as v4, open("/proc/thread-self/net/udp6") as v6:
        names = {f"socket:[{line.split()[9]}]" for line in [*v4, *v6]}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"/proc/self/fd/{descriptor}") in names:
                with socket.socket(fileno=os.dup(int(descriptor))) as found:
                    yield found


def test_refused_gso_is_turned_off_and_logged_once(lab, connect, caplog):
    caplog.set_level(logging.INFO, "mrc")
    pair = connect(*lab.hosts)
    pair.write_until_spread()
    for sending in udp_sockets_of(pair.a):  # The kernel refuses to segment without checksums.
        sending.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)
    before = pair.sender.stats()
    pair.write(times=4)
    assert pair.client.stats().unsegmented_sends > 0
    assert pair.sender.stats().packets_resent - before.packets_resent < 100
    eventually(lambda: logged(caplog, "GSO"))
    assert len(set(logged(caplog, "GSO"))) == len(logged(caplog, "GSO")) <= 4


def test_the_window_fits_a_tiny_receive_buffer(make_lab, connect):
    lab = make_lab(rate=None)
    pair = connect(*lab.hosts, server={"receive_buffer": 106_496})
    pair.write(times=8)
    stats = pair.sender.stats()
    assert pair.server.stats().receive_buffer <= 212_992
    assert max(stats.packets_resent, pair.server.stats().socket_drops) < stats.packets_sent * 0.02


def test_a_tiny_receive_buffer_draws_one_warning_with_the_fix(lab):
    script = "import logging, mrc; logging.basicConfig(); [mrc.Endpoint(receive_buffer=106496) for _ in 'ab']"
    (warning,) = lab.hosts[0].run([sys.executable, "-c", script], check=True).stderr.splitlines()
    assert "rmem_max" in warning and "wmem_max" in warning
