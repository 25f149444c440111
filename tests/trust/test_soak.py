import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.case import RunFailed
from benchmarks.soak.part import check_ending
from benchmarks.soak.rounds import play
from benchmarks.soak.usage import Usage, complaints, growth


def test_a_leak_is_told_from_a_warm_up():
    warming = [Usage(min(second, 20) << 20, 100 + min(second, 20)) for second in range(100)]
    leaking = [Usage(second << 16, 100 + second // 10) for second in range(100)]
    assert list(complaints("server", growth(warming))) == []
    assert list(complaints("server", growth(leaking))) == [
        "the server's memory grew by 3.12 MiB",
        "the server gained 5 descriptors",
    ]


def test_a_wrong_result_and_a_sanitizer_report_each_fail_the_run():
    with pytest.raises(RunFailed, match="wrong data on rank 0"):
        play(lambda kind, own, root: own if own.size == 1 else own + 1, 0, 1, 10, 1)
    with pytest.raises(RunFailed, match="a sanitizer reported on the job: ==7==ERROR"):
        check_ending("the job", 0, "fine\n==7==ERROR: AddressSanitizer: heap-use-after-free")


def test_a_short_soak_moves_verified_data_through_faults(make_lab):
    make_lab(planes=1)  # skips where there can be no lab
    command = [sys.executable, "-m", "benchmarks.soak", "--seconds", "3", "--json"]
    report = json.loads(subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE).stdout)
    # So short a run is all warm-up, and its verdict on growth means nothing.
    assert report.get("faults"), report
    assert all(report[total] for total in ("transfers", "collectives", "copies"))
    if report["left_out"]:
        pytest.skip(str(report["left_out"]))
    assert report["mpi_collectives"] and report["nccl_all_reduces"]
