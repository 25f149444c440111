"""The flags and the actions. The library owns the file and its format."""

import argparse
import getpass
import json
import os
import sys
import tempfile
from pathlib import Path

from mrc import Error
from mrc._tools.command import UsageError
from mrc._tools.internals import endpoint_options
from mrc._tools.internals.keys import export_key, generate_key, import_key, key_fingerprint, key_path
from mrc._util.text import printable, table

_VARIABLE = "MRC_SECRET"
_MOST_BYTES = 65536  # Far more than the library accepts.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "To let another host in: mrc key export | ssh HOST mrc key import"
    parser.set_defaults(action=_show, json=False)
    actions = parser.add_subparsers(metavar="ACTION")
    parsers = {}
    for name, action, summary in (
        ("show", _show, "print the fingerprint of the key in force, and where it comes from (the default)"),
        ("export", _export, "print the key in force, which is a secret"),
        ("import", _import, "put a key in this user's key file"),
        ("generate", _generate, "print a new key, and keep it nowhere"),
    ):
        parsers[name] = actions.add_parser(name, help=summary, description=summary)
        parsers[name].set_defaults(action=action)
    add = parsers["import"].add_argument
    add("file", nargs="?", default="-", metavar="FILE", help="where to read it (default: standard input)")
    add("-f", "--force", action="store_true", help="replace a different key, and keep a copy of that")
    for each in parser, *parsers.values():
        each.add_argument("-J", "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    try:
        report = arguments.action(arguments)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if arguments.json:
        print(json.dumps(report))
    elif "key" in report:
        sys.stdout.buffer.write(os.fsencode(report["key"]) + b"\n")
    else:
        print(*table([(name.capitalize(), printable(value)) for name, value in report.items()]), sep="\n")
    return 0


def _from_variable() -> str | None:
    return endpoint_options().get("secret")


def _fingerprint(secret: str) -> str:
    return key_fingerprint(os.fsencode(secret))


def _of_file() -> dict[str, str]:
    return {"fingerprint": _fingerprint(export_key()), "source": str(key_path())}


def _show(_: argparse.Namespace) -> dict[str, str]:
    secret = _from_variable()
    return {"fingerprint": _fingerprint(secret), "source": _VARIABLE} if secret else _of_file()


def _export(_: argparse.Namespace) -> dict[str, str]:
    if not (secret := _from_variable()):
        return {"key": export_key()}
    line = "".join(filter(str.isprintable, secret)).strip()
    if not line or _fingerprint(line) != _fingerprint(secret):
        raise UsageError(
            f"{_VARIABLE} has unprintable characters, or spaces at an end, which a key file cannot hold; "
            "set the same variable on the other host"
        )
    return {"key": line}


def _generate(_: argparse.Namespace) -> dict[str, str]:
    return {"key": generate_key()}


def _read(name: str) -> bytes:
    try:
        if name == "-" and os.isatty(0):
            return os.fsencode(getpass.getpass("Key: "))
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
            return file.read(_MOST_BYTES)
    except EOFError:
        return b""
    except OSError as error:
        # Without the name, which may be the key itself.
        raise UsageError(
            f"cannot read the key: {error.strerror}; name a file, or use standard input"
        ) from None


def _replace(text: bytes) -> Path | None:
    """Returns the copy of what the file held, if that was anything else."""
    path = key_path()
    old = path.read_bytes() if path.is_file() else None
    if old is None:
        import_key(text, replace=True)
        return None
    descriptor, name = tempfile.mkstemp(prefix=f"{path.name}.old.", dir=path.parent)
    try:
        with open(descriptor, "wb") as copy:
            copy.write(old)
        if not import_key(text, replace=True):
            raise Error("another process replaced the key at the same moment")
    finally:
        if unchanged := path.read_bytes() == old:
            os.unlink(name)
    return None if unchanged else Path(name)


def _import(arguments: argparse.Namespace) -> dict[str, str]:
    text, overridden, previous = _read(arguments.file), _from_variable(), None
    if arguments.force:
        previous = _replace(text)
    elif not import_key(text, replace=False):
        raise Error(
            f"{printable(str(key_path()))} holds a different key, with the fingerprint "
            f"{_of_file()['fingerprint']}; --force replaces it and keeps a copy"
        )
    report = _of_file()
    if overridden and _fingerprint(overridden) != report["fingerprint"]:
        print(f"mrc: {_VARIABLE} is set, and wins over the key file", file=sys.stderr)
    return {**report, "previous": str(previous)} if previous else report
