import contextlib
import json
import os
import pty
import re
import select
import socket
import subprocess
import sys
import termios
import threading

import pytest

import mrc
from mrc._tools import admin_client
from mrc._tools.top import _feed
from mrc._tools.top._view import render
from mrc._tools.top._watch import Watch
from mrc.cli import main
from mrc.lab import LeafSpine
from tests.api.peers import PATIENCE, eventually, join
from tests.telemetry.traffic import write


def choice(endpoint):
    return ["top", str(os.getpid()), "--port", str(endpoint.port), "-i", "0.05"]


def watch_of(endpoint, connections=32):
    return Watch(_feed.choose(os.getpid(), endpoint.port), connections)


@contextlib.contextmanager
def top(endpoint, *words, **streams):
    command = [sys.executable, "-m", "mrc.cli", *choice(endpoint), *words]
    environment = {"TERM": "xterm", "LANG": "C.UTF-8", "COLUMNS": "80", "LINES": "24"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    with subprocess.Popen(command, env=environment, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_faults_show_at_every_size(make_lab, connect):
    lab = make_lab(planes=2, rate="2G", fabric=LeafSpine())
    pair = connect(*lab.hosts)
    pair.write_until(lambda: len(pair.planes_up()) == 2)
    with pair.a.enter(), lab.planes[0].black_hole() as hole, lab.planes[1].spines[0].drop(0.3) as loss:
        watch = watch_of(pair.client)
        pair.write_until(lambda: pair.planes_up() == {"p1"})

        def has_retired_paths():
            watch.refresh()
            states = {
                path.state
                for path in watch.selected.paths
                if path.plane is not None and watch.selected.planes[path.plane].state == "up"
            }
            return "assumed_bad" in states

        pair.write_until(has_retired_paths)
    assert hole.packets > 0 and loss.packets > 0
    for width, height in (60, None), (180, None), (60, 24), (20, 6), (1, 1):
        for unicode in True, False:
            text = render(watch, width, height, unicode=unicode).plain
            assert max(map(len, text.splitlines())) <= width and text.count("\n") < (height or 100)
            assert unicode or text.isascii()
            if width >= 60:
                assert re.search(r"^p0 +silent", text, re.M) and re.search(r"^p0 +-{20}", text, re.M)
                assert re.search(r"^(p1|  )  \S*x", text, re.M) and "retired" in text
    assert re.search("load .* loss .* RTT .* state", render(watch, 180, None, unicode=True).plain)
    assert any((change.kind, change.interface) == ("plane_silent", "p0") for change in watch.changes)


@pytest.fixture
def by_network(monkeypatch):
    """The move to shared memory sends records of its own, at a time of its own."""
    monkeypatch.setenv("MRC_SHARED_MEMORY", "0")


@pytest.mark.usefixtures("by_network")
def test_rates_are_the_growth_over_the_interval_and_the_busy_connection_is_followed(pair):
    second, _kept = join(pair.client, pair.server)
    watch = watch_of(pair.client)
    began = watch._latest["monotonic"]
    write(pair, times=4, connection=second)
    watch.refresh()
    seconds, busy = watch._latest["monotonic"] - began, watch.selected
    assert busy.traffic.sent == watch.frame.traffic.sent == 8 * (second.stats().bytes_acknowledged / seconds)
    assert (
        busy.operations == 4 / seconds
        and sum(path.sent for path in busy.paths) == second.stats().packets_sent
    )
    watch.move(1)
    write(pair, connection=second)
    watch.refresh()
    assert watch.selected.id != busy.id and watch.selected.paths
    assert "1 of 2 connections" in render(watch_of(pair.client, 1), 80, None, unicode=True).plain


def test_once_prints_plain_text_or_json(pair, capsys):
    write(pair)
    pair.client._handle.deny(4, True)
    assert main([*choice(pair.client), "--once"]) == 0
    text = capsys.readouterr().out
    assert "\x1b" not in text and f"> {pair.outgoing.peer}" in text
    assert "denied EVs 4" in text and re.search("path denied .* EV 4", text)
    assert main([*choice(pair.client), "--once", "--json"]) == 0
    *events, snapshot = map(json.loads, capsys.readouterr().out.splitlines())
    assert ("event", "path_denied", 4) in [(event["type"], event["kind"], event["path"]) for event in events]
    assert (snapshot["schema_version"], snapshot["type"], snapshot["totals"]["operations"]) == (
        1,
        "snapshot",
        1,
    )


def test_no_endpoint_or_several(make_lab, capsys):
    def complaint(*words):
        return main(["top", "--once", "-i", "0.05", *words]), capsys.readouterr().err

    with make_lab(planes=1).hosts[0].enter():
        assert complaint() == (1, "mrc: no endpoint is running in this network namespace\n")
        with mrc.Endpoint(4971):
            assert main(["top", "--once", "-i", "0.05"]) == 0 and "no connections" in capsys.readouterr().out
            status, message = complaint(str(os.getpid() + 1))
            assert status == 1 and f"running: pid {os.getpid()} port 4971" in message
            with mrc.Endpoint(4972):
                status, message = complaint()
                assert status == 2 and re.search("port 4971.*port 4972.*choose one with --port", message)
        assert complaint("-i", "5ms") == (2, "mrc: --interval is 0.005; allowed: 0.05 to 3600\n")


def test_piped_output_ends_with_the_process_or_the_reader(pair):
    with top(pair.client) as text, top(pair.client, "--json") as lines, top(pair.client, "--json") as cut:
        assert all(process.stdout.readline() for process in (text, lines, cut))
        cut.stdout.close()
        assert (cut.wait(PATIENCE), cut.stderr.read()) == (0, "")
        pair.client.close()
        printed = text.stdout.read()
        assert "\x1b" not in printed and printed.endswith(f"port {pair.client.port} has ended\n")
        assert json.loads(lines.stdout.readlines()[-1])["type"] == "end"
        assert text.wait(PATIENCE) == lines.wait(PATIENCE) == 0


def test_the_live_view_obeys_keys_and_restores_the_terminal(pair):
    def read_until(wanted):
        seen = b""
        while wanted not in seen:
            assert select.select([keyboard], [], [], PATIENCE)[0], seen
            seen += os.read(keyboard, 65536)

    keyboard, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    with (
        open(keyboard, "rb"),
        open(terminal, "rb"),
        top(pair.client, stdin=terminal, stdout=terminal) as live,
    ):
        read_until(b"q quit")
        assert termios.tcgetattr(terminal) != before
        os.write(keyboard, b"\x1b[Bmm")
        read_until(b"\n    \x1b[1mRTT")
        os.write(keyboard, b"q")
        read_until(b"\x1b[?1049l")
        assert (live.wait(PATIENCE), live.stderr.read()) == (0, "")
        assert termios.tcgetattr(terminal) == before


@contextlib.contextmanager
def standing_in_for(endpoint, alter):
    """A control socket on which `alter` sees each snapshot of the endpoint. Gives the command line."""

    def serve(stream):
        with contextlib.suppress(OSError, mrc.Error), stream, admin_client.Client(real.name) as client:
            for line in stream.makefile("rb"):
                answer = client.request(json.loads(line))
                if "connections" in answer:
                    alter(answer)
                stream.sendall(json.dumps(answer).encode() + b"\n")

    def accept():
        with contextlib.suppress(OSError):
            while True:
                streams.append(listener.accept()[0])
                threading.Thread(target=serve, args=streams[-1:], daemon=True).start()

    (real,) = admin_client.select(os.getpid(), endpoint.port, many=False)
    streams = []
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0mrc/{os.getpid()}/1/0")
        listener.listen()
        (acceptor := threading.Thread(target=accept)).start()
        try:
            yield ["top", str(os.getpid()), "--port", "1", "-i", "0.05"]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()
    for stream in streams:
        with contextlib.suppress(OSError):
            stream.shutdown(socket.SHUT_RDWR)


def test_a_process_that_stops_answering_is_waited_for(pair, monkeypatch, capsys):
    def stall(_):
        asked.append(True)
        if len(asked) == 2:
            resumed.wait(PATIENCE)

    def resume_then_close():
        eventually(lambda: "still trying" in capsys.readouterr().err)
        resumed.set()
        eventually(lambda: len(asked) > 3)
        stand_in.close()

    asked, resumed, stand_in = [], threading.Event(), contextlib.ExitStack()
    monkeypatch.setattr(admin_client, "_TIMEOUT", 0.6)
    (helper := threading.Thread(target=resume_then_close)).start()
    with stand_in:
        assert main([*stand_in.enter_context(standing_in_for(pair.client, stall)), "--json"]) == 0
    helper.join()
    assert resumed.is_set()


@pytest.mark.parametrize(
    ("change", "status", "shown"),
    [
        ({"peer": "\x1b[2J[bold]x\n"}, 0, r"> \x1b[2J[bold]x\n"),
        ({"bytes_acknowledged": float("nan"), "pending": float("inf")}, 0, "0 b/s"),
        ({"planes": 5}, 1, "cannot read"),
    ],
)
def test_an_odd_answer_stays_text_or_is_refused(pair, capsys, change, status, shown):
    with standing_in_for(pair.client, lambda reading: reading["connections"][0].update(change)) as words:
        assert main([*words, "--once"]) == status
    output = "".join(capsys.readouterr())
    assert shown in output and "\x1b" not in output
