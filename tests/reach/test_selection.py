"""`interfaces=` and MRC_INTERFACES choose the NICs that were meant, or refuse."""

import re

import pytest

import mrc
from tests.reach.shapes import addresses, output, python, run_job

NICS = ["eth0", "eth1", "eth2", "ib0", "ib1", "ib10"]  # in subnets 0 to 5

MEANT = {
    "eth": "eth0 eth1 eth2",
    "eth,ib0": "eth0 eth1 eth2 ib0",
    "=eth1": "eth1",
    "=ib1": "ib1",
    "=eth1,eth2": "eth1 eth2",
    "=eth1,=eth2": "eth1 eth2",
    "^ib,lo": "eth0 eth1 eth2",
    "^docker0,lo,eth": "ib0 ib1 ib10",  # What is excluded need not exist.
    "^=ib1,lo": "eth0 eth1 eth2 ib0 ib10",
    "^lo,^eth": "ib0 ib1 ib10",
    "10.0.1.1": "eth1",
    "fd00:2::1": "eth2",
    "10.0.0.0/23": "eth0 eth1",
    "fd00:4::/31": "ib1 ib10",
    "eth1,10.0.2.0/24": "eth1 eth2",
    "^10.0.0.0/22": "ib1 ib10",
    "eth[12]": "eth1 eth2",
    "ib?": "ib0 ib1",
    "*0": "eth0 ib0 ib10",
    "eth1,eth2*": "eth1 eth2",
    " eth1 , eth2, ": "eth1 eth2",
}
# These have a likeliest meaning. Refusing them is right too; any other choice is not.
DOUBTFUL = {"eth,^eth0": "eth1 eth2", "^10.0.0.1": "eth1 eth2 ib0 ib1 ib10", "eth1 eth2": "eth1 eth2"}
# The message must have the entry at fault.
REFUSED = {
    "eth1,eht2": "eht2",
    "=eth": "eth",
    "eth1,10.9.0.0/24": "10.9.0.0/24",
    "eth1,10.0.2.99": "10.0.2.99",
    "eth1,wl*": "wl*",
    "10.0.0.0/33": "10.0.0.0/33",
    "^eth,ib,lo": "^eth,ib,lo",
}

RANK = """
import mrc, numpy as np
with mrc.Group.from_env(timeout=10) as group:
    for _ in range(20):
        total = group.all_reduce(np.ones(200_000)).wait(10)
print(total.mean())
"""


@pytest.fixture
def hosts(net):
    a, b = net.host("a"), net.host("b")
    for subnet, name in enumerate(NICS):
        net.cable(a, b, addresses(subnet, 1), addresses(subnet, 2), name=name)
    return a, b


def assert_chooses(link, hosts, text, meant):
    pair = link(*hosts, lambda server: server.address, client={"interfaces": text})
    pair.assert_sent_by(*meant.split())
    assert {device for host, device, _ in pair.exchange() if host == "a"} <= set(meant.split())
    assert {plane.interface for plane in pair.near.stats().planes} == set(meant.split())


@pytest.mark.parametrize("text", MEANT)
def test_what_people_type(link, hosts, text):
    assert_chooses(link, hosts, text, MEANT[text])


def test_a_list_means_what_its_entries_mean_with_commas(link, hosts):
    assert_chooses(link, hosts, ["eth1", "10.0.2.0/24", "ib1?"], "eth1 eth2 ib10")


def test_a_whole_name_that_begins_another_never_brings_the_other_in(link, hosts):
    """Released programs name NICs in full."""
    assert_chooses(link, hosts, "ib1", "ib1")


@pytest.mark.parametrize("text", DOUBTFUL)
def test_a_doubtful_list_has_its_likeliest_meaning_or_is_refused(link, hosts, text):
    try:
        assert_chooses(link, hosts, text, DOUBTFUL[text])
    except ValueError as error:
        assert text.split(",")[-1] in str(error)


@pytest.mark.parametrize("text", REFUSED)
def test_an_entry_that_matches_nothing_is_named(hosts, text):
    with hosts[0].enter(), pytest.raises(ValueError, match=re.escape(REFUSED[text])):
        mrc.Endpoint(interfaces=text).close()


@pytest.mark.parametrize("text", ["^lo,^eth", "eth1,10.0.2.0/24", "eth1,eth2*"])
def test_the_variable_reads_the_same(hosts, text):
    run_job(hosts, hosts[0].ipv4, RANK, MRC_INTERFACES=text)
    assert [nic.interface for nic in hosts[0].nics if nic.counters().tx_bytes > 100_000] == MEANT[
        text
    ].split()


def test_a_misspelt_entry_in_the_variable_is_named(hosts):
    code = "import mrc\ntry: mrc.Endpoint().close()\nexcept ValueError as error: print(error)"
    said = output(python(hosts[0], code, MRC_INTERFACES="eth1,eht2"))
    assert "MRC_INTERFACES" in said and "eht2" in said


@pytest.mark.parametrize(("text", "other"), [("ib1", "ib10"), ("^ib1,lo", "ib10"), ("eth,^eth0,ib0", "ib0")])
def test_a_variable_that_could_mean_two_things_is_refused(hosts, monkeypatch, text, other):
    monkeypatch.setenv("MRC_INTERFACES", text)
    with hosts[0].enter(), pytest.raises(ValueError, match=r"MRC_INTERFACES.* may ") as error:
        mrc.Endpoint()
    assert other in str(error.value).partition(": ")[2]


def test_a_misspelt_exclusion_is_told_of(hosts):
    code = "import mrc, sys, time\nsys.stderr = sys.stdout\nwith mrc.Endpoint(): time.sleep(0.5)"
    assert "'eht0', which matches nothing" in output(python(hosts[0], code, MRC_INTERFACES="^docker0,eht0"))
