"""Whatever a client sends, it gets an answer or is dropped, and the endpoint goes on serving."""

import contextlib
import json
import os
import socket

import pytest

import mrc
from mrc._tools.admin_client import Client, list_endpoints
from tests.api.peers import PATIENCE, eventually, join


def name_of(endpoint):
    [name] = [each.name for each in list_endpoints() if (each.pid, each.port) == (os.getpid(), endpoint.port)]
    return name


class Raw:
    def __init__(self, endpoint):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(f"\0{name_of(endpoint)}")
        self.reader = self.socket.makefile("rb")

    def ask(self, request):
        self.socket.sendall((request if isinstance(request, bytes) else json.dumps(request).encode()) + b"\n")
        return self.answer()

    def answer(self):
        return json.loads(self.reader.readline())

    def close(self):
        self.reader.close()
        self.socket.close()


@pytest.fixture
def dial(pair, caplog):
    with contextlib.ExitStack() as clients:
        yield lambda: clients.enter_context(contextlib.closing(Raw(pair.client)))
    assert not [record for record in caplog.get_records("call") if record.exc_info]


BAD_REQUESTS = [
    (b"", "one JSON object"),
    (b"stats", "one JSON object"),
    (b"\xff\xfe\x00", "one JSON object"),
    (b"[" * 4000, "one JSON object"),
    ([1], "one JSON object"),
    ({}, "'command' as str"),
    ({"command": "reboot"}, "allowed: stats, events, deny, drain"),
    ({"command": "stats", "version": 2}, "version 2; allowed: 1"),
    ({"command": "stats", "paths": "all"}, "'paths' as int"),
    ({"command": "stats", "paths": 257}, "allowed: 0 to 256"),
    ({"command": "stats", "connections": -1}, "'connections' is -1"),
    ({"command": "stats", "first": 2**32}, "'first' is 4294967296"),
    ({"command": "events", "after": 1.5}, "'after' as int"),
    ({"command": "deny", "ev": True, "denied": True}, "'ev' as int"),
    ({"command": "deny", "ev": 1}, "'denied' as bool"),
    ({"command": "deny", "ev": 10**30, "denied": True}, "there is no EV"),
    ({"command": "drain", "interface": "\x1b\ud800", "drained": True}, "there is no interface"),
]


def test_a_bad_request_is_told_why_and_changes_nothing(dial):
    client = dial()
    for request, reason in BAD_REQUESTS:
        answer = client.ask(request)
        assert answer["version"] == 1 and reason in answer["error"], request
    stats = client.ask({"command": "stats", "version": 1})
    assert (stats["denied"], stats["drained"], len(stats["connections"])) == ([], [], 1)


def test_a_request_may_fill_its_limit_and_no_more(dial):
    client = dial()
    assert "events" in client.ask(b'{"command": "events"}'.ljust(4095))
    assert "at most 4096 bytes" in client.ask(b'{"command": "events"}'.ljust(4096))["error"]
    with contextlib.suppress(ConnectionResetError):
        assert client.reader.read() == b""


def test_requests_may_be_split_or_joined_and_the_sending_half_closed(dial):
    client = dial()
    client.socket.sendall(b'{"command": "deny", "ev"')
    assert dial().ask({"command": "stats"})["denied"] == []
    client.socket.sendall(b': 3, "denied": true}\n{"command": "stats"}\n{"command": "events"}\n')
    client.socket.shutdown(socket.SHUT_WR)
    assert client.answer() == {"version": 1}
    assert client.answer()["denied"] == [3]
    assert ("path_denied", 3) in [(event["kind"], event["path"]) for event in client.answer()["events"]]
    assert client.reader.read() == b""


def test_a_client_that_does_not_read_holds_nobody_up_and_is_served_no_further(dial):
    deaf, other = dial(), dial()
    deaf.socket.sendall(b'{"command": "stats"}\n' * 180 + b'{"command": "deny", "ev": 1, "denied": true}\n')
    for _ in range(200):
        assert other.ask({"command": "stats", "paths": 0})["denied"] == []
    for _ in range(181):
        deaf.answer()
    assert other.ask({"command": "stats", "paths": 0})["denied"] == [1]


def test_a_newcomer_displaces_the_client_that_has_been_idle_longest(dial):
    active, idle = dial(), dial()
    for _ in range(20):
        assert "events" in dial().ask({"command": "events"}) and "events" in active.ask({"command": "events"})
    assert idle.reader.read() == b""


def test_stats_lists_what_was_asked_for(pair, dial):
    _kept = [join(pair.client, pair.server) for _ in range(2)]
    client = dial()
    ids = [each["id"] for each in client.ask({"command": "stats", "paths": 0})["connections"]]
    stats = client.ask({"command": "stats", "connections": 2, "paths": 1, "first": ids[2]})
    assert [(each["id"], bool(each["paths"])) for each in stats["connections"]] == [
        (ids[2], True),
        (ids[0], False),
    ]
    assert stats["totals"]["open"] == 3
    assert len(client.ask({"command": "stats", "first": 1})["connections"]) == 3


def test_the_socket_goes_with_its_endpoint(pair):
    name = name_of(pair.client)
    with Client(name) as client:
        client.request({"command": "events"})
        pair.client.close()
        eventually(lambda: name not in [each.name for each in list_endpoints()])
        with pytest.raises(mrc.Error, match="has closed"):
            client.request({"command": "events"})
    with pytest.raises(mrc.Error, match="cannot reach"):
        Client(name)
