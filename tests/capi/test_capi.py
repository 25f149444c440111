"""The C library, from programs that see only what the package installs."""

import json
import re
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest

import mrc
from tests.api.peers import PATIENCE, noise
from tests.capi.programs import TOP, build, serving
from tests.needs import need_tools

LIBRARY = files("mrc") / "lib/libmrc-transport.so"
WEIGHTS = np.arange(1 << 22, dtype=np.float32)


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("MRC_INTERFACES", "127.0.0.1")
    monkeypatch.setenv("MRC_SECRET", "shared")


@pytest.fixture
def endpoint():
    with mrc.Endpoint(0, interfaces="127.0.0.1", secret="shared") as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    return {
        source.stem: build(source, folder, "-std=c99", "-pedantic") for source in TOP.glob("examples/c/*.c")
    }


def test_every_misuse_gets_a_clear_error_and_nothing_leaks(tmp_path):
    assert int(output_of(build(TOP / "tests/capi/misuse.c", tmp_path, "-fsanitize=address"))) > 500


def test_the_library_exports_its_header_and_nothing_else():
    need_tools("nm", "readelf")
    declared = "".join(each.read_text() for each in (files("mrc") / "include/mrc").iterdir())
    header = re.sub(r"/\*.*?\*/", "", declared, flags=re.DOTALL)
    exported = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBRARY).split()
    assert set(exported) == set(re.findall(r"\b(mrc_\w+)\(", header))
    dynamic = output_of("readelf", "--dynamic", LIBRARY)
    assert "[libmrc-transport.so.0]" in dynamic and "libcrypto" not in dynamic and "python" not in dynamic


def test_cpp_includes_and_links_it(tmp_path):
    source = tmp_path / "words.cpp"
    source.write_text(
        "#include <mrc/transport.h>\n#include <cstdio>\nint main() { std::puts(mrc_strerror(MRC_E_RANGE)); }"
    )
    assert "range" in output_of(build(source, tmp_path, "-pedantic", compiler="g++"))


def test_c_writes_to_python(examples, endpoint):
    weights = np.zeros_like(WEIGHTS)
    endpoint.register(weights, name="weights")
    output_of(examples["write"], "send", endpoint.address)
    assert endpoint.accept(PATIENCE).notification(PATIENCE) == (7, weights.nbytes)
    assert np.array_equal(weights, WEIGHTS)


def test_python_writes_to_c(examples, endpoint):
    with serving(examples["write"], "receive", "0") as (process, address):
        connection = endpoint.connect(address)
        connection.write(WEIGHTS, connection.region("weights"), notify=3).wait(PATIENCE)
        assert process.stdout.read() == f"step 3: {WEIGHTS.nbytes} bytes, ending in {(1 << 22) - 1}\n"
        assert process.wait(PATIENCE) == 0


def test_a_poll_loop_serves_many_clients_and_the_tools_see_it(examples, endpoint):
    with serving(examples["echo"], "0") as (process, address):
        connections = [endpoint.connect(address) for _ in range(8)]
        for size in 0, 5, 70_000, 3_000_000:
            messages = [noise(size, seed).tobytes() for seed in range(len(connections))]
            answers = [connection.recv() for connection in connections]
            for connection, message in zip(connections, messages, strict=True):
                connection.send(message)
            assert [answer.wait(PATIENCE) for answer in answers] == messages
        tool, pid = [sys.executable, "-m", "mrc.cli"], str(process.pid)
        output_of(*tool, "ctl", "deny", "3", "--pid", pid)
        seen = json.loads(output_of(*tool, "top", "--json", "--once", pid).splitlines()[-1])
        assert (seen["denied"], len(seen["connections"])) == ([3], 8)


def test_a_missing_libcrypto_is_named_with_its_package(examples, tmp_path, monkeypatch):
    for name in "libcrypto.so.3", "libcrypto.so.1.1", "libcrypto.so":
        (tmp_path / name).write_text("not a library")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    result = subprocess.run([examples["echo"], "0"], capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1 and "libssl3" in result.stderr and "openssl-libs" in result.stderr
