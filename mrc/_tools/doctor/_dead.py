"""Why nothing passes between two interfaces. A host is blamed only for what it was seen to do."""

import errno
import ipaddress
import os
from collections.abc import Iterator
from dataclasses import replace

from mrc._tools.doctor._commands import exemption, suspect_chains, sysctl, tcpdump, word
from mrc._tools.doctor._finding import ADVICE, FAULT, Finding, at, trip
from mrc._tools.doctor._hosts import STRICT, full_neighbour_table
from mrc._tools.doctor._planes import Direction, Examination, Plane, Side
from mrc._tools.probe_service import End, Nic


def _firewall(side: Side, other: Side, inbound: bool, symptom: str) -> Finding:
    if chains := suspect_chains(side.end.survey, side.nic, inbound, "drop"):
        names = " or ".join(f"{chain.table} {chain.name}" for chain in chains)
        fix = exemption(chains, side.nic, other.end)
        return at(side, FAULT, "dead", f"{symptom}, in nftables chain {names}", fix)
    return at(side, FAULT, "dead", symptom, inspect="nft list ruleset; iptables-save")


def _at_sender(plane: Plane, way: Direction) -> Finding | None:
    sender, receiver, error = way.sender, way.receiver, way.delivery.sent.error
    if error == errno.EPERM:
        return _firewall(sender, receiver, False, f"its firewall stops packets {trip(way)}")
    if error == errno.ENOBUFS:
        return full_neighbour_table(sender.end.name, sender.nic.name, sender.end.survey)
    if not plane.adjacent and not sender.route.gateway:
        fix = f"ip route add {receiver.nic.ip.network} via GATEWAY dev {word(sender.nic)}"
        return at(sender, FAULT, "route", f"no route {trip(way)} (GATEWAY is this plane's router)", fix)
    if error:
        cause = f"cannot send {trip(way)}: {os.strerror(min(error, 4095))}"
        lookup = f"ip route get {receiver.nic.address} from {sender.nic.address} oif {word(sender.nic)}"
        return at(sender, FAULT, "route", cause, inspect=lookup)
    return None


def reverse_path_filter(way: Direction) -> Finding | None:
    side, nic = way.receiver, way.receiver.nic
    if (
        way.delivery.passed
        or nic.rp_filter != STRICT
        or nic.ip.version != 4
        or side.route.device in (0, nic.device)
    ):
        return None
    cause = f"strict rp_filter drops packets {trip(way)}, because replies are routed by "
    return at(side, FAULT, "rp_filter", cause + side.name_of(side.route.device), sysctl(nic, rp_filter=2))


def _at_receiver(plane: Plane, way: Direction, found: Examination) -> Finding | None:
    got, receiver = way.delivery.got, way.receiver
    if got.damaged:
        cause = f"every packet {trip(way)} arrives with changed bytes; suspect a NIC's offloads or a switch"
        return at(receiver, FAULT, "corruption", cause, inspect=f"ethtool -S {word(receiver.nic)}")
    # It drops the ARP requests too, so the probes need not have been seen.
    if filtered := reverse_path_filter(way):
        return filtered
    out = plane.result.out
    if receiver is plane.client and plane.server.end.watching and not (out.passed or out.got.sniffed):
        return None  # Its firewall cannot have lost ours, and is right to drop what answers nothing.
    link = plane.client.nic.device, plane.server.nic.device
    if got.sniffed and receiver.nic.device not in got.sniffed:  # Another NIC has answered for it in ARP.
        places = [
            index
            for index, nic in enumerate(receiver.end.survey.nics)
            if nic.device in got.sniffed and nic.family == receiver.nic.family
        ]
        receiver = replace(receiver, index=places[0]) if places else receiver
    if got.sniffed or (receiver is plane.server and link in found.filtered_links):
        return _firewall(
            receiver, way.sender, True, f"packets {trip(way)} reach it, and its firewall drops them"
        )
    return None


def miscabled(plane: Plane, found: Examination) -> Finding | None:
    """If two interfaces of one subnet cannot hear each other's broadcasts, and one hears somebody else's."""
    near, far = plane.client, plane.server
    if not plane.adjacent or (near.nic.device, far.nic.device) in found.links or near.nic.is_link_local:
        return None
    for side, other, heard in (
        (near, far, sorted(theirs for ours, theirs in found.links if ours == near.nic.device)),
        (far, near, sorted(ours for ours, theirs in found.links if theirs == far.nic.device)),
    ):
        if heard:
            cause = (
                f"it is on the link of the other host's {other.name_of(heard[0])}, though its subnet is "
                f"that of {other.nic.name}: cables are swapped, or a switch port is in the wrong VLAN"
            )
            return at(side, FAULT, "cabling", cause, inspect=f"ethtool --identify {word(side.nic)}")
    return None


def _in_network(plane: Plane, silent: list[Direction], found: Examination) -> Finding:
    way = silent[0]
    # An interface that works with another partner is not the one at fault.
    sides = (plane.client, plane.server) if silent[1:] else (way.receiver, way.sender)
    side = min(sides, key=lambda each: (each is plane.server, each.nic.device) in found.proven)
    other = plane.server if side is plane.client else plane.client
    if silent[1:] and plane.adjacent and plane.client.nic.vlan != plane.server.nic.vlan:
        tags = [f"VLAN {each.nic.vlan}" if each.nic.vlan else "no VLAN" for each in (side, other)]
        cause = f"nothing gets to or from {other.nic.address}; this end has {tags[0]}, and that one {tags[1]}"
        return at(side, FAULT, "cabling", cause, inspect=f"ip -d link show dev {word(side.nic)}")
    symptom = f"nothing gets to or from {other.nic.address}" if silent[1:] else f"nothing gets {trip(way)}"
    if all(each.receiver.end.watching for each in silent):
        seen = "the packets never reach the NIC, so check the cables, the switch ports and the VLAN"
    else:
        seen = "check the switch, the VLAN and the firewalls; run as root at both ends, this tells them apart"
    return at(side, FAULT, "dead", f"{symptom}; {seen}", inspect=tcpdump(side.nic, other.nic.address))


