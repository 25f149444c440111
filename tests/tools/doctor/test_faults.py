"""Each fault is made in the lab, named by the doctor, and cured with the command that it prints."""

import contextlib
import json
import shlex
import time

import pytest

from mrc.cli import main
from mrc.lab import LeafSpine
from tests.needs import need_root, need_tools
from tests.tools.perf.harness import output_of, serving_on


class Ward:
    """Two hosts with nothing wrong, and a server on the far one."""

    def __init__(self, lab, server):
        self.lab, self.server = lab, server
        self.near, self.far = lab.hosts[:2]
        self.dialled = self.far.ipv4

    def doctor(self, *words):
        with self.near.enter():
            return output_of(main, "doctor", *words)

    def examine(self, *words):
        """Sets `.report`. Returns its findings as (level, check, host, interface), without the lab's own."""
        status, output = self.doctor(self.dialled, "-p", self.server.port, "--json", *words)
        self.report = json.loads(output)
        self.findings = [f for f in self.report["findings"] if f["check"] not in ("offloads", "buffers")]
        print(*(finding["cause"] for finding in self.findings), sep="\n")
        assert status == any(finding["level"] == "fault" for finding in self.findings)
        return [
            (f["level"], f["check"], "far" if f["host"] else "near", f["interface"]) for f in self.findings
        ]

    def apply_fixes(self, **placeholders):
        for finding in self.findings:
            fix = " ".join(placeholders.get(word, word) for word in finding["fix"].split(" "))
            (self.far if finding["host"] else self.near).run(["sh", "-c", fix], check=True)

    def cure(self, **placeholders):
        self.apply_fixes(**placeholders)
        assert self.examine() == []
        assert all(plane["in_use"] and plane["ecn"] and plane["dscp"] for plane in self.report["planes"])


@pytest.fixture
def make_ward(make_lab):
    need_tools("ip", "tc", "nft", "ethtool", "sysctl")
    with contextlib.ExitStack() as servers:

        def make(prepare=lambda lab: None, **options):
            lab = make_lab(**{"planes": 2} | options)
            prepare(lab)
            return Ward(lab, servers.enter_context(serving_on(lab.hosts[1])))

        yield make


@pytest.fixture
def ward(make_ward):
    return make_ward()


def run(host, *commands):
    for command in commands:
        host.run(shlex.split(command), check=True)


def add_rule(host, hook, rule, kind="filter"):
    need_root()
    chain = f"chain c {{ type {kind} hook {hook} priority 0; jump inner; }}"
    host.run(["nft", "-f", "-"], input=f"table inet t {{ chain inner {{ {rule}; }}; {chain}; }}", check=True)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
@pytest.mark.parametrize("fabric", [None, LeafSpine(spines=2)], ids=["bridged", "routed"])
def test_healthy_planes(make_ward, family, fabric):
    ward = make_ward(planes=3, fabric=fabric)
    ward.dialled = getattr(ward.far, family)
    assert ward.examine() == []
    assert [plane | {"limit": None} for plane in ward.report["planes"]] == [
        {
            "interface": near.interface,
            "local": getattr(near, family),
            "remote_interface": far.interface,
            "remote": getattr(far, family),
            **dict.fromkeys(["outbound", "inbound", "in_use", "ecn", "dscp"], True),
            **dict.fromkeys(["mtu", "remote_mtu", "carries"], 9000),
            "translated": False,
            "loss": 0,
            "limit": None,
        }
        for near, far in zip(ward.near.nics, ward.far.nics, strict=True)
    ]


def test_loss_is_measured_and_placed(ward):
    with ward.near.nics[1].outbound.drop(0.2) as loss:
        assert ward.examine() == [("fault", "loss", "far", "p1")]
    clean, lossy = (plane["loss"] for plane in ward.report["planes"])
    assert loss.packets and clean == 0 and 0.1 < lossy < 0.3


def test_offloads_are_advice_and_can_be_turned_on(ward):
    run(ward.near, "ethtool -K p1 tx off")
    status, text = ward.doctor()
    (line,) = [line for line in text.splitlines() if line.startswith("advice: p1: offloads")]
    assert status == 0 and "No faults" in text and "tx on" in line and "gro on" in line
    run(ward.near, line.partition("Fix: ")[2])
    assert "advice: p1" not in ward.doctor()[1]


@pytest.mark.parametrize("side", ["near", "far"])
def test_an_interface_that_is_down(ward, side):
    run(getattr(ward, side), "ip link set p1 down")
    assert ward.examine() == [("fault", "link", side, "p1")]
    assert ward.doctor()[0] == (side == "near")
    ward.cure()


def test_a_pulled_cable_on_a_routed_plane(make_ward):
    ward = make_ward(fabric=LeafSpine(spines=2))
    with ward.far.nics[1].unplug():
        assert ward.examine() == [("fault", "link", "far", "p1")]
        assert "no carrier" in ward.findings[0]["cause"]
    with ward.near.nics[1].down():
        assert ("fault", "link", "near", "p1") in ward.examine()


