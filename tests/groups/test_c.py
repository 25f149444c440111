"""<mrc/group.h> from C, and the library's groups on the simulator under sanitizers."""

import json
import re
import subprocess
from importlib.resources import files
from pathlib import Path

from tests.capi import programs
from tests.fuzz.programs import build, run
from tests.groups.ranks import EXAMPLES, TIMEOUT, free_port

HERE = Path(__file__).parent
SEEDS = 80


def test_random_jobs_give_right_results_and_name_what_ends_them(tmp_path):
    tally = json.loads(run(build(HERE, tmp_path) / "seeds", 0, SEEDS).stdout)
    assert [name for name, count in tally.items() if count < 3] == []


def test_threads_share_contexts_and_misuse_is_refused(tmp_path):
    done = run(build(HERE, tmp_path, "MODE=thread", f"LIBRARY={files('mrc') / 'lib'}") / "threads")
    assert done.stderr.startswith("mrc: rank 0 closed a group with failed work: rank 0 left the group")


def test_the_example_whose_first_rank_starts_last(tmp_path, monkeypatch):
    monkeypatch.setenv("MRC_INTERFACES", "127.0.0.1")
    program = programs.build(EXAMPLES / "c/all_reduce.c", tmp_path, "-std=c99", "-pedantic")
    first = free_port()
    addresses = [f"127.0.0.1:{first}", f"localhost:{first + 1}"]
    with subprocess.Popen([program, "1", *addresses], stdout=subprocess.PIPE, text=True) as early:
        try:
            assert run("sh", "-c", 'sleep 0.2; exec "$@"', "sh", program, 0, *addresses).stdout.endswith(
                " 0.5\n"
            )
            assert early.communicate(timeout=TIMEOUT)[0] == "the average rank is 0.5\n"
        finally:
            early.kill()


def test_the_core_knows_only_its_own_headers():
    """So it can make no system call and read no clock, and the simulator runs what sockets do."""
    core = HERE.parents[1] / "csrc/coll"
    text = "".join(path.read_text() for path in core.glob("*.[ch]"))
    assert set(re.findall(r'#include "(\w+)/', text)) == {"coll", "util"}
    assert not re.search(r'#include "coll/(api|sim)/|#include <(pthread|time|unistd|sys/)', text)
    api = "".join(path.read_text() for path in core.glob("api/*.[ch]"))
    assert set(re.findall(r'#include "(\w+)/', api)) <= {"coll", "util"}
