"""A peer in a process of its own, for tests that stop or kill it."""

import json
import subprocess
import sys

import mrc
from tests.netns.pair import MIB, PORT

SIZE = 8 * MIB


def start_peer(host, **options):
    """It has a zeroed region, "target", and ends with its lab."""
    process = host.popen([sys.executable, "-m", __name__, json.dumps(options)], stdout=subprocess.PIPE)
    with process.stdout:
        assert process.stdout.readline() == b"ready\n"
    return process


if __name__ == "__main__":
    with mrc.Endpoint(port=PORT, **json.loads(sys.argv[1])) as endpoint:
        endpoint.register(bytearray(SIZE), name="target", access="rw")
        print("ready", flush=True)
        connections = []
        while True:
            connections.append(endpoint.accept())
