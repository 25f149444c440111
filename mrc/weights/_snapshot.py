"""The memory of one version."""

import weakref

import numpy as np

import mrc.aio
from mrc.weights._manifest import Block, Manifest
from mrc.weights._tensors import Memory


class Snapshot:
    """Peers read it, and check what they have read, so its memory can be reused whatever they are doing."""

    def __init__(self, endpoint: mrc.aio.Endpoint, manifest: Manifest, memory: Memory) -> None:
        self.manifest, self.memory = manifest, memory
        self.region = endpoint.register(memory, access="r")
        self._loans: list[weakref.ref[Memory]] = []

    def lend(self) -> Memory:
        """The memory is not reused while any view of the result lives."""
        loan = np.frombuffer(self.memory.data, np.uint8)
        self._loans = [each for each in self._loans if each() is not None] + [weakref.ref(loan)]
        return loan

    def retire(self) -> Memory | None:
        """Returns the memory, if it is free for another version."""
        self.region.close()
        return None if any(each() is not None for each in self._loans) else self.memory

    def fill_from(self, earlier: "Snapshot | None") -> list[list[Block]]:
        """Copies what has not changed, and returns the blocks of each piece that are still missing."""
        if earlier is None:
            return list(self.manifest.pieces)
        known = {block.digest: block for block in earlier.manifest.blocks}

        def is_copied(block: Block) -> bool:
            if (same := known.get(block.digest)) is None:
                return False
            self.memory[block.start : block.stop] = earlier.memory[same.start : same.stop]
            return block.is_in(self.memory)  # a borrower may have written to it

        return [[block for block in piece if not is_copied(block)] for piece in self.manifest.pieces]


def allocate(nbytes: int, spare: Memory | None) -> Memory:
    """Fresh pages cost more than the copy into them."""
    size = max(nbytes, 1)
    return spare if spare is not None and len(spare) == size else np.zeros(size, np.uint8)
