"""What is particular to mrc, and whole programs."""

import asyncio
import contextlib
import contextvars
import gc
import os
import subprocess
import sys
import weakref

import pytest

import mrc.aio
from tests.manual import DOCS, blocks
from tests.streams.test_like_tcp import HOST, MIB, listening, pair

OUTPUT = {"stdout": subprocess.PIPE, "text": True}


@pytest.mark.parametrize(
    "ending", ["writer.close()", "await writer.drain()", "await writer.drain(); os._exit(0)"]
)
def test_a_program_that_exits_at_once_loses_nothing_and_a_crash_is_no_end_of_file(ending):
    program = f"""if True:
        import asyncio, os, sys, mrc.aio
        async def main():
            _, writer = await mrc.aio.open_connection("{HOST}", sys.argv[1])
            for _ in range(3000):
                writer.write(b"x" * 10)
            {ending}
        asyncio.run(main())"""

    async def main():
        async with listening(mrc.aio, peer_timeout=3) as (_, port, accepted):
            with subprocess.Popen(
                [sys.executable, "-c", program, str(port)], stderr=subprocess.PIPE
            ) as child:
                reader, writer = await accepted.get()
                if "_exit" in ending:
                    with pytest.raises(ConnectionResetError):
                        await reader.read()
                else:
                    assert await reader.read() == b"x" * 30000
                writer.close()
                assert await asyncio.to_thread(child.stderr.read) == b""

    asyncio.run(main())


def test_two_ends_that_close_with_much_unread_do_not_wait_for_each_other():
    async def main():
        async with pair(mrc.aio) as ends:
            for writer in ends[1::2]:
                writer.write(bytes(40 * MIB))
                writer.close()
            closed = asyncio.gather(*(each.wait_closed() for each in ends[1::2]), return_exceptions=True)
            assert None in await asyncio.wait_for(closed, 20)

    asyncio.run(main())


def test_many_streams_share_their_sockets():
    async def main():
        async with listening(mrc.aio) as (_, port, accepted):
            counts = []
            for _ in range(50):
                for _, writer in await mrc.aio.open_connection(HOST, port), await accepted.get():
                    writer.close()
                counts.append(len(os.listdir("/proc/self/fd")))
            assert counts[-1] <= counts[0]

    asyncio.run(main())


def test_refusals():
    async def main():
        async with listening(mrc.aio, secret="right") as (_, port, _):
            with pytest.raises(ConnectionRefusedError, match="secret"):
                await mrc.aio.open_connection(HOST, port, secret="wrong", family=0)
        with pytest.raises(ValueError, match="no reuse_port"):
            await mrc.aio.start_server(print, HOST, 0, reuse_port=True)
        with pytest.raises(OSError, match="cannot listen on"):
            await mrc.aio.start_server(print, "192.0.2.1", 0)

    asyncio.run(main())


def test_a_new_stream_goes_round_a_dead_plane_and_a_host_is_a_fence(make_lab):
    lab, kept = make_lab(), []
    near, far = lab.hosts

    async def greet(_, writer):
        writer.write(bytes(4 * MIB))
        kept.append(writer)

    async def fetch(port):
        with near.enter():
            reader, writer = await mrc.aio.open_connection(far.ipv4, port)
        await reader.readexactly(4 * MIB)
        return writer, len(writer.get_extra_info("mrc_connection").stats().planes)

    async def main():
        with far.enter():
            servers = (
                await mrc.aio.start_server(greet, port=1),
                await mrc.aio.start_server(greet, far.ipv4, 2),
            )
        streams = [await fetch(1), await fetch(2)]
        assert [planes for _, planes in streams] == [4, 1]
        streams[1][0].transport.abort()
        with lab.planes[0].black_hole() as hole:
            streams.append(await fetch(1))
        assert hole.packets > 0
        for server in servers:
            server.close()
            server.abort_clients()

    asyncio.run(main())


def test_the_manual(make_lab):
    near, far = make_lab().hosts
    serve, ask = blocks("streams.md", "python")[:2]
    assert far.popen([sys.executable, "-c", serve], **OUTPUT).stdout.readline() == "listening\n"
    done = near.run([sys.executable, "-c", ask.replace("node2", far.ipv4)])
    assert (done.stdout, done.stderr) == ("b'HELLO'\n", "")


@pytest.mark.parametrize("loop", [[], ["--uvloop"]])
def test_aiohttp(loop):
    path = DOCS.parent / "examples" / "aiohttp_service.py"
    with subprocess.Popen(
        [sys.executable, path, "serve", "0", *loop], stderr=subprocess.PIPE, **OUTPUT
    ) as server:
        try:
            url = f"http://{HOST}:{server.stdout.readline().split()[-1]}/"
            for page, text in ("", f"hello, {HOST}\n"), ("source", path.read_text()):
                done = subprocess.run(
                    [sys.executable, path, "get", url + page, *loop], capture_output=True, timeout=30
                )
                assert (done.stdout.decode(), done.stderr) == (text, b"")
        finally:
            server.kill()
        assert server.stderr.read() == ""


def test_a_crowd_of_new_streams_is_set_up_in_turns(monkeypatch):
    connect, dialling, counts = mrc.aio.Endpoint.connect, set(), []

    async def counted(*arguments):
        dialling.add(asyncio.current_task())
        counts.append(len(dialling))
        try:
            return await connect(*arguments)
        finally:
            dialling.remove(asyncio.current_task())

    def greet(_, writer):
        writer.write(b"hello")
        writer.close()

    async def ask(port):
        reader, writer = await mrc.aio.open_connection(HOST, port)
        with contextlib.closing(writer):
            return await reader.read()

    async def main():
        async with await mrc.aio.start_server(greet, HOST) as server:
            return await asyncio.gather(*(ask(server.endpoint.port) for _ in range(200)))

    monkeypatch.setattr(mrc.aio.Endpoint, "connect", counted)
    monkeypatch.setattr("mrc.aio._pacing._LONGEST_TURN", 60)
    assert asyncio.run(main()) == [b"hello"] * 200 and max(counts) == 32


def test_a_stream_left_open_goes_with_its_loop():
    async def main(port):
        return weakref.ref((await mrc.aio.create_connection(asyncio.Protocol, HOST, port))[0])

    with mrc.Endpoint(0, interfaces="lo") as server:
        stream = asyncio.run(main(server.port))
        gc.collect()
        assert stream() is None


def test_each_stream_is_read_in_the_context_that_made_it():
    name = contextvars.ContextVar("name")

    async def ask(port, given):
        name.set(given)
        seen = asyncio.get_running_loop().create_future()

        class Asker(asyncio.Protocol):
            def data_received(self, _):
                seen.set_result(name.get())

        with contextlib.closing((await mrc.aio.create_connection(Asker, HOST, port))[0]):
            return await seen

    async def answer(reader, writer):
        await asyncio.sleep(0.05)
        writer.write(b"x")
        writer.close()

    async def main():
        async with await mrc.aio.start_server(answer, HOST) as server:
            return await asyncio.gather(*(ask(server.endpoint.port, each) for each in "ab"))

    assert asyncio.run(main()) == ["a", "b"]
