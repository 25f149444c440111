"""`[user@]host:path` and `scp://[user@]host[:port][/path]`, as scp reads them."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from mrc._tools.command import UsageError

_REMOTE = re.compile(r"(?:([^/:]*)@)?(?:\[([^]/]+)\]|([^/:]+)):(.*)", re.DOTALL)
_URI = re.compile(r"scp://(?:([^/:]*)@)?(?:\[([^]/]+)\]|([^/:]+))(?::([0-9]+))?(?:/(.*))?", re.DOTALL)
# ssh may hand these to a shell, in a ProxyCommand, and would take a leading dash for an option.
_HOST, _USER = re.compile(r"\w[\w.:%+-]*|::[\w.:%]*"), re.compile(r"\w[\w.@\\+-]*")


class Operand(NamedTuple):
    user: str
    host: str  # empty for this one
    path: str
    port: str = ""  # of ssh


def parse_operand(text: str) -> Operand:
    if not text:
        raise UsageError("a path is empty")
    if text.startswith("scp://"):
        if not (match := _URI.fullmatch(text)):
            raise UsageError(f"{text!r} is not scp://[user@]host[:port][/path]")
        port, path = match[4] or "", unquote(match[5] or "", errors="surrogateescape")
        if "\0" in path:
            raise UsageError(f"{text!r} has a NUL in its path")
    elif match := _REMOTE.fullmatch(text):
        port, path = "", match[4]
    else:
        return Operand("", "", text)
    user, host = match[1] or "", match[2] or match[3]
    if not _HOST.fullmatch(host) or (user and not _USER.fullmatch(user)):
        raise UsageError(f"{text!r} does not begin with [user@]host; put ./ before a local name with a colon")
    return Operand(user, host, path or ".", port)
