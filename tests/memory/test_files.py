import ctypes
import errno
import mmap
import os
import subprocess
import sys

import numpy as np
import pytest

import mrc
from tests.api.peers import join
from tests.needs import need_root, need_tools

SIZE = 4 << 20


def mapped(path, size=SIZE, **options):
    with open(path, "w+b") as file:
        file.truncate(size)
        return mmap.mmap(file.fileno(), 0, **options)


def by_address(owner):
    """A view whose owner mrc cannot find."""
    return (ctypes.c_char * len(owner)).from_address(np.frombuffer(owner, np.uint8).ctypes.data)


def test_a_memmap_cannot_be_closed(filling, tmp_path):
    array = np.memmap(tmp_path / "file", np.uint8, "w+", shape=SIZE)
    with filling(array, SIZE), pytest.raises(BufferError):
        array.base.close()
    assert (tmp_path / "file").read_bytes() == b"\1" * SIZE


@pytest.mark.parametrize("view", [lambda owner: owner, by_address])
def test_a_read_only_mapping_is_only_a_source(pair, tmp_path, view):
    owner = mapped(tmp_path / "file", prot=mmap.PROT_READ)
    with pytest.raises(ValueError, match="read-only"):
        pair.server.register(view(owner))
    with pytest.raises(ValueError, match="read-only"):
        pair.incoming.recv(into=view(owner))
    with pair.server.register(view(owner), access="r") as region:
        assert region.nbytes == SIZE


def test_a_truncated_file_is_refused_also_after_earlier_use(pair, tmp_path):
    owner = mapped(tmp_path / "file")
    pair.server.register(owner).close()
    os.truncate(tmp_path / "file", SIZE // 2)
    for use in (pair.server.register, pair.outgoing.send, lambda into: pair.incoming.recv(into=into)):
        with pytest.raises(ValueError, match="past the end"):
            use(owner)


def test_a_full_tmpfs_is_an_error(tmp_path):
    need_root()
    need_tools("unshare", "mount")
    code = f"from {__name__} import use_a_small_tmpfs; use_a_small_tmpfs({str(tmp_path)!r})"
    assert subprocess.run(["unshare", "--mount", sys.executable, "-c", code], timeout=60).returncode == 0


def use_a_small_tmpfs(folder):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=True)
    with mrc.Endpoint(0) as server, mrc.Endpoint() as client:
        outgoing, incoming = join(client, server, "127.0.0.1")
        fitting, large = mapped(f"{folder}/fitting", SIZE // 8), mapped(f"{folder}/large")
        server.register(fitting, name="fitting")
        free = os.statvfs(folder).f_bfree
        for use in (
            server.register,
            lambda buffer: server.register(buffer, access="r"),
            outgoing.send,
            lambda into: incoming.recv(into=into),
        ):
            with pytest.raises(OSError, match="no room") as caught:
                use(large)
            assert caught.value.errno == errno.ENOSPC
            if use == server.register:
                assert os.statvfs(folder).f_bfree == free
        assert os.statvfs(folder).f_bfree == 0
        outgoing.write(b"\1" * len(fitting), outgoing.region("fitting")).wait(10)
        assert all(fitting[:])
