"""What is wrong with a plane that passes packets."""

from collections.abc import Iterator

from mrc._tools.doctor._commands import exemption, suspect_chains, tcpdump, word
from mrc._tools.doctor._finding import ADVICE, FAULT, Finding, at, trip
from mrc._tools.doctor._planes import DSCP, LEAST_LOST, POLICED_SHARE, QUEUED_SECONDS, Direction, Plane
from mrc._tools.probe_service import LARGEST
from mrc._util.units import format_rate


def _shared_limit(plane: Plane, planes: list[Plane]) -> int:
    """The least that is carried among the planes that share NICs with it, since a NIC has one MTU for all."""
    near, far, group = {plane.client.nic.device}, {plane.server.nic.device}, [plane]
    for _ in planes:
        group = [each for each in planes if each.client.nic.device in near or each.server.nic.device in far]
        near, far = {each.client.nic.device for each in group}, {each.server.nic.device for each in group}
    return min(each.carries or LARGEST for each in group)


def sizes(plane: Plane, planes: list[Plane]) -> Iterator[Finding]:
    least, carries = _shared_limit(plane, planes), plane.carries or LARGEST
    for side, other in (plane.client, plane.server), (plane.server, plane.client):
        if least < min(side.mtu, LARGEST):
            limit = f"{other.nic.address} has {other.mtu}"
            if carries < plane.mtu:
                limit = f"the path to {other.nic.address} carries only {carries}"
            elif least < carries:
                limit = f"a plane that shares a NIC with this one carries only {least}"
            cause = f"its MTU is {side.mtu}, but {limit}; raise that, or lower this"
            fix = "" if side.nic.hosted else f"ip link set dev {word(side.nic)} mtu {least}"
            yield at(side, FAULT, "mtu", cause, fix, "ip link" * side.nic.hosted)


def _rewritten(way: Direction, check: str, effect: str, symptom: str, elsewhere: str) -> Finding:
    """Point at a host's chain that has this effect, or else at the network between the hosts."""
    for side, other, inbound in (way.sender, way.receiver, False), (way.receiver, way.sender, True):
        if chains := suspect_chains(side.end.survey, side.nic, inbound, effect):
            cause = f"{symptom}, probably in nftables chain {chains[0].table} {chains[0].name}"
            return at(side, ADVICE, check, cause, exemption(chains, side.nic, other.end))
    look = tcpdump(way.receiver.nic, way.delivery.got.source)
    return at(way.receiver, ADVICE, check, f"{symptom}; {elsewhere}", inspect=look)


def in_transit(way: Direction) -> Iterator[Finding]:
    got, nic = way.delivery.got, way.receiver.nic
    if way.translated:
        # There is no fix to offer: without its translator, a private address would reach nobody.
        cause = f"packets {trip(way)} are translated and arrive from {got.source} port {got.source_port}"
        yield at(
            way.sender,
            ADVICE,
            "nat",
            f"{cause}; mrc works, but may have fewer paths",
            inspect="nft list ruleset",
        )
    if way.strays_to:
        other = way.receiver.name_of(way.strays_to)
        cause = f"packets for {nic.address} arrive on {other}, so {nic.name} is bypassed"
        cause += "; once the ARP settings are right, forget the entry"
        if way.sender.route.gateway:
            yield at(way.receiver, ADVICE, "arp", f"{cause} at the router", inspect=tcpdump(nic, got.source))
        else:
            yield at(
                way.sender,
                ADVICE,
                "arp",
                cause,
                f"ip neigh flush to {nic.address} dev {word(way.sender.nic)} nud all",
            )
    if way.ecn_survives is False:
        symptom = f"ECN does not survive {trip(way)}"
        yield _rewritten(way, "ecn", "ecn", symptom, "a switch or tunnel clears it, so mrc goes by delay")
    if way.dscp_survives is False:
        symptom = f"DSCP {DSCP} does not survive {trip(way)}"
        yield _rewritten(way, "dscp", "dscp", symptom, "have the switch ports trust DSCP")


def limit(way: Direction) -> float | None:
    """The link's rate, if a train went fast enough to find it."""
    got = way.train.got
    return got.rate if got.queued > QUEUED_SECONDS and got.rate else None


def _policer(way: Direction, symptom: str) -> Finding:
    cause = f"{symptom}: a policer limits it, or a switch's buffer is very small"
    return at(
        way.sender, FAULT, "policer", cause, inspect=f"tc -s filter show dev {word(way.sender.nic)} egress"
    )


def _damage(way: Direction) -> Finding | None:
    stream, receiver = way.stream, way.receiver
    counters = f"ethtool -S {word(receiver.nic)}"
    sent, lost, damaged = stream.sent.count, stream.lost, stream.got.damaged
    if damaged:
        cause = f"{damaged} of {sent} packets {trip(way)} arrive with changed bytes and good checksums"
        return at(
            receiver, FAULT, "corruption", f"{cause}; suspect a NIC's offloads or a switch", inspect=counters
        )
    share, train = lost / max(sent, 1), way.train
    of_train = train.lost / max(train.sent.count, 1)
    if of_train > share + POLICED_SHARE and limit(way) is None and not way.trickle.lost:
        return _policer(way, f"it loses {of_train:.0%} of a burst {trip(way)}, without queueing any")
    if lost < LEAST_LOST:
        return None
    symptom = f"it loses {share:.0%} of packets {trip(way)} ({lost} of {sent})"
    if errors := receiver.end.aftermath.frame_errors[receiver.index]:
        cause = f"{symptom}, and has had {errors} frames with a bad CRC; replace its cable or optics"
        return at(receiver, FAULT, "corruption", cause, inspect=counters)
    # Chance would cost a trickle its share. A policer takes at most the few that meet other traffic.
    if (by_chance := way.trickle.sent.count * share) >= 8 and way.trickle.lost < by_chance / 8 - 0.5:
        few = f"{way.trickle.lost or 'none'} of {way.trickle.sent.count}"
        return _policer(way, f"{symptom}, and {few} at a twentieth of the pace")
    cause = f"{symptom}; check the cables and the switch ports' error counters"
    return at(receiver, FAULT, "loss", cause, inspect=counters)


def _slowness(way: Direction, planes: list[Plane]) -> Finding | None:
    """A link is slow beside the other planes, unless its own speed accounts for that."""
    rate = limit(way)
    # A token bucket lets bursts through at any rate, so a rival counts only for what it kept up.
    rivals = [
        (plane.kept_up[way.sender.end is plane.server.end], other.sender.nic.name)
        for plane in planes
        for other in plane.directions
        if other.sender.end is way.sender.end
    ]
    best, name = max(rivals)
    speed = min(filter(None, (way.sender.nic.speed, way.receiver.nic.speed)), default=float("inf"))
    if rate is None or rate > best / 2 or rate > 0.7 * speed:
        return None
    cause = (
        f"it carries only {format_rate(rate)} {trip(way)}, where {name} carries {format_rate(best)} or more"
    )
    look = f"ethtool {word(way.sender.nic)}; tc -s qdisc show dev {word(way.sender.nic)}"
    return at(way.sender, FAULT, "slow", f"{cause}; check each link's speed and shaping", inspect=look)


def under_load(plane: Plane, planes: list[Plane]) -> list[Finding]:
    found = [each for way in plane.directions if (each := _damage(way) or _slowness(way, planes))]
    # A damaged header makes a packet count as lost.
    return [each for each in found if each.check == "corruption"] or found
