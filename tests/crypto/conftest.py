import subprocess

import pytest

from tests.crypto.programs import SANITIZED, build


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    sources = ["crypto/*.c", "os/crypto.c"]
    return build(tmp_path_factory.mktemp("crypto"), "driver", sources, [*SANITIZED, "-ldl"])


@pytest.fixture
def call(driver):
    """Runs a command of driver.c, and gives whether it succeeded and then its results."""
    with subprocess.Popen([driver], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run(command, *arguments):
            print(command, *(each.hex() or "-" for each in arguments), file=process.stdin, flush=True)
            status, *results = process.stdout.readline().split()
            return status == "ok", *(bytes.fromhex(each.strip("-")) for each in results)

        yield run
    assert process.returncode == 0
