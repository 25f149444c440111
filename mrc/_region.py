"""Memory that peers may write or read, and the handles by which they name it."""

import secrets
import struct
import threading
import zlib
from dataclasses import dataclass, field
from typing import Any, Self

from mrc._engine import Engine
from mrc._errors import Error
from mrc._memory import is_mapped_twice, pin
from mrc._native import OK, failure, lib

_ACCESS = {"w": 1, "r": 2, "rw": 3, "wr": 3}
_TOKEN = struct.Struct(">4sBBQIQ")  # magic, version, access, instance, key, size; then its CRC-32
_TOKEN_MAGIC = b"MRCR"
_TOKEN_VERSION = 1
_FIRST_KEY, _ALIASED = 1 << 20, 1 << 31  # as in csrc/core/region.h


def encode_name(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a region's name must be a string, not {type(name).__name__}")
    encoded = name.encode()
    if not 0 < len(encoded) <= lib.MRC_MAX_NAME:
        raise ValueError(f"a region's name is {len(encoded)} bytes long; allowed: 1 to {lib.MRC_MAX_NAME}")
    return encoded


@dataclass(frozen=True, slots=True)
class RemoteRegion:
    """A peer's region, from `connection.region(name)` or from its token."""

    nbytes: int
    _key: int = field(repr=False)
    _access: int = field(repr=False)
    _instance: int = field(repr=False)

    @classmethod
    def from_token(cls, token: bytes) -> Self:
        """Works only on connections to the endpoint that made the token, and not after it restarts."""
        if not isinstance(token, bytes | bytearray | memoryview):
            raise TypeError(f"a token is bytes, not {type(token).__name__}")
        token = bytes(token)
        if token[:4] != _TOKEN_MAGIC or len(token) < 5:
            raise ValueError("these bytes are not a region's token")
        if token[4] != _TOKEN_VERSION:
            raise ValueError(f"the token has version {token[4]}; this release reads version {_TOKEN_VERSION}")
        if token[_TOKEN.size :] != zlib.crc32(token[: _TOKEN.size]).to_bytes(4):
            raise ValueError("the token is damaged or cut short")
        _, _, access, instance, key, nbytes = _TOKEN.unpack_from(token)
        return cls(nbytes, key, access, instance)


class Region:
    """Registered memory. It stays registered until it or its endpoint is closed, even if this is dropped."""

    def __init__(self, owner: object, engine: Engine, buffer: Any, name: str | None, access: str) -> None:
        if not isinstance(access, str) or access not in _ACCESS:
            raise ValueError(f'access is {access!r}; allowed: "w", "r" or "rw"')
        encoded = b"" if name is None else encode_name(name)
        memory = pin(buffer, "w" in access, lasting=True)
        self.name = name
        self.nbytes = len(memory)
        self._owner = owner
        self._engine = engine
        self._access = _ACCESS[access]
        self._closing = threading.Lock()
        self._closed = False
        status, aliased = lib.MRC_E_INVALID, is_mapped_twice(memory)
        while status == lib.MRC_E_INVALID:
            self._key = _FIRST_KEY + secrets.randbelow(_ALIASED - _FIRST_KEY) + aliased * _ALIASED
            # Pinned first, so that an interrupt cannot leave registered memory without its pin.
            if engine.regions.setdefault(self._key, memory) is not memory:
                continue
            status = lib.mrc_register(
                engine.handle, self._key, memory, self.nbytes, self._access, encoded, len(encoded)
            )
            if status != OK:
                engine.regions.pop(self._key, None)
                aliased = True  # an unused key is invalid only if another region has these addresses
        if status == lib.MRC_E_EXISTS:
            raise ValueError(f"a region named {name!r} is already registered; close it first")
        if status == lib.MRC_E_LIMIT:
            raise Error(f"cannot register: an endpoint holds at most {lib.MRC_MAX_REGIONS} regions")
        if status != OK:
            raise failure(status, "register")

    @property
    def token(self) -> bytes:
        """What a peer needs for `RemoteRegion.from_token`."""
        fields = _TOKEN_MAGIC, _TOKEN_VERSION, self._access, self._engine.instance, self._key, self.nbytes
        body = _TOKEN.pack(*fields)
        return body + zlib.crc32(body).to_bytes(4)

    def close(self) -> None:
        """Once this returns, no packet reads or changes the memory."""
        with self._closing:
            if not self._closed:
                lib.mrc_deregister(self._engine.handle, self._key)
                self._closed = True
                self._engine.regions.pop(self._key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<mrc.Region {self.name!r}, {self.nbytes} bytes>"
