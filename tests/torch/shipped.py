"""Runs one of the backend tests in torch's wheel, as one rank. Only ranks import this."""

import importlib
import inspect
import os
import time
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
from torch.testing._internal import common_distributed, common_utils

import mrc.torch  # noqa: F401

for feature in "ddp", "subgroup", "plugin":
    common_distributed.DistTestCases.backend_feature[feature].add("mrc")
with mock.patch.dict(os.environ, BACKEND="mrc", WORLD_SIZE="3"):
    suite = importlib.import_module("torch.testing._internal.distributed.distributed_test")


class Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def _barrier(self, *arguments, **options):
        """torch's barrier of files, polled more often than every 100 ms."""
        sleep = time.sleep
        with mock.patch("time.sleep", lambda _: sleep(0.003)):
            super()._barrier(*arguments, **options)


def run(name, folder):
    torch.set_num_threads(1)
    common_utils.SEED = 1234
    case = Case(name)
    case.rank, case.file_name = int(os.environ["RANK"]), f"{folder}/store"
    dist.init_process_group("mrc", case.init_method, timedelta(seconds=20), int(case.world_size), case.rank)
    case._barrier()
    inspect.unwrap(getattr(Case, name))(case)
    case._barrier()
    dist.destroy_process_group()
