"""A mapped file that another process truncates under mrc is an error at both ends, and no SIGBUS."""

import os

import pytest

import mrc
from tests.api.peers import PATIENCE, finish, script

SIZE = 4 << 20
# In a process of its own, since a failure would kill it.
OWNER = """
    import mmap, sys, mrc
    address, path, use = sys.argv[1:]
    with open(path, "r+b") as file:
        memory = mmap.mmap(file.fileno(), 0)
    endpoint = mrc.Endpoint()
    if use.startswith("region"):
        endpoint.register(memory, name="file", access="rw")
    connection = endpoint.connect(address, timeout=30)
    if use == "source":
        work = connection.send(memory)  # which waits for the peer's receive
    else:
        work = connection.recv(memory if use == "target" else None)
    print("ready")
    try:
        work.wait(30)
    except mrc.Error as error:
        print(type(error).__name__, error)
    connection.abort()
"""


@pytest.mark.parametrize("use", ["region that is written", "region that is read", "source", "target"])
@pytest.mark.parametrize("left", [0, SIZE // 2], ids=["emptied", "halved"])
def test_both_ends_are_told(pair, tmp_path, use, left):
    (path := tmp_path / "file").write_bytes(bytes(SIZE))
    with script(OWNER, f"127.0.0.1:{pair.server.port}", path, use) as owner:
        connection = pair.server.accept(PATIENCE)
        assert owner.stdout.readline() == "ready\n"
        remote = connection.region("file", PATIENCE) if use.startswith("region") else None
        os.truncate(path, left)
        start = {
            "region that is written": lambda: connection.write(bytes(SIZE), remote),
            "region that is read": lambda: connection.read(remote, bytearray(SIZE)),
            "source": connection.recv,
            "target": lambda: connection.send(bytes(SIZE)),
        }[use]
        with pytest.raises(mrc.ConnectionClosed, match=r"the peer lost the pages.*truncated"):
            start().wait(PATIENCE)
        complaint = finish(owner)
    assert complaint.startswith("Error ") and "a mapped file was truncated" in complaint
