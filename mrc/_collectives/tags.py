"""How a group divides the tags of its connections. Tag 0 and those from 2**63 are the library's."""

from mrc._transport import lib

GREETING: int = lib.MRC_GREETING_TAG
_POINT_TO_POINT = 1 << 62


def point_to_point(tag: int) -> int:
    if not -(1 << 31) <= tag < 1 << 32:
        raise ValueError(f"tag {tag} does not fit 32 bits")
    return _POINT_TO_POINT | tag % (1 << 33)
