"""`[user@]host:path`, as scp reads it."""

import re
from typing import NamedTuple

from mrc._tools.command import UsageError

_REMOTE = re.compile(r"(?:([^/:]*)@)?(?:\[([^]/]+)\]|([^/:]+)):(.*)", re.DOTALL)
# ssh may hand these to a shell, in a ProxyCommand, and would take a leading dash for an option.
_HOST, _USER = re.compile(r"\w[\w.:%+-]*|::[\w.:%]*"), re.compile(r"\w[\w.@\\+-]*")


class Operand(NamedTuple):
    user: str
    host: str  # empty for this one
    path: str


def parse_operand(text: str) -> Operand:
    if not text:
        raise UsageError("a path is empty")
    if not (match := _REMOTE.fullmatch(text)):
        return Operand("", "", text)
    user, host = match[1] or "", match[2] or match[3]
    if not _HOST.fullmatch(host) or (user and not _USER.fullmatch(user)):
        raise UsageError(f"{text!r} does not begin with [user@]host; put ./ before a local name with a colon")
    return Operand(user, host, match[4] or ".")
