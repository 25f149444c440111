"""Findings from one host's settings, and from the lack of a connection."""

import socket
from collections.abc import Collection, Iterator

from mrc._tools.doctor._commands import sysctl, word
from mrc._tools.doctor._finding import ADVICE, FAULT, Finding
from mrc._tools.probe_service import WANTED_BUFFER, End, Nic, Survey, silent_neighbour
from mrc._util.text import printable, shell_word
from mrc._util.units import format_rate, format_size

STRICT = 1
_LEAST_NEIGHBOURS = 16384


def _link(host: str, nic: Nic, level: str) -> Iterator[Finding]:
    if not nic.up:
        yield Finding(
            level, "link", host, nic.name, "the interface is down", f"ip link set dev {word(nic)} up"
        )
    elif not nic.carrier:
        cause = "no carrier, so the cable or the switch port is at fault"
        yield Finding(level, "link", host, nic.name, cause, inspect=f"ethtool {word(nic)}")


def _shared_subnet(host: str, nic: Nic, survey: Survey) -> Iterator[Finding]:
    others = [
        other.name for other in survey.nics if other.device != nic.device and nic.ip.ip in other.ip.network
    ]
    if not others or nic.ip.version != 4:
        return
    if not (nic.arp_ignore in (1, 2) or nic.arp_filter) or not nic.arp_announce:
        cause = (
            f"it shares a subnet with {others[0]} and speaks for that address in ARP, which mixes up planes"
        )
        loosen = {"rp_filter": 2} if nic.rp_filter == STRICT else {}  # or the cure would kill the plane
        yield Finding(
            ADVICE, "arp", host, nic.name, cause, sysctl(nic, arp_ignore=1, arp_announce=2, **loosen)
        )


def _speed(host: str, nic: Nic, survey: Survey) -> Iterator[Finding]:
    best = max((other for other in survey.nics if other.driver == nic.driver), key=lambda other: other.speed)
    if 0 < nic.speed < best.speed:
        cause = (
            f"its link came up at {format_rate(nic.speed)}, and {best.name}'s at {format_rate(best.speed)}"
        )
        yield Finding(ADVICE, "speed", host, nic.name, cause, inspect=f"ethtool {word(nic)}")


def host_findings(host: str, survey: Survey, needed: Collection[int] | None = None) -> Iterator[Finding]:
    """A link that is down is a fault if its device is `needed`."""
    for nic in survey.nics:
        if nic.is_link_local and nic.device not in (needed or ()):
            continue  # most likely a container's
        is_needed = needed is None or nic.device in needed
        yield from _link(host, nic, FAULT if is_needed else ADVICE)
        yield from _shared_subnet(host, nic, survey)
        yield from _speed(host, nic, survey)
        if nic.offloads_off and is_needed:
            cause = f"offloads are off ({', '.join(nic.offloads_off)}), which costs CPU on every packet"
            fix = f"ethtool -K {word(nic)} " + " ".join(f"{name} on" for name in nic.offloads_off)
            yield Finding(ADVICE, "offloads", host, nic.name, cause, fix)
    for kind, name, size in ("receive", "rmem", survey.receive_buffer), ("send", "wmem", survey.send_buffer):
        if size < WANTED_BUFFER:
            cause = f"{kind} buffers are capped at {format_size(size)}, which limits the window"
            yield Finding(
                ADVICE, "buffers", host, "", cause, f"sysctl -w net.core.{name}_max={WANTED_BUFFER}"
            )


def absent_interfaces(survey: Survey, named: Collection[str]) -> Iterator[Finding]:
    """Those that were named on this host, and have nothing to probe."""
    present = {name for _, name in socket.if_nameindex()}
    for name in sorted(set(named) - {nic.raw_name for nic in survey.nics} - {"lo"}):
        cause = "it has no address" if name in present else "this host has no such interface"
        look = f"ip address show dev {shell_word(name)}" if name in present else "ip link; dmesg"
        yield Finding(FAULT, "link", "", printable(name), cause, inspect=look)


