"""A short seeded run of each fuzzer. docs/security.md says how to make a long one."""

import random
import re
from pathlib import Path

import pytest

from tests.fuzz.programs import build, run

# How many inputs to try, and functions that they must reach for the run to mean anything.
FUZZERS = {
    "decoder": (100_000, {"mrc_packet_append", "mrc_params_encode", "mrc_setup_encode"}),
    "handshake": (
        1000,
        {"mrc_noise_read_second", "mrc_conn_establish", "mrc_candidates_learn", "mrc_session_open"},
    ),
    "messages": (1500, {"mrc_tagged_placed", "mrc_read_serve", "mrc_read_answered", "mrc_lookup_handle"}),
    "live": (
        1200,
        {
            "mrc_requester_requeue",
            "mrc_responder_refuse",
            "mrc_recovery_nack",
            "mrc_health_lost",
            "mrc_addresses_handle",
            "mrc_traversal_renew_pinholes",
            "mrc_endpoint_ops_handle_port_status",
        },
    ),
    "interfaces": (20_000, {"visit_link", "visit_address", "visit_route", "mrc_selection_parse"}),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(Path(__file__).parent, tmp_path_factory.mktemp("fuzz"))


@pytest.mark.parametrize("name", FUZZERS)
def test_no_input_breaks_an_invariant(built, tmp_path, name):
    runs, goals = FUZZERS[name]
    # From nothing, libFuzzer would spend so short a run on inputs of a few moves.
    for seed in range(1000):
        (tmp_path / str(seed)).write_bytes(random.Random(seed).randbytes(512))
    options = ["-seed=1", "-max_len=512", "-len_control=0", "-timeout=30", "-print_coverage=1"]
    # A child inherits pytest's peak memory, which libFuzzer would take for its own.
    options += ["-rss_limit_mb=0", "-malloc_limit_mb=2048"]
    log = run(built / name, f"-runs={runs}", f"-artifact_prefix={built}/", *options, tmp_path).stderr
    assert goals - set(re.findall(r"^COVERED_FUNC: hits: \d+ edges: \S+ (\w+)", log, re.MULTILINE)) == set()
