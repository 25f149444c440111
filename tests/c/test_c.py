"""The C programs beside this file, under ASan and UBSan."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.needs import need_tools

SEEDS = 2000

# Memory, arithmetic and what the compiler adds. Anything else could block, read a clock or break a replay.
ALLOWED_SYMBOLS = re.compile(
    r"mrc_\w+|malloc|calloc|realloc|free|mem(cpy|move|set|cmp)|strlen|qsort"
    r"|(sqrt|pow|exp|log|log2|ceil|floor|fmin|fmax)f?"
    r"|__(asan|ubsan|stack_chk|popcount|mem\w+_chk|aarch64)\w*|_GLOBAL_OFFSET_TABLE_"
)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need_tools("make", "cc")
    folder = tmp_path_factory.mktemp("c")
    subprocess.run(["make", "-s", "-j2", "-C", Path(__file__).parent, f"OUT={folder}"], check=True)
    return folder


def output_of(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=110)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_small_structures(built):
    assert output_of(built / "units") == "ok\n"


def test_seeds_keep_every_promise_and_meet_every_fault(built):
    with ThreadPoolExecutor(2) as pool:
        halves = pool.map(lambda first: output_of(built / "seeds", first, SEEDS // 2), (0, SEEDS // 2))
    for tally in map(json.loads, halves):
        assert [name for name, count in tally.items() if count < 10] == []


def test_a_seed_repeats_in_another_process_and_differs_from_the_next(built):
    first, again, other = (json.loads(output_of(built / "seeds", seed, 3)) for seed in (1, 1, 2))
    assert first == again
    assert first["trace"] != other["trace"]


def test_the_protocol_makes_no_system_call_and_reads_no_clock(built):
    need_tools("nm")
    objects = [path for layer in ("core", "message", "engine") for path in (built / layer).glob("*.o")]
    # The CRC asks once which instructions the processor has.
    objects = [path for path in objects if not path.name.startswith("crc32")]
    symbols = set(re.findall(r" U (\S+)", output_of("nm", "--undefined-only", *objects)))
    assert "calloc" in symbols
    assert {symbol for symbol in symbols if not ALLOWED_SYMBOLS.fullmatch(symbol)} == set()