def _translator(plane: Plane, found: Examination) -> str | None:
    """What hides the server's end. Any one pair that shows it speaks for that subnet."""
    for each in found.planes:
        out, back = each.directions
        far, source = each.server.nic, back.delivery.got.source
        is_alike = each is plane or (not plane.adjacent and far.ip.network == plane.server.nic.ip.network)
        if is_alike and not out.delivery.passed and back.translated and source != far.address:
            return source
    return None


def _has_neighbour(side: Side) -> bool:
    return side.end.aftermath.has_neighbour[side.index]


def unjoined_by_default(found: Examination) -> list[Plane]:
    """The pairs that only default routes connect, if nothing passes between any of them."""
    pairs = [
        each for each in found.planes if each.client.route.gateway == each.server.route.gateway == "default"
    ]
    return [] if any(each.passes for each in pairs) else pairs


def _by_design(plane: Plane, found: Examination) -> Finding | None:
    """Default routes do not promise that two hosts can reach each other by them."""
    near, far = plane.client, plane.server
    if translator := _translator(plane, found):
        cause = f"no plane, because {far.nic.address} is behind a translator at {translator}"
        return at(
            far,
            ADVICE,
            "nat",
            f"{cause}; publish its UDP port there, and dial that",
            inspect="nft list ruleset",
        )
    unjoined = unjoined_by_default(found)
    if any(each is plane for each in unjoined) and any(
        _has_neighbour(each.client) and _has_neighbour(each.server) for each in unjoined
    ):
        cause = f"no plane: both routers answer, but default routes do not join it to {far.nic.address}"
        return at(
            near, ADVICE, "unpaired", cause, inspect=f"traceroute -s {near.nic.address} {far.nic.address}"
        )
    return None


def dead(plane: Plane, found: Examination, named: set[str]) -> list[Finding]:
    silent = [way for way in plane.directions if not way.delivery.passed]
    # The server answers through what the client's packets open, so a fault on the way out may explain both.
    for look in _at_sender, lambda plane, way: _at_receiver(plane, way, found):
        if known := [finding for way in silent if (finding := look(plane, way))]:
            return known if all(finding.check != "dead" for finding in known) else known[:1]
    excuse = None if plane.client.nic.raw_name in named else _by_design(plane, found)
    return [excuse or _in_network(plane, silent, found)]


def _distance(nic: Nic, end: End) -> int:
    """How unlike its host's other subnets it is, by which a mistyped one stands out."""
    others = [o for o in end.survey.nics if o.device != nic.device and o.family == nic.family]
    start = int(nic.ip.network.network_address)
    return min((abs(start - int(other.ip.network.network_address)) for other in others), default=0)


def _wrong_subnet(sides: list[tuple[End, Nic]]) -> Finding:
    (_, right), (end, wrong) = sorted(sides, key=lambda side: _distance(side[1], side[0]))
    network = right.ip.network
    address = ipaddress.ip_address(int(network.network_address) | int(wrong.ip.ip) & int(network.hostmask))
    cause = (
        f"it shares a link with the other host's {right.name}, but {wrong.ip} is not in the subnet of "
        f"{right.ip}; one of the two is mistyped"
    )
    if address in (right.ip.ip, network.network_address, network.broadcast_address):
        return Finding(
            FAULT, "subnet", end.name, wrong.name, cause, inspect=f"ip address show dev {word(wrong)}"
        )
    device = f"dev {word(wrong)}"
    fix = f"ip address del {wrong.ip} {device} && ip address add {address}/{right.prefix} {device}"
    return Finding(FAULT, "subnet", end.name, wrong.name, f"{cause}. Make sure that {address} is free", fix)


def without_partners(
    ends: tuple[End, End], spare: list[list[Nic]], found: Examination, named: set[str]
) -> Iterator[Finding]:
    """`spare` has each host's addresses on working interfaces that are in no plane."""
    explained: set[tuple[str, int]] = set()
    for ours in spare[0]:
        for theirs in spare[1]:
            devices = {(ends[0].name, ours.device), (ends[1].name, theirs.device)}
            is_alike = ours.family == theirs.family and not (ours.is_link_local or theirs.is_link_local)
            is_alike &= ours.ip.network != theirs.ip.network
            if is_alike and (ours.device, theirs.device) in found.links and not devices & explained:
                explained |= devices
                yield _wrong_subnet([(ends[0], ours), (ends[1], theirs)])
    for end, nics in zip(ends, spare, strict=True):
        for nic in reversed({nic.device: nic for nic in reversed(nics)}.values()):
            is_named = not end.name and not named.isdisjoint((nic.raw_name, nic.address))
            if (end.name, nic.device) not in explained and (
                is_named or not (nic.is_link_local or nic.hosted)
            ):
                cause = f"no plane, because the other host has no address that {nic.address} has a route to"
                look = f"ip route show table all dev {word(nic)}"
                yield Finding(
                    FAULT if is_named else ADVICE, "unpaired", end.name, nic.name, cause, inspect=look
                )
