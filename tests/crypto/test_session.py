import subprocess

from tests.crypto.programs import SANITIZED, build


def test_sessions_rekey_and_never_repeat_a_counter(tmp_path):
    sources = ["crypto/ae*.c", "crypto/replay.c", "os/crypto.c", "wire/*.c", "util/crc32*.c"]
    program = build(tmp_path, "session", sources, [*SANITIZED, "-ldl"])
    result = subprocess.run([program], capture_output=True, text=True, timeout=100)
    assert (result.stdout, result.stderr) == ("ok\n", "")
