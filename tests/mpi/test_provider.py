"""The provider under the system's libfabric, with no MPI."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.front_ends import over_mrc
from tests.nccl.programs import compile_with
from tests.needs import need_tools


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need_tools("fi_info")
    folder = tmp_path_factory.mktemp("fabric")
    compile_with("fabric", folder / "libmrc-fi.so", "-shared", "-fPIC", "-fvisibility=hidden", "-lfabric")
    return compile_with(None, folder / "calls", "-rdynamic", Path(__file__).with_name("calls.c"), "-lfabric")


@pytest.mark.parametrize(
    "scenario",
    [
        "order",
        "rma",
        "busy_receiver",
        "rejection",
        "second_listener",
        "chosen_port",
        "last_words",
        "closing_in_flight",
        "truncation",
        "cancelling",
        "waking",
    ],
)
@pytest.mark.parametrize("shared_memory", ["0", "1"])
def test_scenario(program, scenario, shared_memory):
    environment = {
        **os.environ,
        "FI_PROVIDER": "mrc",
        "FI_PROVIDER_PATH": str(program.parent),
        "MRC_INTERFACES": "lo",
        "MRC_SHARED_MEMORY": shared_memory,
    }
    done = subprocess.run(
        [program, scenario], cwd=program.parent, env=environment, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("flags", ["-e msg", "-e rdm -m tagged"])
@pytest.mark.parametrize("size", [64, 1 << 20])
def test_fi_pingpong_checks_its_data(make_lab, flags, size):
    need_tools("fi_pingpong")
    lab = make_lab()
    client, server = lab.hosts
    command = over_mrc("mpi", ["fi_pingpong", "-p", "mrc", *flags.split(), "-c", "-I", 5, "-S", size])
    for host in lab.hosts:  # Its own messages are a few hundred bytes of TCP.
        host.discard("meta l4proto tcp meta length > 300", hook="output")
    with server.popen(command, stdout=subprocess.DEVNULL) as serving:
        while serving.poll() is None and ":B9E8 " not in Path(f"/proc/{serving.pid}/net/tcp").read_text():
            time.sleep(0.02)
        done = client.run([*command, server.ipv4])
        assert (done.returncode, serving.wait(30)) == (0, 0), done.stderr
    assert re.search(r"\s5\s+=5\s", done.stdout)
    assert sum(nic.counters().rx_bytes for nic in client.nics) > 5 * size


def test_env_says_what_to_install_and_fails_the_eval():
    without = (
        "from mrc._tools import env; from mrc.cli import main; env._PROVIDER /= 'no'; main(['env', 'mpi'])"
    )
    done = subprocess.run(
        ["sh", "-c", 'eval "$("$0" -c "$1")"', sys.executable, without], capture_output=True, text=True
    )
    assert done.returncode == 1 and "libfabric-dev" in done.stderr
