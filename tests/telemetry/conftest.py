import pytest

from tests.api.conftest import open_pair, pair
from tests.netns.conftest import connect, lab, make_lab

__all__ = ["connect", "lab", "make_lab", "open_pair", "pair"]


@pytest.fixture(autouse=True)
def by_the_network(monkeypatch):
    monkeypatch.setenv("MRC_SHARED_MEMORY", "0")