def strict_filters(survey: Survey, own_routes: list[int]) -> Iterator[Finding]:
    """Without a peer to probe: `own_routes` has the device by which each NIC's subnet is reached from it."""
    for nic, device in zip(survey.nics, own_routes, strict=True):
        if nic.rp_filter == STRICT and nic.ip.version == 4 and device not in (0, nic.device):
            other = next((each.name for each in survey.nics if each.device == device), "another interface")
            cause = f"strict rp_filter drops what its subnet sends it, because replies are routed by {other}"
            yield Finding(ADVICE, "rp_filter", "", nic.name, cause, sysctl(nic, rp_filter=2))


def full_neighbour_table(host: str, interface: str, survey: Survey) -> Finding:
    size = max(4 * survey.neighbour_limit, _LEAST_NEIGHBOURS)
    settings = (f"net.ipv{v}.neigh.default.gc_thresh{n}={size >> 3 - n}" for v in (4, 6) for n in (2, 3))
    cause = "the neighbour table is full, so nothing can be sent to a new address"
    cause += "" if survey.neighbour_limit else "; all containers share it, so run the fix outside them"
    return Finding(FAULT, "neighbours", host, interface, cause, "sysctl -w " + " ".join(settings))


def _dialled_hosts(address: str) -> list[str]:
    return [place.rpartition(":")[0].strip("[]") for place in address.partition("#")[0].split(",")]


def _resolved(host: str) -> list[str]:
    try:
        return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_DGRAM)]
    except (OSError, UnicodeError):
        return []


def passed_over(address: str, server: End) -> Iterator[Finding]:
    """Whoever writes `node2,node3` may think that both were examined."""
    hosts, known = _dialled_hosts(address), {server.name, *(nic.address for nic in server.survey.nics)}
    for host in hosts if hosts[1:] and "#" not in address else ():
        if known.isdisjoint(_resolved(host)):
            cause = f"not examined: {server.name} answered first, and does not list this among its addresses"
            yield Finding(ADVICE, "connect", host, "", cause, inspect=f"mrc doctor {shell_word(host)}")


def _unanswered(hosts: list[str]) -> Finding | None:
    """If no packet can have left, the server and the firewalls are beside the point."""
    addresses = [each for host in hosts for each in _resolved(host)]
    hops = [silent_neighbour(each) for each in addresses]
    if not hops or not hops[0] or not all(hops):
        return None
    hop, name = hops[0]
    who = hop if hop == addresses[0] else f"{hop}, the router to {addresses[0]}"
    cause = (
        f"nobody on its link answers for {who}: that is down or mistyped, or the link is dead. "
        "If the server has an address on another plane, dial that"
    )
    look = f"ip neigh show dev {shell_word(name)}"
    return Finding(FAULT, "connect", "", printable(name), cause, inspect=look)


def unreachable(survey: Survey, address: str, error: str, encrypts: bool) -> Finding:
    """No connection could be made, so there are no probes to go by."""
    hosts = _dialled_hosts(address)
    host = hosts[0]
    if "neighbour table" in error:
        return full_neighbour_table("", "", survey)
    if "secret" in error:
        return Finding(FAULT, "key", host, "", error, inspect="mrc key")
    if "encrypts" in error:
        cause = f"{error}; {'the server' if encrypts else 'this end'} has MRC_ENCRYPT=0 or --no-encrypt"
        return Finding(FAULT, "key", host if encrypts else "", "", cause, inspect="printenv MRC_ENCRYPT")
    if ("no answer" in error or "ICMP says" in error) and (silent := _unanswered(hosts)):
        return silent
    if "own firewall" in error:
        return Finding(FAULT, "connect", "", "", error, inspect="nft list ruleset")
    if "this host cannot send" in error or "ICMP says" in error or "resolve" in error:
        look = "getent hosts" if "resolve" in error else "ip route get"
        return Finding(
            FAULT, "connect", "", "", error, inspect=f"{look} {shell_word(host.partition('%')[0])}"
        )
    if "no answer" in error:
        error += "; if mrc-perf -s runs there, dial its address on another plane to have this one examined"
        return Finding(FAULT, "connect", host, "", error, inspect="ss -ulpn; nft list ruleset")
    if "refused" in error:
        error += "; is mrc-perf -s running?"
    return Finding(FAULT, "connect", host, "", error, inspect="ss -ulpn")
