"""One drawn set-up for each kind of fault. `python -m tests.tools.doctor` scores hundreds."""

import pytest

from tests.needs import need_root, need_tools
from tests.tools.doctor.planted import CAUSES, Mark, mark

SEEDS = dict.fromkeys(CAUSES, 74) | {"rp_filter": 53, "swapped": 409}


@pytest.mark.parametrize("kind", CAUSES)
def test_the_cause_and_the_plane_are_named_and_the_fix_cures(kind):
    need_root()
    need_tools("ip", "nft", "tc", "sysctl")
    has_fix = kind in ("mtu-hole", "subnet", "rp_filter", "firewall")
    assert mark(SEEDS[kind], kind) == Mark(kind, fixed=has_fix)
