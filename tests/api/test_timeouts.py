"""A timeout ends only the wait: each message is delivered once and in order, however receives are used."""

import asyncio
import contextlib
import gc
import time

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, connected, eventually, noise, signals

LARGE = 4 << 20
sizes = pytest.mark.parametrize("size", [1000, LARGE], ids=["small", "large"])


def time_out(transfer):
    with pytest.raises(TimeoutError):
        transfer.wait(0)
    return transfer


def unlike_messages(size, count=12):
    return [noise(size - number, number).tobytes() for number in range(count)]


@sizes
@pytest.mark.parametrize("handle", ["rebound", "temporary", "waited again"])
def test_polling_into_one_buffer_delivers_each_message_once(pair, size, handle):
    messages, into, got = unlike_messages(size), bytearray(size), []
    unsent, pending, deadline = list(messages), None, time.monotonic() + PATIENCE
    while len(got) < len(messages):
        assert time.monotonic() < deadline
        try:
            if handle == "temporary":
                nbytes = pair.incoming.recv(into).wait(0.0005)
            else:
                if handle == "rebound" or pending is None:
                    pending = pair.incoming.recv(into)
                nbytes, pending = pending.wait(0.0005), None
        except TimeoutError:  # only now, so that messages meet receives that have timed out
            for message in unsent[:3]:
                pair.outgoing.send(message)
            del unsent[:3]
        else:
            got.append(messages.index(into[:nbytes]))
    assert got == list(range(len(messages)))
    time_out(pair.incoming.recv())


@sizes
@pytest.mark.parametrize("buffered", [True, False], ids=["into", "bytes"])
@pytest.mark.parametrize("handle", ["temporary", "waited again"])
def test_a_loop_around_wait_for_delivers_each_message_once(run, size, buffered, handle):
    messages, into = unlike_messages(size), bytearray(size) if buffered else None

    async def main():
        got, unsent, pending = [], list(messages), None
        async with connected() as (_, outgoing, incoming):
            while len(got) < len(messages):
                if handle == "temporary" or pending is None:
                    pending = incoming.recv(into)
                try:
                    result, pending = await asyncio.wait_for(pending, 0.001), None
                except TimeoutError:
                    for message in unsent[:3]:
                        outgoing.send(message)
                    del unsent[:3]
                else:
                    got.append(messages.index(into[:result] if buffered else result))
        return got

    assert run(main()) == list(range(len(messages)))


