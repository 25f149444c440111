"""Finished operations let go of their buffers, and a peer cannot make `recv()` allocate without limit."""

import mmap
import weakref

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, connected, eventually

SIZE = 200_000
GIB = 1 << 30


def start(kind, outgoing, incoming, remote, buffer):
    if kind == "send":
        incoming.recv(bytearray(SIZE))
    elif kind == "recv":
        incoming.send(bytes(SIZE))
    return {
        "write": lambda: outgoing.write(buffer, remote),
        "read": lambda: outgoing.read(remote, buffer),
        "write_blocks": lambda: outgoing.write_blocks(buffer, remote, [1], [0], 100),
        "read_blocks": lambda: outgoing.read_blocks(remote, buffer, [1], [0], 100),
        "send": lambda: outgoing.send(buffer),
        "recv": lambda: outgoing.recv(buffer),
    }[kind]()


kinds = pytest.mark.parametrize("kind", ["write", "read", "write_blocks", "read_blocks", "send", "recv"])


@kinds
@pytest.mark.parametrize("handle", ["dropped", "kept"])
def test_a_buffer_is_released_without_a_further_call(pair, kind, handle):
    buffer = np.zeros(SIZE, np.uint8)
    alive = weakref.ref(buffer)
    transfer = start(kind, pair.outgoing, pair.incoming, pair.share(bytearray(SIZE)), buffer)
    if handle == "dropped":
        del transfer
    elif kind == "recv":  # until its result is taken, it may have to give the message back
        transfer.wait(PATIENCE)
    del buffer
    eventually(lambda: alive() is None)


@kinds
def test_an_awaited_handle_pins_nothing(run, kind):
    async def main():
        async with connected() as (server, outgoing, incoming):
            remote = mrc.RemoteRegion.from_token(server.register(bytearray(SIZE), access="rw").token)
            transfer = start(kind, outgoing, incoming, remote, buffer := bytearray(SIZE))
            await transfer
            buffer.clear()  # BufferError while it is pinned
            assert transfer.done()

    run(main())


@pytest.mark.parametrize("how", ["cancelled", "too small", "peer aborted"])
def test_a_receive_that_failed_pins_nothing(pair, how):
    receive = pair.incoming.recv(buffer := bytearray(SIZE))
    with pytest.raises(BufferError):
        buffer.clear()
    if how == "too small":
        pair.outgoing.send(bytes(SIZE + 1))
    else:
        receive.cancel() if how == "cancelled" else pair.outgoing.abort()
    with pytest.raises(mrc.Error):
        receive.wait(PATIENCE)
    buffer.clear()


def test_recv_refuses_to_allocate_over_a_gibibyte_and_keeps_the_message(pair):
    untouched = mmap.mmap(-1, GIB + 1, mmap.MAP_PRIVATE)
    send = pair.outgoing.send(untouched)
    pair.outgoing.send(b"behind it").wait(PATIENCE)
    for _ in range(2):
        with pytest.raises(mrc.BufferTooSmall, match="1 GiB") as refusal:
            pair.incoming.recv().wait(PATIENCE)
        assert refusal.value.nbytes == GIB + 1
    assert not send.done() and pair.incoming.stats().bytes_received < 1000
