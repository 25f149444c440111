"""The server against clients that ask too much, talk nonsense, stall or die."""

import dataclasses
import gc
import json
import signal
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import mrc
from mrc._tools.control_channel import LONGEST_MESSAGE, TAG, Control, Failed
from mrc._tools.perf import _streams
from mrc._tools.perf._client import run_client
from mrc._tools.perf._messages import Join, Plan, Ready, Request, Start
from mrc._tools.perf._pattern import allocate
from tests.tools.perf.harness import LOOPBACKS, perf, process, read_until, serving


@pytest.fixture
def endpoint():
    with mrc.Endpoint(interfaces="127.0.0.1", public=True) as opened:
        yield opened


def dial(endpoint, server):
    return Control(endpoint.connect(("127.0.0.1", server.port)))


def still_serves(server):
    return perf(*server.dial, "-n", "1M")["end"]["sum_received"]["bytes"] == 1 << 20


def request_with(**changes):
    plan = dataclasses.asdict(Plan()) | changes
    return json.dumps({"version": 1, "type": "Request", "plan": plan, "dialled": "127.0.0.1"}).encode()


def test_limits_on_memory_and_time():
    with serving(memory=100 << 20, seconds=0.5) as server:
        assert "--max-memory" in perf(*server.dial, "-n", "1", "-l", "101M", expect=1)["error"]
        assert "--max-memory" in perf(*server.dial, "-n", "1", "--verify", expect=1)["error"]
        assert "--max-time" in perf(*server.dial, "-t", "0.6", expect=1)["error"]
        report = perf(*server.dial, "-n", "1000T", expect=1)
        assert "--max-time" in report["error"] and report["end"]["sum_received"]["bytes"] > 0
        server.outcomes.get(timeout=10)
        assert still_serves(server)


def test_memory_is_shared_by_running_tests_and_comes_back(endpoint):
    with serving(memory=100 << 20) as server:
        holder = dial(endpoint, server)
        holder.send(Request(Plan(), "127.0.0.1"))
        holder.receive(Ready, timeout=10)
        assert "36.0 MiB is free" in perf(*server.dial, expect=1)["error"]
        server.log.get(timeout=10)
        holder.connection.abort()
        assert "did not connect" in server.log.get(timeout=10)
        assert still_serves(server)


@pytest.mark.parametrize("flags", [[], ["--tcp"]])
def test_a_failed_tests_buffers_are_freed_without_a_collection(monkeypatch, request, flags):
    buffers = weakref.WeakValueDictionary()
    monkeypatch.setattr(_streams, "allocate", lambda n: buffers.setdefault(object(), allocate(n)))
    request.addfinalizer(gc.enable)
    gc.disable()
    with serving(seconds=0.1) as server:
        assert "--max-time" in perf(*server.dial, *flags, "-n", "1T", expect=1)["error"]
        server.outcomes.get(timeout=10)
        assert not buffers


def test_nonsense_is_turned_away(server, endpoint):
    cases = {
        b"\xff\xfe\xfd": "bad message",
        b"[" * 50_000: "too large",
        b" " * (LONGEST_MESSAGE + 1): "too large",
        b"[]": "version 1",
        b'{"version": 2, "type": "Request"}': "version 1",
        b'{"version": 1, "type": ["Start"]}': "out of turn",
        b'{"version": 1, "type": "Refusal", "reason": "\\u001b[2J\\nhello"}': r"\x1b[2J\nhello",
        b'{"version": 1, "type": "Join", "cookie": "0", "stream": 0, "token": ""}': "not starting",
        request_with(seconds=float("nan")): "seconds",
        request_with(length=-1): "length",
        request_with(length=1.5): "length",
        request_with(verify="yes"): "verify",
        request_with(length=0): "no sense",
        request_with(parallel=10**9): "no sense",
        request_with(seconds=0): "no sense",
        request_with(length=1 << 62): "--max-memory",
    }
    for message, complaint in cases.items():
        with endpoint.connect(("127.0.0.1", server.port)) as connection:
            connection.send(message, tag=TAG)
            assert complaint in server.log.get(timeout=10)
            connection.abort()  # the server may have left the message unread
    assert still_serves(server)


