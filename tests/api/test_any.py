"""Receiving with any tag, and waiting for any transfer."""

import asyncio
import threading

import pytest

import mrc
import mrc.aio
from tests.api.peers import PATIENCE, connected, noise

sizes = pytest.mark.parametrize("size", [100, 300_000], ids=["small", "large"])
TAGS = [5, 2**64 - 1, 5, 0, 7, 0]


def send_all(connection, size):
    messages = [(tag, noise(size, number).tobytes()) for number, tag in enumerate(TAGS)]
    return messages, [connection.send(data, tag) for tag, data in messages]


def taken(receive):
    data = receive.wait(PATIENCE)
    return receive.tag, data


@sizes
@pytest.mark.parametrize("posted", ["before", "after"])
def test_any_tag_gives_messages_in_the_order_sent(pair, size, posted):
    early = [pair.incoming.recv(tag=mrc.ANY_TAG) for _ in TAGS if posted == "before"]
    messages, _ = send_all(pair.outgoing, size)
    assert list(map(taken, early or (pair.incoming.recv(tag=mrc.ANY_TAG) for _ in TAGS))) == messages


@sizes
def test_a_cancel_moves_later_receives_up_across_tags(pair, size):
    wanted = [mrc.ANY_TAG, mrc.ANY_TAG, 5, mrc.ANY_TAG]
    buffers = [bytearray(size) for _ in wanted]
    receives = list(map(pair.incoming.recv, buffers, wanted))
    messages, sends = send_all(pair.outgoing, size)
    for send in sends[:4]:
        send.wait(PATIENCE)
    assert receives[0].cancel()
    assert [taken(receive) for receive in receives[1:]] == [(TAGS[index], size) for index in (0, 2, 1)]
    assert buffers[1:] == [messages[index][1] for index in (0, 2, 1)]
    assert [taken(pair.incoming.recv(tag=mrc.ANY_TAG)) for _ in range(3)] == messages[3:]


def test_a_buffer_too_small_names_the_tag(pair):
    pair.outgoing.send(b"long", tag=9)
    with pytest.raises(mrc.BufferTooSmall) as refusal:
        pair.incoming.recv(bytearray(1), mrc.ANY_TAG).wait(PATIENCE)
    assert (refusal.value.tag, refusal.value.nbytes) == (9, 4)
    assert pair.incoming.recv(tag=9).wait(PATIENCE) == b"long"


def test_any_tag_drains_a_closed_connection_and_then_fails(pair):
    waiting = [pair.incoming.recv(tag=mrc.ANY_TAG) for _ in range(8)]
    messages, _ = send_all(pair.outgoing, 10)
    pair.outgoing.close()
    assert waiting.pop(0).cancel()
    assert list(map(taken, waiting[:6])) == messages
    for receive in waiting[6], pair.incoming.recv(tag=mrc.ANY_TAG):
        with pytest.raises(mrc.ConnectionClosed):
            receive.wait(PATIENCE)


@pytest.mark.parametrize(("stale", "later"), [(mrc.ANY_TAG, 3), (3, mrc.ANY_TAG)])
def test_a_cancelled_task_gives_way_between_a_tag_and_any(run, stale, later):
    async def main():
        async with connected() as (_, outgoing, incoming):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(kept := incoming.recv(tag=stale), 0.001)
            outgoing.send(b"first", 3), outgoing.send(b"second", 3)
            return await incoming.recv(tag=later), await kept, kept.tag

    assert run(main()) == (b"first", b"second", 3)


@pytest.mark.parametrize("endpoints", [1, 2])
def test_wait_any_returns_the_one_that_is_done(pair, open_pair, endpoints):
    other = pair if endpoints == 1 else open_pair()
    receives = [pair.incoming.recv(tag=1), other.incoming.recv(tag=2)]
    with pytest.raises(TimeoutError, match="none of 2"):
        mrc.wait_any(receives, 0.01)
    sender = threading.Timer(0.02, other.outgoing.send, (b"two", 2))
    sender.start()
    assert mrc.wait_any(iter(receives), PATIENCE) is receives[1] and receives[1].wait(0) == b"two"
    sender.join()
    pair.outgoing.abort()
    assert mrc.wait_any(receives[:1], PATIENCE) is receives[0]


@sizes
def test_receives_that_wait_any_passed_over_lose_nothing_when_dropped(pair, size):
    messages, _ = send_all(pair.outgoing, size)
    buffers, got = {tag: bytearray(size) for tag in TAGS}, []
    for _ in TAGS:
        first = mrc.wait_any([pair.incoming.recv(into, tag) for tag, into in buffers.items()], PATIENCE)
        got.append((first.tag, bytes(buffers[first.tag][: first.wait(0)])))
    assert sorted(got, key=lambda each: each[0]) == sorted(messages, key=lambda each: each[0])


def test_wait_any_refuses_what_it_cannot_wait_for():
    with pytest.raises(ValueError, match="no transfers"):
        mrc.wait_any([])
    with pytest.raises(TypeError, match=r"mrc\.Transfer"):
        mrc.wait_any([3])


@sizes
def test_wait_any_on_asyncio_loses_nothing_to_timeouts_and_cancels(run, size):
    async def main():
        async with connected() as (_, outgoing, incoming):
            buffers, got = {tag: bytearray(size) for tag in TAGS}, []

            def post():
                return [incoming.recv(into, tag) for tag, into in buffers.items()]

            with pytest.raises(TimeoutError, match="none of 4"):
                await mrc.aio.wait_any(post(), 0.001)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(mrc.aio.wait_any(post()), 0.001)
            sent = asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().call_later(0.01, lambda: sent.set_result(send_all(outgoing, size)[0]))
            for _ in TAGS:
                first = await mrc.aio.wait_any(post())
                got.append((first.tag, bytes(buffers[first.tag][: await first])))
            return [sorted(each, key=lambda pair: pair[0]) for each in (got, await sent)]

    got, sent = run(main())
    assert got == sent
