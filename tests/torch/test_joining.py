"""Keys that go through the store, stores that are stale, and where a job listens."""

import contextlib
import os
import re
import signal
import sys
import time
from datetime import timedelta
from subprocess import PIPE

import pytest
import torch.distributed as dist

import mrc.torch
from mrc.torch import _endpoints
from tests.groups.ranks import TIMEOUT, launcher_variables, on_all
from tests.torch.jobs import job
from tests.torch.test_lifecycle import total


@pytest.fixture(scope="module")
def idle_ranks():
    with job(3, backend=None, HOME="/dev/null", XDG_CONFIG_HOME="/dev/null") as ranks:
        yield ranks


def leave():
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture
def ranks(idle_ranks):
    yield idle_ranks
    on_all(idle_ranks, leave)


def join(path, secrets=(None,) * 3, backend="mrc", seconds=TIMEOUT, variable=False):
    rank, store = int(os.environ["RANK"]), dist.FileStore(str(path), -1)
    options = mrc.torch.Options(secret=secrets[rank]) if secrets[rank] and not variable else None
    with pytest.MonkeyPatch.context() as patch:
        if secrets[rank] and variable:
            patch.setenv("MRC_SECRET", secrets[rank])
        dist.init_process_group(backend, None, timedelta(seconds=seconds), 3, rank, store, pg_options=options)
    return total()


def admits(secret):
    address = _endpoints._open[-1][2].endpoint.address
    with mrc.Endpoint(interfaces="lo", secret=secret) as stranger, contextlib.suppress(mrc.ConnectError):
        stranger.connect(address, timeout=2).abort()
        return True
    return False


def key_in(path):
    store = dist.FileStore(str(path), -1)
    return store.get("mrc/key") if store.check(["mrc/key"]) else None


def test_without_a_secret_the_key_is_in_the_store_and_keeps_others_out(ranks, tmp_path):
    assert on_all(ranks, join, tmp_path / "store") == [6] * 3
    key = key_in(tmp_path / "store")
    assert [ranks[0].run(admits, secret) for secret in (key, "a guess")] == [True, False]
    on_all(ranks, leave)
    on_all(ranks, join, tmp_path / "another")
    assert key_in(tmp_path / "another") != key


def chain_of_pairs():
    pairs = [dist.new_group(pair, backend="mrc") for pair in ([0, 1], [1, 2], [0, 2])]
    return [total(pair) for pair in pairs if pair != dist.GroupMember.NON_GROUP_MEMBER], len(_endpoints._open)


@pytest.mark.parametrize(("default", "secret"), [("gloo", None), ("mrc", "an argument")])
def test_subgroups_have_the_jobs_key(ranks, tmp_path, default, secret):
    on_all(ranks, join, path := tmp_path / "store", [secret] * 3, default)
    assert on_all(ranks, chain_of_pairs) == [([3, 4], 1), ([3, 5], 1), ([5, 4], 1)]
    if secret:
        assert key_in(path) is None and secret.encode() not in path.read_bytes()
        assert ranks[1].run(admits, secret)


@pytest.mark.parametrize("variable", [False, True])
def test_ranks_that_differ_in_having_a_secret_all_say_so(ranks, tmp_path, variable):
    for rank in ranks:
        rank.start(join, path := tmp_path / "store", [None, "only here", None], "mrc", 10 * TIMEOUT, variable)
    for rank in ranks:
        assert "a secret on rank 1 but none on rank 0, rank 2" in str(rank.error())
    assert b"only here" not in path.read_bytes()


