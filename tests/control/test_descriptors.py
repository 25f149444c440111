"""A process that is out of descriptors neither spins on its control socket nor stops serving."""

import json
import socket
import time
from pathlib import Path

import pytest

from tests.api.peers import PATIENCE, script

HOARDER = """
    import contextlib, os, resource, mrc
    endpoint = mrc.Endpoint(0, interfaces="127.0.0.1", paths=1)
    endpoint.register(b"served", name="text", access="r")
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    hoard = []
    with contextlib.suppress(OSError):
        while True:
            hoard.append(os.dup(0))
    print(endpoint.address)
    input()
    for descriptor in hoard:
        os.close(descriptor)
    input()
"""


def control_socket_of(pid):
    names = (line.split()[-1] for line in Path("/proc/net/unix").read_text().splitlines())
    return next(f"\0{name[1:]}" for name in names if name.startswith(f"@mrc/{pid}/"))


def is_asleep(pid):
    stats = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat"))
    return all(stat.rpartition(")")[2].split()[0] == "S" for stat in stats)


def test_a_client_that_cannot_be_accepted_yet_makes_nothing_spin(pair):
    with script(HOARDER) as process, socket.socket(socket.AF_UNIX) as client:
        address = process.stdout.readline().strip()
        client.connect(control_socket_of(process.pid))
        client.sendall(b'{"command": "events"}\n')
        client.settimeout(0.1)
        with pytest.raises(TimeoutError):
            client.recv(1)
        connection, into = pair.client.connect(address, PATIENCE), bytearray(6)
        connection.read(connection.region("text"), into).wait(PATIENCE)
        assert into == b"served"
        asleep = 0
        for _ in range(50):
            time.sleep(0.01)
            asleep += is_asleep(process.pid)
        assert asleep > 25
        print(file=process.stdin, flush=True)
        client.settimeout(PATIENCE)
        assert "events" in json.loads(client.recv(65536))
