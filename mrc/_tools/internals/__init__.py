"""All that the tools need of the library beyond its documented names."""

import socket
from ipaddress import IPv4Address, IPv6Address

from mrc import Endpoint
from mrc._transport import default_port, endpoint_options, handle_of, near_address, profile_values
from mrc.telemetry import LineFormatter, Scrape, format_line, prometheus_client

__all__ = [
    "LineFormatter",
    "Scrape",
    "default_port",
    "endpoint_options",
    "format_line",
    "listening_hosts",
    "near_address",
    "profile_values",
    "prometheus_client",
    "share_port",
    "usable_addresses",
]


def listening_hosts(endpoint: Endpoint) -> set[str]:
    """The hosts in its `address`."""
    return {place.rpartition(":")[0].strip("[]") for place in endpoint.address.partition("#")[0].split(",")}


def share_port(endpoint: Endpoint, first_byte: int) -> socket.socket:
    """A socket on its port, which gets the datagrams that start with this byte."""
    return socket.socket(fileno=handle_of(endpoint).share_port(first_byte))


def usable_addresses(endpoint: Endpoint) -> list[tuple[int, IPv4Address | IPv6Address]]:
    """Each local address that it may use, up or down, after the index of its device and in that order."""
    return [
        (nic.device, nic.address)
        for nic in sorted(handle_of(endpoint).interfaces(), key=lambda nic: nic.device)
    ]
