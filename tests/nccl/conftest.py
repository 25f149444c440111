import pytest

from benchmarks.case import Unavailable
from tests.netns.conftest import lab, make_lab

__all__ = ["lab", "make_lab", "pytest_runtest_call"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Unavailable as reason:
        pytest.skip(str(reason))
