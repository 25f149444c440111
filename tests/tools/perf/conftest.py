import os

import pytest

from tests.netns.conftest import lab, make_lab
from tests.tools.perf.harness import serving

__all__ = ["lab", "make_lab"]


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("MRC_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MRC_SHARED_MEMORY", "0")


@pytest.fixture
def server():
    with serving() as running:
        yield running
