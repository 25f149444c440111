"""The backend tests that ship in torch's wheel.

Those that cannot apply are left out. The rest are called without their decorators, so the ones that torch
reserves for Gloo, MPI or eight ranks run too.
"""

import ast
import re
from pathlib import Path

import pytest
import torch

from tests.groups.ranks import on_all
from tests.torch.jobs import HAS_BACKEND, job

SOURCE = Path(torch.__file__).parent / "testing/_internal/distributed/distributed_test.py"
CANNOT_APPLY = re.compile(
    r"gpu|cuda|requires_nccl|torchvision"
    r"|monitored_barrier"  # these expect Gloo's own words
    r"|IS_LINUX"  # disabled in torch itself
    + (r"|test_ddp_logging_data_cpu" if HAS_BACKEND else ""),  # torch's group calls every Backend "custom"
    re.IGNORECASE,
)


def applicable_tests():
    classes = (node for node in ast.walk(ast.parse(SOURCE.read_text())) if isinstance(node, ast.ClassDef))
    for node in next(each for each in classes if each.name == "_DistTestBase").body:
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
            heading = " ".join([node.name, *map(ast.unparse, node.decorator_list)])
            if not CANNOT_APPLY.search(heading):
                yield pytest.param(node.name, 4 if "world_size(4)" in heading else 3, id=node.name)


def pytest_generate_tests(metafunc):
    """Not at import, which every rank repeats."""
    tests = list(applicable_tests())
    assert len(tests) >= 100
    metafunc.parametrize(("name", "size"), tests)


def run(name, folder):
    from tests.torch import shipped

    shipped.run(name, folder)


def test_shipped(name, size, tmp_path):
    for folder in "barrier", "test_dir":
        (tmp_path / folder).mkdir()
    with job(size, backend=None, BACKEND="mrc", TEMP_DIR=str(tmp_path)) as ranks:
        on_all(ranks, run, name, tmp_path)