def test_tcp_listens_only_where_the_server_does(server, endpoint):
    control = dial(endpoint, server)
    control.send(Request(Plan(tcp=True), "127.0.0.9"))
    port = control.receive(Ready, timeout=10).port or server.port
    socket.create_connection(("127.0.0.1", port)).close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.9", port))


def start_by_hand(endpoint, server, plan, token=""):
    control, stream = dial(endpoint, server), dial(endpoint, server)
    control.send(Request(plan, "127.0.0.1"))
    ready = control.receive(Ready, timeout=10)
    stream.send(Join(ready.cookie, 0, token))
    control.receive(Start, timeout=10)
    return stream.connection, ready


def test_silent_and_stalled_clients_are_dropped(endpoint):
    with serving(stall_seconds=1) as server:
        dial(endpoint, server)
        start_by_hand(endpoint, server, Plan())
        assert "sent no mrc-perf message for 1 s" in server.log.get(timeout=10)
        assert server.outcomes.get(timeout=10).error == "no data has moved for 1 s"


def test_a_bad_token_and_a_message_out_of_order(server, endpoint):
    with pytest.raises(Failed, match="bad region token"):
        start_by_hand(endpoint, server, Plan(forward=False, reverse=True), "00")
    connection, ready = start_by_hand(endpoint, server, Plan())
    connection.write(b"x", mrc.RemoteRegion.from_token(bytes.fromhex(ready.tokens[0])), notify=5)
    assert "expected message 0, got 5" in server.outcomes.get(timeout=10).error


def test_clients_run_side_by_side(server):
    def client(seed):
        plan = Plan(seconds=0.5, verify=True, seed=seed)
        return run_client(plan, f"127.0.0.1:{server.port}", {"interfaces": LOOPBACKS, "public": True})

    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(client, range(3)))
    assert [outcome.error for outcome in outcomes] == [""] * 3
    assert all(outcome.theirs.streams[0].verified for outcome in outcomes)


@pytest.mark.parametrize("flags", [[], ["-R", "--tcp"]])
def test_the_server_outlives_a_killed_client(server, flags):
    with process(*server.dial, *flags, "-t", "60", "-i", "0.05") as client:
        read_until(client.stdout, "0.00-")
    assert server.outcomes.get(timeout=20).error
    assert still_serves(server)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_client_prints_the_summary_so_far(server, number):
    with process(*server.dial, "-t", "60", "-i", "0.05") as client:
        read_until(client.stdout, "0.00-")
        client.send_signal(number)
        output, errors = client.communicate(timeout=10)
    assert (client.returncode, errors) == (1, "mrc-perf: interrupted\n")
    assert " receiver\n" in output and "at the peer" in output
    assert server.outcomes.get(timeout=10).error == "the client stopped: interrupted"


def test_a_one_off_server_with_a_secret_from_the_environment(monkeypatch):
    monkeypatch.setenv("MRC_SECRET", "open sesame")
    with process("-s", "-1", "-p", "0", "-B", "127.0.0.1", "-J") as server:
        port = read_until(server.stderr, "listening").split()[-1]
        words = "-c", f"127.0.0.1:{port}", "-B", "127.0.0.1", "-n", "1M"
        with monkeypatch.context() as other:
            other.setenv("MRC_SECRET", "open barley")
            assert "secret" in perf(*words, expect=1)["error"]
        perf(*words)
        report = json.loads(server.communicate(timeout=10)[0])
    assert (server.returncode, report["end"]["sum_received"]["bytes"]) == (0, 1 << 20)


@pytest.mark.parametrize(
    ("number", "complaint"), [(signal.SIGINT, "server stopped"), (signal.SIGKILL, "127.0.0.1")]
)
def test_a_client_reports_what_it_has_when_the_server_goes(number, complaint):
    with process("-s", "-p", "0", "-B", "127.0.0.1") as server:
        port = read_until(server.stdout, "listening").split()[-1]

        def end_server(interval):
            if interval.after.streams[0].nbytes and not interval.before.streams[0].nbytes:
                server.send_signal(number)

        options = {"interfaces": "127.0.0.1", "public": True}
        outcome = run_client(Plan(seconds=60), f"127.0.0.1:{port}", options, period=0.05, report=end_server)
        assert server.wait(10) == (0 if number == signal.SIGINT else -number)
    assert complaint in outcome.error
    assert outcome.ours.streams[0].nbytes > 0
