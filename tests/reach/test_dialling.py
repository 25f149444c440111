"""Dialling a peer that has several addresses."""

from concurrent.futures import ThreadPoolExecutor

import mrc
from tests.lab.traffic import eventually
from tests.reach.setups import PORT


def test_a_handshake_that_begins_by_one_address_can_end_by_another(net):
    host = net.host("a")
    accepts = host.discard("meta nfproto ipv6 meta l4proto udp @th,64,8 0xf0 @th,80,8 4", hook="input")
    with host.enter(), mrc.Endpoint(PORT) as server, mrc.Endpoint() as client, ThreadPoolExecutor() as pool:
        dial = pool.submit(client.connect, f"[::1]:{PORT},127.0.0.1:{PORT}")
        eventually(lambda: accepts.packets)
        host.discard("meta nfproto ipv6", hook="input")
        connection = dial.result()
        connection.send(b"by the other")
        assert server.accept(10).recv().wait(10) == b"by the other"
        assert connection.peer == f"127.0.0.1:{PORT}"
