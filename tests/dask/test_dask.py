import asyncio
import os
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize

from tests.manual import blocks

MIB = 1 << 20


def test_a_comm_carries_frames_of_every_size_and_notices_its_end():
    arrays = [np.arange(size) for size in (0, 1, 8192, 8193, 3 * MIB)]

    async def echo(comm):
        await comm.write([to_serialize(each) for each in await comm.read()])
        await comm.write("goodbye")
        await comm.close()

    async def main():
        async with listen("mrc://127.0.0.1", echo) as listener:
            comm = await connect(listener.contact_address)
            assert await comm.write([to_serialize(each) for each in arrays]) > 24 * MIB
            back = await comm.read()
            assert (
                all(np.array_equal(a, b) for a, b in zip(arrays, back, strict=True))
                and back[-1].flags.writeable
            )
            assert await comm.read() == "goodbye"
            while not comm.closed():  # a pool looks at this without reading
                await asyncio.sleep(0.01)
            for call in comm.read(), comm.write("late"):
                with pytest.raises(CommClosedError):
                    await call

            waiting = await connect(listener.contact_address)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(waiting.read(), 0.01)
            assert waiting.closed()
        with pytest.raises(RuntimeError, match="requires TLS"):
            listen("mrc://127.0.0.1", echo, require_encryption=True)

    asyncio.run(main())


def test_a_local_cluster():
    async def main():
        options = {"processes": False, "dashboard_address": None, "asynchronous": True, "host": "127.0.0.1"}
        async with (
            LocalCluster(n_workers=2, protocol="mrc", **options) as cluster,
            Client(cluster, asynchronous=True) as client,
        ):
            first, second = workers = list(cluster.scheduler.workers)
            assert all(each.startswith("mrc://") for each in workers)
            made = client.submit(np.ones, MIB, workers=[first])
            assert await client.submit(np.sum, made, workers=[second]) == MIB

    asyncio.run(main())


def test_the_manuals_cluster_shuffles_through_a_plane_cut(make_lab, tmp_path):
    lab = make_lab(3, rate="50M")
    node1, *others = lab.hosts
    scheduler, worker = (
        [sys.executable, "-m", *shlex.split(line.replace("node1", node1.ipv4), comments=True)]
        for line in blocks("streams.md", "sh")[0].splitlines()
    )
    program = blocks("streams.md", "python")[2].replace("node1", node1.ipv4)
    with open(tmp_path / "log", "w") as log:
        options = {
            "stderr": log,
            "cwd": tmp_path,
            "env": {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(tmp_path)},
        }
        for host, command in (node1, scheduler), *((each, worker) for each in others):
            host.popen(command, **options)
        client = node1.popen([sys.executable, "-c", program], stdout=subprocess.PIPE, **options)

    def carried():
        return sum(nic.counters().rx_bytes for host in others for nic in host.nics)

    deadline = time.monotonic() + 60
    while carried() < 2 * MIB and client.poll() is None:
        assert time.monotonic() < deadline, (tmp_path / "log").read_text()
        time.sleep(0.005)
    with lab.planes[0].black_hole() as hole:  # the plane of every address that Dask knows
        before = carried()
        assert client.communicate(timeout=60)[0] == b"8000000.0\n", (tmp_path / "log").read_text()
    assert hole.packets > 0 and carried() - before > 8 * MIB
    assert "Traceback" not in (tmp_path / "log").read_text()
