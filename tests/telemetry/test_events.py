"""Real faults show as events, in a stream that is bounded and timestamped."""

import logging
import time

import pytest

from mrc.lab import LeafSpine, Queue
from tests.api.peers import eventually
from tests.needs import need_tools


class Since:
    """The events of a pair's sender from now on."""

    def __init__(self, pair):
        self.pair, self.began = pair, time.time()
        self.serial = max((event.serial for event in pair.client.events()), default=0)

    def wait_for(self, kind, interface="p0"):
        def found():
            events = self.pair.client.events(self.serial)
            return [event for event in events if (event.kind, event.interface) == (kind, interface)]

        self.pair.write_until(found)
        event = found()[-1]
        assert self.began - 0.5 <= event.time <= time.time() + 0.5
        assert (event.path is None) == kind.startswith("plane")
        return event


@pytest.mark.parametrize(("loss", "kind"), [(1, "path_dead"), (0.2, "path_lossy")])
def test_a_bad_spine_retires_paths_and_its_repair_revives_them(make_lab, connect, loss, kind):
    lab = make_lab(planes=1, rate="2G", fabric=LeafSpine())
    pair = connect(*lab.hosts)
    since = Since(pair)
    with lab.planes[0].spines[1].drop(loss) as fault:
        retired = since.wait_for(kind)
    assert fault.packets > 0
    assert (retired.local, retired.remote) == (pair.a.ipv4, pair.b.ipv4)
    pair.write_until(
        lambda: (
            ("path_revived", retired.path) in {(e.kind, e.path) for e in pair.client.events(retired.serial)}
        )
    )


def test_ecn_marks_skip_paths(make_lab, connect):
    need_tools("cc")
    lab = make_lab(planes=1, rate="200M", queue=Queue(ecn=(10_000, 40_000)))
    pair = connect(*lab.hosts, size=1 << 20)
    skipped = Since(pair).wait_for("path_skipped")
    assert lab.planes[0].queue_counters().marked > 0
    assert {path.index: path.marked for path in pair.sender.stats().paths}[skipped.path] > 0


def test_planes_that_fail_and_return_are_reported_and_logged(lab, connect, caplog):
    caplog.set_level(logging.INFO, "mrc")
    pair = connect(*lab.hosts, size=1 << 20)
    pair.write_until(lambda: len(pair.planes_up()) == 4)
    since = Since(pair)
    with lab.planes[2].black_hole() as hole, pair.a.nics[3].unplug():
        since.wait_for("plane_silent", "p2")
        since.wait_for("plane_link_down", "p3")
        since = Since(pair)
    assert hole.packets > 0
    since.wait_for("plane_up", "p2")
    since.wait_for("plane_up", "p3")
    remote = pair.b.nics[2].ipv4
    for level, words in (logging.WARNING, "plane silent"), (logging.INFO, "plane up"):
        record = ("mrc", level, f"{words}: p2 to {remote}")
        eventually(lambda record=record: record in caplog.record_tuples)


@pytest.fixture
def handle(pair, monkeypatch):
    """Of an endpoint whose events stay in its engine until the test asks."""
    monkeypatch.setattr(pair.client._handle, "log_events", lambda: None)
    return pair.client._handle


def test_the_stream_keeps_the_latest_and_its_serials_show_the_gap(pair, handle):
    for _ in range(750):
        handle.deny(5, True)
        handle.deny(5, False)
    events = pair.client.events()
    last = events[-1].serial
    assert last >= 1500 and [event.serial for event in events] == list(range(last - 1023, last + 1))
    assert [(event.kind, event.path) for event in events[-2:]] == [("path_denied", 5), ("path_allowed", 5)]
    assert pair.client.events(last - 2) == events[-2:] and pair.client.events(last) == []
    counts, missed = handle.event_counts()
    assert missed >= 1500 - 1024 and sum(counts.values()) + missed == last


def test_an_event_has_the_time_when_it_happened_and_not_when_it_was_read(pair, handle):
    before = time.time()
    for ev in range(100):
        handle.deny(ev, True)
    after = time.time()
    time.sleep(0.1)
    times = [event.time for event in pair.client.events() if event.kind == "path_denied"]
    assert len(times) == 100 and times == sorted(times)
    assert before - 0.05 < times[0] <= times[-1] < after + 0.05
