"""`mrc map` on hashed paths. Source routes need the guest's kernel: see tests/guest/inside."""

import pytest

import mrc
from mrc.cli import main
from mrc.lab import LeafSpine
from tests.profile.test_config import SAMPLE
from tests.tools.ctl.hosts import command

QUICK = ("--count", 30, "--timeout", 0.5)


def serving(host, **options):
    with host.enter():
        return mrc.Endpoint(4971, **options)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_every_probe_on_every_plane_is_answered(make_lab, family):
    a, b = make_lab(2, 2, rate=None).hosts
    with serving(b):
        status, report = command(a, "map", getattr(b, family), "--paths", 4, *QUICK)
    assert (status, report["schema_version"], report["faults"]) == (0, 1, [])
    paths = report["paths"]
    assert sorted(path["interface"] for path in paths) == ["p0"] * 4 + ["p1"] * 4
    assert getattr(b, family) in {path["remote"] for path in paths}
    assert all((p["sent"], p["lost"]) == (30, 0) and 0 < p["rtt_median"] <= p["rtt_max"] for p in paths)


def test_the_loss_reported_is_the_loss_that_happened_on_a_profiles_evs(make_lab, tmp_path, monkeypatch):
    lab = make_lab(2, 1, rate=None, fabric=LeafSpine(leaves=2, spines=2))
    a, b = lab.hosts
    (tmp_path / "mrc.toml").write_text(
        'version = 1\nprofile = {mode = "generated", count = 24, endpoints = 1}'
    )
    monkeypatch.setenv("MRC_SECRET", "open sesame")
    with serving(b, secret="open sesame"), lab.planes[0].spines[1].links[0].outbound.black_hole() as fault:
        status, report = command(a, "map", b.ipv4, "-f", tmp_path / "mrc.toml", *QUICK)
    paths = report["paths"]
    assert [(path["ev"], path["source_port"]) for path in paths] == [(n, 20000 + n) for n in range(24)]
    assert status == 1 and {path["lost"] / path["sent"] for path in paths} == {0, 1}
    assert all(path["lossy"] == (path["lost"] > 0) for path in paths)
    assert sum(path["lost"] for path in paths) <= fault.packets


def test_the_text_report_shows_the_lossy_plane(make_lab, capsys):
    lab = make_lab(2, 2, rate=None)
    a, b = lab.hosts
    with serving(b), lab.planes[1].drop(0.1), a.enter():
        assert main(["map", f"{b.ipv4}:4971", "--paths", "2", "-n", "200", "--timeout", "0.5"]) == 1
    lines = capsys.readouterr().out.splitlines()
    losses = {line.split()[0]: float(line.split()[6].rstrip("%")) for line in lines[1:3]}
    assert losses["p0"] == 0 and 8 < losses["p1"] < 32
    assert lines[-1] == "2 of 4 paths are lossy"


def test_a_dead_plane_takes_one_line_and_hides_no_lossy_path(make_lab, capsys):
    lab = make_lab(2, 3, rate=None)
    a, b = lab.hosts
    with serving(b), lab.planes[1].drop(0.3), lab.planes[2].black_hole(), a.enter():
        assert main(["map", f"me@{b.ipv4}", "--paths", "20", "-n", "20", "--timeout", "0.5"]) == 1
    text = capsys.readouterr().out
    assert {line[:2] for line in text.splitlines() if " port " in line} == {"p1"}
    assert "dead plane p2: no path reaches" in text


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "give a HOST"),
        (["127.0.0.1", "--count", "0"], "not a whole number from 1 to 10000"),
        (["127.0.0.1", "--threshold", "nan"], "not a number from 0 to 99"),
        (["127.0.0.1:http"], "is not an address"),
        (["127.0.0.1", "-o", "deny.toml"], "needs source routes"),
        (["-f", SAMPLE, "-o", SAMPLE], "would overwrite"),
        (["-f", SAMPLE, "-o", SAMPLE.parent / "absent/deny.toml"], "cannot write"),
        (["-f", SAMPLE, "h9"], "has no address for h9"),
    ],
)
def test_bad_usage_names_its_cause(make_lab, words, complaint):
    status, report = command(make_lab(1, 1, rate=None).hosts[0], "map", *words)
    assert status == 2 and complaint in report["error"]
