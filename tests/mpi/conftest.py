import pytest

from tests.nccl.conftest import lab, make_lab, pytest_runtest_call

__all__ = ["lab", "make_lab", "pytest_runtest_call"]


@pytest.fixture(autouse=True)
def own_key_file(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
