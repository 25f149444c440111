"""A plane that is dead from the start shows in states, events, metrics and exit statuses."""

import json

import pytest

import mrc
from mrc import cli, perf
from tests.api.peers import eventually
from tests.reach.conftest import make_lab, net
from tests.reach.shapes import rails
from tests.tools.ctl.hosts import command, ctl
from tests.tools.perf.harness import output_of, serving_on

__all__ = ["ctl", "make_lab", "net"]

BREAKS = {
    "cut": ("silent", "does not answer", lambda a, b, cable: cable.black_hole()),
    "unplugged": ("link_down", "no carrier", lambda a, b, cable: cable.unplug()),
    "no partner": ("silent", "none of the peer's", lambda a, b, cable: b.ip("address flush dev eth1")),
    "no address": ("link_down", "no address", lambda a, b, cable: a.ip("address flush dev eth1")),
}


def states(connection):
    return {plane.interface: plane.state for plane in connection.stats().planes}


def missing(endpoint):
    return [event for event in endpoint.events() if event.kind == "plane_missing"]


@pytest.mark.parametrize("how", BREAKS)
def test_a_named_plane(net, how):
    (a, b, cables), (state, cause, damage) = rails(net, 2), BREAKS[how]
    damage(a, b, cables[1])
    with serving_on(b) as server, a.enter():
        address = f"{b.nics[0].ipv4}:{server.port}"
        with mrc.Endpoint(interfaces="eth0,eth1", public=True) as endpoint:
            connection = endpoint.connect(address)
            eventually(lambda: missing(endpoint))
            assert states(connection) == {"eth0": "up", "eth1": state}
            (event,) = missing(endpoint)
            assert event.interface == "eth1" and cause in event.detail
            totals = endpoint._handle.snapshot()["totals"]["planes"]
            assert [plane["interface"] for plane in totals if plane["states"][state]] == ["eth1"]
            assert command(None, "ctl", "list")[1]["endpoints"][0]["down"] == ["eth1"]
        for tool, *words in (perf.main, "-n", "1M", "-c"), (cli.main, "map", "-n", 5, "--timeout", 0.1):
            status, output = output_of(tool, *words, address, "--interfaces", "eth0,eth1", "-J")
            assert status == 1 and "eth1" in output


def test_a_plane_in_a_shared_subnet_is_expected_and_joins_when_it_is_mended(net):
    a, b, cables = rails(net, 2)
    with serving_on(b) as server, a.enter(), mrc.Endpoint(public=True) as endpoint:
        with cables[1].black_hole():
            connection = endpoint.connect(address := f"{b.nics[0].ipv4}:{server.port}")
            assert states(connection) == {"eth0": "up", "eth1": "silent"}
            status, output = output_of(perf.main, "-c", address, "-n", "1M", "-J")
            assert status == 0 and "eth1 (silent)" in json.loads(output)["warning"]
        eventually(lambda: [plane.state for plane in connection.stats().planes] == ["up", "up"])


def test_an_interface_that_nobody_named_is_not_missed(net):
    a, b, _ = rails(net, 2)
    b.ip("address flush dev eth1")
    with serving_on(b) as server, a.enter():
        status, output = output_of(perf.main, "-c", b.nics[0].ipv4, "-p", server.port, "-t", 0.4, "-J")
    assert (status, [plane["interface"] for plane in json.loads(output)["planes"]]) == (0, ["eth0"])


def test_a_profile_with_an_absent_nic_sets_up_and_uses_the_rest(net, ctl):
    a, b, _ = rails(net, 1)
    a.ip("address flush dev eth0")
    text = """version = 1
    plane = [{interface = "eth9", addresses = ["10.0.9.1/24"]},
             {interface = "eth0", addresses = ["10.0.0.1/24"]}]
    profile = {mode = "generated", count = 4}"""
    status, report = ctl.attempt(a, text)
    assert (status, report["absent"]) == (1, ["eth9"])
    with serving_on(b) as server, a.enter(), mrc.Endpoint(profile=ctl.file(a), public=True) as endpoint:
        connection = endpoint.connect((b.nics[0].ipv4, server.port))
        assert states(connection) == {"eth0": "up", "eth9": "link_down"}
        assert [path.state for path in connection.stats().paths] == ["denied", "good"] * 2
    status, report = ctl.attempt(a, text.replace("eth0", "eth8"))
    assert status == 2 and "has no eth9" in report["error"]
