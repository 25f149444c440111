"""A sample of the drawn set-ups, and checks on the generator itself. `python -m tests.reach` runs more."""

import collections
import json
from dataclasses import asdict

import pytest

from tests.needs import need_root, need_tools
from tests.reach.build import Built
from tests.reach.check import check
from tests.reach.draw import draw
from tests.reach.link import PATIENCE
from tests.reach.oracle import Oracle
from tests.reach.setups import PINNED_PORT, PORT, Dial, End, Firewall, Machine, Setup, Wire

SAMPLE = range(40)


@pytest.fixture
def build(make_lab):
    need_root()  # to clamp the MSS
    need_tools("ip", "nft")
    return lambda setup: make_lab(setup, preset=Built)


@pytest.mark.parametrize("seed", SAMPLE)
def test_mrc_works_wherever_tcp_does(build, seed):
    setup = draw(seed)
    print(setup.describe())
    assert check(build(setup), PATIENCE, log=print).failure is None


def test_a_seed_is_plain_data_and_always_the_same():
    assert json.dumps(asdict(draw(7))) == json.dumps(asdict(draw(7))) != json.dumps(asdict(draw(8)))


def test_500_seeds_draw_every_trait_many_times_and_the_sample_nearly_all():
    drawn = collections.Counter(trait for seed in range(500) for trait in draw(seed).traits)
    assert len(drawn) >= 35 and min(drawn.values()) >= 5
    assert len(drawn.keys() - {trait for seed in SAMPLE for trait in draw(seed).traits}) <= 2


def three_rails():
    setup = Setup(0, machines={"a": Machine(), "b": Machine()}, dials=[Dial("10.0.0.2")])
    for n in range(3):
        setup.wires.append(
            Wire(*(End(host, f"eth{n}", [f"10.0.{n}.{k}/24"]) for k, host in enumerate("ab", 1)))
        )
        for k, host in enumerate("ab", 1):
            setup.machines[host].devices[f"eth{n}"] = [f"10.0.{n}.{k}"]
    return setup


@pytest.mark.parametrize(
    "flaw", [{"broken": "unplug"}, {"broken": "inbound"}, {"broken": "outbound"}, {"hole": 1400}], ids=str
)
def test_the_oracle_finds_the_planes_that_move_data_both_ways_and_no_other(build, flaw):
    setup = three_rails()
    vars(setup.wires[1]).update(flaw)
    oracle = Oracle(build(setup), quiet=0.15)
    found = {(way.device, way.far_device) for way in oracle.planes(oracle.dial())}
    assert found == {(device, far) for device in ("eth0", "eth2") for far in (device, None)}


def test_the_oracle_promises_nothing_where_only_tcp_is_admitted(build):
    setup = three_rails()
    setup.machines["b"].firewall = Firewall(udp=[], tcp=[PORT, PINNED_PORT])
    assert check(build(setup)).stage == "unreachable"


def test_a_plane_that_only_tcp_can_use_fails_the_check(build):
    built = build(three_rails())
    built.machines["b"].discard('iifname "eth1" meta l4proto udp', hook="input")
    verdict = check(built, patience=1, quiet=0.15)
    assert verdict.stage == "planes" and "a/eth1 b/eth1" in verdict.failure
