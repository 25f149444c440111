"""Fault location on a model of the fabric of srv6.toml, where hundreds of trials take a second."""

import array
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest

from mrc._profile._config import load
from mrc._tools.map._report import as_deny_list
from mrc._tools.map._survey import survey
from tests.profile.test_config import SAMPLE

SRV6 = load(SAMPLE).profile.srv6
(FABRIC,) = SRV6.fabrics
TO_PEER = {peer.node: list(dict.fromkeys(SRV6.path(h, peer) for h in FABRIC.heads)) for peer in FABRIC.peers}
LINKS = sorted({tuple(sorted(link)) for paths in TO_PEER.values() for path in paths for link in path.links})


class Flow(SimpleNamespace):
    __hash__ = object.__hash__
    __eq__ = object.__eq__


class Model:
    """Stands in for the prober. `losses` is by switch and by directed link."""

    def __init__(self, losses, seed):
        self._losses, self._random, self._sprayed = losses, np.random.default_rng(seed), seed % 2

    def _passing(self, nodes):
        parts = [*itertools.pairwise(nodes), *nodes[1:-1]]
        return math.prod(1 - self._losses.get(part, 0) for part in parts)

    def run(self, flows, count):
        for flow in flows:
            passing = self._passing(flow.path.nodes)
            if flow.peer:  # Peers may answer on one path or on all.
                back = TO_PEER[flow.peer][: None if self._sprayed else 1]
                passing *= np.mean([self._passing(path.nodes[::-1]) for path in back])
            flow.rtts += array.array("f", bytes(4 * self._random.binomial(count, passing)))
            flow.sent += count
            flow.lost = flow.sent - len(flow.rtts)


def mapped(losses, seed):
    ways = [(None, path) for path in SRV6.mirrors(FABRIC).values()]
    ways += [(peer, path) for peer, paths in TO_PEER.items() for path in paths]
    flows = [Flow(interface="p0", peer=n, path=path, sent=0, rtts=array.array("f")) for n, path in ways]
    return survey(Model(losses, seed), flows, 400, 0.01)


def both_ways(link, loss):
    return {link: loss, link[::-1]: loss}


@pytest.mark.parametrize("link", LINKS, ids="-".join)
def test_a_link_losing_5_percent_is_named_alone(link):
    for seed in range(10):
        for losses in both_ways(link, 0.05), {link: 0.05}, {link[::-1]: 0.05}:
            (fault,) = mapped(losses, seed).faults
            assert (fault.part, fault.is_certain) == (link, True)
            assert fault.loss == pytest.approx(0.025 * len(losses), rel=0.3)


@pytest.mark.parametrize("switch", ["s0", "s3", "l0", "l2"])
def test_a_lossy_switch_is_told_from_its_links(switch):
    for seed in range(10):
        assert [fault.part for fault in mapped({switch: 0.08}, seed).faults] == [(switch,)]


def test_a_dead_spine_looks_like_its_link_and_the_report_says_so():
    (fault,) = mapped({"s1": 1}, 1).faults
    assert (fault.part, fault.alternatives, fault.loss) == (("l0", "s1"), (("s1",),), 1)


def test_two_faults_are_both_named_and_the_list_is_accepted(tmp_path):
    for seed in range(10):
        faults = mapped(
            {**both_ways(("l0", "s0"), 0.05), **both_ways(("l2", "s3"), 0.1), "l1": 1}, seed
        ).faults
        (tmp_path / "deny.toml").write_text(as_deny_list(faults))
        deny = load(SAMPLE, [tmp_path / "deny.toml"]).deny
        assert deny.links == {frozenset(("l0", "s0")), frozenset(("l2", "s3"))}
        assert deny.switches == {"l1"}


def test_loss_near_the_threshold_never_condemns_another_link():
    for seed in range(200):
        link = LINKS[seed % len(LINKS)]
        faults = mapped(both_ways(link, 0.006), seed).faults
        assert {fault.part for fault in faults if fault.is_certain} <= {link}


def test_a_peer_that_never_answers_is_not_blamed_on_its_link():
    result = mapped({("l1", "h1"): 1}, 0)
    assert (result.silent_peers, result.faults) == (["h1"], [])
