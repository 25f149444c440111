import contextlib
import json
import os
import pty
import subprocess

import pytest

from mrc._tools.perf import _demo, main
from mrc.lab import LabUnavailable
from tests.needs import need_root, need_tools
from tests.tools.perf.harness import PERF, output_of, perf, serving_on


@pytest.mark.parametrize(("family", "flags"), [("ipv4", []), ("ipv6", ["-R"]), ("ipv6", ["--tcp"])])
def test_retransmits_are_reported_through_loss(lab, family, flags):
    near, far = lab.hosts
    with serving_on(far) as server, near.enter(), lab.planes[0].drop(0.03) as loss:
        report = perf("-c", getattr(far, family), "-p", server.port, "-n", "24M", "--verify", *flags)
    assert loss.packets > 0
    assert report["end"]["sum_received"]["verified_bytes"] == 24 << 20
    assert 0 < report["end"]["sum_sent"]["retransmits"] < report["end"]["sum_sent"]["packets"]
    if "--tcp" not in flags:
        assert [plane["interface"] for plane in report["planes"]] == ["p0", "p1", "p2", "p3"]
        assert (
            sum(plane["retransmits"] for plane in report["planes"])
            == report["end"]["sum_sent"]["retransmits"]
        )


@pytest.fixture
def namespaces(make_lab):
    make_lab(hosts=1, planes=1)


def check_demo(command):
    report = json.loads(
        subprocess.run([*command, "demo", "-t", "2", "-J"], capture_output=True, timeout=60).stdout
    )
    assert "error" not in report
    assert report["end"]["sum_received"]["verified_bytes"] == report["end"]["sum_sent"]["bytes"] > 0
    cut = report["demo"]["cut"]
    assert cut["packets_dropped"] > 0 and min(cut["bits_per_second"].values()) > 0
    (last_cut,) = [each["planes"] for each in report["intervals"] if each["sum"]["end"] == cut["end"]]
    assert [plane["bytes"] for plane in last_cut if plane["interface"] == "p0"] == [0]


@pytest.mark.usefixtures("namespaces")
def test_the_demo_cuts_the_dialled_plane_without_privileges():
    need_root()
    need_tools("setpriv")
    # Root without its capabilities can still read the checkout, but has to make a user namespace.
    check_demo(["setpriv", "--bounding-set=-all,+setfcap", "--inh-caps=-all", *PERF])


@pytest.mark.usefixtures("namespaces")
def test_the_demo_draws_on_a_terminal():
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "PYTHONUTF8": "1"}
    with subprocess.Popen([*PERF, "demo", "-t", "1.5"], stdout=terminal, env=environment) as demo:
        os.close(terminal)
        drawn = b""
        with (
            open(reader, "rb", 0) as screen,
            contextlib.suppress(OSError),
        ):  # EIO is a terminal's end of file.
            while chunk := screen.read(1 << 16):
                drawn += chunk
    assert demo.returncode == 0
    for expected in "\x1b[2K", "p0 is cut", "p0 is healed", "every byte was checked", "longest pause":
        assert expected in drawn.decode()


def test_the_demo_says_when_it_falls_back_to_loopback(monkeypatch):
    def forbid():
        raise LabUnavailable("this system forbids user namespaces")

    monkeypatch.setattr(_demo, "isolate", forbid)
    status, text = output_of(main, "demo", "-t", "1")
    assert status == 0 and "\x1b" not in text
    for expected in "forbids user namespaces", "Falling back", "127.0.0.4", "every byte was checked":
        assert expected in text
    assert "is cut" not in text


@pytest.mark.parametrize("flags", [[], ["-R", "--verify"], ["--tcp"]])
def test_a_slow_link_is_left_with_work_undone_and_measured_by_the_packet(make_lab, flags):
    near, far = make_lab(planes=1, rate="10M", mtu=1500).hosts
    with serving_on(far) as server, near.enter():
        report = perf("-c", far.ipv4, "-p", server.port, "-t", "0.6s", "-i", "200ms", "-l", "4M", *flags)
    assert 0 < report["end"]["sum_received"]["bytes"] < 4 << 20
    assert report["end"]["sum_received"]["messages"] == 0 < report["intervals"][0]["sum"]["bytes"]


def test_the_payload_is_that_on_the_wire(make_lab):
    near, far = make_lab(planes=2).hosts
    for host in near, far:
        host.ip("link set p1 mtu 1500")
    with serving_on(far) as server, near.enter():
        for plane in perf("-c", far.ipv4, "-p", server.port, "-n", "8M")["planes"]:
            assert plane["bytes"] / plane["packets"] == pytest.approx(plane["payload"], rel=0.2)