def test_a_black_hole_one_way_and_both_ways(ward):
    with ward.near.nics[1].inbound.black_hole() as hole:
        assert ward.examine() == [("fault", "dead", "near", "p1")]
        assert [(p["outbound"], p["inbound"]) for p in ward.report["planes"]] == [(True, True), (True, False)]
        assert "from 10.1.0.2 to 10.1.0.1" in ward.findings[0]["cause"] and hole.packets
    with ward.lab.planes[1].black_hole():
        status, text = ward.doctor(ward.dialled, "-p", ward.server.port)
        assert ward.examine("--interfaces", "p0") == [("advice", "unpaired", "far", "p1")]
    assert status == 1
    assert [line[:45] for line in text.splitlines() if line.startswith("fault")] == [
        "fault: p1: nothing gets to or from 10.1.0.2; "
    ]


@pytest.mark.parametrize(("family", "size"), [("ipv4", 1500), ("ipv6", 8999)])
def test_a_path_that_carries_less_than_its_mtu(ward, family, size):
    ward.dialled = getattr(ward.far, family)
    with ward.far.nics[1].outbound.mtu_black_hole(size):
        assert ward.examine() == [("fault", "mtu", "near", "p1"), ("fault", "mtu", "far", "p1")]
        assert [plane["carries"] for plane in ward.report["planes"]] == [9000, size]
        ward.cure()


def test_mtus_that_differ(ward):
    run(ward.far, "ip link set p1 mtu 1500")
    assert ward.examine() == [("fault", "mtu", "near", "p1")]
    ward.cure()


@pytest.mark.parametrize(
    ("side", "hook", "rule", "level", "check"),
    [
        ("far", "input", "iifname p1 drop", "fault", "dead"),
        ("near", "output", "oifname p1 drop", "fault", "dead"),
        ("far", "input", "iifname p1 udp dport PORT drop", "fault", "dead"),
        ("far", "output", "oifname p1 ip ecn set not-ect", "advice", "ecn"),
        ("far", "prerouting", "iifname p1 ip dscp set 0", "advice", "dscp"),
    ],
)
def test_a_rule_on_a_host(ward, side, hook, rule, level, check):
    if check in ("ecn", "dscp"):
        need_root()  # nft may not rewrite packets in a user namespace
    add_rule(getattr(ward, side), hook, rule.replace("PORT", str(ward.server.port)))
    assert ward.examine() == [(level, check, side, "p1")]
    ward.cure()


def test_translation_on_the_dialled_plane(make_ward):
    ward = make_ward(lambda lab: run(lab.hosts[0], "ip address add 10.0.0.9/24 dev p0"))
    add_rule(ward.near, "postrouting", "oifname p0 snat ip to 10.0.0.9", "nat")
    assert ward.examine() == [("advice", "nat", "near", "p0")]


def test_a_firewall_that_lets_only_mrc_in_is_no_fault(ward):
    add_rule(ward.far, "input", f"udp dport != {ward.server.port} drop")
    assert ward.examine() == []
    with ward.lab.planes[1].black_hole():
        assert ward.examine() == [("fault", "dead", "near", "p1")]
        assert not ward.findings[0]["fix"]


@pytest.mark.parametrize("name", ["100g0", 'a"b$c;d'])
def test_the_fix_works_whatever_the_interface_is_called(make_ward, name):
    def rename(lab):
        for change in ["down"], ["name", name]:
            lab.hosts[1].run(["ip", "link", "set", "dev", "p1", *change], check=True)

    ward = make_ward(rename, fabric=None)
    assert ward.examine() == [("fault", "link", "far", name)]
    ward.cure()
    add_rule(ward.far, "input", "ip saddr 10.1.0.1 drop")
    assert ward.examine() == [("fault", "dead", "far", name)]
    ward.cure()


def test_an_interface_that_was_named_must_be_a_plane(ward):
    run(ward.near, "ip link add d0 up type veth peer d1", "ip link set d1 up")
    assert ward.examine("--interfaces", "p0,p1,d0") == [("fault", "unpaired", "near", "d0")]
    run(ward.near, "ip address flush dev d0")
    assert ward.examine("--interfaces", "p0,p1,d0") == [("fault", "link", "near", "d0")]


def test_a_missing_route(make_ward):
    ward = make_ward(fabric=LeafSpine(spines=2))
    routes = json.loads(ward.far.run(["ip", "-j", "route", "show", "dev", "p1"]).stdout)
    (route,) = [route for route in routes if "gateway" in route]
    run(ward.far, f"ip route del {route['dst']} dev p1")
    assert ward.examine() == [("fault", "route", "far", "p1")]
    ward.cure(GATEWAY=route["gateway"])


def share_one_subnet(lab):
    for number, host in enumerate(lab.hosts):
        run(host, "ip -4 address flush dev p1", f"ip address add 10.0.0.{11 + number}/24 dev p1")


def test_interfaces_in_one_subnet(make_ward):
    ward = make_ward(share_one_subnet)
    arp = [("advice", "arp", side, name) for side in ("near", "far") for name in ("p0", "p1")]
    assert ward.examine() == arp
    ward.cure()
    run(ward.near, "sysctl -w net.ipv4.conf.all.rp_filter=1")
    assert "advice: p1: strict rp_filter" in ward.doctor()[1]
    assert ward.examine() == [("fault", "rp_filter", "near", "p1")]
    ward.cure()


