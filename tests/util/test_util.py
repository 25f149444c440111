from dataclasses import dataclass

import pytest

from mrc._util import records
from mrc._util.text import printable, table
from mrc._util.units import format_duration, parse_duration, parse_share


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (2, ["2", "2.", "2s", " 2 s ", "2000ms"]),
        (0.5, [".5", "0.5s"]),
        (5e-5, ["50us", "50 \N{MICRO SIGN}s", "50\N{GREEK SMALL LETTER MU}s", "50000ns"]),
    ],
)
def test_durations_take_units(seconds, spellings):
    assert {parse_duration(text) for text in spellings} == {seconds}


@pytest.mark.parametrize("text", ["", "ms", "-1s", "1 day", "nan", "1e999"])
def test_a_bad_duration_is_named(text):
    with pytest.raises(ValueError, match=f"{text!r} is not a time"):
        parse_duration(text)


def test_a_unit_can_be_required():
    assert parse_duration("1s", needs_unit=True) == 1
    with pytest.raises(ValueError, match="not a time"):
        parse_duration("1", needs_unit=True)


def test_a_duration_is_rounded_before_its_unit_is_chosen():
    shown = [format_duration(seconds) for seconds in (0, 25.04e-6, 999.7e-6, 2.364e-3, 0.9996, 3601)]
    assert shown == ["0 us", "25 us", "1 ms", "2.36 ms", "1 s", "3600 s"]
    assert format_duration(2.3641e-3, 4) == "2.364 ms"


def test_shares():
    assert {parse_share(text) for text in ("2%", "0.02", "2e-2")} == {0.02}
    with pytest.raises(ValueError, match="not a share"):
        parse_share("%")


def test_printable_escapes_controls_within_its_limit():
    assert printable("é\x1b[2J\n\u202e") == r"é\x1b[2J\n\u202e"
    assert printable("\x1b" * 100, 8) == r"\x1b\x1b"


def test_a_table_is_aligned():
    assert table([("name", "n"), ("a", 100)]) == ["name  n", "a     100"]


@dataclass
class Sample:
    names: list[str]
    count: int
    share: float


GOOD = {"names": ["a"], "count": 1, "share": 1, "newer": None}


def test_a_record_is_built_from_its_known_fields():
    assert records.checked(Sample, GOOD, "body", str.upper) == Sample(["A"], 1, 1.0)


@pytest.mark.parametrize(
    ("key", "value"),
    [("names", "a"), ("names", [1]), ("count", True), ("count", -1), ("count", 1.0), ("share", float("nan"))],
)
def test_a_wrong_field_is_named(key, value):
    with pytest.raises(ValueError, match=f"its {key} is missing or wrong"):
        records.checked(Sample, {**GOOD, key: value}, "body")


@pytest.mark.parametrize("data", [b"", b"\xff", b"[]", b'{"version": 2}', b"[" * 100_000], ids=len)
def test_only_an_object_of_the_version_parses(data):
    assert records.parse(b'{"version": 1}', 1) == {"version": 1}
    with pytest.raises(ValueError):
        records.parse(data, 1)
