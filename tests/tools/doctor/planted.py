"""Plants one fault in a drawn set-up, and marks the doctor's answer. docs/commands.md gives the method."""

import contextlib
import json
import random
import re
from dataclasses import dataclass

from mrc.cli import main
from tests.reach.build import Built
from tests.reach.draw import draw
from tests.reach.oracle import Oracle
from tests.reach.setups import PORT, End, Wire
from tests.tools.perf.harness import output_of, serving_on

# Each kind of fault, and the `check` that names it.
CAUSES = {
    "loss": "loss",
    "corruption": "corruption",
    "dead": "dead",
    "one-way": "dead",
    "mtu-hole": "mtu",
    "slow": "slow",
    "swapped": "cabling",
    "subnet": "subnet",
    "vlan": "cabling",
    "rp_filter": "rp_filter",
    "firewall": "dead",
    "policer": "policer",
    "key": "key",
}
_NEED_NO_OTHER_PLANE = ("loss", "corruption", "mtu-hole", "policer", "key")
_SELDOM_POSSIBLE = ("swapped", "vlan", "rp_filter", "subnet")


def healthy(seed):
    """The drawn set-up, without the flaws that the generator puts in by itself."""
    setup = draw(seed)
    mtu = max(setup.wires[0].near.mtu, 1500)
    for wire in setup.wires:
        wire.hole = wire.broken = None
        for end in wire.near, wire.far:
            if isinstance(end, End):
                end.mtu = mtu
    for machine in setup.machines.values():
        machine.discards, machine.mss = [], None
        machine.sysctls.pop("ipv4/conf/all/arp_filter", None)
        if machine.sysctls.get("ipv4/conf/all/rp_filter"):
            machine.sysctls["ipv4/conf/all/rp_filter"] = 2
    return setup


def examine(built, secret=None):
    """The doctor's report from a, which is given every address of b."""
    with serving_on(built.machines["b"], port=PORT, secret=secret), built.machines["a"].enter():
        dials = ",".join(map(str, built.setup.dials[:30]))
        report = json.loads(output_of(main, "doctor", dials, "-J")[1])
    assert "findings" in report, report
    return report


def faults(report):
    return [finding for finding in report["findings"] if finding["level"] == "fault"]


def ends_of(plane):
    return ("a", plane["interface"]), ("b", plane["remote_interface"])


@dataclass
class Victim:
    plane: dict
    host: str
    interface: str
    sibling: dict | None = None  # a second rail


def _wire_of(setup, host, interface):
    def is_it(end):
        return isinstance(end, End) and (end.machine, end.interface) == (host, interface)

    return next((wire for wire in setup.wires if is_it(wire.near) or is_it(wire.far)), None)


def _is_rail(setup, plane):
    """A link of its own between the two hosts, in a subnet of its own."""
    near, far = (_wire_of(setup, *end) for end in ends_of(plane))
    if not near or not far or plane["local"].startswith("fe80"):
        return False
    return near is far or (near.far == far.far and sum(wire.far == near.far for wire in setup.wires) == 2)


def _is_asymmetric(built, plane, host, interface):
    own, other = (plane["local"], plane["remote"])[:: 1 if host == "a" else -1]
    if ":" in own or plane["translated"]:
        return False
    answer = built.machines[host].run(["ip", "-j", "route", "get", other, "from", own])
    return not answer.returncode and json.loads(answer.stdout)[0]["dev"] != interface


def possible(built, planes):
    """The victims that each kind of fault could have."""
    found = {kind: [] for kind in CAUSES}
    for plane in planes:
        others = [each for each in planes if not set(ends_of(each)) & set(ends_of(plane))]
        rails = [each for each in others if _is_rail(built.setup, each) and _is_rail(built.setup, plane)]
        for host, interface in ends_of(plane):
            kinds = list(_NEED_NO_OTHER_PLANE) if (host, interface) in built.cables else ["key"]
            if others and kinds[1:]:
                kinds += ["dead", "one-way", "slow", "firewall"]
                kinds += ["subnet"] * _is_rail(built.setup, plane) + ["vlan", "swapped"] * bool(rails)
                kinds += ["rp_filter"] * _is_asymmetric(built, plane, host, interface)
            for kind in kinds:
                found[kind].append(Victim(plane, host, interface, rails[0] if rails else None))
    return {kind: victims for kind, victims in found.items() if victims}


def _rewire(setup, kind, victim):
    """Puts both rails on switches, and the victim on the other's. In a swap, its twin takes its place."""
    for name, plane in ("own", victim.plane), ("other", victim.sibling):
        ends = [next(e for e in setup.ends(host) if e.interface == nic) for host, nic in ends_of(plane)]
        setup.wires = [wire for wire in setup.wires if wire.near not in ends and wire.far not in ends]
        for end in ends:
            moves = end.machine == victim.host and (name == "own" or kind == "swapped")
            setup.wires.append(Wire(end, "switch-own" if (name == "own") != moves else "switch-other"))
    return setup


