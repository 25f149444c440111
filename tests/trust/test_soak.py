import json
import subprocess
import sys
from pathlib import Path

from benchmarks.soak.usage import Usage, complaints, growth


def test_a_leak_is_told_from_a_warm_up():
    warming = [Usage(min(second, 20) << 20, 100 + min(second, 20)) for second in range(100)]
    leaking = [Usage(second << 16, 100 + second // 10) for second in range(100)]
    assert list(complaints("server", growth(warming))) == []
    assert list(complaints("server", growth(leaking))) == [
        "the server's memory grew by 3.12 MiB",
        "the server gained 5 descriptors",
    ]


def test_a_short_soak_moves_verified_data_through_faults(make_lab):
    make_lab(planes=1)  # skips where there can be no lab
    command = [sys.executable, "-m", "benchmarks.soak", "--seconds", "3", "--json"]
    report = json.loads(subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE).stdout)
    # So short a run is all warm-up, and its verdict on growth means nothing.
    assert report.get("transfers"), report
    assert report["faults"]
