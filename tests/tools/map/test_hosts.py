import pytest

from mrc._tools.map._hosts import expand, read_hostfile
from tests.tools.ctl.hosts import command
from tests.tools.map.test_map import serving


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a,b, c", ["a", "b", "c"]),
        ("n[08-10,3]-ib,m", ["n08-ib", "n09-ib", "n10-ib", "n3-ib", "m"]),
        ("r[1-2]n[1,2]:5000", ["r1n1:5000", "r1n2:5000", "r2n1:5000", "r2n2:5000"]),
        ("10.0.0.[1-2]", ["10.0.0.1", "10.0.0.2"]),
        ("[fd00::1]:9,fd00::2", ["[fd00::1]:9", "fd00::2"]),
        ("a:1,b:1#0123456789abcdef", ["a:1,b:1#0123456789abcdef"]),
    ],
)
def test_lists(text, hosts):
    assert expand(text) == hosts


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("n[1-", "bracket"),
        ("n[4-1]", "rising"),
        ("n[1-99][1-99]", "more than 4096"),
        ("./hosts", "--hostfile"),
    ],
)
def test_bad_lists(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        expand(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_hostfiles_of_every_launcher(tmp_path, encoding, end):
    lines = [
        "# ranks",
        "[gpu]",
        "a slots=8 max_slots = 8",
        "",
        "b:8  # MPICH",
        "b",
        "me@c",
        "d[1-2]:5000",
        "\te 4",
    ]
    (file := tmp_path / "hosts").write_bytes(end.join(lines).encode(encoding))
    assert read_hostfile(file) == ["a", "b", "c", "d1:5000", "d2:5000", "e"]


def test_a_host_that_is_down_costs_the_others_nothing(make_lab):
    a, b, c = make_lab(3, 1, rate=None).hosts
    with serving(b):
        status, report = command(a, "map", f"{c.ipv4},{b.ipv4}", "--paths", 2, "-n", 10)
    assert (status, report["silent_peers"]) == (1, [c.ipv4])
    assert [(path["peer"], path["lost"]) for path in report["paths"]] == [(b.ipv4, 0)] * 2
