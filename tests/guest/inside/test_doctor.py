"""The one fault that the doctor's score cannot plant, since it is the whole machine's."""

import subprocess

import pytest

from tests.guest.inside.test_reach import small_neighbour_table
from tests.reach.shapes import rails
from tests.tools.ctl.hosts import command
from tests.tools.doctor.planted import faults
from tests.tools.perf.harness import serving_on


@pytest.mark.timeout(180)
def test_a_full_neighbour_table_is_named_and_the_fix_cures_it(net):
    a, b, _ = rails(net, 1)
    a.ip(
        *(
            f"neighbour add 10.0.0.{n} dev eth0 lladdr 02:00:00:00:00:01 nud reachable"
            for n in range(100, 140)
        )
    )
    with serving_on(b, port=4971), small_neighbour_table(8):
        (finding,) = faults(command(a, "doctor", b.ipv4, "--timeout", 1)[1])
        assert finding["check"] == "neighbours"
        subprocess.run(["sh", "-c", finding["fix"]], check=True)
        report = command(a, "doctor", b.ipv4)[1]
    assert faults(report) == [] and report["planes"][0]["in_use"]
