"""The library builds and runs with musl, as on Alpine."""

import subprocess
import sysconfig
from pathlib import Path

from mrc._transport.build import PROTOCOL
from tests.needs import need_tools
from tests.reach.shapes import rails

TOP = Path(__file__).parents[2]
LAYERS = (*PROTOCOL, "os", "runtime")


def build_with_musl(source, folder):
    # Debian's musl-gcc has no kernel headers, and the rest of /usr/include is glibc's.
    system = Path("/usr/include")
    for headers in (
        system / "linux",
        system / "asm-generic",
        system / sysconfig.get_config_var("MULTIARCH") / "asm",
    ):
        (folder / headers.name).symlink_to(headers)
    library = [path for path in TOP.glob("csrc/*/*.c") if path.parent.name in LAYERS]
    flags = ["-std=gnu11", "-D_GNU_SOURCE", '-DMRC_VERSION="0"', "-Wall", "-Werror", "-isystem", folder]
    includes = [f"-I{TOP}/csrc", f"-I{TOP}/csrc/include"]
    command = ["musl-gcc", *flags, *includes, source, *library, "-lm", "-o", folder / "program"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "program"


def test_a_write_between_programs_built_with_musl(net, tmp_path, monkeypatch):
    need_tools("musl-gcc")
    program = build_with_musl(TOP / "examples/c/write.c", tmp_path)
    a, b, _ = rails(net, 2)
    assert "libcrypto" in a.run([program, "receive", "4971"]).stderr  # Debian has none for musl
    monkeypatch.setenv("MRC_PUBLIC", "1")
    monkeypatch.setenv("MRC_ENCRYPT", "0")
    with b.popen([program, "receive", "4971"], stdout=subprocess.PIPE, text=True) as receiver:
        try:
            a.run([program, "send", receiver.stdout.readline().strip()], check=True)
            assert receiver.communicate(timeout=20)[0] == "step 7: 16777216 bytes, ending in 4194303\n"
        finally:
            receiver.kill()
