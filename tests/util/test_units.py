"""One grammar, in Python for flags and files and in C for variables and options."""

import ctypes
import subprocess

import pytest

import mrc
from mrc._transport.options import Options
from mrc._util.units import Ambiguous, parse_duration, parse_rate, parse_size
from tests.needs import need_tools

GOOD = {
    parse_size: {
        1 << 30: ["1G", "1g", "1gb", "1GB", "1 GiB", "1024M", "1073741824", "1 gbytes"],
        1500: ["1500", "1500B", "1500b", "1.5e3", "1500 bytes"],
    },
    parse_rate: {
        25 * 10**9: ["25G", "25Gb", "25GbE", "25GBE", "25e9", "25 Gb/s", "25gbit", "25Gbps", "25 Gbits/sec"],
        10**11: ["12.5GB/s", "12.5 GBps", "12500MB/s", "12.5Gbyte/s", "0.1T"],
        8 << 30: ["1GiB/s"],
    },
    parse_duration: {
        30: ["30", "30s", "30 S", "30sec", "0.5min", "3e1", "30000ms"],
        5e-5: ["50us", "50\N{MICRO SIGN}s", "50 \N{GREEK SMALL LETTER MU}s"],
        7200: ["2h"],
    },
}
AMBIGUOUS = {
    parse_size: ["1Gb", "1Gib", "8Mbit", "1,5G"],
    parse_rate: ["25GB", "25GBPS", "1,000M"],
    parse_duration: ["1m", "0,5"],
}
WRONG = ["", "G", "-1", "1..2", "1 2", "1Q", "inf", "0x10", "1e", "\N{ARABIC-INDIC DIGIT ONE}"]


class Word(ctypes.Structure):
    _fields_ = [("text", ctypes.c_char_p), ("size", ctypes.c_size_t)]


@pytest.fixture(scope="module")
def in_c(tmp_path_factory, pytestconfig):
    """The value, or the reason for refusing."""
    need_tools("cc")
    library, csrc = tmp_path_factory.mktemp("units") / "units.so", pytestconfig.rootpath / "csrc"
    sources = [csrc / "runtime/units.c", csrc / "runtime/text.c"]
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{csrc}", f"-I{csrc}/include"]
    subprocess.run(["cc", *flags, *sources, "-o", library], check=True)
    call = ctypes.CDLL(library).mrc_parse_quantity
    call.restype = ctypes.c_char_p

    def parse(like, text):
        value, data = ctypes.c_double(), text.encode()
        reason = call(Word(data, len(data)), list(GOOD).index(like), ctypes.byref(value))
        return reason.decode() if reason else value.value

    return parse


@pytest.mark.parametrize("parse", GOOD)
def test_both_read_every_spelling_alike(parse, in_c):
    for value, spellings in GOOD[parse].items():
        assert {text: (parse(text), in_c(parse, text)) for text in spellings} == dict.fromkeys(
            spellings, (value, value)
        )


@pytest.mark.parametrize("parse", GOOD)
def test_both_refuse_alike_and_give_the_same_reason(parse, in_c):
    for text in AMBIGUOUS[parse]:
        with pytest.raises(Ambiguous) as refusal:
            parse(text)
        assert in_c(parse, text) == refusal.value.reason
    for text in WRONG:
        with pytest.raises(ValueError, match="is not a"):
            parse(text)
        assert "is not a" in in_c(parse, text)


def test_variables_and_options_take_units(monkeypatch):
    monkeypatch.setenv("MRC_PEER_TIMEOUT", "2500ms")
    with mrc.Endpoint(interfaces="127.0.0.1", paths=1) as endpoint:
        assert endpoint._handle.peer_timeout == 2.5
    monkeypatch.setenv("MRC_PEER_TIMEOUT", "1m")
    with pytest.raises(ValueError, match=r"MRC_PEER_TIMEOUT is '1m'.*minutes or milliseconds"):
        mrc.Endpoint()
    Options({"link_rate": "25GbE", "max_window": "4M", "target_delay_ns": "50us"})
    with pytest.raises(ValueError, match="means bits"):
        Options({"receive_buffer": "1Gb"})


@pytest.mark.parametrize("host", ["127.0.0.010", "127.000.000.001", "0x7f.0.0.1"])
def test_an_address_that_may_be_octal_is_refused(host):
    with (
        mrc.Endpoint(interfaces="127.0.0.1", paths=1) as endpoint,
        pytest.raises(ValueError, match="ambiguous"),
    ):
        endpoint.connect((host, endpoint.port))
