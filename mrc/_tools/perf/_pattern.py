"""Test data. Each message is a different window on one random pool, so a sender fills no buffer."""

import numpy as np
from numpy.typing import NDArray

WORKING_SET = 64 << 20
_CELL = 64  # windows start on cache lines
_CELLS = WORKING_SET // _CELL
_STREAM_SPACING = 648_055  # cells; the golden section keeps any number of streams apart
_CHUNK = 1 << 20

Bytes = NDArray[np.uint8]


def pattern_size(length: int) -> int:
    return WORKING_SET + length + -length % 8


def allocate(nbytes: int) -> Bytes:
    """Memory with its pages present, so that a test does not time page faults."""
    return np.full(nbytes, 0xA5, np.uint8)


class Pattern:
    """The same at both ends for the same seed. A stream repeats a message only after 2**20 others."""

    def __init__(self, seed: int, length: int) -> None:
        words = np.empty(pattern_size(length) // 8, "<u8")
        generator = np.random.PCG64(seed)
        for start in range(0, len(words), _CHUNK // 8):
            part = words[start : start + _CHUNK // 8]
            part[:] = generator.random_raw(len(part))
        self._pool = words.view(np.uint8)
        self._step = -(-length // _CELL) | 1  # odd, so it visits every cell

    def message(self, stream: int, number: int, nbytes: int) -> Bytes:
        start = (stream * _STREAM_SPACING + number * self._step) % _CELLS * _CELL
        return self._pool[start : start + nbytes]

    def first_wrong_byte(self, stream: int, number: int, data: Bytes) -> int | None:
        expected = self.message(stream, number, len(data))
        for start in range(0, len(data), _CHUNK):
            wrong = data[start : start + _CHUNK] != expected[start : start + _CHUNK]
            if wrong.any():
                return start + int(wrong.argmax())
        return None
