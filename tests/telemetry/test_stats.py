"""The counters and histograms add up, and a snapshot says what the records say."""

import dataclasses
import json
import math
import time

import pytest

import mrc
from tests.api.peers import eventually, join
from tests.telemetry.traffic import LOOPBACKS, SIZE, write


def summed(histograms):
    return tuple(map(sum, zip(*(histogram.counts for histogram in histograms), strict=True)))


def test_under_loss_the_paths_add_up_to_the_planes_and_those_to_the_totals(lab, connect):
    pair = connect(*lab.hosts)
    with lab.planes[1].drop(0.05) as loss:
        pair.write(times=3)
        pair.write_until(lambda: pair.planes()["p1"].packets_lost > 0)
    stats, received = pair.sender.stats(), pair.receiver.stats()
    assert loss.packets > 0 and stats.packets_resent > 0
    for name in "packets_sent", "packets_resent", "packets_lost", "bytes_acknowledged":
        assert sum(getattr(plane, name) for plane in stats.planes) == getattr(stats, name), name
    assert sum(path.sent for path in stats.paths) == stats.packets_sent
    assert sum(path.lost for path in stats.paths) == stats.packets_lost
    assert sum(path.acknowledged for path in stats.paths) == stats.packets_sent - stats.packets_resent
    assert sum(plane.bytes_sent for plane in stats.planes) > stats.bytes_sent
    assert stats.bytes_sent == stats.bytes_acknowledged == received.bytes_received
    assert 0 <= stats.bytes_sent - stats.operations * pair.source.nbytes < 1000
    assert sum(plane.bytes_received for plane in received.planes) == received.bytes_received
    for parts in stats.planes, stats.paths:
        assert summed(part.rtt_histogram for part in parts) == stats.rtt_histogram.counts
        assert sum(part.rtt_histogram.sum for part in parts) == pytest.approx(stats.rtt_histogram.sum)


def test_a_known_delay_lands_in_the_right_buckets(make_lab, connect):
    lab = make_lab(planes=1)
    with lab.delay(0.005) as delay:
        pair = connect(*lab.hosts, size=4096)
        began = time.monotonic()
        pair.write(times=5)
        elapsed = time.monotonic() - began
        stats = pair.sender.stats()
    assert delay.packets > 0
    assert sum(stats.completion_histogram.counts) == stats.operations == 5
    assert 0.045 <= stats.completion_histogram.sum <= elapsed + 0.01
    for histogram in stats.rtt_histogram, stats.completion_histogram:
        buckets = zip((0, *histogram.bounds), histogram.bounds, histogram.counts, strict=False)
        used = [(low, high, count) for low, high, count in buckets if count]
        assert used[0][1] > 0.01
        assert sum(low * n for low, _, n in used) <= histogram.sum < sum(high * n for _, high, n in used)
    assert mrc.Histogram.bounds[:2] == (1e-6, 2e-6) and mrc.Histogram.bounds[-1] == math.inf


def test_a_snapshot_has_the_fields_and_values_of_the_records(open_pair):
    pair = open_pair(interfaces=LOOPBACKS)
    write(pair)

    def agree():
        stats = pair.outgoing.stats()
        [listed] = pair.client._handle.snapshot()["connections"]
        fields = {**dataclasses.asdict(stats), "paths": [dataclasses.asdict(path) for path in stats.paths]}
        return listed == {"id": listed["id"], "peer": pair.outgoing.peer, **json.loads(json.dumps(fields))}

    eventually(agree)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_totals_count_connections_that_nobody_saw(open_pair, threads):
    pair = open_pair(interfaces=LOOPBACKS, threads=threads)
    sent = 0
    for _ in range(4):
        outgoing, incoming = join(pair.client, pair.server)
        write(pair, connection=outgoing)
        sent += outgoing.stats().bytes_sent
        outgoing.close()
        incoming.close()
    del outgoing, incoming
    eventually(lambda: pair.client._handle.snapshot()["totals"]["open"] == 1)
    totals = pair.client._handle.snapshot()["totals"]
    assert (totals["opened"], totals["operations"], totals["bytes_sent"]) == (5, 4, sent) and sent >= 4 * SIZE
    assert sum(totals["completion_histogram"]["counts"]) == 4
    assert sum(plane["bytes_acknowledged"] for plane in totals["planes"]) == sent
    assert all(sum(plane["states"].values()) <= 1 for plane in totals["planes"])
