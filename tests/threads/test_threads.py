"""The socket driver under TSan and ASan: racing calls, and sends that fail."""

import errno
import json
from pathlib import Path

import pytest

from tests.fuzz.programs import build, run

REFUSALS = "EINTR EAGAIN ENOBUFS ENOMEM ENETUNREACH ENETDOWN ENODEV EADDRNOTAVAIL EPERM ECONNREFUSED EMSGSIZE"


@pytest.fixture(scope="module")
def tsan(tmp_path_factory):
    return build(Path(__file__).parent, tmp_path_factory.mktemp("tsan"), "MODE=thread")


@pytest.fixture(scope="module")
def asan(tmp_path_factory):
    return build(Path(__file__).parent, tmp_path_factory.mktemp("asan"), "MODE=address")


@pytest.mark.parametrize(("sanitizer", "engine_threads"), [("tsan", 1), ("tsan", 3), ("asan", 2)])
def test_racing_calls_keep_data_whole_and_memory_safe(request, sanitizer, engine_threads):
    tally = json.loads(run(request.getfixturevalue(sanitizer) / "spinner", 1, 12, engine_threads).stdout)
    assert [name for name, count in tally.items() if count == 0] == []


def inject(folder, name, where):
    return json.loads(run(folder / "errnos", getattr(errno, name), where).stdout)


@pytest.mark.parametrize("name", REFUSALS.split())
def test_a_refused_send_loses_no_data(asan, name):
    report = inject(asan, name, "always")
    assert report["injected"] > 20
    assert report["send_errors"] > 0


@pytest.mark.parametrize("name", ["EIO", "EINVAL"])
def test_a_driver_that_refuses_gso_is_soon_asked_no_more(asan, name):
    report = inject(asan, name, "segmented")
    assert 0 < report["injected"] < 20 < report["unsegmented_sends"]


@pytest.mark.parametrize("name", ["EAGAIN", "EPERM", "ENETDOWN"])
def test_a_burst_that_is_only_partly_sent_loses_no_data(asan, name):
    assert inject(asan, name, "singly")["injected"] > 20
