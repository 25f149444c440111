"""The schedule in virtual time, on links that share their rate fairly among the pieces on them."""

from collections import Counter

import pytest

from mrc.weights._swarm import Edition, Member, Swarm

PIECES, PIECE_SECONDS, STEP = 128, 0.002, 0.0005
ALONE = PIECES * PIECE_SECONDS


def fair_rates(fetches, speed):
    rates, left = {}, {}
    links = {fetch: (("out", fetch.source), ("in", fetch.reader)) for fetch in fetches}
    while links:
        users = Counter(link for pair in links.values() for link in pair)
        shares = {link: left.setdefault(link, speed(link[1])) / count for link, count in users.items()}
        least = min(shares.values())
        for fetch, pair in list(links.items()):
            if min(shares[link] for link in pair) <= least + 1e-9:
                rates[fetch] = least
                for link in links.pop(fetch):
                    left[link] -= least
    return rates


def spread(count, odd_one=lambda now: 1.0, cut_off=False, everybody=False):
    """When all but the second subscriber, or `everybody`, have it; and the pieces that the publisher sent.

    `odd_one` is the second one's speed. With `cut_off`, subscribers cannot reach each other.
    """
    work, pings, sent, now = {}, [], 0, 0.0
    swarm = Swarm(lambda fetch: work.update({fetch: PIECE_SECONDS}), pings.append)
    members, edition = [Member() for _ in range(count)], Edition(PIECES)
    waited_for, ends = [each for index, each in enumerate(members) if index != 1 or everybody], {}

    def speed(member):
        return odd_one(now) if member in members[1:2] else 1.0

    for member in members:
        swarm.join(member)
    for member in members:
        swarm.begin(member, edition, 0, 0.0, now)
    while len(ends) < len(waited_for):
        now += STEP
        assert now < 20 * ALONE
        for fetch in [each for each in work if each.reader.downloads.get(each.piece) is not each]:
            del work[fetch]
        for fetch, rate in fair_rates([each for each in work if each.began < now - STEP], speed).items():
            assert fetch.source is None or fetch.source.have >> fetch.piece & 1
            work[fetch] -= rate * STEP
            if cut_off and fetch.source:
                swarm.failed(fetch.reader, fetch.piece, now)
            elif work[fetch] <= 1e-9:
                sent += fetch.source is None
                swarm.got(fetch.reader, fetch.piece, now)
        for member in list(filter(speed, pings)):
            pings.remove(member)
            swarm.heard(member, now)
        if round(now / STEP) % 50 == 0:
            swarm.tick(now)
        ends = {each: now for each in waited_for if not each.is_fetching} | ends
    assert all(each.have == (1 << PIECES) - 1 for each in waited_for)
    return max(ends.values()), sent


@pytest.mark.parametrize(("count", "bound"), [(1, 1.1), (3, 1.2), (6, 1.2), (12, 1.3)])
def test_time_barely_grows_with_the_subscribers(count, bound):
    time, sent = spread(count)
    assert time < bound * ALONE and sent < bound * PIECES


@pytest.mark.parametrize(
    "speed",
    [lambda now: 0.0, lambda now: float(now < 0.1), lambda now: 0.02],
    ids=["frozen", "freezes", "slow"],
)
def test_one_bad_subscriber_costs_the_others_little(speed):
    assert spread(6, speed)[0] < 1.2 * ALONE + 0.1


def test_a_relay_is_used_again_after_a_hiccup(monkeypatch):
    monkeypatch.setitem(globals(), "PIECES", 8 * PIECES)
    assert spread(2, lambda now: float(not 0.05 < now < 0.2), everybody=True)[1] < 1.3 * PIECES


def test_subscribers_that_cannot_reach_each_other_are_served_by_the_publisher():
    assert spread(3, cut_off=True)[1] > 2 * PIECES
