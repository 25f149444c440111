"""What every command shares: exit statuses, checks on flags, and errors as one line or as JSON."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from mrc import Error
from mrc._util.text import printable
from mrc._util.units import parse_duration, parse_size

FAILED = 1
BAD_USAGE = 2
LONGEST_SECONDS = 366 * 86400  # that a flag may give

_T = TypeVar("_T")
_KINDS: dict[object, str] = {parse_size: "a size", parse_duration: "a time in seconds", int: "a whole number"}


class UsageError(Exception):
    """The command line, or a file that it names, asks for something impossible."""


class Parser(argparse.ArgumentParser):
    """Raises instead of exiting, so that bad usage can be reported as JSON too."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A subcommand refuses its own unknown flags, so that the error points to its own help."""
        arguments, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return arguments, unknown

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def flag_type(parse: Callable[[str], _T]) -> Callable[[str], _T]:
    """For argparse, which would replace a ValueError's message with a vaguer one."""

    def convert(text: str) -> _T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def between(convert: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = convert(text)
        except ValueError as error:
            if convert in (parse_size, parse_duration):
                raise argparse.ArgumentTypeError(str(error)) from None
            value = math.nan
        if not least <= value <= most:
            kind = _KINDS.get(convert, "a number")
            raise argparse.ArgumentTypeError(f"{text!r} is not {kind} from {least} to {most}")
        return value

    return parse


def forbid(arguments: argparse.Namespace, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if (value := getattr(arguments, name)) is not None and value is not False:
            raise UsageError(f"--{name.replace('_', '-')} {reason}")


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
        print(f"{parser.prog}: {printable(message)}", file=sys.stderr)
    return status
