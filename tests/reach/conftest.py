import contextlib

import pytest

from mrc.lab import Topology
from tests.needs import need_tools
from tests.netns.conftest import make_lab
from tests.reach.link import Link

__all__ = ["make_lab"]


@pytest.fixture
def net(make_lab):
    """An empty topology."""
    need_tools("ip", "nft")
    return make_lab(preset=Topology)


@pytest.fixture
def link(net):
    """Connects two hosts, with the arguments of `Link.connect`. The endpoints close before the topology."""
    with contextlib.ExitStack() as links:
        yield lambda a, b, *address, **options: links.enter_context(Link(a, b)).connect(*address, **options)
