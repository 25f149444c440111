import contextlib
import gc
import os
import signal
import socket
import threading
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, eventually, finish, join, noise, script


@pytest.fixture
def free_port():
    with mrc.Endpoint(0, paths=1) as endpoint:
        return endpoint.port


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "localhost:{}", "[::1]:{}", "127.0.0.1:{0},[::1]:{0}"])
def test_address_forms(pair, form):
    outgoing = pair.client.connect(form.format(pair.server.port), timeout=timedelta(seconds=PATIENCE))
    assert outgoing.peer.endswith(f":{pair.server.port}")
    assert [plane.interface for plane in outgoing.stats().planes] == ["lo"]


def test_an_endpoint_on_loopback_gives_an_address_that_works(open_pair):
    pair = open_pair(interfaces="127.0.0.1,127.0.0.2")
    places, instance = pair.server.address.split("#")
    assert places == f"127.0.0.1:{pair.server.port},127.0.0.2:{pair.server.port}" and len(instance) == 16
    assert len(pair.client.connect(pair.server.address).stats().planes) == 2


def test_the_client_may_start_first(free_port):
    servers = []
    timer = threading.Timer(0.2, lambda: servers.append(mrc.Endpoint(free_port)))
    with mrc.Endpoint() as client:
        timer.start()
        client.connect(("127.0.0.1", free_port), timeout=PATIENCE).send(b"hello")
        timer.join()
        with servers[0] as server:
            assert server.accept(PATIENCE).recv().wait(PATIENCE) == b"hello"


def test_a_failed_connect_names_the_address_and_the_cause(pair, free_port):
    with socket.socket(type=socket.SOCK_DGRAM) as mute:
        mute.bind(("127.0.0.1", 0))
        ports = {
            "nothing listens": free_port,
            "no answer": mute.getsockname()[1],
            "not accept": pair.client.port,
        }
        for cause, port in ports.items():
            with pytest.raises(mrc.ConnectError, match=f"127.0.0.1:{port}.*{cause}"):
                pair.server.connect(("127.0.0.1", port), timeout=0.5)


def test_connections_wait_in_the_backlog_in_order(pair):
    for number in range(20):
        with pair.client.connect(("127.0.0.1", pair.server.port)) as connection:
            connection.send(bytes([number]))
    assert [pair.server.accept(0).recv().wait(0)[0] for _ in range(20)] == list(range(20))
    with pytest.raises(TimeoutError):
        pair.server.accept(0.01)


@pytest.mark.parametrize("closed", ["outgoing", "client"])
def test_close_finishes_pending_work(pair, closed):
    target, source = np.zeros(32 << 20, np.uint8), noise(32 << 20)
    remote = pair.share(target)
    write = pair.outgoing.write(source, remote)
    getattr(pair, closed).close()
    assert write.wait(0) is None and np.array_equal(target, source)
    with pytest.raises(mrc.ConnectionClosed, match="this end closed"):
        pair.outgoing.write(b"", remote).wait(0)


def test_close_gives_up_on_work_that_cannot_finish(open_pair):
    pair = open_pair(peer_timeout=1)
    unwanted = pair.outgoing.send(bytes(1 << 20))
    with pytest.raises(mrc.ConnectionClosed, match="abandoned 1 unfinished transfer"):
        pair.outgoing.close()
    with pytest.raises(mrc.ConnectionClosed):
        unwanted.wait(0)


def test_abort_fails_pending_work_at_once_and_unpins_it(pair):
    source = bytearray(1 << 20)
    send, receive = pair.outgoing.send(source), pair.outgoing.recv()
    pair.outgoing.abort()
    source.append(0)
    for transfer in (send, receive):
        with pytest.raises(mrc.ConnectionClosed, match=f"{pair.outgoing.peer}.*this end aborted"):
            transfer.wait(0)


def test_closing_an_endpoint_wakes_every_waiter(pair):
    errors = []

    def wait(call):
        with pytest.raises(mrc.ConnectionClosed) as error:
            call()
        errors.append(error)

    calls = [pair.server.accept, pair.incoming.notification, pair.incoming.recv().wait]
    threads = [threading.Thread(target=wait, args=(call,)) for call in calls]
    for thread in threads:
        thread.start()
    eventually(lambda: pair.incoming.stats().pending == 2)
    pair.server.close()
    for thread in threads:
        thread.join(PATIENCE)
    assert len(errors) == 3
    for call in (lambda: pair.server.register(bytearray(1)), lambda: pair.server.connect("127.0.0.1:1")):
        with pytest.raises(mrc.ConnectionClosed, match="closed"):
            call()


def test_descriptors_are_few_shared_and_given_back():
    gc.collect()
    before = descriptors()
    with mrc.Endpoint(0) as endpoint:
        opened = descriptors() - before
        connections = [join(endpoint, endpoint) for _ in range(50)]
        assert descriptors() - before == opened < 300 and len(connections) == 50
    assert descriptors() == before


def test_a_forgotten_endpoint_closes_itself_even_in_a_cycle(pair):
    class Owner:
        def __del__(self):
            self.receive.cancel()
            self.region.close()
            self.connection.stats()

    owner, endpoint = Owner(), mrc.Endpoint()
    owner.cycle, owner.region = owner, endpoint.register(bytearray(1))
    owner.connection, incoming = join(endpoint, pair.server)
    owner.receive = owner.connection.recv()
    del owner, endpoint
    gc.collect()
    with pytest.raises(mrc.ConnectionClosed, match="the peer closed"):
        incoming.notification(PATIENCE)


