"""A process that ends finishes its work or says what it lost, and leaves no peer misinformed."""

import os
import signal

import pytest

import mrc
from tests.api.peers import PATIENCE, finish, script

SIZE = 16 << 20
PROGRAM = """
import asyncio, multiprocessing, sys, threading, mrc, mrc.aio
address, place, size = sys.argv[1], sys.argv[2], int(sys.argv[3])

def post(connection, remote):
    global kept
    kept = connection
    connection.write(b"w" * size, remote)
    connection.send(b"m" * size)

def work():
    connection = mrc.Endpoint(peer_timeout=1).connect(address)
    post(connection, connection.region("memory"))

async def work_on_a_loop():
    connection = await mrc.aio.Endpoint(peer_timeout=1).connect(address)
    post(connection, await connection.region("memory"))

def work_late():
    threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()

if __name__ == "__main__":
    if place == "asyncio":
        asyncio.run(work_on_a_loop())
    elif place == "late thread":
        work_late()
    elif place.startswith("late thread of "):
        multiprocessing.get_context(place.split()[-1]).Process(target=work_late).start()
    elif place in ("fork", "forkserver"):
        multiprocessing.get_context(place).Process(target=work).start()
    else:
        work()
        sys.exit()
"""


@pytest.fixture
def start(pair, tmp_path):
    """Runs PROGRAM from a file, which a fork server needs."""
    (path := tmp_path / "program.py").write_text(PROGRAM)
    source = f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')"
    return lambda place: script(source, f"127.0.0.1:{pair.server.port}", place, SIZE)


@pytest.mark.parametrize(
    "place",
    ["main", "asyncio", "late thread", "fork", "forkserver"]
    + [f"late thread of {method}" for method in ("fork", "forkserver", "spawn")],
)
def test_exit_finishes_writes_and_large_sends(pair, start, place):
    pair.server.register(target := bytearray(SIZE), name="memory")
    with start(place) as process:
        message = pair.server.accept(PATIENCE).recv().wait(PATIENCE)
        finish(process)
    assert (target.count(b"w"), message.count(b"m")) == (SIZE, SIZE)


@pytest.mark.parametrize("place", ["asyncio", "fork"])
def test_exit_reports_what_it_abandons(pair, start, place):
    pair.server.register(target := bytearray(SIZE), name="memory")
    with start(place) as process:
        _, errors = process.communicate(timeout=PATIENCE)
    assert errors.startswith(f"mrc: abandoned 1 unfinished transfer with 127.0.0.1:{pair.server.port}")
    assert errors.count("\n") == 1 and target.count(b"w") == SIZE


def test_exit_on_ctrl_c_aborts(pair):
    source = """
        import signal, sys, mrc
        signal.signal(signal.SIGINT, signal.default_int_handler)
        connection = mrc.Endpoint(peer_timeout=600).connect(sys.argv[1])
        stuck = connection.send(bytes(1 << 20))
        connection.send(b"posted", tag=1)
        stuck.wait()
    """
    with script(source, f"127.0.0.1:{pair.server.port}") as process:
        incoming = pair.server.accept(PATIENCE)
        incoming.recv(tag=1).wait(PATIENCE)
        os.kill(process.pid, signal.SIGINT)
        process.wait(PATIENCE)
    with pytest.raises(mrc.ConnectionClosed, match="the peer aborted"):
        incoming.notification(PATIENCE)


@pytest.mark.parametrize("style", ["blocking", "asyncio"])
@pytest.mark.parametrize("last", ["small", "large", "notification"])
def test_a_receiver_may_vanish_straight_after_its_last_result(pair, style, last):
    source = """
        import asyncio, os, sys, mrc, mrc.aio
        address, style, last = sys.argv[1:]

        def blocking():
            endpoint = mrc.Endpoint(paths=4)
            endpoint.register(bytearray(1), name="flag")
            connection = endpoint.connect(address)
            for _ in range(3):
                connection.send(b"ready")
                connection.notification() if last == "notification" else connection.recv().wait()
            os._exit(0)

        async def on_a_loop():
            endpoint = mrc.aio.Endpoint(paths=4)
            endpoint.register(bytearray(1), name="flag")
            connection = await endpoint.connect(address)
            for _ in range(3):
                connection.send(b"ready")
                await (connection.notification() if last == "notification" else connection.recv())
            os._exit(0)

        for _ in range(15):
            if os.fork() == 0:
                blocking() if style == "blocking" else asyncio.run(on_a_loop())
            assert os.wait()[1] == 0
    """
    message = bytes(200_000 if last == "large" else 10)
    with script(source, f"127.0.0.1:{pair.server.port}", style, last) as process:
        for _ in range(15):
            incoming = pair.server.accept(PATIENCE)
            flag = incoming.region("flag", PATIENCE)
            for _ in range(3):  # quick turns tempt an ACK to wait for the answer
                assert incoming.recv().wait(PATIENCE) == b"ready"
                sent = (
                    incoming.write(b"x", flag, notify=1) if last == "notification" else incoming.send(message)
                )
                sent.wait(PATIENCE)
        finish(process)
