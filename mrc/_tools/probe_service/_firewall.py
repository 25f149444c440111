"""Which of this host's nftables chains could drop or remark a UDP packet."""

import json
import subprocess
from dataclasses import dataclass
from typing import Any

MAX_CHAINS = 64
_INBOUND = {"prerouting": True, "input": True, "output": False, "postrouting": False}


@dataclass(frozen=True)
class Chain:
    """A base chain with one `effect`: drop, ecn or dscp. `interface` is empty if it may be any."""

    family: str
    table: str
    name: str
    inbound: bool
    effect: str
    interface: str


def _effect(statement: dict[str, Any]) -> str | None:
    match statement:
        case {"drop": _} | {"reject": _}:
            return "drop"
        case {"mangle": {"key": {"payload": {"field": "ecn" | "dscp" as field}}}}:
            return str(field)
    return None


def _may_match_udp(rule: list[Any]) -> bool:
    for statement in rule:
        match statement:
            case {"match": {"left": {"payload": {"protocol": "tcp" | "icmp" | "icmpv6" | "sctp"}}}}:
                return False
            case {"match": {"op": "==", "left": {"meta": {"key": "l4proto"}}, "right": str(protocol)}}:
                if protocol != "udp":
                    return False
    return True


def _effects(rules: list[list[Any]], targets: dict[str, list[list[Any]]]) -> set[tuple[str, str]]:
    """With their interfaces. Chains that are jumped to leave `targets`, so each is read once."""
    found = set()
    for rule in rules:
        interface = ""
        for statement in rule if _may_match_udp(rule) else ():
            match statement:
                case {"match": {"op": "==", "left": {"meta": {"key": key}}, "right": str(name)}}:
                    if key in ("iif", "oif", "iifname", "oifname") and "*" not in name:
                        interface = name
                case {"jump": {"target": target}} | {"goto": {"target": target}}:
                    inner = _effects(targets.pop(target, []), targets)
                    found |= {(effect, name or interface) for effect, name in inner}
                case _ if effect := _effect(statement):
                    found.add((effect, interface))
    return found


def read_chains() -> list[Chain]:
    """Nothing without nft, or without the right to list the rules."""
    try:
        listing = subprocess.run(["nft", "-j", "list", "ruleset"], capture_output=True, timeout=5, check=True)
        items = json.loads(listing.stdout)["nftables"]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []
    tables: dict[tuple[str, str], dict[str, list[list[Any]]]] = {}
    for rule in (item["rule"] for item in items if "rule" in item):
        chains = tables.setdefault((rule["family"], rule["table"]), {})
        chains.setdefault(rule["chain"], []).append(rule["expr"])
    found = []
    for chain in (item["chain"] for item in items if "chain" in item):
        if chain.get("hook") in _INBOUND and chain["family"] in ("ip", "ip6", "inet"):
            targets = dict(tables.get((chain["family"], chain["table"]), {}))
            effects = _effects(targets.pop(chain["name"], []), targets)
            if chain.get("policy") == "drop":
                effects.add(("drop", ""))
            place = chain["family"], chain["table"], chain["name"], _INBOUND[chain["hook"]]
            found += [Chain(*place, effect, interface) for effect, interface in sorted(effects)]
    return found[:MAX_CHAINS]
