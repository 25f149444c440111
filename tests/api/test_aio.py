import asyncio
import gc
import threading

import numpy as np
import pytest

import mrc
import mrc.aio
from tests.api.peers import PATIENCE, connected, noise


@pytest.mark.parametrize("threads", [1, 2])
def test_the_whole_interface(run, threads):
    async def main():
        async with connected(threads=threads, secret="s") as (server, outgoing, incoming):
            source, target, back = noise(4 << 20), np.zeros(4 << 20, np.uint8), np.zeros(4 << 20, np.uint8)
            looking = asyncio.create_task(outgoing.region("memory"))
            await asyncio.sleep(0.01)
            server.register(target, name="memory", access="rw")
            remote = await looking
            outgoing.write(source, remote, notify=3)  # starts without being awaited
            assert await incoming.notification() == (3, 4 << 20)
            await outgoing.read(remote, back)
            assert np.array_equal(back, source)
            await outgoing.write_blocks(b"abcd", remote, [0, 1], [1, 0], block_size=2).wait(PATIENCE)
            await outgoing.read_blocks(remote, back, [0], [0], block_size=4)
            assert back[:4].tobytes() == b"cdab"
            assert await asyncio.gather(outgoing.send(source, tag=1), incoming.recv(back, tag=1)) == [
                None,
                4 << 20,
            ]
            assert incoming.stats().bytes_received > 8 << 20
            await outgoing.close()
            with pytest.raises(mrc.ConnectionClosed):
                await incoming.recv()

    run(main())


def test_many_tasks_need_no_threads(run):
    async def main():
        async with connected() as (_, outgoing, incoming):
            threads = set(threading.enumerate())
            receives = [asyncio.create_task(incoming.recv(tag=tag)) for tag in range(1000)]
            await asyncio.sleep(0)
            assert set(threading.enumerate()) <= threads
            await asyncio.gather(
                *(outgoing.send(str(tag).encode(), tag=tag) for tag in reversed(range(1000)))
            )
            assert await asyncio.gather(*receives) == [str(tag).encode() for tag in range(1000)]

    run(main())


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_cancelling_at_any_moment_loses_no_message_or_notification(run, size):
    async def take(start, turns):
        """Cancels the first try after some turns of the loop."""
        task = asyncio.create_task(start())
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return (await start(), True) if task.cancelled() else (task.result(), False)

    async def main():
        async with connected() as (server, outgoing, incoming):
            remote = mrc.RemoteRegion.from_token(server.register(bytearray(1)).token)
            cancelled = 0
            for number in range(60):
                outgoing.send(bytes([number]) * size)
                message, was_cancelled = await take(incoming.recv, number % 6)
                outgoing.write(b"", remote, notify=number)
                notification, _ = await take(incoming.notification, number % 6)
                assert (message, notification.value) == (bytes([number]) * size, number)
                cancelled += was_cancelled
            assert cancelled >= 10

    run(main())


def test_a_timeout_ends_the_wait_and_not_the_work(run):
    async def main():
        async with connected() as (server, outgoing, incoming):
            send, receive = outgoing.send(bytes(1 << 20), tag=1), incoming.recv(tag=2)
            for wait in (
                send.wait(0.01),
                receive.wait(0.01),
                server.accept(0.01),
                incoming.notification(0.01),
            ):
                with pytest.raises(TimeoutError, match=r"0\.01 s"):
                    await wait
            outgoing.send(b"late", tag=2)
            assert await receive == await receive == b"late"
            assert len(await incoming.recv(tag=1)) == 1 << 20 and await send is None

    run(main())


def test_cancelling_one_of_two_waiters_leaves_the_other(run):
    async def main():
        async with connected() as (_, outgoing, incoming):
            receive = incoming.recv()
            first, second = asyncio.create_task(receive.wait()), asyncio.create_task(receive.wait())
            await asyncio.sleep(0.01)
            first.cancel()
            await asyncio.wait([first])
            outgoing.send(b"one")
            assert await second == b"one"

    run(main())


def test_closing_wakes_every_task(run):
    async def main():
        async with connected() as (server, _, incoming):
            tasks = [
                asyncio.create_task(wait)
                for wait in (server.accept(), incoming.recv(), incoming.notification())
            ]
            await asyncio.sleep(0.01)
            await server.close()
            errors = await asyncio.gather(*tasks, return_exceptions=True)
            assert [type(error) for error in errors] == [mrc.ConnectionClosed] * 3

    run(main())


def test_an_endpoint_moves_from_one_loop_to_the_next_and_talks_to_a_blocking_peer(pair, run):
    endpoint = mrc.aio.Endpoint()
    connection = run(endpoint.connect(("127.0.0.1", pair.server.port)))
    peer = pair.server.accept(PATIENCE)
    threading.Timer(0.02, peer.send, [b"hello"]).start()
    assert run(connection.recv().wait()) == b"hello"
    del endpoint, connection
    gc.collect()
    with pytest.raises(mrc.ConnectionClosed):
        peer.notification(PATIENCE)
