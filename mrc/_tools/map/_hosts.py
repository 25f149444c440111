"""Lists of hosts as people have them: with commas, in Slurm's ranges, or in a launcher's hostfile."""

import codecs
import itertools
import math
import re
from pathlib import Path

MOST_HOSTS = 4096
_LARGEST_FILE = 1 << 22
_LONGEST_HOST = 300  # a name in the DNS, and a port
_LOWEST_PORT = 1024
_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^\s,\[\]])+|[\[\]]")
_RANGES = re.compile(r"\[([^\]:]*)\]")  # With a colon, it is an IPv6 address.
_RANGE = re.compile(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*")
_ENDPOINT = re.compile(r"\S+:\d+#[0-9a-fA-F]{16}")


def _too_many(text: str) -> ValueError:
    return ValueError(f"{text} has more than {MOST_HOSTS} hosts")


def _numbers(ranges: str, item: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{item!r} has {part!r} where a number or a rising range such as 01-16 belongs")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(numbers) + len(span) > MOST_HOSTS:
            raise _too_many(repr(item))
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def expand(text: str) -> list[str]:
    """The hosts in `a,b`, `node[01-04,7]` or `rack[1-2]n[1-8]:5000`. An endpoint's `.address` is one host."""
    if _ENDPOINT.fullmatch(text.strip()):
        return [text.strip()]
    hosts: list[str] = []
    for item in _ITEM.findall(text):
        if item in "[]":
            raise ValueError(f"{text!r} has a bracket without its partner")
        if "/" in item:
            raise ValueError(f"{item!r} is no host; a file of hosts goes after --hostfile")
        if len(_RANGES.sub("0", item)) > _LONGEST_HOST:
            raise ValueError(f"{item[:40]!r}... is too long for a host")
        parts = [_numbers(part, item) if n % 2 else [part] for n, part in enumerate(_RANGES.split(item))]
        if len(hosts) + math.prod(map(len, parts)) > MOST_HOSTS:
            raise _too_many(repr(text))
        hosts += map("".join, itertools.product(*parts))
    return hosts


def _hosts_on(line: str) -> list[str]:
    line = re.sub(r"(^|\s)#.*|#(?![0-9a-fA-F]{16}\b).*", "", line)
    if re.fullmatch(r"\s*\[[a-zA-Z][\w-]*\]\s*", line):  # a group's heading
        return []
    hosts = []
    for word in re.sub(r"(?<![\w-])[\w-]+\s*=\s*\S+", "", line).split():
        # MPICH writes a number of ranks where a port would be.
        counted = re.fullmatch(r"([^:]+):([0-9]{1,4})", word)
        word = counted[1] if counted and int(counted[2]) < _LOWEST_PORT else word
        if not word.isdecimal():
            hosts += expand(word.rpartition("@")[2].strip("\"'"))
    return hosts


def read_hostfile(file: Path) -> list[str]:
    """Open MPI's, MPICH's, DeepSpeed's, PBS's or pdsh's. What they say of slots is ignored."""
    try:
        with file.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ValueError("it is too large for a list of hosts")
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
        if "\0" in text:
            raise ValueError("it is not text; save it as UTF-8")
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {file}: {getattr(error, 'strerror', None) or error}") from None
    hosts: dict[str, None] = {}
    for number, line in enumerate(text.replace("\ufeff", "").splitlines(), 1):
        try:
            hosts |= dict.fromkeys(_hosts_on(line))
        except ValueError as error:
            raise ValueError(f"{file}, line {number}: {error}") from None
        if len(hosts) > MOST_HOSTS:
            raise _too_many(str(file))
    if not hosts:
        raise ValueError(f"{file} names no host")
    return list(hosts)