def join_with(path, variable, value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(variable, value)
        return join(path)


@pytest.mark.parametrize(
    ("variable", "values"), [("MRC_SECRET", ["one", "two"]), ("MRC_PUBLIC", "01"), ("MRC_ENCRYPT", "10")]
)
def test_ranks_that_differ_in_access_all_say_so(ranks, tmp_path, variable, values):
    for rank, index in zip(ranks, (0, 0, 1), strict=True):
        rank.start(join_with, tmp_path / "store", variable, values[index])
    for rank in ranks:
        assert re.search(f"on rank 0 but .* on rank 2; compare .*{variable}", str(rank.error()))


def test_a_public_job_has_no_key(ranks, tmp_path):
    assert on_all(ranks, join_with, tmp_path / "store", "MRC_PUBLIC", "1") == [6] * 3
    assert key_in(tmp_path / "store") is None


def test_a_rank_that_cannot_open_its_endpoint_tells_the_others(ranks, tmp_path):
    for rank, interface in zip(ranks, ("lo", "lo", "absent0"), strict=True):
        rank.start(join_with, tmp_path / "store", "MRC_INTERFACES", interface)
    errors = [str(rank.error()) for rank in ranks]
    assert all("absent0" in error for error in errors) and "rank 2 could not open" in errors[0]


def join_and_die(path, where):
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    owner = {"acquire": _endpoints.Settings, "join": _endpoints.SharedEndpoint}[where]
    setattr(owner, where, die)
    join(path)


@pytest.mark.parametrize("where", ["acquire", "join"])
def test_a_job_starts_on_the_store_of_one_that_was_killed_while_joining(ranks, tmp_path, where):
    with job(3, backend=None) as doomed:
        for rank in doomed:
            rank.start(join_and_die, path := tmp_path / "store", where)
        doomed[0].process.join(TIMEOUT)
        assert doomed[0].process.exitcode == -signal.SIGKILL
    for rank in reversed(ranks):
        rank.start(join, path)
        time.sleep(0.1)
    assert [rank.result() for rank in ranks] == [6] * 3


def pair_up(seconds):
    timeout = timedelta(seconds=seconds)
    return total(dist.new_group([0, 1], timeout, use_local_synchronization=True))


def test_a_group_that_timed_out_can_be_made_on_the_next_try(ranks, tmp_path):
    on_all(ranks, join, tmp_path / "store")
    for rank, late in (0, 1), (1, 0):
        ranks[rank].start(pair_up, 0.1)
        assert f"rank {late} did not join" in str(ranks[rank].error())
    assert on_all(ranks[:2], pair_up, TIMEOUT) == [3, 3]


PROGRAM = """
import sys, torch, torch.distributed as dist, mrc.torch
from mrc.torch import _endpoints

dist.init_process_group("mrc")
dist.all_reduce(torch.ones(1), group=dist.new_group([0, 1]))
((_, _, shared),) = _endpoints._open
print(shared.endpoint.address, flush=True)
sys.stdin.read()
dist.destroy_process_group()
"""


def test_a_job_listens_only_on_loopback_if_every_rank_has_its_store_there(make_lab):
    lab = make_lab(hosts=2, planes=1, rate=None)
    first, second = lab.hosts

    def start(host, rank, size, port, master):
        variables = os.environ | launcher_variables(rank, size, port, master) | {"HOME": f"/dev/null/{rank}"}
        return host.popen([sys.executable, "-c", PROGRAM], env=variables, stdin=PIPE, stdout=PIPE, text=True)

    local = [start(first, rank, 2, 29500, "localhost") for rank in (0, 1)]
    spread = [start(first, 0, 2, 29501, "localhost"), start(second, 1, 2, 29501, first.ipv4)]
    addresses = [rank.stdout.readline().strip() for rank in local + spread]
    assert [address.startswith("127.0.0.1:") for address in addresses] == [True, True, False, False]
    port = int(addresses[0].partition("#")[0].rpartition(":")[2])
    with second.enter(), mrc.Endpoint(secret="any") as outsider, pytest.raises(mrc.ConnectError) as refusal:
        outsider.connect((first.ipv4, port), timeout=0.3)
    assert "secret" not in str(refusal.value)
    for rank in local + spread:
        rank.stdin.close()
    assert [rank.wait(TIMEOUT) for rank in local + spread] == [0] * 4