def plant(built, kind, victim, dice):
    """Returns what counts the packets that it has hit, if anything does."""
    host, name = built.machines[victim.host], victim.interface
    nic = built.nics.get((victim.host, name))
    if kind in ("loss", "corruption"):
        target = dice.choice([nic, nic.outbound])
        return (target.drop if kind == "loss" else target.corrupt)(dice.choice([0.03, 0.1, 0.3]))
    if kind in ("dead", "one-way"):
        return (nic if kind == "dead" else dice.choice([nic.inbound, nic.outbound])).black_hole()
    if kind == "mtu-hole":
        return nic.mtu_black_hole(dice.choice([1280, 1400, 1492]))
    if kind == "firewall":
        hook, key = dice.choice([("input", "iifname"), ("output", "oifname")])
        return host.discard(f'{key} "{name}"' + dice.choice(["", " meta l4proto udp"]), hook=hook)
    if kind == "policer":
        limit = dice.choice(["4000/second burst 30 packets", "500/second burst 20 packets"])
        return host.discard(f'iifname "{name}" limit rate over {limit}', hook="prerouting")
    if kind == "slow":
        shaping = f"rate {dice.choice([10, 25, 50])}mbit burst 20k limit 200k"
        host.run(["tc", "qdisc", "add", "dev", name, "root", "tbf", *shaping.split()], check=True)
    elif kind == "subnet":
        end = next(end for end in built.setup.ends(victim.host) if end.interface == name)
        host.ip(f"address flush dev {name} scope global")
        for address in end.addresses:
            mistyped = re.sub(r"^10\.0\.(\d+)\.|^fd00:(\d+):", lambda m: m[0][:-1] + "0" + m[0][-1], address)
            host.ip(f"address add {mistyped} dev {name}" + " nodad" * (":" in address))
    elif kind == "rp_filter":
        host.sysctl({"ipv4/conf/all/rp_filter": 0, f"ipv4/conf/{name}/rp_filter": 1})
    return None


def _forget_neighbours(built):
    """As they would in the minute before anybody runs the doctor."""
    for host in built.machines.values():
        host.ip("neighbour flush nud all")


def _left_after_fixes(built, report):
    for finding in faults(report):
        built.machines["b" if finding["host"] else "a"].run(["sh", "-c", finding["fix"]], check=True)
    _forget_neighbours(built)
    return faults(examine(built))


@dataclass
class Mark:
    """`kind` is empty if TCP cannot connect in this set-up either. Each complaint is empty if all is well."""

    kind: str = ""
    false_alarm: str = ""
    miss: str = ""
    fixed: bool = False
    bad_fix: str = ""


def _words(found):
    return " | ".join(f"{f['check']} {f['host']} {f['interface']}: {f['cause']}" for f in found)


def _miss(kind, victim, planes, found):
    wanted = {(victim.host, victim.interface)}
    hit = [plane for plane in planes if wanted & set(ends_of(plane))]
    hit += [victim.sibling] if kind in ("swapped", "vlan") else []
    wanted = wanted if kind in ("firewall", "rp_filter") else {end for plane in hit for end in ends_of(plane)}
    named = [f for f in found if ("b" if f["host"] else "a", f["interface"]) in wanted or kind == "key"]
    # A firewall differs from a dead link by having a fix.
    is_told_apart = CAUSES[kind] != "dead" or all(bool(f["fix"]) == (kind == "firewall") for f in found)
    if named and is_told_apart and {finding["check"] for finding in found} == {CAUSES[kind]}:
        return ""
    return f"{victim.host}/{victim.interface}: {_words(found) or 'nothing found'}"


def mark(seed, wanted=None):
    dice = random.Random(seed)
    with contextlib.ExitStack() as labs:
        built = labs.enter_context(Built(healthy(seed)))
        before = examine(built)
        if "error" in before and not Oracle(built).dial():
            return Mark()
        planes = [plane for plane in before["planes"] if plane["in_use"]]
        if faults(before) or not planes:
            return Mark("healthy", false_alarm=_words(faults(before)) or "no plane")
        choices = possible(built, planes)
        weights = [12 if k in _SELDOM_POSSIBLE else 1 if k in _NEED_NO_OTHER_PLANE else 5 for k in choices]
        kind = wanted or dice.choices(list(choices), weights)[0]
        victim = dice.choice(choices[kind])
        if kind in ("swapped", "vlan"):
            labs.close()
            built = labs.enter_context(Built(_rewire(healthy(seed), kind, victim)))
        counter = plant(built, kind, victim, dice)
        _forget_neighbours(built)
        report = examine(built, secret="another key" if kind == "key" else None)
        is_cut_off = "error" in report and kind != "key" and not Oracle(built).dial()
        if is_cut_off or (counter and not counter.packets):
            return Mark("healthy")  # There was nothing to examine, or no fault to find.
        result = Mark(kind, miss=_miss(kind, victim, planes, faults(report)))
        result.fixed = bool(faults(report)) and all(finding["fix"] for finding in faults(report))
        if result.fixed:
            result.bad_fix = _words(_left_after_fixes(built, report))
        return result
