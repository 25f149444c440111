"""Each test also runs on asyncio's TCP, which shows that what it expects is what programs are used to."""

import asyncio
import contextlib
import functools
import random
import ssl
import subprocess
from types import SimpleNamespace

import pytest
import uvloop

import mrc.aio
from tests.needs import need_tools

MIB, HOST = 1 << 20, "127.0.0.1"
TCP = SimpleNamespace(
    open_connection=asyncio.open_connection,
    start_server=asyncio.start_server,
    create_connection=lambda *words: asyncio.get_running_loop().create_connection(*words),
)


def everywhere(test):
    @functools.wraps(test)
    def run(net, runner, **fixtures):
        async def main():
            complaints = []
            asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
            await asyncio.wait_for(test(net, runner, **fixtures), 15)
            assert not complaints

        runner(main())

    cases = [(TCP, asyncio.run), (mrc.aio, asyncio.run), (mrc.aio, uvloop.run)]
    return pytest.mark.parametrize(("net", "runner"), cases, ids=["tcp", "mrc", "mrc-uvloop"])(run)


@contextlib.asynccontextmanager
async def listening(net, **options):
    accepted = asyncio.Queue()
    server = await net.start_server(lambda *ends: accepted.put_nowait(ends), HOST, 0, **options)
    with contextlib.closing(server):
        yield server, server.sockets[0].getsockname()[1], accepted


@contextlib.asynccontextmanager
async def pair(net):
    async with listening(net) as (_, port, accepted):
        ends = *await net.open_connection(HOST, port), *await accepted.get()
        yield ends
        for writer in ends[1::2]:
            if not writer.is_closing():
                writer.transport.abort()


@everywhere
async def test_bytes_of_any_cut_arrive_and_each_half_closes_alone(net, runner):
    draw = random.Random(1)
    parts = [draw.randbytes(draw.choice([0, 1, 100, 100, 100, 65536, 65537])) for _ in range(900)]
    async with pair(net) as (reader, writer, far_reader, far_writer):
        assert isinstance(writer.transport, asyncio.Transport)
        assert writer.get_extra_info("sockname") == far_writer.get_extra_info("peername")
        for part in parts:
            writer.write(reused := bytearray(part))
            reused[:] = bytes(len(part))
        writer.write_eof()
        with pytest.raises(RuntimeError):
            writer.write(b"late")
        far_writer.write(await far_reader.read())
        far_writer.close()
        assert await reader.read() == b"".join(parts)
        writer.close()
        await asyncio.gather(writer.wait_closed(), far_writer.wait_closed())


@everywhere
async def test_a_reader_that_stops_holds_the_writer_back(net, runner):
    async with pair(net) as (_, writer, far_reader, _):
        written = 0
        with pytest.raises(TimeoutError):
            while written < 100 * MIB:
                writer.write(bytes(MIB))
                written += MIB
                await asyncio.wait_for(writer.drain(), 0.3)
        assert 0 < writer.transport.get_write_buffer_size() <= MIB + 65536
        writer.close()
        assert len(await far_reader.read()) == written


@everywhere
async def test_last_words_can_be_read_and_then_writing_fails(net, runner):
    async with pair(net) as (reader, writer, _, far_writer):
        far_writer.write(b"goodbye")
        far_writer.close()
        await far_writer.wait_closed()
        writer.write(b"unheard")
        assert await reader.read() == b"goodbye"
        with pytest.raises((BrokenPipeError, ConnectionResetError)):
            while True:
                writer.write(b"again")
                await writer.drain()
                await asyncio.sleep(0.01)


@everywhere
async def test_an_abort_wakes_a_writer_that_is_held_back(net, runner):
    async with pair(net) as (_, writer, _, far_writer):
        writer.write(bytes(60 * MIB))
        asyncio.get_running_loop().call_later(0.05, far_writer.transport.abort)
        with pytest.raises((BrokenPipeError, ConnectionResetError)):
            await writer.drain()


@everywhere
async def test_a_closed_server_keeps_its_streams_and_then_frees_its_port(net, runner):
    async with listening(net) as (server, port, accepted):
        (reader, writer), (_, far_writer) = await net.open_connection(HOST, port), await accepted.get()
        with pytest.raises(OSError, match="in use"):
            await net.start_server(print, HOST, port)
        server.close()
        assert not server.is_serving()
        far_writer.write(b"still here")
        assert await reader.readexactly(10) == b"still here"
        for each in writer, far_writer:
            each.close()
            await each.wait_closed()
        await server.wait_closed()
    async with await net.start_server(print, "localhost", port) as again:
        assert again.sockets[0].getsockname()[1] == port


@everywhere
async def test_a_buffered_protocol_that_pauses_gets_nothing_meanwhile(net, runner):
    class Sipper(asyncio.BufferedProtocol):
        room, calls, lost = bytearray(4), [], asyncio.Event()

        def connection_made(self, transport):
            self.transport = transport

        def get_buffer(self, _):
            return self.room

        def buffer_updated(self, size):
            self.calls.append(self.transport.is_reading() and bytes(self.room[:size]))
            self.transport.pause_reading()
            asyncio.get_running_loop().call_later(0.01, self.transport.resume_reading)

        def eof_received(self):
            self.calls.append(self.transport.is_reading() and "eof")

        def connection_lost(self, error):
            self.calls.append(error)
            self.lost.set()

    async with listening(net) as (_, port, accepted):
        await net.create_connection(Sipper, HOST, port)
        _, far_writer = await accepted.get()
        far_writer.write(b"0123456789")
        far_writer.close()
        await Sipper.lost.wait()
    assert Sipper.calls == [b"0123", b"4567", b"89", "eof", None]


@everywhere
async def test_tls(net, runner, tmp_path):
    need_tools("openssl")
    pem, make = (
        tmp_path / "pem",
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=node2 -keyout pem -out pem",
    )
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile=pem)
    serving.load_cert_chain(pem)
    async with listening(net, ssl=serving) as (_, port, accepted):
        with pytest.raises(ssl.SSLCertVerificationError):
            await net.open_connection(HOST, port, ssl=trusting, server_hostname="node3")
        reader, writer = await net.open_connection(HOST, port, ssl=trusting, server_hostname="node2")
        _, far_writer = await accepted.get()
        far_writer.write(bytes(MIB))
        far_writer.close()
        assert await reader.read() == bytes(MIB) and writer.get_extra_info("cipher")
        writer.close()
        await writer.wait_closed()
