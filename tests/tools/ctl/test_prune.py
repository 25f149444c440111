"""A file takes away nothing that it does not name, unless it is applied with --prune."""

import json

import pytest

from mrc.cli import main
from tests.tools.ctl.hosts import ip, snapshot
from tests.tools.ctl.test_apply import FILE, host

__all__ = ["host"]

TUNING = 'version = 1\n[congestion]\ntarget_delay = "500us"\n'


def plane(interface, *lines, top=""):
    return "\n".join(["version = 1", top, "[[plane]]", f'interface = "{interface}"', *lines])


FIRST = plane(
    "p0", 'addresses = ["192.168.7.1/24"]', 'routes = [{to = "172.20.0.0/16", via = "192.168.7.254"}]'
)
SECOND = FIRST.replace("p0", "spare").replace("7.1/", "7.2/")


@pytest.mark.parametrize(
    "partial",
    [
        TUNING,
        "version = 1",
        plane("p0"),
        plane("spare"),
        plane("p0", 'addresses = ["fd07::1/64"]'),
        plane("spare", 'routes = [{to = "172.20.0.0/16", via = "192.168.7.254"}]'),
    ],
)
@pytest.mark.parametrize("routing", ["", "routing = {first_table = 3000, priority = 100}"])
def test_a_part_of_a_file_changes_nothing_and_remove_still_undoes_all(host, ctl, partial, routing):
    before = snapshot(host)
    ctl.apply(host, FILE.replace("version = 1", f"version = 1\n{routing}"))
    applied = snapshot(host)
    status, report = ctl.attempt(host, partial)
    assert (status, report["changes"]) == (0, []) and report["kept"]
    assert snapshot(host) == applied
    ctl.remove(host)
    assert snapshot(host) == before


def test_a_dry_run_lists_what_prune_would_remove(host, ctl, capsys):
    before = snapshot(host)
    ctl.apply(host, FILE)
    kept = ctl.attempt(host, TUNING)[1]["kept"]
    with host.enter():
        assert main(["ctl", "apply", "-n", str(ctl.file(host)), f"--state-dir={ctl.directory}/state"]) == 0
    *lines, summary, advice = capsys.readouterr().out.splitlines()
    assert lines == [f"keep {item}" for item in kept] and "keep address 192.168.7.1/24 dev p0" in lines
    assert summary == "nothing to change" and "--prune" in advice
    assert sorted(ctl.apply(host, TUNING, "--prune")) == sorted(f"remove {item}" for item in kept)
    assert snapshot(host) == before


def test_a_file_for_each_plane_gives_the_same_host_as_one_for_both(host, ctl):
    ctl.apply(host, FIRST + SECOND.removeprefix("version = 1"))
    expected = snapshot(host)
    ctl.remove(host)
    for text in FIRST, SECOND:
        assert all(change.startswith("add") for change in ctl.apply(host, text))
    assert snapshot(host) == expected
    assert ctl.apply(host, FIRST) == ctl.apply(host, SECOND) == []


def test_new_routing_numbers_move_what_is_kept(host, ctl):
    routing = "version = 1\nrouting = {first_table = 3000, priority = 100}"
    ctl.apply(host, FILE.replace("version = 1", routing))
    expected = snapshot(host)
    ctl.remove(host)
    ctl.apply(host, FILE)
    ctl.apply(host, routing)
    assert snapshot(host) == expected


@pytest.mark.parametrize(("old", "new"), [("7.254", "7.253"), ("1/24", "1/23"), ("4200", "2000")])
def test_a_new_value_replaces_the_old_one(host, ctl, old, new):
    ctl.apply(host, FILE.replace(old, new))
    expected = snapshot(host)
    ctl.remove(host)
    ctl.apply(host, FILE)
    assert snapshot(host) != expected
    ctl.apply(host, FILE.replace(old, new))
    assert snapshot(host) == expected


def test_another_address_joins_the_earlier_ones(host, ctl):
    ctl.apply(host, FILE)
    changes = ctl.apply(host, plane("p0", 'addresses = ["192.168.9.1/24"]'))
    assert "add address 192.168.9.1/24 dev p0" in changes and all(c.startswith("add") for c in changes)
    assert "via 192.168.7.254 dev p0" in ip(host, "route get 172.20.0.9 from 192.168.7.1\n")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (plane("spare", 'addresses = ["192.168.7.1/24"]'), "dev p0; allowed: another value, or --prune"),
        (plane("spare", "mtu = 1000"), "would erase IPv6 addresses"),
    ],
)
def test_a_file_that_would_harm_what_is_kept_needs_prune(host, ctl, text, complaint):
    ctl.apply(host, FILE.replace('"192.168.7.2/24"', '"192.168.7.2/24", "fd09::2/64"'))
    applied = snapshot(host)
    status, report = ctl.attempt(host, text)
    assert status == 2 and complaint in report["error"]
    assert snapshot(host) == applied
    ctl.apply(host, text, "--prune")


def test_a_host_has_at_most_sixteen_planes_over_all_files(host, ctl):
    ip(host, "".join(f"link add a{n} type veth peer name b{n}\n" for n in range(16)))
    planes = (f'[[plane]]\ninterface = "a{n}"\naddresses = ["172.16.{n}.1/24"]\n' for n in range(16))
    ctl.apply(host, "version = 1\n" + "".join(planes))
    status, report = ctl.attempt(host, FIRST)
    assert status == 2 and "over 16 planes" in report["error"]


def test_a_record_of_format_1_is_kept_and_then_removed(host, ctl):
    before = snapshot(host)
    ctl.apply(host, plane("p0", "mtu = 4200"))
    (record,) = (ctl.directory / "state").glob("*.json")
    index = json.loads(ip(host, "address add 192.168.7.1/24 dev p0\nlink show p0\n", "-json"))[0]["ifindex"]
    record.write_text(
        f'{{"version": 1, "addresses": [["p0", {index}, "192.168.7.1/24"]],'
        f' "settings": [["p0", {index}, "mtu", 4200, 9000]]}}'
    )
    assert {"address 192.168.7.1/24 dev p0", "setting mtu=4200 on p0"} < {
        *ctl.attempt(host, TUNING)[1]["kept"]
    }
    ctl.remove(host)
    assert snapshot(host) == before
