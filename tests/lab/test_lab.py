import os
import resource
import socket
import struct
import subprocess
import sys
import time

import pytest

from mrc.lab import Lab, LabError, LabUnavailable, Queue
from tests.lab.traffic import both_families, drain, exchange, has_ended, numbered, udp_socket, works
from tests.lab.users import without_privileges
from tests.needs import need_tools

UDP_SEGMENT, UDP_GRO = 103, 104


@both_families
def test_each_plane_joins_its_own_nics(lab, family):
    a, b = lab.hosts
    for plane in range(4):
        assert exchange(a, b, numbered(3, 8952), plane=plane, family=family) == numbered(3, 8952)
        assert [nic.counters().rx_bytes // 26000 for nic in b.nics] == [1] * (plane + 1) + [0] * (3 - plane)


def test_the_default_is_the_reference_fabric(lab):
    need_tools("tc", "ethtool")
    with lab.hosts[0].nics[0]._port.peer.node.namespace.enter():
        shapers = subprocess.check_output(["tc", "-raw", "qdisc"], text=True)
    assert shapers.count("rate 500Mbit burst 128Kb") == shapers.count("limit 500Kb") == 2
    features = lab.hosts[0].run(["ethtool", "-k", "p3"], check=True).stdout
    assert "tcp-segmentation-offload: off" in features and "tx-udp-segmentation: off" in features


def test_each_plane_has_its_rate_and_a_full_queue_drops(make_lab):
    lab = make_lab(planes=2, rate=["20M", None])
    a, b = lab.hosts
    assert len(exchange(a, b, numbered(200, 8000), plane=1)) == 200
    start = time.monotonic()
    got = exchange(a, b, numbered(200, 8000), expect=lambda: 200 - lab.planes[0].queue_counters().dropped)
    assert len(got) == 200 - lab.planes[0].queue_counters().dropped < 200
    assert time.monotonic() - start > (len(got) * 8000 - 131072) * 8 / 20e6


@pytest.mark.parametrize(("preset", "frames"), [(Lab.reference, 20), (Lab.unshaped, 1)])
def test_bursts_are_cut_unless_offloads_are_on(make_lab, preset, frames):
    a, b = make_lab(preset=preset).hosts
    with udp_socket(a) as sender, udp_socket(b, port=9) as receiver:
        sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 1000)
        receiver.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
        sender.sendto(bytes(20000), (b.ipv4, 9))
        assert drain(receiver, 0.02) == [bytes(20000 // frames)] * frames


def test_commands_and_threads_run_on_the_host(lab):
    home = os.stat("/proc/thread-self/ns/net").st_ino
    with lab.hosts[0].enter():
        assert sorted(name for _, name in socket.if_nameindex()) == ["lo", "p0", "p1", "p2", "p3"]
    assert os.stat("/proc/thread-self/ns/net").st_ino == home
    assert lab.hosts[1].run(["ls", "/sys/class/net"]).stdout.split() == ["lo", "p0", "p1", "p2", "p3"]
    assert lab.hosts[1].run(["cat"], input="text").stdout == "text"
    with pytest.raises(subprocess.CalledProcessError):
        lab.hosts[1].run(["false"], check=True)
    with pytest.raises(subprocess.TimeoutExpired):
        lab.hosts[1].run(["sleep", "60"], timeout=0.05)


def test_capture_is_a_pcap_of_all_nics(lab, tmp_path):
    a, b = lab.hosts
    with a.capture(tmp_path / "a.pcap", snaplen=60) as capture:
        assert works(a, b, plane=0) and works(b, a, plane=3)
    data, frames = (tmp_path / "a.pcap").read_bytes()[24:], []
    while data:
        kept, length = struct.unpack_from("II", data, 8)
        frames.append((data[16 : 16 + kept], length))
        data = data[16 + kept :]
    seen = [(socket.inet_ntoa(frame[26:30]), length) for frame, length in frames if frame[12:14] == b"\x08\0"]
    assert seen == [("10.0.0.1", 142)] * 5 + [("10.3.0.2", 142)] * 5
    assert (capture.packets, capture.missed) == (len(frames), 0)


def test_a_capture_outlasts_its_ring_and_reports_a_full_disk(make_lab):
    a, b = make_lab(preset=Lab.unshaped).hosts
    with a.nics[0].capture(os.devnull) as capture:
        assert len(exchange(a, b, [bytes(8900)] * 9000)) == 9000
    assert capture.packets > 8000 and 9000 <= capture.packets + capture.missed < 9020
    with pytest.raises(OSError, match="No space"), a.capture("/dev/full"):
        exchange(a, b, numbered(5, 8000))


def test_closing_leaves_nothing(make_lab):
    make_lab(1, 1).close()
    before = os.listdir("/proc/self/fd")
    lab = make_lab()
    fault = lab.delay(0.001)
    assert works(*lab.hosts)
    daemon = lab.hosts[0].run(["sh", "-c", "setsid sleep 60 >/dev/null 2>&1 & echo $!"])
    with open(os.pidfd_open(int(daemon.stdout))) as process:
        lab.close()
        assert has_ended(process)
    lab.close()
    assert len(os.listdir("/proc/self/fd")) <= len(before) and fault.packets == 5
    for use in (lab.black_hole, lambda: lab.hosts[0].run(["true"])):
        with pytest.raises(LabError, match="closed"):
            use()


def test_running_out_of_descriptors_names_the_limit_and_leaks_none(make_lab):
    make_lab(1, 1).close()
    before, limits = os.listdir("/proc/self/fd"), resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        for room in range(10, 14):
            resource.setrlimit(resource.RLIMIT_NOFILE, (len(before) + room, limits[1]))
            with pytest.raises(LabUnavailable, match="ulimit -n"):
                Lab(hosts=20)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(os.listdir("/proc/self/fd")) <= len(before)


def test_killing_the_owner_ends_the_processes_on_its_hosts(lab):
    script = """
from mrc.lab import Lab
lab = Lab(1, 1)
print(lab.hosts[0].popen(["sleep", "60"]).pid, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", script], **pipes) as owner,
        open(os.pidfd_open(int(owner.stdout.readline()))) as process,
    ):
        owner.kill()
        assert has_ended(process)


AS_A_PLAIN_USER = """
import os, numpy, pytest
from mrc.lab import Lab, LabUnavailable, isolate
from tests.lab.traffic import is_silent, works
os.environ["PATH"] = "/nowhere"
with pytest.raises(LabUnavailable, match="isolate"):
    Lab()
isolate()
with Lab() as lab:
    assert works(*lab.hosts, family="ipv6")
    with lab.drop(1) as loss, lab.planes[1].black_hole():
        assert is_silent(*lab.hosts) and loss.packets == 5
    with pytest.raises(LabUnavailable, match="C compiler"):
        lab.delay(0.001)
    assert lab.faults == ()
"""


def test_a_plain_user_needs_no_other_program(lab):
    command = [*without_privileges(), sys.executable, "-c", AS_A_PLAIN_USER]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hosts": 0}, "hosts must be"),
        ({"queue": Queue(limit=5000)}, "cannot hold a packet"),
        ({"queue": Queue(trim=0), "rate": None}, "need a rate"),
        ({"mtu": 576}, "mtu must be"),
        ({"rate": "fast"}, "not a rate"),
        ({"rate": ["1G", "1G"]}, "4 planes need"),
    ],
)
def test_bad_arguments_name_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        Lab(**options)
