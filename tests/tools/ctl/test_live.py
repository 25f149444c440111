"""Steering running endpoints. Each test has a lab to itself, so it sees no other endpoints."""

import json
import os
import socket
import subprocess
import sys
import threading

import pytest

from mrc.cli import main
from tests.needs import need_root
from tests.tools.ctl.hosts import command
from tests.tools.ctl.transfers import SIZE, transfers

PROFILE = """version = 1
plane = [{interface = "p0"}, {interface = "p1"}]
profile = {mode = "generated", count = 8, endpoints = 1, first_port = 30000}
"""


class Running:
    def __init__(self, lab, link):
        self.lab, self.host, self.link = lab, lab.hosts[0], link

    def ctl(self, *words):
        status, report = command(self.host, "ctl", *words)
        assert status == 0, report
        return report["endpoints"][0]

    def ports_on_the_wire(self, path):
        with self.host.capture(path, snaplen=38) as capture:
            self.link.write(16)
        assert capture.missed == 0
        data, ours = path.read_bytes(), [socket.inet_aton(nic.ipv4) for nic in self.host.nics]
        frames = [data[at + 16 : at + 54] for at in range(24, len(data), 54)]
        ports = {int.from_bytes(frame[34:36]) for frame in frames if frame[26:30] in ours}
        assert ports & {30001, 30002, 30003, 30004, 30007}
        return ports


@pytest.fixture
def running(make_lab, ctl):
    lab = make_lab(2, 2, rate=None)
    a, b = lab.hosts
    for host in a, b:
        ctl.file(host).write_text(PROFILE)
    with transfers(ctl, a, b, b.ipv4) as link:
        link.write_until(lambda: all(path.acknowledged for path in link.paths()))
        yield Running(lab, link)


def test_denied_evs_carry_nothing_until_allowed(running, tmp_path):
    pending = running.link.start(64)
    assert running.ctl("deny", "0", "5-6")["denied"] == [0, 5, 6]
    for transfer in pending:
        transfer.wait(timeout=20)
    assert running.ports_on_the_wire(tmp_path / "a.pcap") & {30000, 30005, 30006} == set()
    listed = running.ctl("evs")["evs"]
    assert [ev["ev"] for ev in listed if ev["state"] == "denied"] == [0, 5, 6]
    assert (listed[5]["source_port"], listed[5]["planes"]) == (30005, ["p1"])
    assert running.ctl("allow", "0,1-7")["denied"] == []
    running.link.write_until(lambda: running.link.paths()[5].sent > listed[5]["sent"])


def test_a_drained_plane_carries_no_data_until_undrained(running):
    nic = running.host.nics[1]
    assert running.ctl("drain", "p1")["drained"] == ["p1"]
    before = nic.counters().tx_bytes
    running.link.write(4)
    assert nic.counters().tx_bytes - before < 10_000
    assert running.ctl("undrain", "p1")["drained"] == []
    running.link.write_until(lambda: nic.counters().tx_bytes - before > SIZE)


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        (["deny", "2", "8"], 1, "there is no EV 8"),
        (["deny", "0-7"], 1, "EV 7 is the last one allowed"),
        (["deny", "5-3"], 2, "'5-3' is no EV"),
        (["drain", "p1", "p9"], 1, "there is no interface"),
        (["drain", "p0", "p1"], 1, "no working plane"),
        (["deny", "1", "--pid", "1"], 1, "no such endpoint"),
    ],
)
def test_a_refused_request_changes_nothing(running, words, status, complaint):
    outcome, report = command(running.host, "ctl", *words)
    assert outcome == status and complaint in report["error"]
    listed = running.ctl("list")
    assert (listed["denied"], listed["drained"], listed["connections"]) == ([], [], 1)


def test_events_are_followed_until_the_endpoint_closes(running):
    words = [sys.executable, "-m", "mrc.cli", "ctl", "events", "--follow", "--json"]
    follower = running.host.popen(words, stdout=subprocess.PIPE, text=True)
    events = map(json.loads, follower.stdout)
    running.ctl("deny", "3")
    assert next(event for event in events if event["kind"] == "path_denied")["ev"] == 3
    with running.lab.planes[1].black_hole():
        running.link.write_until(lambda: running.link.planes()[1].state == "silent")
    assert next(event for event in events if event["kind"] == "plane_silent")["interface"] == "p1"
    running.link.sender.close()
    follower.communicate(timeout=20)
    assert follower.returncode == 0


def test_among_several_processes_one_must_be_chosen(running):
    program = "import mrc, sys; endpoint = mrc.Endpoint(4971); print(flush=True); sys.stdin.read()"
    with running.host.popen([sys.executable, "-c", program], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        status, report = command(running.host, "ctl", "deny", "1")
        assert status == 2 and f"pid {other.pid} port 4971" in report["error"]
        running.ctl("deny", "1", "--pid", other.pid)
        listed = command(running.host, "ctl", "deny", "2", "--all")[1]["endpoints"]
    assert {each["pid"]: each["denied"] for each in listed} == {other.pid: [1, 2], os.getpid(): [2]}


def test_another_user_is_refused(running):
    need_root()
    program = "import os, mrc.cli, mrc._tools.ctl; os.setuid(65534); exit(mrc.cli.main(['ctl', 'deny', '1']))"
    done = running.host.run([sys.executable, "-c", f"import locale, shutil; {program}"])
    assert done.returncode == 1 and "own user or root" in done.stderr
    assert running.ctl("list")["denied"] == []


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        ({"connections": [], "denied": [], "drained": ["\x1b[2J"]}, "drained \\x1b[2J"),
        ({"connections": 5}, "cannot read"),
    ],
)
def test_an_odd_answer_stays_text(make_lab, capsys, answer, shown):
    def serve():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(json.dumps(answer).encode() + b"\n")

    with make_lab(1, 1, rate=None).hosts[0].enter(), socket.socket(socket.AF_UNIX) as listener:
        listener.bind("\0mrc/7/4971/ab")
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        assert main(["ctl", "list"]) == 0
    assert shown in capsys.readouterr().out
