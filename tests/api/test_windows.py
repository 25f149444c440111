"""What lets messages fill a long path: the receive window, fetching ahead, and records that share packets."""

import pytest

import mrc
from tests.api.peers import PATIENCE, Pair, abandon, eventually, join, noise

MIB = 1 << 20


@pytest.fixture
def far_pair(make_lab):
    lab, endpoints = make_lab(planes=1, rate=None), []
    with lab.delay(0.01) as delay:
        for host in lab.hosts[:2]:
            with host.enter():
                endpoints.append(mrc.Endpoint(0))
        yield Pair(*endpoints, *join(*endpoints, lab.hosts[1].ipv4))
        for endpoint in endpoints:
            abandon(endpoint)
    assert delay.packets > 0


def received(pair):
    return pair.incoming.stats().bytes_received


def fence(pair):
    """Two round trips, after which all that was going to be asked for has been."""
    remote = pair.share(bytearray(1))
    for _ in range(2):
        pair.outgoing.read(remote, bytearray(1)).wait(PATIENCE)


@pytest.mark.parametrize("tag", [3, mrc.ANY_TAG])
def test_large_messages_are_fetched_ahead_within_a_bound_and_still_wait_for_their_receives(far_pair, tag):
    messages = [noise(MIB // 8, number).tobytes() for number in range(100)]
    sends = [far_pair.outgoing.send(message, 3) for message in messages]
    fence(far_pair)
    assert received(far_pair) < 10_000, "nobody reads the tag yet"
    assert far_pair.incoming.recv(tag=tag).wait(PATIENCE) == messages[0]
    eventually(lambda: received(far_pair) > 3 * MIB)
    fence(far_pair)
    assert received(far_pair) < 4.2 * MIB and [send.done() for send in sends] == [True] + [False] * 99
    into = bytearray(MIB // 8)
    for message in messages[1:]:
        assert far_pair.incoming.recv(into, tag).wait(PATIENCE) == len(into) and into == message
    assert [send.wait(PATIENCE) for send in sends] == [None] * 100


def test_a_message_that_was_fetched_ahead_outlasts_a_close(far_pair):
    messages = [noise(200_000, number).tobytes() for number in range(4)]
    sends = list(map(far_pair.outgoing.send, messages))
    fence(far_pair)
    got = [far_pair.incoming.recv().wait(PATIENCE)]
    eventually(lambda: received(far_pair) > 800_000)
    assert not sends[2].withdraw()
    far_pair.outgoing.close()
    assert got + [far_pair.incoming.recv().wait(PATIENCE) for _ in range(3)] == messages
    assert [send.wait(0) for send in sends] == [None] * 4


def test_the_window_grows_for_a_quick_reader_and_no_further_than_its_limit(far_pair):
    message = bytes(65536 - 64)

    def unread_sends():
        sends = [far_pair.outgoing.send(message) for _ in range(600)]
        fence(far_pair)
        count = sum(send.done() for send in sends)
        for _ in sends:
            far_pair.incoming.recv().wait(PATIENCE)
        return count

    assert unread_sends() == 64
    fence(far_pair)
    assert 64 < unread_sends() <= 512


def test_a_backlog_of_small_messages_is_asked_for_and_sent_in_bulk(far_pair):
    """A round trip for each would take ten minutes."""
    count = 30_000
    for number in range(count):
        far_pair.outgoing.send(number.to_bytes(256))
    fence(far_pair)
    assert all(int.from_bytes(far_pair.incoming.recv().wait(PATIENCE)) == number for number in range(count))
    assert far_pair.outgoing.stats().packets_sent < count / 2
    assert far_pair.incoming.stats().packets_sent < count / 10