def cable_all_to_one_switch(lab):
    switch = lab.hosts[2]
    run(switch, "ip link add sw up type bridge")
    for number, host in enumerate(lab.hosts[:2]):
        anchor = host.popen(["sleep", "60"])  # `ip` names a namespace by a process in it
        for nic in range(2):
            run(switch, f"ip link add s{number}{nic} up master sw type veth peer e{nic} netns {anchor.pid}")
            # As fast as the lab's own plane, which would otherwise rightly be called slow.
            run(switch, f"tc qdisc add dev s{number}{nic} root tbf rate 500mbit burst 128k limit 512k")
            run(host, f"ip link set e{nic} up", f"ip address add 10.9.0.{number + 1}{nic}/24 dev e{nic}")


def test_an_address_answered_for_by_the_wrong_interface(make_ward):
    ward = make_ward(cable_all_to_one_switch, hosts=3, planes=1)
    # Which answer wins is a race, so fix every entry: the one for the far e1 has the wrong winner.
    for host, other, tens, answerers in (ward.near, ward.far, 2, (0, 0)), (ward.far, ward.near, 1, (0, 1)):
        for nic, answerer in enumerate(answerers):
            mac = json.loads(other.run(["ip", "-j", "link", "show", f"e{answerer}"]).stdout)[0]["address"]
            run(host, f"ip neigh replace 10.9.0.{tens}{nic} dev e{nic} lladdr {mac}")
    assert {finding[:2] for finding in ward.examine()} == {("advice", "arp")}
    assert any("10.9.0.21 arrive on e0" in finding["cause"] for finding in ward.findings)
    ward.cure()


def test_dockers_address_on_both_hosts_is_no_plane(ward):
    for host in ward.lab.hosts:
        run(host, "ip link add d0 type veth peer d1", "ip address add 172.17.0.1/16 dev d0")
        run(host, "ip link set d0 up", "ip link set d1 up")
    assert ward.examine() == [("advice", "unpaired", "near", "d0"), ("advice", "unpaired", "far", "d0")]


def test_a_server_on_this_very_host(ward):
    ward.near = ward.far
    assert ward.examine() == []
    assert [(plane["local"], plane["remote"]) for plane in ward.report["planes"]] == [
        ("10.0.0.2", "10.0.0.2")
    ]


def test_no_server(ward):
    assert ward.examine("-p", "9", "--timeout", "0.3") == [("fault", "connect", "far", "")]
    assert "10.0.0.2:9" in ward.report["error"] and ward.report["interfaces"]


def test_a_host_that_is_not_there_is_told_from_a_server_that_is_not(ward):
    ward.dialled = "10.0.0.77"
    assert ward.examine("--timeout", "0.3") == [("fault", "connect", "near", "p0")]
    assert "nobody on its link answers for 10.0.0.77" in ward.findings[0]["cause"]
    run(ward.near, "ip route add 10.7.0.0/24 via 10.0.0.77")
    ward.dialled = "10.7.0.1"
    assert ward.examine("--timeout", "0.3") == [("fault", "connect", "near", "p0")]
    assert "10.0.0.77, the router to 10.7.0.1" in ward.findings[0]["cause"]


def test_the_end_that_does_not_encrypt_is_named(ward):
    assert ward.examine("--no-encrypt") == [("fault", "key", "near", "")]
    with serving_on(ward.far, encrypt=False) as ward.server:
        assert ward.examine() == [("fault", "key", "far", "")]


def test_a_second_host_in_the_list_does_not_pass_for_examined(make_ward):
    ward = make_ward(hosts=3)
    ward.dialled = f"{ward.far.ipv4},{ward.far.nics[1].ipv4}"
    assert ward.examine() == []
    ward.dialled += f",{ward.lab.hosts[2].ipv4}"
    assert ward.examine() == [("advice", "connect", "far", "")]
    assert ward.findings[0]["host"] == ward.lab.hosts[2].ipv4


def test_an_idle_bridge_is_no_fault_and_one_that_lost_its_uplink_is(ward):
    run(ward.near, "ip link add docker0 up type bridge", "ip address add 172.17.0.1/16 dev docker0")
    run(ward.near, "ip link add d0 up master docker0 type veth peer d1")
    for state, flag in ("up", "state UP"), ("down", "NO-CARRIER"):
        run(ward.near, f"ip link set d1 {state}")
        while flag not in ward.near.run(["ip", "link", "show", "docker0"]).stdout:
            time.sleep(0.02)
    status, text = ward.doctor()
    assert status == 1 and "fault: docker0: no carrier" in text
    run(ward.near, "ip link del d0")
    status, text = ward.doctor()
    assert status == 0 and "docker0" not in text
    assert ward.examine() == []


def test_loopback_needs_no_second_plane(ward):
    ward.near, ward.dialled = ward.far, "127.0.0.1"
    assert ward.examine() == []
