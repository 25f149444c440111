"""What Python reads from the library's structs is read before they are freed."""

import os
import subprocess
import sys

PROGRAM = """
import mrc
from mrc._transport import near_address

with mrc.Endpoint(0, interfaces="127.0.0.1") as server, mrc.Endpoint(interfaces="127.0.0.1") as client:
    connection = client.connect(("127.0.0.1", server.port))
    assert connection.peer == f"127.0.0.1:{server.port}", connection.peer
    assert near_address(connection) == "127.0.0.1", near_address(connection)
    assert connection.stats().planes[0].remote == "127.0.0.1"
"""


def test_addresses_are_right_though_the_allocator_scribbles_on_what_is_freed():
    scribbling = {"GLIBC_TUNABLES": "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"}
    subprocess.run([sys.executable, "-c", PROGRAM], env={**os.environ, **scribbling}, check=True)
