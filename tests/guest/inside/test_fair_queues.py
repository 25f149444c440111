"""A qdisc that gives each source port a turn."""

import socket
import threading

import pytest

import mrc

WRITE = bytes(1 << 17)


def sent_by_path(connection):
    return [path.sent for path in connection.stats().paths]


def paths_used_by_a_write(connection, remote):
    before = sent_by_path(connection)
    connection.write(WRITE * 2, remote).wait(20)
    return sum(now > then for now, then in zip(sent_by_path(connection), before, strict=True))


@pytest.mark.parametrize("qdisc", ["fq_codel", "fq"])
def test_spraying_stops_only_while_tcp_waits_in_the_same_queue(make_lab, qdisc):
    a, b = make_lab(2, 1, rate=None, mtu=1500, offloads=True).hosts
    setup = (
        "qdisc add dev p0 root handle 1: htb default 1\n"
        "class add dev p0 parent 1: classid 1:1 htb rate 10mbit quantum 1514\n"
        f"qdisc add dev p0 parent 1:1 {qdisc}\n"
    )
    a.run(["tc", "-batch", "-"], input=setup, check=True)
    with b.enter():
        server, listener = mrc.Endpoint(port=4971), socket.create_server(("", 9))
    with a.enter():
        client, stream = mrc.Endpoint(), socket.create_connection((b.ipv4, 9))
    with server, client, listener, stream, listener.accept()[0] as sink:
        server.register(bytearray(16 * len(WRITE)), name="r")
        connection = client.connect(b.ipv4)
        remote = connection.region("r")
        assert min(paths_used_by_a_write(connection, remote) for _ in range(3)) > 8

        received = 0

        def read():
            nonlocal received
            while data := sink.recv(1 << 16):
                received += len(data)

        reader = threading.Thread(target=read)
        writer = threading.Thread(target=stream.sendall, args=(bytes(5 << 20),))
        reader.start()
        writer.start()
        writes = [connection.write(WRITE, remote, offset=n % 16 * len(WRITE)) for n in range(20)]
        writes[7].wait(20)
        before = received
        writes[-1].wait(20)
        assert received - before > 0.4 * 12 * len(WRITE)
        writer.join()
        stream.shutdown(socket.SHUT_WR)
        reader.join()
