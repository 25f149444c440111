"""C programs that have a plugin's sources in them, so that the sanitizers see its memory."""

import subprocess
from pathlib import Path

import mrc
from tests.needs import need_tools

PLUGINS = Path(__file__).parents[2] / "csrc" / "plugins"
PREFIX = Path(mrc.__file__).parent


def compile_with(plugin, output, *arguments):
    """With None for `plugin`, only the arguments."""
    need_tools("cc")
    sources = [*PLUGINS.glob("*.c"), *(PLUGINS / plugin).glob("*.c")] if plugin else []
    flags = ["-g", "-D_GNU_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    paths = [f"-I{PLUGINS}", f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib"]
    subprocess.run(["cc", *flags, *paths, *sources, *arguments, "-lmrc-transport", "-o", output], check=True)
    return output
