"""The C programs beside this file, under ASan and UBSan."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.needs import need_tools

SEEDS = 2000
CSRC = Path(__file__).parents[2] / "csrc"
PROTOCOL = ["util", "crypto", "wire", "cc", "path", "qp", "ops", "engine"]
MAY_USE = {
    "util": [],
    "crypto": ["util"],
    "wire": ["util", "crypto"],
    "cc": ["util"],
    "path": ["util", "wire", "cc"],
    "qp": ["util", "wire", "cc", "path"],
    "ops": ["util", "wire"],
    "engine": ["util", "crypto", "wire", "cc", "path", "qp", "ops"],
    "os": ["util", "crypto", "wire"],
    "runtime": ["util", "crypto", "wire", "engine", "os"],
    "sim": ["util", "crypto", "wire", "engine"],
}

# Memory, arithmetic and what the compiler adds. Anything else could block, read a clock or break a replay.
ALLOWED_SYMBOLS = re.compile(
    r"mrc_\w+|malloc|calloc|realloc|free|mem(cpy|move|set|cmp)|strlen|qsort"
    r"|(sqrt|pow|exp|log|log2|ceil|floor|fmin|fmax)f?"
    r"|__(asan|ubsan|stack_chk|popcount|mem\w+_chk|aarch64)\w*|_GLOBAL_OFFSET_TABLE_"
    r"|__cpu_\w+|getauxval"  # which instructions the processor has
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


def symbols_of(built, layer, *flags):
    need_tools("nm")
    # The CRC asks once which instructions the processor has.
    objects = [path for path in (built / layer).glob("*.o") if not path.name.startswith("crc32")]
    return set(re.findall(r" [A-Z] (\S+)", output_of("nm", *flags, *objects)))


def test_the_protocol_makes_no_system_call_and_reads_no_clock(built):
    symbols = set().union(*(symbols_of(built, layer, "--undefined-only") for layer in PROTOCOL))
    assert "calloc" in symbols
    assert {symbol for symbol in symbols if not ALLOWED_SYMBOLS.fullmatch(symbol)} == set()


@pytest.mark.parametrize("layer", [*PROTOCOL, "sim"])
def test_a_layer_calls_only_those_below_it(built, layer):
    below = set().union(*(symbols_of(built, each, "--defined-only") for each in (layer, *MAY_USE[layer])))
    used = {name for name in symbols_of(built, layer, "--undefined-only") if name.startswith("mrc_")}
    assert {name for name in used - below if not name.startswith("mrc_crc32")} == set()


def includes_of(layer):
    return {
        (path.name, header)
        for path in (CSRC / layer).glob("*.[ch]")
        for header in re.findall(r'#include "(\w+/[^"]+)"', path.read_text())
    }


@pytest.mark.parametrize("layer", MAY_USE)
def test_a_layer_includes_only_those_below_it(layer):
    found = includes_of(layer)
    assert found
    assert {each for each in found if each[1].split("/")[0] not in {layer, "mrc", *MAY_USE[layer]}} == set()
    if layer in ("runtime", "sim"):
        assert {header for _, header in found if header.startswith("engine/")} == {"engine/engine.h"}


def test_only_the_engine_chooses_a_congestion_controller():
    naming = {path for path in CSRC.rglob("*.[ch]") if "mrc_nscc" in path.read_text()}
    assert {str(path.relative_to(CSRC)) for path in naming if path.parent.name != "cc"} == {"engine/engine.c"}
