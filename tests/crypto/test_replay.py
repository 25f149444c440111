import subprocess

from tests.crypto.programs import SANITIZED, build


def test_the_window_follows_its_model(tmp_path):
    program = build(tmp_path, "replay", ["crypto/replay.c"], [*SANITIZED, "-Wl,--wrap=malloc"])
    result = subprocess.run([program], capture_output=True, text=True, timeout=100)
    assert (result.stdout, result.stderr) == ("ok\n", "")
