import pytest

from tests.groups.ranks import local_groups
from tests.netns.conftest import make_lab  # noqa: F401


@pytest.fixture
def trio():
    with local_groups(3) as groups:
        yield groups