SERVER = """
    import ctypes, sys, mrc
    endpoint = mrc.Endpoint(0, peer_timeout=1)
    endpoint.register(bytearray(8 << 20), name="memory", access="rw")
    print(endpoint.port)
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)  # blocks, holding the GIL
"""


def test_a_peer_that_holds_its_gil_still_serves_and_is_not_dead():
    with script(SERVER) as server, mrc.Endpoint(peer_timeout=1) as endpoint:
        connection = endpoint.connect(("127.0.0.1", int(server.stdout.readline())))
        time.sleep(1.5)
        remote, source, back = connection.region("memory"), noise(8 << 20), bytearray(8 << 20)
        connection.write(source, remote).wait(PATIENCE)
        connection.read(remote, back).wait(PATIENCE)
        assert back == source.tobytes()
        assert Path(f"/proc/{server.pid}/syscall").read_text().split()[1] == "0x0", "it is still in read(0)"


@pytest.mark.parametrize(
    ("how", "timeout", "cause"), [(signal.SIGKILL, 600, "port is closed"), (signal.SIGSTOP, 1, "silent")]
)
def test_a_lost_peer_fails_its_work_and_no_other(open_pair, how, timeout, cause):
    pair = open_pair(peer_timeout=timeout)
    with script(SERVER) as server:
        connection = pair.client.connect(("127.0.0.1", int(server.stdout.readline())))
        remote, receive = connection.region("memory"), connection.recv()
        server.send_signal(how)
        os.waitid(os.P_PID, server.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        for transfer in (connection.write(bytes(1 << 20), remote), receive):
            with pytest.raises(mrc.PeerLost, match=f"{connection.peer}.*{cause}"):
                transfer.wait(PATIENCE)
    pair.outgoing.send(b"still here")
    assert pair.incoming.recv().wait(PATIENCE) == b"still here"


def test_ctrl_c_ends_every_wait_and_other_signals_end_none():
    source = """
        import os, signal, socket, threading, mrc
        endpoint = mrc.Endpoint(0)
        connection = endpoint.connect(("127.0.0.1", endpoint.port))
        other_end = endpoint.accept()
        mute = socket.socket(type=socket.SOCK_DGRAM)
        mute.bind(("127.0.0.1", 0))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        for wait in (
            endpoint.accept,
            connection.notification,
            lambda: connection.recv().wait(),
            lambda: connection.region("absent", None),
            lambda: endpoint.connect(mute.getsockname(), None),
            lambda: connection.send(bytes(1 << 20)).wait(),
            connection.close,
        ):
            try:
                threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGUSR1]).start()
                threading.Timer(0.06, os.kill, [os.getpid(), signal.SIGINT]).start()
                wait()
            except KeyboardInterrupt:
                print("interrupted")
    """
    with script(source) as process:
        assert finish(process).split() == ["interrupted"] * 7


def test_exit_finishes_writes_and_never_hangs(pair):
    source = """
        import sys, threading, mrc
        endpoint = mrc.Endpoint(0)
        connection = endpoint.connect(("127.0.0.1", int(sys.argv[1])))
        def wait(call):
            try:
                call()
            except mrc.ConnectionClosed:
                pass
        for call in (endpoint.accept, connection.notification):
            threading.Thread(target=wait, args=[call], daemon=True).start()
        receive = connection.recv()
        connection.write(b"x" * (1 << 20), connection.region("memory"))
    """
    target = bytearray(1 << 20)
    pair.server.register(target, name="memory")
    with script(source, pair.server.port) as process:
        finish(process)
    assert target == b"x" * (1 << 20)
    with pytest.raises(mrc.ConnectionClosed):
        pair.server.accept(PATIENCE).notification(PATIENCE)


def test_a_forked_child_leaves_the_parent_alone_and_may_open_its_own():
    source = """
        import os, sys, warnings, mrc
        warnings.simplefilter("ignore", DeprecationWarning)
        with mrc.Endpoint(0) as endpoint:
            outgoing = endpoint.connect(("127.0.0.1", endpoint.port))
            incoming, region = endpoint.accept(), endpoint.register(bytearray(1))
            receive = incoming.recv()
            if os.fork() == 0:
                print(len(os.listdir("/proc/self/fd")) < 10)
                for call in (lambda: outgoing.send(b"child"), receive.wait, endpoint.accept, outgoing.stats):
                    try:
                        call()
                    except mrc.Error as error:
                        print("parent process" in str(error))
                with mrc.Endpoint() as own:
                    own.connect(("127.0.0.1", endpoint.port)).send(b"new")
                region.close(), outgoing.close()
                sys.exit()
            print(os.wait()[1] == 0, endpoint.accept(10).recv().wait(10) == b"new")
            outgoing.send(b"parent")
            print(receive.wait(10) == b"parent")
    """
    with script(source) as process:
        assert finish(process).split() == ["True"] * 8


def test_importing_loads_nothing_heavy():
    source = "import sys, mrc; print(*{'torch', 'scapy', 'pyroute2', 'uvloop', 'numpy'} & set(sys.modules))"
    with script(source) as process:
        assert finish(process) == "\n"


def test_an_idle_engine_sleeps(pair):
    def states():
        stats = []
        for path in Path("/proc/self/task").glob("*/stat"):
            with contextlib.suppress(OSError):  # another test's thread may be ending
                stats.append(path.read_text())
        return [stat.rpartition(")")[2].split()[0] for stat in stats if "(mrc-engine)" in stat]

    pair.outgoing.send(b"x").wait(PATIENCE)
    samples = []
    for _ in range(50):
        time.sleep(0.01)
        samples += states()
    assert len(samples) >= 100 and samples.count("S") > len(samples) / 2
