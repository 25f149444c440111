"""The three clients against servers that are public, closed, late, firewalled or translated."""

import contextlib
import json
import os
import threading

import pytest

from mrc import cli, perf
from tests.reach.conftest import make_lab, net
from tests.reach.shapes import rails, routed
from tests.tools.perf.harness import LOOPBACKS, output_of, process, read_until, serving, serving_on

__all__ = ["make_lab", "net"]

CLIENTS = {
    "perf": (perf.main, "-n", "2M", "--bidir", "--verify", "-c"),
    "doctor": (cli.main, "doctor"),
    "map": (cli.main, "map", "--paths", 4, "-n", 10, "--timeout", 0.3),
}
each_client = pytest.mark.parametrize("client", CLIENTS)


def run(client, *words):
    status, output = output_of(*CLIENTS[client], *words, "-J")
    return status, json.loads(output)


def planes_in(report):
    return {each["interface"] for each in report.get("planes") or report["paths"]}


def on_loopback(client, server, *words):
    return run(client, f"127.0.0.1:{server.port}", "--interfaces", LOOPBACKS, *words)


@each_client
def test_a_public_server_needs_no_key_and_no_home(client, monkeypatch, tmp_path):
    for name in "HOME", "XDG_CONFIG_HOME":
        monkeypatch.setenv(name, str(tmp_path))
    with process("-s", "-p", 0, "--interfaces", LOOPBACKS) as server:
        server.port = read_until(server.stdout, "listening").split()[-1]
        assert on_loopback(client, server)[0] == 0
    assert not os.listdir(tmp_path)


@each_client
def test_a_closed_server_takes_the_key_file_or_the_secret(client, monkeypatch):
    with serving(public=False) as server:
        assert on_loopback(client, server)[0] == 0
    with serving(secret="open sesame") as server:
        status, report = on_loopback(client, server)
        assert status == 1 and "different secrets" in report["error"]
        monkeypatch.setenv("MRC_SECRET", "open sesame")
        assert on_loopback(client, server)[0] == 0


@each_client
def test_both_ends_turn_encryption_off(client):
    with serving(encrypt=False) as server:
        assert "only one of the two ends encrypts" in on_loopback(client, server)[1]["error"]
        assert on_loopback(client, server, "--no-encrypt")[0] == 0


@pytest.mark.parametrize(("flags", "encrypted"), [([], True), (["--no-encrypt"], False), (["--tcp"], False)])
def test_the_output_says_whether_it_was_encrypted(flags, encrypted):
    with serving(encrypt="--no-encrypt" not in flags) as server:
        assert on_loopback("perf", server, *flags)[1]["start"]["test_start"]["encrypted"] is encrypted
        assert server.outcomes.get(timeout=10).encrypted is encrypted
        heading = output_of(perf.main, *server.dial, "-n", 1, *flags)[1].splitlines()[0]
    assert heading.endswith(", encrypted" if encrypted else ", not encrypted")


@each_client
def test_the_client_may_start_first(client, net):
    a, b, _ = rails(net, 1)
    with contextlib.ExitStack() as running:
        (later := threading.Timer(0.6, lambda: running.enter_context(serving_on(b, port=4971)))).start()
        with a.enter():
            status, report = run(client, b.ipv4)
        later.join()
    assert status == 0, report


def stateless(host, port):
    host.nft(
        f"""table inet f {{ chain input {{ type filter hook input priority 0; policy drop;
        meta l4proto ipv6-icmp accept; udp dport {port} accept; }}; }}"""
    )


@each_client
@pytest.mark.parametrize("kind", ["stateful", "stateless"])
def test_one_port_is_enough(client, net, kind):
    a, b, _ = rails(net, 2)
    with serving_on(b) as server:
        if kind == "stateful":
            a.firewall()
            b.firewall(udp=[server.port])
        else:
            stateless(a, server.port)
            stateless(b, server.port)
        with a.enter():
            status, report = run(client, b.ipv4, "-p", server.port)
    assert (status, planes_in(report)) == (0, {"eth0", "eth1"}), report


@pytest.mark.parametrize(
    ("client", "flags"), [*((name, []) for name in CLIENTS), ("perf", ["--tcp"]), ("perf", ["--paths", 2])]
)
@pytest.mark.parametrize("hidden", ["client", "server"])
def test_through_a_translator(client, flags, net, hidden):
    a, router, b = routed(net)
    with serving_on(b) as server:
        nat, address = router.masquerade(router.nics[hidden == "client"]), f"{b.ipv4}:{server.port}"
        if hidden == "server":
            nat.publish(15000, b.ipv4, server.port)
            address = f"{router.nics[0].ipv4}:15000"
        with a.enter():
            status, report = run(client, address, *flags)
    assert status == 0, report
    assert ("warning" in report) == ("--paths" in flags and hidden == "server")
    if client == "map":
        assert all(path["translated"] and not path["lost"] for path in report["paths"])


def test_tcp_behind_a_firewall_for_mrc_says_what_to_admit(net):
    a, b, _ = rails(net, 1)
    with serving_on(b) as server:
        b.firewall(udp=[server.port])
        with a.enter():
            status, report = run("perf", b.ipv4, "-p", server.port, "--tcp", "--timeout", 1)
    assert status == 1 and "firewalls to admit" in report["error"]


@pytest.mark.parametrize("shared", [0, 1])
def test_perf_says_when_shared_memory_carried_the_data(shared, monkeypatch):
    monkeypatch.setenv("MRC_SHARED_MEMORY", str(shared))
    with serving(interfaces=None) as server:
        status, report = run("perf", f"127.0.0.1:{server.port}")
    assert (status, "shared memory" in report.get("warning", "")) == (0, shared)
