"""Turns surveys and measurements into faults and advice, each with its cause and a command."""

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass

from mrc._tools.doctor._planes import DSCP, Direction, Plane, Side
from mrc._tools.probe_service import LARGEST, WANTED_BUFFER, Chain, Nic, Survey
from mrc._util.units import format_size

FAULT, ADVICE = "fault", "advice"
_STRICT = 1


@dataclass(frozen=True)
class Finding:
    """`host` is empty for this one. Where no command can be the `fix`, `inspect` says where to look."""

    level: str
    check: str
    host: str
    interface: str
    cause: str
    fix: str = ""
    inspect: str = ""

    def __str__(self) -> str:
        place = " on ".join(filter(None, [self.interface, self.host])) or "this host"
        action = f"Fix: {self.fix}" if self.fix else f"Look at: {self.inspect}"
        return f"{self.level}: {place}: {self.cause}. {action}"


def _at(side: Side, level: str, check: str, cause: str, fix: str = "", inspect: str = "") -> Finding:
    return Finding(level, check, side.end.name, side.nic.name, cause, fix, inspect)


def _sysctl(nic: Nic, **values: int) -> str:
    name = nic.name.replace(".", "/")  # as sysctl spells a VLAN's dot
    return "sysctl -w " + " ".join(f"net.ipv4.conf.{name}.{key}={value}" for key, value in values.items())


def _link(host: str, nic: Nic, level: str) -> Iterator[Finding]:
    if not nic.up:
        yield Finding(level, "link", host, nic.name, "the interface is down", f"ip link set {nic.name} up")
    elif not nic.carrier:
        cause = "no carrier, so the cable or the switch port is at fault"
        yield Finding(level, "link", host, nic.name, cause, inspect=f"ethtool {nic.name}")


def _shared_subnet(host: str, nic: Nic, survey: Survey) -> Iterator[Finding]:
    others = [other.name for other in survey.nics if other.name != nic.name and nic.ip.ip in other.ip.network]
    if not others or nic.ip.version != 4:
        return
    if not (nic.arp_ignore in (1, 2) or nic.arp_filter) or not nic.arp_announce:
        cause = (
            f"it shares a subnet with {others[0]} and speaks for that address in ARP, which mixes up planes"
        )
        loosen = {"rp_filter": 2} if nic.rp_filter == _STRICT else {}  # or the cure would kill the plane
        yield Finding(
            ADVICE, "arp", host, nic.name, cause, _sysctl(nic, arp_ignore=1, arp_announce=2, **loosen)
        )


def host_findings(host: str, survey: Survey, needed: set[str] | None = None) -> Iterator[Finding]:
    """What one host's settings show. A link without a carrier is a fault if its plane is `needed`."""
    for nic in survey.nics:
        yield from _link(host, nic, FAULT if needed is None or nic.name in needed else ADVICE)
        yield from _shared_subnet(host, nic, survey)
        if nic.offloads_off:
            cause = f"offloads are off ({', '.join(nic.offloads_off)}), which costs CPU on every packet"
            fix = f"ethtool -K {nic.name} " + " ".join(f"{name} on" for name in nic.offloads_off)
            yield Finding(ADVICE, "offloads", host, nic.name, cause, fix)
    for kind, name, size in ("receive", "rmem", survey.receive_buffer), ("send", "wmem", survey.send_buffer):
        if size < WANTED_BUFFER:
            cause = f"{kind} buffers are capped at {format_size(size)}, which limits the window"
            yield Finding(
                ADVICE, "buffers", host, "", cause, f"sysctl -w net.core.{name}_max={WANTED_BUFFER}"
            )


def strict_filters(survey: Survey, own_routes: list[str]) -> Iterator[Finding]:
    """Without a peer to probe: `own_routes` has the device by which each NIC's subnet is reached from it."""
    for nic, device in zip(survey.nics, own_routes, strict=True):
        if nic.rp_filter == _STRICT and nic.ip.version == 4 and device not in ("", nic.name):
            cause = f"strict rp_filter drops what its subnet sends it, because replies are routed by {device}"
            yield Finding(ADVICE, "rp_filter", "", nic.name, cause, _sysctl(nic, rp_filter=2))


def suspect_chain(survey: Survey, nic: Nic, inbound: bool, effect: str) -> Chain | None:
    families = "inet", "ip" if nic.ip.version == 4 else "ip6"
    suspects = [
        chain
        for chain in survey.chains
        if (chain.inbound, chain.effect) == (inbound, effect)
        and chain.family in families
        and chain.interface in ("", nic.name)
    ]
    return max(suspects, key=lambda chain: bool(chain.interface), default=None)


def exemption(chain: Chain, nic: Nic, peer: str) -> str:
    """Lets UDP with this one peer skip the chain, and leaves the rules alone."""
    ip = "ip" if nic.ip.version == 4 else "ip6"
    match = f"iifname {nic.name} {ip} saddr" if chain.inbound else f"oifname {nic.name} {ip} daddr"
    return f"nft insert rule {chain.family} {chain.table} {chain.name} {match} {peer} meta l4proto udp accept"


def _blame(way: Direction, level: str, check: str, effect: str, symptom: str, elsewhere: str) -> Finding:
    """Point at a host's chain that has this effect, or else at the network between the hosts."""
    order = [(way.sender, way.receiver, False), (way.receiver, way.sender, True)]
    if effect == "drop" and way.delivery.error != errno.EPERM:
        del order[0]  # A sender's own firewall would have failed the send.
    for side, other, inbound in order:
        if chain := suspect_chain(side.end.survey, side.nic, inbound, effect):
            cause = f"{symptom}, probably in nftables chain {chain.table} {chain.name}"
            return _at(side, level, check, cause, exemption(chain, side.nic, other.nic.address))
    watch = f"tcpdump -vni {way.receiver.nic.name} udp and src {way.sender.nic.address}"
    return _at(way.receiver, level, check, f"{symptom}; {elsewhere}", inspect=watch)


