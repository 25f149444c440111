"""`mrc env`: the shell commands that let other programs find what this package ships."""

import argparse
import shlex
from importlib.resources import files

__all__ = ["configure", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", choices=["c"], help="c: build and run against libmrc-transport")
    parser.epilog = 'Use it as: eval "$(mrc env c)"'


def run(_: argparse.Namespace) -> int:
    package = files("mrc")
    for variable, folder in (
        ("PKG_CONFIG_PATH", package / "lib/pkgconfig"),
        ("LD_LIBRARY_PATH", package / "lib"),
    ):
        # An empty entry would put the working directory on the path.
        print(f'export {variable}={shlex.quote(str(folder))}"${{{variable}:+:${variable}}}"')
    return 0
