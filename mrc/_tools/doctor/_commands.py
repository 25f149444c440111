"""Commands to paste into a shell, whatever an interface is called."""

import re

from mrc._tools.probe_service import Chain, End, Nic, Survey
from mrc._util.text import shell_word

_PLAIN = re.compile(r"\w[\w.-]*")


def word(nic: Nic) -> str:
    return shell_word(nic.raw_name)


def sysctl(nic: Nic, **values: int) -> str:
    if not _PLAIN.fullmatch(nic.raw_name):  # sysctl would read a = or a * as its own
        folder = f"/proc/sys/net/ipv4/conf/{nic.raw_name}"
        return " && ".join(f"echo {value} > {shell_word(f'{folder}/{key}')}" for key, value in values.items())
    name = nic.name.replace(".", "/")  # as sysctl spells a VLAN's dot
    return "sysctl -w " + " ".join(f"net.ipv4.conf.{name}.{key}={value}" for key, value in values.items())


def tcpdump(nic: Nic, source: str) -> str:
    return f"tcpdump -vni {word(nic)} udp and src {source}"


def suspect_chains(survey: Survey, nic: Nic, inbound: bool, effect: str) -> list[Chain]:
    """Those that name the interface, or failing that, those that may mean any."""
    families = "inet", "ip" if nic.ip.version == 4 else "ip6"
    able = [c for c in survey.chains if (c.inbound, c.effect) == (inbound, effect) and c.family in families]
    return [c for c in able if c.interface == nic.name] or [c for c in able if not c.interface]


def exemption(chains: list[Chain], nic: Nic, other: End) -> str:
    """Lets UDP with this one peer skip the chains, and leaves their rules alone."""
    addresses = [*(each.address for each in other.survey.nics), other.seen_as]
    alike = sorted({each for each in addresses if (":" in each) == (":" in nic.address)})
    peer, commands = shell_word(f"{{ {', '.join(alike)} }}") if alike[1:] else alike[0], []
    for chain in chains:
        key, address = ("iif", "saddr") if chain.inbound else ("oif", "daddr")
        # nft has no way to quote every name.
        quoted = shell_word(f'"{nic.raw_name}"')
        device = f"{key}name {quoted}" if _PLAIN.fullmatch(nic.raw_name) else f"{key} {nic.device}"
        start = f"nft insert rule {chain.family} {chain.table} {chain.name} {device}"
        commands.append(
            f"{start} {'ip' if nic.ip.version == 4 else 'ip6'} {address} {peer} meta l4proto udp accept"
        )
        if nic.ip.version == 6 and chain.effect == "drop":  # Unlike ARP, neighbour discovery meets the chain.
            commands.append(f"{start} icmpv6 type '{{ nd-neighbor-solicit, nd-neighbor-advert }}' accept")
    return " && ".join(commands)
