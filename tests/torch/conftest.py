import pytest

from tests.netns.conftest import make_lab  # noqa: F401

pytest.importorskip("torch", reason="needs torch")
