import contextlib

import pytest

from mrc.weights import Publisher, Subscriber
from tests.netns.conftest import make_lab

__all__ = ["make_lab"]


@pytest.fixture
def publisher():
    with Publisher(0, interfaces="lo", paths=8) as made:
        yield made


@pytest.fixture
def subscribe(publisher):
    with contextlib.ExitStack() as made:
        yield lambda: made.enter_context(Subscriber(("127.0.0.1", publisher.port), interfaces="lo", paths=8))
