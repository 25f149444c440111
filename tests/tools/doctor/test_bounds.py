"""What the two ends will and will not do for each other, on loopback."""

import contextlib
import dataclasses
import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import mrc
from mrc._tools.control_channel import Control, Examine, Failed
from mrc._tools.doctor import _commands, _hosts
from mrc._tools.doctor._diagnosis import check_pair
from mrc._tools.probe_service._exchange import Expecting, Introduction, Round, Routes, TurnTaken, YourTurn
from mrc._tools.probe_service._probes import Probe, _Tally
from mrc._tools.probe_service._survey import Nic, Survey
from mrc.cli import main
from tests.tools.perf.harness import LOOPBACKS, output_of

NIC = Nic(b"lo".hex(), 1, "127.0.0.5", 8, 65536)


def test_loopback_planes(server):
    status, output = output_of(main, "doctor", f"127.0.0.1:{server.port}", "--interfaces", LOOPBACKS, "-J")
    planes = json.loads(output)["planes"]
    assert status == 0
    assert [(p["remote"], p["carries"]) for p in planes] == [("127.0.0.1", 65535), ("127.0.0.2", 65535)]


@pytest.fixture
def bystander():
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind((NIC.address, 0))
        listener.setblocking(False)
        yield listener


@contextlib.contextmanager
def introduced(server, nic, port):
    with mrc.Endpoint(interfaces="127.0.0.1", public=True) as endpoint:
        control = Control(endpoint.connect(("127.0.0.1", server.port)))
        control.send(Examine())
        control.receive(Introduction, timeout=20)
        control.send(Introduction(Survey([nic], 0, 0, []), "00" * 7, port, "127.0.0.1", "127.0.0.1"))
        control.receive(Routes, timeout=20)
        yield control


def play(control, probes, secrets=()):
    control.send(Round(probes, list(secrets)))
    control.receive(Expecting, timeout=20)
    control.send(YourTurn())
    return control.receive(TurnTaken, timeout=20).sent


def sizes_received(listener):
    sizes = []
    with contextlib.suppress(BlockingIOError):
        while True:
            sizes.append(len(listener.recv(1 << 16)))
    return sizes


@pytest.mark.parametrize(
    ("probes", "complaint", "sizes"),
    [
        ([Probe(0, 0)], "not been shown", [52] * 8),
        ([Probe(0, 0, count=9)], "not been shown", []),
        ([Probe(0, 0, 1500)], "not been shown", []),
        ([Probe(1, 0)], "no pair", []),
        ([Probe(0, 0, tos=256)], "impossible", []),
    ],
)
def test_an_unproven_address_gets_next_to_nothing(server, bystander, probes, complaint, sizes):
    port = bystander.getsockname()[1]
    with introduced(server, NIC, port) as control, pytest.raises(Failed, match=complaint):
        for _ in range(9):
            play(control, probes, ["00" * 8])
    assert sizes_received(bystander) == sizes


def test_a_proven_address_gets_large_probes_up_to_a_total(server, bystander):
    with introduced(server, NIC, bystander.getsockname()[1]) as control:
        play(control, [Probe(0, 0)])
        assert play(control, [Probe(0, 0, 9000)], [bystander.recv(100)[8:16].hex()])[0].count == 1
        assert sizes_received(bystander) == [9000 - 28]
        with pytest.raises(Failed, match="too many probes"):
            play(control, [Probe(0, 0, 65535, count=2100)])


@pytest.mark.parametrize(
    "change",
    [
        {"spelling": b"two words".hex()},
        {"spelling": "no digits"},
        {"offloads_off": ["$(true)"]},
        {"address": "nowhere"},
        {"prefix": 33},
    ],
)
def test_a_survey_that_is_unfit_to_quote_is_refused(server, bystander, change):
    nic = dataclasses.replace(NIC, **change)
    with pytest.raises(Failed, match="bad survey"), introduced(server, nic, bystander.getsockname()[1]):
        pass


def test_small_buffers_are_advice():
    assert [str(finding) for finding in _hosts.host_findings("", Survey([], 212992, 4 << 20, []))] == [
        "advice: this host: receive buffers are capped at 208 KiB, which limits the window. "
        "Fix: sysctl -w net.core.rmem_max=4194304"
    ]


def test_a_vlans_dot_is_spelled_for_sysctl():
    nic = dataclasses.replace(NIC, spelling=b"eth0.100".hex(), address="10.0.0.1", rp_filter=1)
    (finding,) = _hosts.strict_filters(Survey([nic], 0, 0, []), [2])
    assert finding.fix == "sysctl -w net.ipv4.conf.eth0/100.rp_filter=2"


@pytest.mark.parametrize("name", [b"a;b", b"$(x)", b"it's", b'"', "réseau".encode(), b"\x1b[2J", b"\xff"])
def test_any_name_survives_a_shell_and_is_safe_to_show(name):
    word = _commands.word(dataclasses.replace(NIC, spelling=name.hex()))
    assert word.isprintable()
    assert subprocess.run(["sh", "-c", f"printf %s {word}"], capture_output=True).stdout == name


def test_a_full_neighbour_table_is_named_with_limits_above_the_present_ones():
    """It cannot be planted: every namespace of the machine shares the table."""
    error = "this host cannot send the packets: its neighbour table is full (raise gc_thresh3)"
    finding = _hosts.unreachable(Survey([], 0, 0, [], 8192), "127.0.0.1:1", error, True)
    assert finding.check == "neighbours"
    assert "ipv4.neigh.default.gc_thresh2=16384 net.ipv4.neigh.default.gc_thresh3=32768" in finding.fix


def test_two_doctors_may_examine_one_server_at_once(server):
    options = {"interfaces": LOOPBACKS, "public": True}
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda _: check_pair(f"127.0.0.1:{server.port}", options, None), range(2)))
    assert [[plane.carries for plane in each.planes] for each in found] == [[65535] * 2] * 2


def test_an_unknown_interface_is_bad_usage():
    status, output = output_of(main, "doctor", "--interfaces", "nonesuch0", "--json")
    assert status == 2 and "nonesuch0" in json.loads(output)["error"]


@pytest.mark.parametrize("batch", [1, 4, 10, 20])
def test_a_links_rate_is_found_though_it_delivers_in_batches_and_pauses(batch):
    arrivals = [n // batch * batch * 400_000 + n % batch * 1000 + (n > 200) * 10**8 for n in range(256)]
    tally = _Tally(1500, times=[(each, each) for each in arrivals])
    assert tally.summary(0).rate == pytest.approx(30e6, rel=0.1)
