"""Plain UDP traffic between lab hosts."""

import contextlib
import select
import socket
import time

import pytest

from mrc.lab._packets import enlarge_buffers

both_families = pytest.mark.parametrize("family", ["ipv4", "ipv6"])


def udp_socket(host, family="ipv4", port=0):
    with host.enter():
        made = socket.socket(socket.AF_INET if family == "ipv4" else socket.AF_INET6, socket.SOCK_DGRAM)
    enlarge_buffers(made)
    made.bind(("", port))
    return made


def numbered(count, size=100):
    return [number.to_bytes(4).ljust(size, b"x") for number in range(count)]


def drain(receiver, quiet=0.0):
    received = []
    receiver.settimeout(quiet)
    with contextlib.suppress(BlockingIOError, TimeoutError):
        while True:
            received.append(receiver.recv(65536))
    return received


def exchange(source, target, payloads, *, plane=0, family="ipv4", expect=None):
    """What arrives of `payloads`. `expect` gives the number to wait for, once all are sent."""
    received = []
    with udp_socket(source, family) as sender, udp_socket(target, family) as receiver:
        address = getattr(target.nics[plane], family), receiver.getsockname()[1]
        for payload in payloads:
            sender.sendto(payload, address)
            received += drain(receiver)
        deadline = time.monotonic() + 3
        while len(received) < (expect() if expect else len(payloads)) and time.monotonic() < deadline:
            received += drain(receiver, 0.005)
        return received + drain(receiver, 0.01)


def works(source, target, **options):
    return exchange(source, target, numbered(5), **options) == numbered(5)


def is_silent(source, target, **options):
    return exchange(source, target, numbered(5), expect=lambda: 0, **options) == []


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_ended(pidfd, patience=10):
    return bool(select.select([pidfd], [], [], patience)[0])
