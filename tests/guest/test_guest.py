import platform

import pytest

from tests.guest import runner
from tests.needs import need_root, need_tools

# Everything that runs under Debian's kernel, in one boot. The ordinary tests meet Linux 6.1 and a small
# rmem_max there.
IN_GUEST = [
    "tests/guest/inside",
    *(f"tests/api/test_{name}.py" for name in ("writes", "messages", "regions")),
]

# These need more memory than the guest has, or many seconds under emulation.
LEFT_OUT = "not (32_bits or 33554432 or slow_reader or timeout_ends or dropped_transfer)"


@pytest.mark.timeout(900)
def test_under_debians_kernel():
    need_root()
    need_tools(*runner.TOOLS, "ip", "nft", "ethtool")
    if platform.machine() != "x86_64":
        pytest.skip("needs x86-64, because the guest runs the host's programs")
    outcome = runner.run([*IN_GUEST, "-k", LEFT_OUT, "-v", "--durations=5"], timeout=600)
    print(outcome.output)
    assert (outcome.status, outcome.failed) == (0, [])
    assert {name.split(".")[1] for name in outcome.passed} == {"guest", "api"}


def test_a_failure_or_skip_inside_is_reported(tmp_path):
    (tmp_path / "status").write_text("1\n")
    (tmp_path / "results.xml").write_text(
        '<s><testcase classname="m" name="a"/><testcase classname="m" name="b"><failure/></testcase>'
        '<testcase classname="m" name="c"><skipped/></testcase></s>'
    )
    assert runner.read_outcome(tmp_path) == runner.Outcome(1, ["m::a"], ["m::b", "m::c"], "")


def test_a_guest_that_dies_is_a_failure_with_its_console(tmp_path):
    (tmp_path / "console").write_text("Kernel panic")
    outcome = runner.read_outcome(tmp_path)
    assert outcome.status is None
    assert "Kernel panic" in outcome.output
