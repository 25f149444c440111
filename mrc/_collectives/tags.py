"""How a group divides the tags of its connections."""

import hashlib

CONTROL = 0
HELLO = 1
_POINT_TO_POINT = 1 << 62
_COLLECTIVE = 1 << 63


def point_to_point(tag: int) -> int:
    if not -(1 << 31) <= tag < 1 << 32:
        raise ValueError(f"tag {tag} does not fit 32 bits")
    return _POINT_TO_POINT | tag % (1 << 33)


def collective(previous: int, description: str) -> int:
    """A digest of this call and all before it, so ranks that disagree never take each other's data."""
    digest = hashlib.blake2b(previous.to_bytes(8) + description.encode(), digest_size=8).digest()
    return _COLLECTIVE | int.from_bytes(digest)
