import random
import re
from pathlib import Path

import pytest

from mrc._profile._config import load
from mrc._profile._section import ConfigError
from tests.tools.ctl.hosts import command

SAMPLE = Path(__file__).with_name("srv6.toml")
TEXT = SAMPLE.read_text()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "mrc.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_byte_order_marks_and_line_endings_read_the_same(file, encoding, newline):
    file.write_text(TEXT)
    plain = load(file)
    file.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert load(file) == plain


def test_a_template_gives_each_ev_one_exact_program():
    status, report = command(None, "ctl", "show", SAMPLE)
    assert (status, report["schema_version"], len(report["evs"])) == (0, 1, 4)
    assert report["evs"][2]["source_ports"] == list(range(20016, 20024))
    assert [(path["nodes"], path["program"]) for path in report["evs"][2]["paths"]] == [
        (["h0", "l0", "s2", "l1", "h1"], "fcbb:bb00:1000:2002:1001:f001::"),
        (["h0", "l0", "s2", "l2", "h2"], "fcbb:bb00:1000:2002:1002:f002::"),
        (["h0", "l0", "h3"], "fcbb:bb00:1000:f003::"),
    ]


def test_explicit_paths_keep_their_order(file):
    listed = 'paths = [["l0", "s3"], ["l0", "s1"]]'
    file.write_text(re.sub("template = .*", listed, TEXT).replace('"generated"', '"explicit"'))
    config = load(file)
    assert [next(iter(config.paths(ev).values())).switches[1] for ev in (0, 1)] == ["s3", "s1"]


def test_a_deny_list_diverts_only_the_paths_that_cross_it(file):
    file.write_text('version = 1\n[deny]\nlinks = [["s1", "l1"], ["l2", "h2"]]\nswitches = ["s3"]')
    config = load(SAMPLE, [file])
    (fabric,) = config.profile.srv6.fabrics
    to_h1, to_h2, to_h3 = (list(config.routed_paths(fabric, peer).values()) for peer in fabric.peers)
    assert [path.switches[1] for path in to_h1] == ["s0", "s0", "s2", "s2"]
    assert to_h2 == [None] * 4
    assert {path.switches for path in to_h3} == {("l0",)}


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("version = 1", "", "version: missing; allowed: the number 1"),
        ("version = 1", "version = 2", "version: bad value 2; allowed: the number 1"),
        ("[dscp]", "[dcsp]", "dcsp: unknown key; allowed: version, plane, "),
        ("[[plane]]", "[plane]", "plane: bad value {"),
        ("vlan = 101", "vlan = 4095", "plane[0].vlan: bad value 4095; allowed: an integer from 1 to 4094"),
        ("vlan = 101", "vlan = true", "plane[0].vlan: bad value true; allowed: an integer"),
        ('parent = "eth1"', "", "plane[0].parent: missing; allowed: an interface name"),
        ("mtu = 9000", "mtu = 1000", "plane[0].mtu: bad value 1000; allowed: an integer from 1280"),
        ("0:0::1/64", "0:0::1", 'plane[0].addresses: bad value ["fd00:0:0::1"]; allowed: a list'),
        ('"generated"', '"made"', 'profile.mode: bad value "made"; allowed: one of "auto", "explicit", '),
        ('"200us"', "200", "congestion.target_delay: bad value 200; allowed: a time from"),
        ("data = 26", "data = 64", "dscp.data: bad value 64; allowed: an integer from 0 to 63"),
        ("trimmed = 9", "trimmed = 26", "dscp.trimmed: 26 is a class of whole packets; allowed: "),
        ("0xf001", "0xf000", "srv6.usids.h1: 0xf000 is also h0's; allowed: "),
        ('["l1"]', '["l9"]', 'srv6.fabric[0].peers[0].tail: bad value ["l9"]; allowed: '),
        ("[dscp]", "[deny]\nevs = [4]\n[dscp]", "deny.evs: bad value [4]; allowed: "),
        ("[dscp]", '[deny]\nswitches = ["l0"]\n[dscp]', "deny: covers every EV; allowed: "),
        ("mtu = 9000", "mtu = 9,000", "not valid TOML: "),
        (
            "version = 1",
            "version =\xa01",
            "not valid TOML: Invalid value (at line 1, column 10): 'version =\\xa01'",
        ),
        ("mtu", '"\\u001b[2J"', "plane[0].\\x1b[2J: unknown key"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_is_allowed(file, old, new, complaint):
    file.write_text(TEXT.replace(old, new, 1))
    status, report = command(None, "ctl", "show", file)
    assert status == 2
    assert report["error"].startswith(f"{file}: {complaint}")


def test_any_value_of_the_wrong_kind_is_a_config_error(file):
    values = ["[]", "[[]]", "{}", "[{}]", '""', '["l0"]', "-1", "0", "1e99", "nan", "true", "2020-01-01"]
    places = list(re.finditer(r'(?<== )("[^"]*"|\w+|\[[^{\n]*?\]+)', TEXT))
    draw, refused = random.Random(1), 0
    for place in places * 6:
        file.write_text(TEXT[: place.start()] + draw.choice(values) + TEXT[place.end() :])
        try:
            load(file)
        except ConfigError as error:
            assert str(error).startswith(f"{file}: ")
            refused += 1
    assert refused > 5 * len(places)


@pytest.mark.parametrize("page", ["controller.md", "deployment.md"])
def test_the_manuals_files_are_valid(file, page):
    examples = re.findall(r"```toml\n(.*?)```", (SAMPLE.parents[2] / "docs" / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        file.write_text(example)
        assert command(None, "ctl", "show", file)[0] == 0, example
