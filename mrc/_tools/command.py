"""What every command shares: exit statuses, and errors as one line or as JSON."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import NoReturn

from mrc._errors import Error

FAILED = 1
BAD_USAGE = 2


class UsageError(Exception):
    """The command line, or a file that it names, asks for something impossible."""


class Parser(argparse.ArgumentParser):
    """Raises instead of exiting, so that bad usage can be reported as JSON too."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def run_command(parser: Parser, words: Sequence[str]) -> int:
    """Parse `words` and call the `run` default that they select. Expected failures print no traceback."""
    as_json = "-J" in words or "--json" in words
    try:
        arguments = parser.parse_args(words)
        as_json = getattr(arguments, "json", False)
        status: int = arguments.run(arguments)
        return status
    except UsageError as error:
        status, message = BAD_USAGE, str(error)
    except (Error, OSError) as error:
        status, message = FAILED, str(error)
    except KeyboardInterrupt:
        status, message = FAILED, "interrupted"
    if as_json:
        print(json.dumps({"error": message}))
    else:
        print(f"{parser.prog}: {message}", file=sys.stderr)
    return status
