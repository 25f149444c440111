import json
import subprocess

from tests.tools.ctl.hosts import ip, snapshot
from tests.tools.ctl.transfers import SIZE, transfers

PLANE = """
[[plane]]
interface = "v{tag}"
parent = "p0"
vlan = {tag}
mtu = 4200
addresses = ["10.{tag}.0.{number}/24"]
"""
COUNT_TAGS = """table bridge tags {
    counter v101 {}
    counter v102 {}
    counter cut {}
    chain forward {
        type filter hook forward priority 0;
        vlan id 101 counter name v101
        vlan id 102 counter name v102
    }
}"""


def file_for(number):
    return "version = 1" + "".join(PLANE.format(tag=tag, number=number) for tag in (101, 102))


def test_a_transfer_uses_two_tagged_vlans_on_one_nic_and_survives_losing_one(make_lab, ctl):
    a, b = make_lab(2, 1, rate=None).hosts

    def nft(*words):
        with a.nics[0]._port.peer.node.namespace.enter():
            return subprocess.run(["nft", *words], check=True, capture_output=True).stdout

    def on_the_switch():
        listed = json.loads(nft("-j", "reset counters"))["nftables"]
        return {each["counter"]["name"]: each["counter"]["bytes"] for each in listed if "counter" in each}

    nft(COUNT_TAGS)
    ctl.apply(a, file_for(1))
    ctl.apply(b, file_for(2))
    with transfers(ctl, a, b, "10.101.0.2") as link:
        link.write_until(lambda: sum(p.bytes_acknowledged > SIZE for p in link.planes()) == 2)
        counted = on_the_switch()
        assert min(counted["v101"], counted["v102"]) > SIZE

        nft("insert rule bridge tags forward vlan id 101 counter name cut drop")
        on_the_switch()
        link.write(8)
        counted = on_the_switch()
        assert counted["cut"] > 0 and counted["v101"] == 0 and counted["v102"] > 8 * SIZE


def test_vlans_are_made_retagged_rolled_back_and_removed(make_lab, ctl):
    (host,) = make_lab(1, 1, rate=None, mtu=1500).hosts
    ip(
        host,
        "link add link p0 name v102 mtu 1400 type vlan id 102\nlink add link p0 name v7 type vlan id 7\n",
    )
    before, text = snapshot(host), file_for(1)
    planned = ctl.apply(host, text, "--dry-run")
    assert ctl.apply(host, text) == planned
    assert ctl.apply(host, text) == []
    applied = snapshot(host)
    assert {("p0", 4200, True), ("v101", 4200, True), ("v102", 4200, True)} <= set(applied["links"])

    status, report = ctl.attempt(host, text.replace("vlan = 101", "vlan = 7"))
    assert status == 1 and "cannot add vlan v101 id 7 on p0" in report["error"]
    assert snapshot(host) == applied
    assert "802.1Q id 101" in ip(host, "link show v101\n", "-details")

    ctl.apply(host, text.replace("vlan = 101", "vlan = 103"))
    assert "802.1Q id 103" in ip(host, "link show v101\naddress add 10.5.0.1/24 dev v101\n", "-details")
    assert "someone else added address 10.5.0.1/24" in ctl.attempt(host, None)[1]["error"]
    ip(host, "address delete 10.5.0.1/24 dev v101\n")
    ctl.remove(host)
    assert snapshot(host) == before


def test_a_vlan_that_a_later_file_lacks_stays_until_it_is_pruned(make_lab, ctl):
    (host,) = make_lab(1, 1, rate=None, mtu=1500).hosts
    ctl.apply(host, file_for(1))
    applied, one = snapshot(host), "version = 1" + PLANE.format(tag=102, number=1)
    parent = 'version = 1\n[[plane]]\ninterface = "p0"\nmtu = 2000'
    assert ctl.apply(host, one) == []
    for harmful in parent, one.replace("vlan = 102", "vlan = 101"):
        assert "--prune" in ctl.attempt(host, harmful)[1]["error"]
    assert snapshot(host) == applied
    assert ctl.apply(host, one.replace("4200", "2000")) == ["add setting mtu=2000 on v102"]
    assert "remove vlan v101 id 101 on p0" in ctl.apply(host, one, "--prune")
