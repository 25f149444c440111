import ctypes
import errno
import math

import numpy as np
import pytest

import mrc
from mrc._transport.environment import default_port, endpoint_options
from tests.api.peers import PATIENCE


class OnGpu:
    __cuda_array_interface__ = None


@pytest.mark.parametrize(
    ("buffer", "kind", "cause"),
    [
        ("text", TypeError, "not str"),
        ([1, 2], TypeError, "not list|not int"),
        (np.array([None]), TypeError, "Python objects"),
        (np.zeros(2, [("a", "i4"), ("b", "O")]), TypeError, "Python objects"),
        (np.array([None]).data, TypeError, "Python objects"),
        ((ctypes.c_char_p * 2)(), TypeError, "pointers"),
        (np.zeros(8)[::2], ValueError, "not contiguous"),
        (np.zeros((2, 3)).T, ValueError, "not contiguous"),
        (memoryview(bytearray(8))[::2], ValueError, "not contiguous"),
        (OnGpu(), ValueError, "GPU"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_unusable_buffer_fails_at_every_call(pair, buffer, kind, cause):
    remote, connection = pair.share(bytearray(100)), pair.outgoing
    for call in (
        lambda: pair.client.register(buffer, access="r"),
        lambda: connection.write(buffer, remote),
        lambda: connection.read(remote, buffer),
        lambda: connection.write_blocks(buffer, remote, [], [], 1),
        lambda: connection.send(buffer),
        lambda: connection.recv(buffer),
    ):
        with pytest.raises(kind, match=cause):
            call()
    assert connection.stats().pending == 0


@pytest.mark.parametrize("buffer", [b"abc", np.frombuffer(b"abc", np.uint8), memoryview(b"abc")], ids=type)
def test_a_read_only_buffer_is_no_target(pair, buffer):
    remote, connection = pair.share(bytearray(3)), pair.outgoing
    for call in (
        lambda: pair.client.register(buffer),
        lambda: connection.read(remote, buffer),
        lambda: connection.recv(buffer),
    ):
        with pytest.raises(ValueError, match="read-only"):
            call()
    assert pair.client.register(buffer, access="r").nbytes == 3


def test_bad_arguments_fail_at_the_call_and_leave_the_connection_whole(pair):
    target = bytearray(100)
    remote, read_only, connection = pair.share(target), pair.share(b"abc", "r"), pair.outgoing
    calls = [
        (lambda: connection.write(bytes(101), remote), ValueError, "out of range"),
        (lambda: connection.write(b"x", remote, offset=100), ValueError, "out of range"),
        (lambda: connection.write(b"x", remote, offset=-1), ValueError, "out of range"),
        (lambda: connection.write(b"x", remote, offset=2**64), ValueError, "out of range"),
        (lambda: connection.read(remote, bytearray(2), offset=99), ValueError, "out of range"),
        (lambda: connection.write(b"x", remote, notify=2**32), ValueError, "notify"),
        (lambda: connection.write(b"x", remote, notify=-1), ValueError, "notify"),
        (lambda: connection.write(b"x", "weights"), TypeError, "RemoteRegion"),
        (lambda: connection.write(b"x", read_only), mrc.RemoteAccessError, "not registered for writing"),
        (
            lambda: connection.write_blocks(bytes(20), remote, [2], [0], 10),
            ValueError,
            "source_ids has block 2",
        ),
        (
            lambda: connection.write_blocks(bytes(20), remote, [0], [-1], 10),
            ValueError,
            "target_ids has block -1",
        ),
        (
            lambda: connection.read_blocks(remote, target, [10], [0], 10),
            ValueError,
            "source_ids has block 10",
        ),
        (
            lambda: connection.write_blocks(bytes(20), remote, [0, 1], [0], 10),
            ValueError,
            "2 source_ids but 1",
        ),
        (lambda: connection.write_blocks(bytes(20), remote, [0.5], [0], 10), TypeError, "integers"),
        (lambda: connection.write_blocks(bytes(20), remote, [0], [0], 0), ValueError, "block_size"),
        (lambda: connection.send(b"x", tag=-1), ValueError, "tag"),
        (lambda: connection.recv(tag="a"), TypeError, "tag"),
        (lambda: connection.region("x" * 256), ValueError, "255"),
        (lambda: connection.notification(math.nan), ValueError, "NaN"),
        (lambda: connection.notification("1"), TypeError, "timeout"),
        (lambda: pair.client.register(target, access="x"), ValueError, "access"),
        (lambda: pair.client.accept(0), mrc.Error, "no port"),
    ]
    for call, kind, cause in calls:
        with pytest.raises(kind, match=cause):
            call()
    connection.write(b"fine", remote, offset=96).wait(PATIENCE)
    assert target == bytes(96) + b"fine"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"port": 65536}, "port"),
        ({"paths": 0}, "paths"),
        ({"burst": 0}, "burst"),
        ({"threads": 17}, "threads"),
        ({"cpus": [4096]}, "CPU"),
        ({"peer_timeout": 0}, "peer_timeout"),
        ({"secret": ""}, "empty"),
        ({"interfaces": []}, "interfaces"),
        ({"interfaces": "nosuch0"}, "no interface 'nosuch0'; this host has lo"),
        ({"interfaces": "lo,198.51.100.77"}, "198.51.100.77"),
    ],
    ids=str,
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        mrc.Endpoint(**options)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_port_in_use_is_named(threads):
    with mrc.Endpoint(0, threads=threads) as first, pytest.raises(OSError, match=str(first.port)) as error:
        mrc.Endpoint(first.port, threads=threads)
    assert error.value.errno == errno.EADDRINUSE


@pytest.mark.parametrize(
    "address", ["", ":1", "127.0.0.1:", "127.0.0.1:x", "127.0.0.1:0", "[::1", "[::1]9", ("::1", 70000)]
)
def test_a_malformed_address_is_named(pair, address):
    with pytest.raises(ValueError, match=r"address|port"):
        pair.client.connect(address)


def test_arguments_win_over_variables(monkeypatch):
    for name, value in {"INTERFACES": "=lo", "SECRET": "s", "PEER_TIMEOUT": "3", "PORT": "99"}.items():
        monkeypatch.setenv(f"MRC_{name}", value)
    assert endpoint_options(secret="mine", peer_timeout=None) == {
        "interfaces": ["=lo"],
        "secret": "mine",
        "peer_timeout": 3,
    }
    assert default_port() == 99


@pytest.mark.parametrize("name", ["MRC_INTERFACES", "MRC_PEER_TIMEOUT", "MRC_LOG_LEVEL", "MRC_PORT"])
def test_a_bad_variable_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "nonsense")
    with pytest.raises(ValueError, match=f"{name} is 'nonsense'"):
        endpoint_options(port=default_port())
