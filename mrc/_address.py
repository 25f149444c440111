"""Peers' addresses as people write them."""

import ipaddress
import operator
import re
import socket
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import NamedTuple, TypeAlias

from mrc._errors import ConnectError
from mrc._native import IPAddress

DEFAULT_PORT = 4971

Address: TypeAlias = str | tuple[str, int]


class Target(NamedTuple):
    host: IPAddress
    port: int


def format_address(host: object, port: int) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def _split(text: str) -> tuple[str, int]:
    host, port = text, str(DEFAULT_PORT)
    if text.startswith("["):
        host, bracket, rest = text[1:].partition("]")
        port = rest[1:] if bracket and rest.startswith(":") else "" if rest or not bracket else port
    elif text.count(":") == 1:
        host, port = text.split(":")
    if not (port.isascii() and port.isdigit()):
        raise ValueError(f'{text!r} is not an address such as "host:4971" or "[fd00::2]:4971"')
    return host, int(port)


def instance_of(address: Address) -> int:
    """The endpoint instance that `address` names after its "#", or 0 if any will do."""
    if not isinstance(address, str) or "#" not in address:
        return 0
    instance = address.partition("#")[2].strip()
    if not re.fullmatch("[0-9a-fA-F]{16}", instance):
        raise ValueError(f'the address {address!r} is damaged: 16 hexadecimal digits should follow its "#"')
    return int(instance, 16)


def parse(address: Address) -> list[tuple[str, int]]:
    """The hosts and ports that `address` names."""
    if isinstance(address, str):
        pairs = [_split(part.strip()) for part in address.partition("#")[0].split(",")]
    elif isinstance(address, tuple | list) and len(address) == 2:
        pairs = [(str(address[0]).strip("[]"), operator.index(address[1]))]
    else:
        raise TypeError(f'an address is "host:port" or a (host, port) pair, not {address!r}')
    for host, port in pairs:
        if not host:
            raise ValueError(f"the address {address!r} names no host")
        if not 0 < port < 65536:
            raise ValueError(f"the port of {address!r} is {port}; allowed: 1 to 65535")
    return pairs


def _look_up(host: str) -> list[IPAddress]:
    try:
        entries = socket.getaddrinfo(host, None, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError) as error:
        raise ConnectError(f"cannot resolve {host!r}: {error}") from None
    return sorted({ipaddress.ip_address(entry[4][0]) for entry in entries}, key=lambda ip: (ip.version, ip))


def _targets(pairs: list[tuple[str, int]]) -> list[Target]:
    found = [Target(_unmapped(ip), port) for host, port in pairs for ip in _numeric(host) or _look_up(host)]
    usable = [target for target in found if _is_usable(target.host)]
    if not usable:
        raise ConnectError(
            f"cannot connect to {found[0].host}: it is an unspecified, multicast or IPv6 link-local address"
        )
    return usable


def _numeric(host: str) -> list[IPAddress]:
    try:
        return [ipaddress.ip_address(host)]
    except ValueError:
        return []


def _unmapped(ip: IPAddress) -> IPAddress:
    return getattr(ip, "ipv4_mapped", None) or ip


def _is_usable(ip: IPAddress) -> bool:
    return not (ip.is_unspecified or ip.is_multicast or (ip.version == 6 and ip.is_link_local))


def resolve(address: Address) -> Future[list[Target]]:
    """The resolver obeys neither timeouts nor Ctrl-C, so names are looked up in a thread that can be left."""
    pairs = parse(address)
    future: Future[list[Target]] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(_targets(pairs))
        except Exception as error:
            future.set_exception(error)

    if all(_numeric(host) for host, _ in pairs):
        work()
    else:
        threading.Thread(target=work, name="mrc-resolver", daemon=True).start()
    return future


def without_own(targets: list[Target], own: Iterable[IPAddress]) -> list[Target]:
    """Drops what both hosts have, such as a container bridge's address, unless the peer is on this host."""
    mine = set(own)
    return [target for target in targets if target.host not in mine or target.host.is_loopback] or targets
