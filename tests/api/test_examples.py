import contextlib
import hashlib
import subprocess
import sys
from pathlib import Path

from tests.api.peers import PATIENCE, finish

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextlib.contextmanager
def serving(example, role):
    command = [sys.executable, EXAMPLES / example, role, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server, f"127.0.0.1:{server.stdout.readline().split()[-1]}"
        finally:
            server.kill()


def run(example, *words):
    command = [sys.executable, EXAMPLES / example, *words]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE).stdout


def test_write_array(monkeypatch):
    monkeypatch.setenv("MRC_SHARED_MEMORY", "0")
    with serving("write_array.py", "receive") as (receiver, address):
        assert run("write_array.py", "send", address).startswith("lo carried 16777")
        assert finish(receiver) == "step 7: 16777216 bytes, ending in 4194303\n"


def test_push_weights():
    with (
        serving("push_weights.py", "serve") as (a, first),
        serving("push_weights.py", "serve") as (b, second),
    ):
        assert run("push_weights.py", "train", first, second) == "pushed 5 versions to 2 servers\n"
        served = [f"serving version {n}: weights from {n} to {n}" for n in range(1, 6)]
        assert finish(a).splitlines() == finish(b).splitlines() == [*served, "the trainer has finished"]


def test_kv_cache():
    with serving("kv_cache.py", "prefill") as (prefiller, address):
        assert run("kv_cache.py", "decode", address).splitlines() == [
            "request 1 was pushed: 100 pages right",
            "request 2 was pulled: 100 pages right",
        ]
        finish(prefiller)


def test_async_service():
    with serving("async_service.py", "serve") as (_, address):
        for texts in (["a", "b"], ["again"]):
            expected = [f"{hashlib.sha256(text.encode()).hexdigest()} {text}" for text in texts]
            assert run("async_service.py", "ask", address, *texts).splitlines() == expected