@pytest.mark.parametrize("size", [(64 << 10) + 12, LARGE], ids=["just large", "large"])
@pytest.mark.parametrize("cancelled", [(), (0,), (1,), (0, 1), (0, 2), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("landed", [False, True], ids=["before landing", "after landing"])
def test_receives_that_share_a_buffer_each_get_a_whole_message(pair, size, cancelled, landed):
    messages, into = unlike_messages(size, 4), bytearray(size)
    receives = [pair.incoming.recv(into) for _ in messages]
    sends = [pair.outgoing.send(message) for message in messages]
    for send in sends if landed else ():
        send.wait(PATIENCE)
    for index in cancelled:
        assert receives[index].cancel()
        receives.append(pair.incoming.recv(into))
    kept = [receive for index, receive in enumerate(receives) if index not in cancelled]
    assert [messages.index(into[: receive.wait(PATIENCE)]) for receive in kept] == [0, 1, 2, 3]
    time_out(pair.incoming.recv())


def test_a_buffer_is_reused_before_its_cancelled_task_has_ended(run):
    messages, into = unlike_messages(1 << 20), bytearray(1 << 20)

    async def main():
        got = []
        async with connected() as (_, outgoing, incoming):
            for message in messages:
                abandoned = asyncio.create_task(incoming.recv(into))
                await asyncio.sleep(0)
                outgoing.send(message)
                assert abandoned.cancel()
                receive = incoming.recv(into)
                time.sleep(0.01)  # the message lands while the task has yet to see its cancellation
                got.append(messages.index(into[: await receive]))
                del abandoned
        return got

    assert run(main()) == list(range(len(messages)))


@sizes
def test_a_cancelled_task_gives_its_message_to_one_that_waits_behind_it(run, size):
    first, second = unlike_messages(size, 2)

    async def main():
        async with connected() as (_, outgoing, incoming):
            ahead = incoming.recv()
            cancelled, behind = asyncio.create_task(ahead), asyncio.create_task(incoming.recv())
            await asyncio.sleep(0)
            cancelled.cancel()
            await asyncio.wait([cancelled])
            outgoing.send(first)
            outgoing.send(second)
            return [await behind == first, await ahead == second]

    assert all(run(main()))


@sizes
@pytest.mark.parametrize("how", ["cancel", "drop"])
def test_later_receives_move_up_after_their_messages_have_landed(pair, size, how):
    messages, buffers = unlike_messages(size, 3), [bytearray(size) for _ in range(3)]
    receives = [time_out(pair.incoming.recv(buffers[0])), *map(pair.incoming.recv, buffers[1:])]
    for message in messages:
        pair.outgoing.send(message).wait(PATIENCE)
    if how == "cancel":
        assert receives[0].cancel()
    del receives[0]
    got = [into[: receive.wait(PATIENCE)] for receive, into in zip(receives, buffers[1:], strict=True)]
    got.append(pair.incoming.recv().wait(PATIENCE))
    assert list(map(messages.index, got)) == [0, 1, 2]


@sizes
def test_a_receive_that_reported_done_keeps_its_message(pair, size):
    messages, into = unlike_messages(size, 2), bytearray(size)
    first, second = pair.incoming.recv(), pair.incoming.recv(into)
    for message in messages:
        pair.outgoing.send(message)
    eventually(second.done)
    assert first.cancel()
    got = [pair.incoming.recv().wait(PATIENCE), into[: second.wait(0)]]
    assert list(map(messages.index, got)) == [0, 1]


@sizes
def test_polling_done_and_dropping_the_receive_consumes_its_message(pair, size):
    messages, into = unlike_messages(size, 2), bytearray(size)
    receive = time_out(pair.incoming.recv(into))
    for message in messages:
        pair.outgoing.send(message)
    eventually(receive.done)
    del receive
    assert list(map(messages.index, [into, pair.incoming.recv().wait(PATIENCE)])) == [0, 1]


@sizes
@pytest.mark.parametrize("next_user", ["read", "another tag", "another connection"])
def test_the_buffer_of_a_timed_out_receive_can_be_put_to_other_use(pair, open_pair, size, next_user):
    late, other, into = noise(size, 1), noise(size, 2), np.zeros(size, np.uint8)
    stale = time_out(pair.incoming.recv(into))
    if next_user == "read":
        pair.outgoing.read(pair.share(other), into).wait(PATIENCE)
    else:
        way, tag = (pair, 1) if next_user == "another tag" else (open_pair(), 0)
        way.outgoing.send(other, tag)
        way.incoming.recv(into, tag).wait(PATIENCE)
    pair.outgoing.send(late).wait(PATIENCE)
    assert np.array_equal(into, other)
    assert stale.wait(PATIENCE) == size and np.array_equal(into, late)


@sizes
@pytest.mark.parametrize("posted", ["before the close", "after the close"])
def test_a_last_message_moves_to_the_next_receive_although_the_peer_has_closed(pair, size, posted):
    message, into = noise(size).tobytes(), bytearray(size)
    stale = time_out(pair.incoming.recv(into))
    later = pair.incoming.recv(into) if posted == "before the close" else None
    pair.outgoing.send(message)
    pair.outgoing.close()
    later = later or pair.incoming.recv(into)
    beyond = pair.incoming.recv()
    del stale
    assert later.wait(PATIENCE) == size and into == message
    with pytest.raises(mrc.ConnectionClosed, match="the peer closed"):
        beyond.wait(PATIENCE)


@sizes
def test_a_last_message_is_not_lost_with_a_task_that_was_cancelled_just_before_it(run, size):
    async def main():
        async with connected() as (_, outgoing, incoming):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(stale := incoming.recv(), 0.001)
            outgoing.send(bytes(size))
            await outgoing.close()
            assert len(await incoming.recv()) == size
            with pytest.raises(mrc.ConnectionClosed):
                await stale

    run(main())


def test_a_receive_behind_an_uncollected_one_fails_for_good_once_it_has_said_so(pair):
    first, second, third = (
        pair.incoming.recv(),
        pair.incoming.recv(into := bytearray(4)),
        pair.incoming.recv(),
    )
    pair.outgoing.send(b"only")
    pair.outgoing.close()
    eventually(second.done)
    assert third.cancel() and first.cancel()
    with pytest.raises(mrc.ConnectionClosed):
        second.wait(0)
    assert pair.incoming.recv().wait(PATIENCE) == b"only" and not any(into)
    assert pair.incoming.stats().pending == 0


@pytest.mark.parametrize("closed", [False, True], ids=["open", "closed"])
def test_a_long_queue_of_receives_is_cancelled_from_the_front(pair, closed):
    count = 30_000
    early, late = ([pair.incoming.recv() for _ in range(count)] for _ in range(2))
    for number in range(count):
        last = pair.outgoing.send(b"%d" % number)
    last.wait(PATIENCE)
    if closed:
        pair.outgoing.close()
    assert all(receive.cancel() for receive in early)
    assert [int(receive.wait(PATIENCE)) for receive in late] == list(range(count))


@pytest.mark.parametrize("timeout", [0, 0.001], ids=["unstarted", "started"])
def test_a_temporary_receive_leaves_its_buffer_once_wait_for_has_given_up(run, timeout):
    message, into = noise(LARGE), np.zeros(LARGE, np.uint8)

    async def main():
        async with connected() as (_, outgoing, incoming):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(incoming.recv(into), timeout)
            await asyncio.sleep(0)  # the loop lets go of the task
            assert incoming.stats().pending == 0
            outgoing.send(message)
            assert await incoming.recv() == message.tobytes() and not into.any()

    gc.disable()
    try:
        run(main())
    finally:
        gc.enable()


def test_nothing_lands_in_a_buffer_after_a_cancel_in_mid_flight(pair):
    message, into = noise(32 << 20) | 1, np.zeros(32 << 20, np.uint8)
    receive, send = pair.incoming.recv(into), pair.outgoing.send(message)
    while not into[0]:
        assert not send.done() or into[0]
    assert receive.cancel()
    into[:] = 0
    assert np.array_equal(np.frombuffer(pair.incoming.recv().wait(PATIENCE), np.uint8), message)
    assert not into.any()


@pytest.mark.parametrize("timeout", [0.03, 0.12])
@pytest.mark.parametrize("call", ["accept", "notification", "region", "recv"])
def test_signals_shorten_no_wait(pair, call, timeout):
    wait = {
        "accept": pair.server.accept,
        "notification": pair.incoming.notification,
        "region": lambda timeout: pair.outgoing.region("absent", timeout),
        "recv": pair.incoming.recv().wait,
    }[call]
    handled = []
    with signals(lambda *_: handled.append(True)):
        while len(handled) < 3:
            start = time.monotonic()
            with pytest.raises(TimeoutError):
                wait(timeout)
            assert time.monotonic() - start >= timeout
