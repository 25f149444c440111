import errno
from collections import Counter

import pytest

from mrc._profile._congestion import Congestion
from mrc._profile._evs import EV
from mrc._profile._profile import load_profile

PLANES = 'version = 1\n[[plane]]\ninterface = "p0"\n[[plane]]\ninterface = "p1"\n'


@pytest.fixture
def profile(tmp_path):
    def load(text):
        (tmp_path / "mrc.toml").write_text(PLANES + text)
        return load_profile(tmp_path / "mrc.toml")

    return load


def test_automatic_mode_leaves_the_evs_to_the_endpoint(profile):
    loaded = profile("")
    assert (loaded.interfaces, loaded.count, loaded.tables, loaded.dscp) == (("p0", "p1"), None, (), {})
    assert loaded.claim(lambda table: table) is None


def test_congestion_parameters_and_classes(profile):
    loaded = profile(
        '[congestion]\ntarget_delay = "1.5ms"\ninitial_window = "64K"\nmax_window = 1048576\n'
        'link_rate = "25G"\ngamma = 0.5\n[dscp]\ndata = 26\ntrimmed = 9\n'
    )
    assert loaded.congestion == Congestion(1_500_000, 65536, 1 << 20, 25 * 10**9, 0.5, None)
    assert loaded.dscp == {"data": 26, "trimmed": 9}


def test_explicit_evs_keep_their_order_and_their_numbers_when_denied(profile):
    loaded = profile(
        '[profile]\nmode = "explicit"\nformat = "structured"\n'
        'evs = [{port = 5000, label = 7}, {port = 4000}, {port = 6000, interface = "p1"}]\n[deny]\nevs = [1]'
    )
    assert loaded.tables == ((EV(5000, 7, "p0"), EV(4000, 0, "p1"), EV(6000, 0, "p1")),)
    assert loaded.denied == {1}


def test_each_endpoint_claims_the_first_table_whose_ports_are_free(profile):
    loaded = profile('[profile]\nmode = "generated"\ncount = 2\nendpoints = 2\nfirst_port = 30000')
    taken = set()

    def bind(table):
        if table in taken:
            raise OSError(errno.EADDRINUSE, "in use")
        taken.add(table)
        return [ev.source_port for ev in table]

    assert [loaded.claim(bind), loaded.claim(bind)] == [[30000, 30002], [30001, 30003]]
    with pytest.raises(OSError, match=r"mrc\.toml: profile\.endpoints is 2"):
        loaded.claim(bind)


def test_structured_evs_load_every_uplink_of_every_hop_equally_on_each_plane(profile):
    (table,) = profile(
        '[profile]\nmode = "generated"\nformat = "structured"\ncount = 64\n'
        "fields = [{width = 10, init = 0x200, mask = 0xF}, {width = 8, max = 31}, {width = 4}]"
    ).tables
    assert len({ev.source_port for ev in table}) == 64
    for plane in ("p0", "p1"):
        values = [ev.source_port << 16 | ev.flow_label for ev in table if ev.interface == plane]
        assert Counter(value >> 22 for value in values) == dict.fromkeys(range(0x200, 0x210), 2)
        assert {value >> 14 & 0xFF for value in values} <= set(range(32))
        assert Counter(value >> 10 & 0xF for value in values) == dict.fromkeys(range(16), 2)
        assert not any(value & 0x3FF for value in values)
