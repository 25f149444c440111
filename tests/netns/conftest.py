"""Fixtures for tests that run in a lab. Another folder gets them by importing them in its conftest.py."""

import contextlib

import pytest

from mrc.lab import Lab, LabUnavailable, isolate


@pytest.fixture
def make_lab(tmp_path_factory):
    """Takes `Lab`'s arguments, or a preset such as `preset=Lab.unshaped`. Labs close after the test."""
    tmp_path_factory.getbasetemp()  # named after the user, so it must exist before `isolate` makes us root
    with contextlib.ExitStack() as labs:

        def make(*arguments, preset=Lab, **options):
            try:
                isolate()
                return labs.enter_context(preset(*arguments, **options))
            except LabUnavailable as reason:
                pytest.skip(str(reason))

        yield make


@pytest.fixture
def lab(make_lab):
    """The reference fabric: two hosts, four planes of 500 Mb/s."""
    return make_lab()


@pytest.fixture
def connect(make_lab):
    """Connects two hosts, with the options of `Pair.connect`. The endpoints close before their lab does."""
    from tests.netns.pair import Pair  # Tests of the lab alone need no transport.

    with contextlib.ExitStack() as pairs:
        yield lambda a, b, **options: pairs.enter_context(Pair(a, b)).connect(**options)
