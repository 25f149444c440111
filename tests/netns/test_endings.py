"""Closing on a network that is slow, or that loses what would end the work."""

import threading

import numpy as np
import pytest

import mrc
from tests.netns.pair import MIB, PATIENCE


def test_closing_waits_longer_than_peer_timeout_for_a_slow_link(make_lab, connect):
    pair = connect(*make_lab(planes=1, rate="20M").hosts, size=4 * MIB, client={"peer_timeout": 0.8})
    pair.sender.write(pair.source, pair.remote)  # 1.7 s on this link
    pair.client.close()
    assert np.array_equal(pair.source, pair.target)


def test_closing_raises_for_a_write_that_a_dead_network_swallowed(make_lab, connect):
    lab = make_lab(planes=1, rate=None)
    pair = connect(*lab.hosts, size=8, client={"peer_timeout": 0.5})
    with lab.black_hole() as hole, pytest.raises(mrc.Error, match="abandoned 1 unfinished transfer"):
        pair.sender.write(pair.source, pair.remote)
        pair.client.close()
    assert hole.packets > 0 and not pair.target.any()


@pytest.mark.parametrize("closed", ["receiver", "server"])
def test_a_receiver_that_closes_repeats_an_acknowledgement_that_was_lost(make_lab, connect, closed):
    lab = make_lab(planes=1, rate=None)
    pair = connect(*lab.hosts, size=8)
    hole = lab.hosts[1].outbound.black_hole()
    send = pair.sender.send(b"last")
    assert pair.receiver.recv().wait(PATIENCE) == b"last"
    healing = threading.Timer(0.7, hole.heal)  # longer than an ordinary farewell lasts
    healing.start()
    getattr(pair, closed).close()
    healing.join()
    assert send.wait(PATIENCE) is None and hole.packets > 8
