"""Taking a buffer back from work in flight."""

import asyncio
import os
import signal

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, connected, eventually, finish, script

pytestmark = pytest.mark.usefixtures("either_carrier")

LARGE = 48 << 20


@pytest.mark.parametrize("receive", ["none", "bytes", "into"])
def test_a_withdrawn_message_is_skipped(pair, receive):
    source, into = bytearray(b"\1") * LARGE, np.zeros(LARGE, np.uint8)
    for _ in range(20):  # until it is caught on its way
        send, before = pair.outgoing.send(source), pair.incoming.stats().bytes_received
        pair.outgoing.send(b"second"), pair.outgoing.send(b"third").wait(PATIENCE)
        receives = [] if receive == "none" else [pair.incoming.recv(into if receive == "into" else None)]
        receives += [pair.incoming.recv() for _ in receives]
        while receives and pair.incoming.stats().bytes_received < before + 100_000:
            pass
        if send.withdraw():
            break
        for each in *receives, pair.incoming.recv():
            each.wait(PATIENCE)
    source.clear()  # BufferError while it is pinned
    pair.outgoing.close()  # nothing was abandoned
    got = [each.wait(PATIENCE) for each in receives or (pair.incoming.recv(), pair.incoming.recv())]
    assert [into[:each].tobytes() if isinstance(each, int) else each for each in got] == [b"second", b"third"]
    with pytest.raises(mrc.Error, match="cancelled"):
        send.wait(0)


FROZEN = """
import mrc, sys
with mrc.Endpoint(0) as endpoint:
    endpoint.register(memory := bytearray(48 << 20), name="memory", access="rw")
    print(endpoint.port)
    connection = endpoint.accept()
    print(connection.recv().wait().hex(), *connection.notification(), *sorted(set(memory[::4001])))
    connection.recv(tag=1).wait()
"""


def test_a_frozen_peer_cannot_hold_on_to_any_buffer():
    with script(FROZEN) as peer, mrc.Endpoint() as endpoint:
        connection = endpoint.connect(("127.0.0.1", int(peer.stdout.readline())))
        remote = connection.region("memory")
        eventually(lambda: connection.stats().shared_memory == (os.environ["MRC_SHARED_MEMORY"] == "1"))
        peer.send_signal(signal.SIGSTOP)
        os.waitpid(peer.pid, os.WUNTRACED)
        small, into, large, queued = (
            bytearray(b"\1\2"),
            bytearray(b"\7" * 99),
            bytearray(b"\1" * (LARGE - 99)),
            bytearray(9),
        )
        work = [
            connection.send(small),
            connection.read(remote, into),
            connection.write(large, remote, offset=99, notify=1),
            connection.send(queued),
        ]
        assert [each.withdraw() for each in work] == [False, True, True, True]
        for buffer in small, large, queued:
            buffer[:] = b"\xee" * len(buffer)
            buffer.append(0)
        connection.write(b"\2", remote, notify=2)
        peer.send_signal(signal.SIGCONT)
        connection.send(b"", tag=1)
        work[0].wait(PATIENCE)
        assert finish(peer).split() == ["0102", "2", "1", "0", "1", "2"] and into == b"\7" * 99


def test_a_withdrawn_read_stops_its_answer_and_fills_nothing_more(pair):
    remote, into = pair.share(np.ones(LARGE, np.uint8)), np.zeros(LARGE, np.uint8)
    for _ in range(20):  # until it is caught early
        read, before = pair.outgoing.read(remote, into), pair.outgoing.stats().bytes_received
        while not into[0]:
            pass
        stopped = read.withdraw()
        into[:] = 0
        pair.outgoing.read(remote, last := bytearray(1)).wait(PATIENCE)
        assert last == b"\1" and not into.any()
        if stopped and pair.outgoing.stats().bytes_received < before + LARGE / 2:
            return
    pytest.fail("the whole answer came each time")


def test_finished_work_is_left_as_it_is(pair):
    send = pair.outgoing.send(b"whole")
    eventually(send.done)
    receive = pair.incoming.recv()
    assert not send.withdraw() and send.wait(0) is None and receive.withdraw()
    assert pair.incoming.recv().wait(PATIENCE) == b"whole"


def test_withdrawing_wakes_the_task_that_waits(run):
    async def main():
        async with connected() as (_, outgoing, incoming):
            task = asyncio.create_task(send := outgoing.send(bytes(100_000)))
            await asyncio.sleep(0.01)
            assert send.withdraw()
            with pytest.raises(mrc.Error, match="cancelled"):
                await task
            outgoing.send(b"next")
            return await incoming.recv()

    assert run(main()) == b"next"
