import pytest

from tests.netns.conftest import lab, make_lab
from tests.tools.perf.harness import serving

__all__ = ["lab", "make_lab"]


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in "MRC_INTERFACES", "MRC_PORT", "MRC_SECRET", "MRC_PEER_TIMEOUT", "MRC_LOG_LEVEL":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    with serving() as running:
        yield running
