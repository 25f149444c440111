"""Closing finishes posted work, and raises for what it must abandon."""

import asyncio
import gc
import threading
import time

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, connected, eventually, join, noise

LARGE = bytes(100_000)  # moves only once it is received
BRIEF = 0.5


def leave(manager):
    with manager:
        pass


@pytest.mark.parametrize("closed", ["outgoing", "client"])
@pytest.mark.parametrize("close", [lambda it: it.close(), leave], ids=["close", "with"])
def test_closing_raises_once_for_what_it_abandons_and_finishes_the_rest(open_pair, closed, close):
    pair, target = open_pair(peer_timeout=BRIEF), bytearray(4)
    pair.outgoing.send(LARGE)
    pair.outgoing.send(LARGE)
    write = pair.outgoing.write(b"done", pair.share(target))
    with pytest.raises(mrc.ConnectionClosed, match=f"2 unfinished transfers with {pair.outgoing.peer}"):
        close(getattr(pair, closed))
    assert write.wait(0) is None and target == b"done"
    pair.outgoing.close()
    pair.client.close()


@pytest.mark.parametrize("left", ["connection", "endpoint"])
def test_leaving_async_with_raises_for_what_it_abandons(run, left):
    async def main():
        async with connected(peer_timeout=BRIEF) as (server, _, incoming):
            with pytest.raises(mrc.ConnectionClosed, match="abandoned 1 unfinished transfer"):
                async with incoming if left == "connection" else server:
                    incoming.send(LARGE)

    run(main())


@pytest.mark.parametrize("left", ["outgoing", "client"])
def test_an_exception_that_leaves_with_gets_the_loss_as_a_note(open_pair, left):
    pair = open_pair(peer_timeout=BRIEF)
    with pytest.raises(KeyError) as raised, getattr(pair, left):
        pair.outgoing.send(LARGE)
        raise KeyError
    assert "abandoned 1 unfinished transfer" in raised.value.__notes__[0]


def test_ctrl_c_aborts_instead_of_waiting(open_pair):
    pair = open_pair(peer_timeout=600)
    with pytest.raises(KeyboardInterrupt), pair.outgoing:
        pair.outgoing.send(LARGE)
        raise KeyboardInterrupt
    with pytest.raises(mrc.ConnectionClosed, match="the peer aborted"):
        pair.incoming.notification(PATIENCE)


def test_cancelling_a_task_aborts_its_connection(run):
    async def send(connection):
        async with connection:
            await connection.send(LARGE)

    async def main():
        async with connected(peer_timeout=600) as (_, outgoing, incoming):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(send(outgoing), 0.01)
            with pytest.raises(mrc.ConnectionClosed, match="the peer aborted"):
                await incoming.notification()

    run(main())


@pytest.mark.parametrize("closed", ["outgoing", "client"])
@pytest.mark.parametrize("told", [True, False])
def test_work_that_the_peer_cut_off_is_reported_exactly_once(pair, closed, told):
    send = pair.outgoing.send(LARGE)
    pair.incoming.abort()
    eventually(send.done)
    with pytest.raises(mrc.ConnectionClosed, match="the peer aborted"):
        send.wait(0) if told else getattr(pair, closed).close()
    getattr(pair, closed).close()


def test_an_endpoint_reports_the_loss_of_a_connection_that_was_dropped(pair):
    outgoing, incoming = join(pair.client, pair.server)
    send = outgoing.send(LARGE)
    incoming.abort()
    eventually(send.done)
    del outgoing, send
    with pytest.raises(mrc.ConnectionClosed, match="abandoned 1 unfinished transfer"):
        pair.client.close()


def test_waits_that_have_begun_no_transfer_are_no_loss(open_pair):
    pair = open_pair(peer_timeout=600)
    receive = pair.incoming.recv(bytearray(1))
    pair.server.close()
    with pytest.raises(mrc.ConnectionClosed):
        receive.wait(0)


def test_closing_outlasts_peer_timeout_while_a_slow_receiver_makes_progress(open_pair):
    pair, got = open_pair(peer_timeout=1), []

    def receive_slowly():
        for _ in range(8):
            time.sleep(0.2)
            got.append(len(pair.incoming.recv().wait(PATIENCE)))

    for _ in range(8):
        pair.outgoing.send(LARGE)
    receiver = threading.Thread(target=receive_slowly)
    receiver.start()
    pair.client.close()
    receiver.join()
    assert got == [len(LARGE)] * 8


@pytest.mark.parametrize("closed", ["outgoing", "client"])
def test_closing_finishes_a_read_and_a_receive_that_has_begun(pair, closed):
    source = noise(16 << 20)
    fetched, received = np.zeros_like(source), np.zeros_like(source)
    send = pair.incoming.send(source)
    pair.incoming.send(b"the offer is ahead of this").wait(PATIENCE)
    pair.outgoing.recv(received)
    pair.outgoing.read(pair.share(source), fetched)
    getattr(pair, closed).close()
    assert np.array_equal(fetched, source) and np.array_equal(received, source)
    assert send.wait(PATIENCE) is None


def test_a_collected_endpoint_reports_its_loss_on_stderr(pair, capfd):
    outgoing, incoming = join(mrc.Endpoint(peer_timeout=BRIEF), pair.server)
    outgoing.send(LARGE)
    del outgoing
    gc.collect()
    eventually(lambda: "abandoned 1 unfinished transfer" in capfd.readouterr().err)
    with pytest.raises(mrc.ConnectionClosed):
        incoming.recv().wait(PATIENCE)


def test_a_dropped_connection_serves_its_peer_until_that_drops_its_end_too(pair):
    remote, into = pair.share(bytearray(b"kept")), bytearray(4)
    outgoing, incoming = join(pair.client, pair.server)
    del incoming
    for _ in range(3):
        outgoing.read(remote, into).wait(PATIENCE)
    assert into == b"kept" and pair.server.stats().connections == 2
    del outgoing
    eventually(lambda: pair.server.stats().connections == pair.client.stats().connections == 1)


@pytest.mark.parametrize(("how", "kind"), [("close", mrc.ConnectionClosed), ("abort", mrc.ConnectionAborted)])
def test_the_error_tells_a_close_from_an_abort_and_whose_it_was(pair, how, kind):
    waiting = {True: pair.incoming.recv(), False: pair.outgoing.recv()}
    getattr(pair.outgoing, how)()
    for by_peer, receive in waiting.items():
        with pytest.raises(mrc.ConnectionClosed) as ending:
            receive.wait(PATIENCE)
        assert (ending.type, ending.value.by_peer) == (kind, by_peer)


def test_a_close_that_gave_up_on_a_message_is_no_orderly_end_of_its_tag(open_pair):
    pair = open_pair(peer_timeout=0.3)
    pair.outgoing.send(bytes(100_000))
    with pytest.raises(mrc.ConnectionClosed, match="abandoned"):
        pair.outgoing.close()
    with pytest.raises(mrc.ConnectionAborted, match="before the message was whole"):
        pair.incoming.recv().wait(PATIENCE)
