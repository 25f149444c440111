"""A VXLAN among all the hosts of a lab. It runs over plane 0; that and the other planes are ways round it."""

from tests.needs import need_tools
from tests.netns.pair import add_firewall, configure

FIRST_IPV4, FIRST_IPV6 = "10.77.0.1", "fd77::1"
_VXLAN_PORT = 4789


class Overlay:
    def __init__(self, lab):
        need_tools("bridge")
        self._hosts = lab.hosts
        for number, host in enumerate(lab.hosts, 1):
            configure(
                host,
                f"link add vx up type vxlan id 1 dstport {_VXLAN_PORT} dev p0",
                f"address add 10.77.0.{number}/24 dev vx",
                f"address add fd77::{number}/64 dev vx nodad",
            )
            floods = (
                f"fdb append 00:00:00:00:00:00 dev vx dst {each.ipv4}" for each in lab.hosts if each != host
            )
            host.run(["bridge", "-batch", "-"], input="\n".join(floods), check=True)
        rule = f"oifname p0 udp dport != {_VXLAN_PORT} counter name seen"
        self._bare_packets = [add_firewall(host, "postrouting", rule) for host in lab.hosts]

    def assert_carried_everything(self, least_bytes):
        for host, bare_packets in zip(self._hosts, self._bare_packets, strict=True):
            underlay, *others = (nic.counters().tx_bytes for nic in host.nics)
            assert bare_packets() == 0 and max(others) < 4096 and underlay > least_bytes
