"""One drawn set-up for each kind of fault. `python -m tests.tools.doctor` scores hundreds."""

import pytest

from tests.needs import need_root, need_tools
from tests.reach.build import Built
from tests.tools.doctor.planted import CAUSES, Mark, examine, faults, healthy, mark

SEEDS = dict.fromkeys(CAUSES, 74) | {"rp_filter": 53, "swapped": 409}


@pytest.mark.parametrize("kind", CAUSES)
def test_the_cause_and_the_plane_are_named_and_the_fix_cures(kind):
    need_root()
    need_tools("ip", "nft", "tc", "sysctl")
    has_fix = kind in ("mtu-hole", "subnet", "rp_filter", "firewall")
    assert mark(SEEDS[kind], kind) == Mark(kind, fixed=has_fix)


@pytest.mark.parametrize("seed", [134, 140, 158])
def test_addresses_behind_a_translator_are_no_fault(seed):
    need_root()
    need_tools("ip", "nft", "tc", "sysctl")
    with Built(healthy(seed)) as built:
        report = examine(built)
    assert faults(report) == [] and not all(plane["in_use"] for plane in report["planes"])
