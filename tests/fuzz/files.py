"""Fuzzers for what people write and save."""

import json
import math
import re
import struct
from pathlib import Path

import mrc
from mrc._profile import ConfigError, load, profile_of
from mrc._tools.ctl._journal import Journal
from mrc._tools.map._hosts import MOST_HOSTS, expand, read_hostfile
from mrc._util import units
from mrc.dissect import read_capture
from tests.fuzz.mutation import as_saved, changed_bytes, changed_json, changed_text
from tests.wire import tshark

TESTS = Path(__file__).parents[1]
_PLANE = 'version = 1\n[[plane]]\ninterface = "eth1"\naddresses = ["10.0.0.1/24"]\n'
_CONTROLLER_FILES = [
    (TESTS / "profile/srv6.toml").read_text()
    + '[deny]\nevs = [1]\nswitches = ["s0"]\nlinks = [["l0", "s1"]]\n',
    *(
        _PLANE + rest
        for rest in [
            '[routing]\nfirst_table = 1000\npriority = 100\n[congestion]\nlink_rate = "25G"\ngamma = 0.5\n',
            '[profile]\nmode = "generated"\nformat = "ecmp"\ncount = 8\n[deny]\nevs = [1]\n',
        ]
    ),
]
_TOML_VALUES = [
    *("true", "inf", "nan", "1979-05-27", "0x7fffffffffffffff", "[]", "{}", "[[1]]", "-1", "0", "2", "65536"),
    *map(json.dumps, ["auto", "explicit", "ecmp", "srv6", "::/0", "0.0.0.0/0", "fe80::1%eth0", "1e999s"]),
    *map(json.dumps, ["1e280T", "\0", "\x1b", "", "h0", "l0", "s0", "eth1", "fd00:0:1::1", "10.0.0.2/32"]),
]
_HOST_LISTS = [
    "a,b node[01-04,7] rack[1-2]n[1-8]:5000 [fd00::1]:4971",
    "10.0.0.1:4971,10.0.1.1:4971#0123456789abcdef",
    "[workers]\nnode1 slots=8 # the first\nuser@node2:4\n'node[3-4]' max-slots = 2\n",
]


def controller_files(dice, folder):
    text = dice.choice(_CONTROLLER_FILES)
    value = dice.choice(list(re.finditer(r'"[^"]*"|(?<== )[\w.]+|(?<== )\[.*\]', text)))
    text = text[: value.start()] + dice.choice([value[0], *_TOML_VALUES]) + text[value.end() :]
    text = changed_text(dice, text, _TOML_VALUES) if dice.random() < 0.3 else text
    (folder / "file").write_bytes(as_saved(dice, text))
    try:
        config = load(folder / "file")
        profile_of(config)
    except ConfigError as error:
        assert str(error).startswith(str(folder)) and str(error).isprintable(), error
        return "not TOML" if "not valid" in str(error) else "refused"
    return "srv6" if config.profile.srv6 else "taken"


def controller_state(dice, folder):
    state = {
        "version": 1,
        "addresses": [["eth1", 2, "10.0.0.1/24"]],
        "settings": [["eth1", 2, "mtu", 9000, 1500]],
    }
    Journal(folder)._file.write_bytes(changed_json(dice, state))
    try:
        Journal(folder).save()
    except mrc.Error:
        return "refused"
    return "taken"


def host_lists(dice, folder):
    text = changed_text(dice, dice.choice(_HOST_LISTS), ["[1-4096]", "[0-999999999]", "[9-1]", "]", "@", "="])
    (folder / "hosts").write_bytes(as_saved(dice, text))
    try:
        hosts = read_hostfile(folder / "hosts") if dice.random() < 0.5 else expand(text)
    except ValueError as error:
        assert str(error).isprintable(), error
        return "too many" if "more than" in str(error) else "refused"
    assert len(hosts) <= MOST_HOSTS
    return "taken"


def quantities(dice, folder):
    parse = dice.choice([units.parse_size, units.parse_rate, units.parse_duration, units.parse_share])
    text = dice.choice(["1.5 G", "25e9", "12.5 GB/s", "30 s", "5 %"])
    try:
        value = parse(
            changed_text(dice, text, ["e999", "e-999", "e999999999", "Ki", "μs", "nan", "inf", "_"])
        )
    except ValueError as error:
        assert str(error).isprintable(), error
        return "refused"
    assert parse is units.parse_share or (value >= 0 and math.isfinite(value))  # callers bound a share
    return "taken"


def _frames(capture):
    at = 24
    while at < len(capture):
        size = 16 + struct.unpack_from("<I", capture, at + 8)[0]
        yield capture[at : at + size]
        at += size


_CAPTURE = (TESTS / "wire/version1.pcap").read_bytes()
_FRAMES = list(_frames(_CAPTURE))
_OPCODES = [*range(0xC6, 0xE0), 0xFF]
_PAYLOAD_AT = 16 + 14 + 20 + 8


def _changed_frame(dice):
    frame = bytearray(dice.choice(_FRAMES))
    if dice.random() < 0.5:  # as another packet, or another version
        at = min(_PAYLOAD_AT + dice.choice([0, 20]), len(frame) - 1)
        frame[at : at + 1] = [dice.choice(_OPCODES)]
        frame[at + 1 : at + 4] = dice.choice(
            [frame[at + 1 : at + 4], [dice.randrange(4), dice.randrange(16), 0]]
        )
    return frame


def wireshark(dice, folder):
    """Thousands of frames at a time, since tshark is slow to start."""
    with (folder / "capture").open("wb") as capture:
        capture.write(_CAPTURE[:24])
        for _ in range(3000):
            frame = _changed_frame(dice)
            frame[_PAYLOAD_AT:200] = changed_bytes(dice, frame[_PAYLOAD_AT:200])
            capture.write(frame[:8] + struct.pack("<II", len(frame) - 16, len(frame) - 16) + frame[16:])
    shown = tshark.run(folder / "capture", "-V", "-O", "mrc")
    return "decoded" if "\nMultipath Reliable Connection" in shown else "ignored"


def captures(dice, folder):
    frame = _changed_frame(dice)
    data = _CAPTURE[:24] + frame[:16] + changed_bytes(dice, frame[16:160]) + frame[160:]
    (folder / "capture").write_bytes(changed_bytes(dice, data) if dice.random() < 0.2 else data)
    port = dice.choice([None, int.from_bytes(frame[_PAYLOAD_AT - 6 : _PAYLOAD_AT - 4])])
    try:
        packets = list(read_capture(folder / "capture", port))
    except ValueError as error:
        assert str(error).startswith(str(folder)), error
        return "refused"
    for each in packets:
        assert json.dumps([each.sealed, each.icrc_ok, each.packet.summary()]) and len(each.data) <= each.size
    return "decoded" if packets else "ignored"
