"""What the two ends will and will not do for each other, on loopback."""

import contextlib
import dataclasses
import json
import socket

import pytest

import mrc
from mrc._tools.control_channel import Control, Examine, Failed
from mrc._tools.doctor import _findings
from mrc._tools.probe_service._exchange import Introduction, Round, Routes, Sent
from mrc._tools.probe_service._probes import Probe, Sockets
from mrc._tools.probe_service._survey import Nic, Survey
from mrc.cli import main
from tests.tools.perf.harness import LOOPBACKS, output_of

NIC = Nic("lo", "127.0.0.5", 8, 65536, True, True, 0, 0, 0, 0, [])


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
        control.send(Introduction(Survey([nic], 0, 0, []), Sockets("00" * 8, [port], [port])))
        control.receive(Routes, timeout=20)
        yield control


def sizes_received(listener):
    sizes = []
    with contextlib.suppress(BlockingIOError):
        while True:
            sizes.append(len(listener.recv(1 << 16)))
    return sizes


@pytest.mark.parametrize(
    ("probes", "complaint", "sizes"),
    [
        ([Probe(0, 0)] * 100, "not been shown", [52] * 8),
        ([Probe(0, 0, 1500)], "not been shown", []),
        ([Probe(1, 0)], "no pair", []),
        ([Probe(0, 0, tos=256)], "impossible", []),
    ],
)
def test_an_unproven_address_gets_next_to_nothing(server, bystander, probes, complaint, sizes):
    with introduced(server, NIC, bystander.getsockname()[1]) as control:
        control.send(Round(probes, ["00" * 8]))
        with pytest.raises(Failed, match=complaint):
            control.receive(Sent, timeout=20)
    assert sizes_received(bystander) == sizes


def test_a_proven_address_gets_large_probes_up_to_a_total(server, bystander):
    with introduced(server, NIC, bystander.getsockname()[1]) as control:
        control.send(Round([Probe(0, 0)], []))
        control.receive(Sent, timeout=20)
        control.send(Round([Probe(0, 0, 9000)], [bystander.recv(100)[8:16].hex()]))
        assert control.receive(Sent, timeout=20).errors == [0]
        assert sizes_received(bystander) == [9000 - 28]
        control.send(Round([Probe(0, 0, 65535)] * 1100, []))
        with pytest.raises(Failed, match="too many probes"):
            control.receive(Sent, timeout=20)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "p0;true"},
        {"name": "-x"},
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
    assert [str(finding) for finding in _findings.host_findings("", Survey([], 212992, 4 << 20, []))] == [
        "advice: this host: receive buffers are capped at 208 KiB, which limits the window. "
        "Fix: sysctl -w net.core.rmem_max=4194304"
    ]


def test_a_vlans_dot_is_spelled_for_sysctl():
    nic = dataclasses.replace(NIC, name="eth0.100", address="10.0.0.1", rp_filter=1)
    (finding,) = _findings.strict_filters(Survey([nic], 0, 0, []), ["eth1"])
    assert finding.fix == "sysctl -w net.ipv4.conf.eth0/100.rp_filter=2"


def test_an_unknown_interface_is_bad_usage():
    status, output = output_of(main, "doctor", "--interfaces", "nonesuch0", "--json")
    assert status == 2 and "nonesuch0" in json.loads(output)["error"]