def _trip(way: Direction) -> str:
    return f"from {way.sender.nic.address} to {way.receiver.nic.address}"


def _known_obstacle(plane: Plane, way: Direction) -> Finding | None:
    sender, receiver = way.sender, way.receiver
    if not plane.adjacent and not sender.route.gateway:
        fix = f"ip route add {receiver.nic.ip.network} via GATEWAY dev {sender.nic.name}"
        return _at(sender, FAULT, "route", f"no route {_trip(way)} (GATEWAY is this plane's router)", fix)
    if way.delivery.error not in (0, errno.EPERM):
        cause = f"cannot send {_trip(way)}: {os.strerror(min(way.delivery.error, 4095))}"
        lookup = f"ip route get {receiver.nic.address} from {sender.nic.address} oif {sender.nic.name}"
        return _at(sender, FAULT, "route", cause, inspect=lookup)
    nic, device = receiver.nic, receiver.route.device
    if nic.rp_filter == _STRICT and nic.ip.version == 4 and device not in ("", nic.name):
        cause = f"strict rp_filter drops packets {_trip(way)}, because replies are routed by {device}"
        return _at(receiver, FAULT, "rp_filter", cause, _sysctl(nic, rp_filter=2))
    return None


def _dead(plane: Plane) -> list[Finding]:
    silent = [way for way in plane.directions if not way.delivery.arrival]
    if known := [finding for way in silent if (finding := _known_obstacle(plane, way))]:
        return known
    hint = "check the switch, the VLAN and the firewalls"
    found = [_blame(way, FAULT, "dead", "drop", f"nothing gets {_trip(way)}", hint) for way in silent]
    if len(found) == 2 and not any(finding.fix for finding in found):
        cause = f"nothing gets to or from {plane.server.nic.address}; {hint}"
        return [_at(plane.client, FAULT, "dead", cause, inspect=found[1].inspect)]
    return found


def _sizes(plane: Plane, carries: int) -> Iterator[Finding]:
    for side, other in (plane.client, plane.server), (plane.server, plane.client):
        if carries < min(side.nic.mtu, LARGEST):
            limit = f"{other.nic.address} has {other.nic.mtu}"
            if carries < plane.mtu:
                limit = f"the path to {other.nic.address} carries only {carries}"
            cause = f"its MTU is {side.nic.mtu}, but {limit}; raise that, or lower this"
            yield _at(side, FAULT, "mtu", cause, f"ip link set {side.nic.name} mtu {carries}")


def _in_transit(plane: Plane, way: Direction) -> Iterator[Finding]:
    got, nic = way.delivery.arrival, way.receiver.nic
    if got and way.translated:
        symptom = f"packets {_trip(way)} are translated and arrive from {got.source} port {got.source_port}"
        yield _blame(way, ADVICE, "nat", "translate", symptom, "mrc works, but may have fewer paths")
    if got and got.device not in (nic.name, "lo"):
        cause = f"packets for {nic.address} arrive on {got.device}, so {nic.name} is bypassed"
        fix = f"ip neigh flush to {nic.address} dev {way.sender.nic.name} nud all"
        yield _at(
            way.sender, ADVICE, "arp", f"{cause}; once the ARP settings are right, forget the entry", fix
        )
    if way.ecn_survives is False:
        symptom = f"ECN does not survive {_trip(way)}"
        yield _blame(way, ADVICE, "ecn", "ecn", symptom, "a switch or tunnel clears it, so mrc goes by delay")
    if way.dscp_survives is False:
        symptom = f"DSCP {DSCP} does not survive {_trip(way)}"
        yield _blame(way, ADVICE, "dscp", "dscp", symptom, "have the switch ports trust DSCP")


def plane_findings(plane: Plane, port: int) -> Iterator[Finding]:
    """`port` is the server's."""
    if not all(side.nic.up and side.nic.carrier for side in (plane.client, plane.server)):
        return  # `host_findings` has said so.
    if plane.carries is not None:
        yield from _sizes(plane, plane.carries)
    for way in plane.directions:
        yield from _in_transit(plane, way)
    silent = [way for way in plane.directions if not way.delivery.arrival]
    known = [f for way in silent if (f := _known_obstacle(plane, way)) and f.check == "rp_filter"]
    bypassed = any(
        w.delivery.arrival and w.delivery.arrival.device != w.receiver.nic.name for w in plane.directions
    )
    if known:
        yield from known
    elif plane.in_use and not plane.result.passed:
        cause = "mrc works, but a firewall stops the probes, so ECN, DSCP and sizes above mrc's are unchecked"
        yield _at(plane.client, ADVICE, "probes", cause, inspect="nft list ruleset")
    elif not plane.result.passed:
        yield from _dead(plane)
    elif plane.should_work and not plane.in_use and not bypassed:
        symptom = f"probes pass, but mrc gets no answer from UDP port {port} of {plane.server.nic.address}"
        yield _blame(plane.directions[0], FAULT, "dead", "drop", symptom, "check the firewalls")


def unpaired(host: str, nic: Nic) -> Finding:
    cause = f"no plane, because the other host has no address that {nic.address} has a route to"
    return Finding(
        ADVICE, "unpaired", host, nic.name, cause, inspect=f"ip route show table all dev {nic.name}"
    )


def unreachable(address: str, error: str) -> Finding:
    """No connection could be made, so there are no probes to go by."""
    host = address.rpartition(":")[0].strip("[]")
    return Finding(FAULT, "connect", host, "", f"{error}; is mrc-perf -s running?", inspect="ss -ulpn")
