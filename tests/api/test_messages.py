import threading

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, eventually, noise

pytestmark = pytest.mark.usefixtures("either_carrier")

SIZES = [0, 1, 4072, 4073, 65536, 65537, (3 << 20) + 1]


@pytest.mark.parametrize("receiver_first", [True, False])
def test_messages_of_every_size_keep_their_order(pair, receiver_first):
    messages = [noise(size, size).tobytes() for size in SIZES * 2]
    buffers = [bytearray(SIZES[-1] + 5) for _ in SIZES]

    def receive():
        return [pair.incoming.recv(tag=2**64 - 1) for _ in SIZES] + [
            pair.incoming.recv(into=buffer, tag=2**64 - 1) for buffer in buffers
        ]

    receives = receive() if receiver_first else None
    sends = [pair.outgoing.send(message, tag=2**64 - 1) for message in messages]
    sends[0].wait(PATIENCE)
    results = [transfer.wait(PATIENCE) for transfer in receives or receive()]
    assert results == messages[: len(SIZES)] + SIZES
    assert buffers == [message.ljust(SIZES[-1] + 5, b"\0") for message in messages[len(SIZES) :]]
    assert [send.wait(PATIENCE) for send in sends] == [None] * len(sends)


def test_an_unread_tag_blocks_no_other(pair):
    unread = [pair.outgoing.send(bytes([n]) * 60000, tag=1) for n in range(200)]
    pair.outgoing.send(b"urgent", tag=2)
    assert pair.incoming.recv(tag=2).wait(PATIENCE) == b"urgent"
    assert not unread[-1].done(), "the receiver should hold only a bounded share of them"
    assert [pair.incoming.recv(tag=1).wait(PATIENCE) for _ in unread] == [
        bytes([n]) * 60000 for n in range(200)
    ]


def test_credit_returns_as_messages_are_read(pair):
    for _ in range(400):
        pair.outgoing.send(bytes(60000)).wait(PATIENCE)  # would wait for a receive, if credit had run out
        assert len(pair.incoming.recv().wait(PATIENCE)) == 60000


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_a_buffer_too_small_loses_no_message(pair, size):
    message, small = noise(size).tobytes(), bytearray(size - 1)
    pair.outgoing.send(message)
    with pytest.raises(mrc.BufferTooSmall, match=str(size)) as error:
        pair.incoming.recv(into=small).wait(PATIENCE)
    assert error.value.nbytes == size and not any(small)
    assert pair.incoming.recv().wait(PATIENCE) == message


@pytest.mark.parametrize("into", [None, bytearray(10)])
def test_a_receive_that_timed_out_and_was_dropped_takes_nothing(pair, into):
    with pytest.raises(TimeoutError) as kept_traceback:
        pair.incoming.recv(into).wait(0.01)
    pair.outgoing.send(b"late")
    assert pair.incoming.recv().wait(PATIENCE) == b"late" and kept_traceback


def test_a_receive_that_timed_out_can_be_waited_for_again(pair):
    receive = pair.incoming.recv()
    with pytest.raises(TimeoutError):
        receive.wait(0.01)
    pair.outgoing.send(b"late")
    assert receive.wait(PATIENCE) == receive.wait(0) == b"late"
    assert not receive.cancel()


@pytest.mark.parametrize("size", [10, 32 << 20])
@pytest.mark.parametrize("finished", [True, False])
def test_a_cancelled_receive_puts_its_message_back_in_order(pair, size, finished):
    first, into = noise(size), np.zeros(size, np.uint8)
    receive = pair.incoming.recv(into)
    pair.outgoing.send(first)
    pair.outgoing.send(b"second").wait(PATIENCE)
    if finished:
        eventually(receive.done)
    assert receive.cancel()
    into[:] = 0
    assert pair.incoming.recv().wait(PATIENCE) == first.tobytes()
    assert pair.incoming.recv().wait(PATIENCE) == b"second"
    assert not into.any()
    with pytest.raises(mrc.Error, match="cancelled"):
        receive.wait(0)


def test_a_dropped_receive_still_fills_its_buffer(pair):
    into = bytearray(4)
    pair.incoming.recv(into)
    pair.outgoing.send(b"abcd").wait(PATIENCE)
    assert into == b"abcd"


def test_what_arrived_before_a_close_can_be_read_after_it(pair):
    pair.outgoing.send(b"last words")
    pair.outgoing.write(b"x", pair.share(bytearray(1)), notify=5)
    pair.outgoing.close()
    assert pair.incoming.recv().wait(PATIENCE) == b"last words"
    assert pair.incoming.notification(PATIENCE).value == 5
    with pytest.raises(mrc.ConnectionClosed, match="the peer closed"):
        pair.incoming.recv().wait(PATIENCE)


def test_a_send_finishes_although_a_prompt_peer_stops_answering(pair):
    def echo():
        while message := pair.incoming.recv().wait(PATIENCE):
            pair.incoming.send(message)

    for _ in range(5):
        thread = threading.Thread(target=echo)
        thread.start()
        for number in range(1, 100):
            pair.outgoing.send(bytes([number])).wait(PATIENCE)
            assert pair.outgoing.recv().wait(PATIENCE) == bytes([number])
        pair.outgoing.send(b"").wait(PATIENCE)
        thread.join()
    assert pair.outgoing.stats().packets_resent == 0
