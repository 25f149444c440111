"""`mrc plan` against known networks, and its arithmetic against the same networks wired link by link."""

import json
import re
from collections import Counter
from fractions import Fraction
from pathlib import Path

import pytest

from mrc._tools.plan._clos import design
from mrc.cli import main


@pytest.fixture
def plan(capsys):
    def run(options, status=0):
        assert main(["plan", *options.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            "--nics 131072 --nic-gbps 800 --switch-tbps 51.2 --planes 8",
            {"radix": 512, "tiers": 2, "max_nics": 131072, "switches": 6144, "links": 2 << 20, "hops": 3},
        ),
        (
            "--nics 65536 --nic-gbps 800 --switch-tbps 51.2 --planes 1",
            {"radix": 64, "tiers": 3, "max_nics": 65536, "switches_by_tier": [2048, 2048, 1024], "hops": 5},
        ),
        ("--nics 65,536", {"tiers": 2, "switches": 3072, "paths": 2048, "schema_version": 1}),
        ("--nics 131073", {"tiers": 3, "max_nics": 512**3 // 4}),
        ("--nics 65537 --planes 1", {"tiers": 4}),
        ("--nics 512", {"tiers": 1, "switches": 8, "fabric_links": 0, "hops": 1, "paths": 8}),
        ("--nics 513", {"tiers": 2, "switches_by_tier": [24, 16]}),
        ("--nics 3072 --planes 1 --oversubscription 3", {"tiers": 2, "switches": 80, "oversubscription": 3}),
        ("--nics 1e3 --nic-gbps 100 --switch-tbps 32.3 --planes 1", {"radix": 323, "nics": 1000}),
    ],
)
def test_known_networks(plan, options, expected):
    report = plan(options)
    assert {key: report[key] for key in expected} == expected


def test_bandwidth_left_after_a_failure(plan):
    def left(options):
        failures = plan(options)["failures"]
        return {each["part"]: (each["nics_affected"], each["bandwidth_left"]) for each in failures}

    assert left("--nics 131072") == {
        "NIC-T0 link": (1, 7 / 8),
        "T0 switch": (256, 7 / 8),
        "T0-T1 link": (256, 2047 / 2048),
        "T1 switch": (131072, 2047 / 2048),
    }
    assert left("--nics 65536 --planes 1") == {
        "NIC-T0 link": (1, 0),
        "T0 switch": (32, 0),
        "T0-T1 link": (32, 31 / 32),
        "T1 switch": (1024, 31 / 32),
        "T1-T2 link": (1024, 1023 / 1024),
        "T2 switch": (65536, 1023 / 1024),
    }
    assert left("--nics 1024")["T1 switch"] == (1024, 15 / 16)


def ways_up(network, leaf):
    """How many ways lead from a leaf to each top switch."""
    ways = Counter({leaf: 1})
    for level, tier in enumerate(network.tiers[:-1]):
        below, ways = ways, Counter()
        for switch, count in below.items():
            for uplink in range(tier.uplinks):
                ways[network.parent_of(level, switch, uplink)] += count
    return ways


@pytest.mark.parametrize("oversubscription", [1, Fraction(3, 2), 3])
@pytest.mark.parametrize("radix", [4, 7, 8, 12])
def test_every_design_can_be_wired(radix, oversubscription):
    for nics in [*range(1, 70), *range(70, 500, 37)]:
        network = design(nics, radix, 1, Fraction(oversubscription))
        ports = Counter((0, network.leaf_of(nic)) for nic in range(nics))
        for level, tier in enumerate(network.tiers):
            for switch in range(tier.switches):
                for uplink in range(tier.uplinks):
                    ports.update([(level, switch), (level + 1, network.parent_of(level, switch, uplink))])
        assert max(ports.values()) <= radix
        assert len(ports) == network.switches
        assert ports.total() == network.nic_links + 2 * network.fabric_links
        assert network.oversubscription <= oversubscription
        top = network.tiers[-1].switches
        for nic in (0, nics // 2, nics - 1):
            assert ways_up(network, network.leaf_of(nic)) == dict.fromkeys(range(top), network.paths / top)


@pytest.mark.parametrize("radix", [4, 9, 64])
@pytest.mark.parametrize("oversubscription", [1, 2])
def test_max_nics_is_exactly_where_a_tier_is_added(radix, oversubscription):
    nics = 1
    for tiers in range(1, 6):
        network = design(nics, radix, 1, Fraction(oversubscription))
        assert len(network.tiers) == tiers
        assert len(design(network.max_nics, radix, 1, Fraction(oversubscription)).tiers) == tiers
        nics = network.max_nics + 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "--nics"),
        ("--nics 0", "'0' is not a positive number"),
        ("--nics many", "'many' is not a positive number"),
        ("--nics 8 --planes 2.5", "'2.5' is not a whole number"),
        ("--nics 8 --nic-gbps nan", "--nic-gbps"),
        ("--nics 8 --switch-tbps 1e999999999", "--switch-tbps"),
        (
            "--nics 8 --switch-tbps 0.1",
            "2 to 65,536 ports, not 1 (a switch is 0.1 Tb/s in ports of 100 Gb/s)",
        ),
        ("--nics 8 --switch-tbps 51200", "not 512,000"),
        ("--nics 8 --switch-tbps 0.2", "hold 2 NICs, not 8"),
        ("--nics 8 --oversubscription 0.5", "at least 1"),
    ],
)
def test_bad_usage_names_its_cause(plan, options, cause):
    assert cause in plan(options, status=2)["error"]


def test_the_manuals_example_is_what_the_command_prints(capsys):
    page = (Path(__file__).parents[3] / "docs/planning.md").read_text()
    command, output = re.search(r"\$ mrc (plan .*?)\n(.*?)```", page, re.DOTALL).groups()
    assert main(command.split()) == 0
    assert capsys.readouterr().out == output
