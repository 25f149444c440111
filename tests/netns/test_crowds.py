"""What many connections send beside their data must not crowd that out."""

import mrc
from mrc.lab import Queue
from tests.netns.pair import PATIENCE, PORT


def test_congestion_is_not_taken_for_a_smaller_mtu_by_every_connection(make_lab):
    lab = make_lab(planes=1, rate="50M", queue=Queue(limit=64_000))
    a, b = lab.hosts
    data = bytes(range(256)) * 256
    with b.enter():
        server = mrc.Endpoint(port=PORT)
    with server, a.enter(), mrc.Endpoint() as one, mrc.Endpoint() as other:
        server.register(memory := bytearray(len(data)), name="memory")
        connections = [client.connect((b.ipv4, PORT), PATIENCE) for client in (one, other) * 64]
        regions = [connection.region("memory", PATIENCE) for connection in connections]
        before = a.nics[0].counters().tx_bytes
        for write in [each.write(data, region) for each, region in zip(connections, regions, strict=True)]:
            write.wait(PATIENCE)
        sent = a.nics[0].counters().tx_bytes - before
        packets = sum(connection.stats().packets_sent for connection in connections)
    assert memory == data and lab.planes[0].queue_counters().dropped > 1000
    assert sent < 1.5 * 4096 * packets
