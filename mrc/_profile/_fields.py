"""Generated EVs: 32-bit values (source port, then 16 bits of flow label) cut into fields from the top."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mrc._profile._section import Section, checked, integer

EV_BITS = 32
LABEL_BITS = 16


@dataclass(frozen=True)
class Field:
    """As in the OCP API: a number from `least` to `most` is laid over `init`, in the bits of `mask`."""

    width: int
    init: int
    mask: int
    least: int
    most: int

    def expand(self, number: int) -> int:
        value = self.init & ~self.mask
        for bit in range(self.width):
            if self.mask >> bit & 1:
                value |= (number & 1) << bit
                number >>= 1
        return value


def read_field(section: Section) -> Field:
    width = section.allow(("width", "init", "mask", "min", "max")).need("width", integer(1, 16))
    ones = (1 << width) - 1
    fixed = section.values.keys() == {"width", "init"}
    mask = section.get("mask", integer(0, ones), 0 if fixed else ones)
    top = (1 << mask.bit_count()) - 1
    overlaid = f"0, since the mask {mask:#x} replaces every bit; give a narrower mask to keep bits of init"
    init_kind = checked(integer(0, 0), lambda _: True, overlaid) if mask == ones else integer(0, ones)
    least = section.get("min", integer(0, top), 0)
    return Field(
        width, section.get("init", init_kind, 0), mask, least, section.get("max", integer(least, top), top)
    )


def _deal(values: Sequence[int], salt: int) -> Iterator[int]:
    """Every value once per round, in an order unrelated to other fields' and the same on every run."""
    for turn in itertools.count():
        yield from sorted(
            values, key=lambda value: hashlib.sha256(f"{salt} {turn} {value}".encode()).digest()
        )


class Generator:
    """Values whose source ports all differ, since each EV is a socket with a port of its own."""

    def __init__(self, fields: Sequence[Field]) -> None:
        # For each field, one deck for each distinct contribution that it can make to the port.
        self._decks: list[list[Iterator[int]]] = []
        shift = EV_BITS
        for field in fields:
            shift -= field.width
            by_port: dict[int, list[int]] = {}
            for number in range(field.least, field.most + 1):
                value = field.expand(number) << shift
                by_port.setdefault(value >> LABEL_BITS, []).append(value)
            self._decks.append([_deal(values, port << 8 | shift) for port, values in by_port.items()])
        self.ports = math.prod(map(len, self._decks))

    def __iter__(self) -> Iterator[int]:
        # Counting with the first hop as the fastest digit, and adding each digit to the later ones, makes any
        # run of consecutive values spread over every field rather than only the first.
        for rest in range(self.ports):
            value = skew = 0
            for decks in self._decks:
                rest, digit = divmod(rest, len(decks))
                skew += digit
                value |= next(decks[skew % len(decks)])
            yield value
