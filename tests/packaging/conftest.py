from tests.nccl.conftest import lab, make_lab, pytest_runtest_call

__all__ = ["lab", "make_lab", "pytest_runtest_call"]
