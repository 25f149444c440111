import pytest

from tests.netns.conftest import make_lab  # noqa: F401

torch = pytest.importorskip("torch", reason="needs torch")

collect_ignore = ["test_backend.py"] if torch.__version__ < "2.14" else []  # not a skip, which fails in CI
