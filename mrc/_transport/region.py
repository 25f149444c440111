"""Memory that peers may write or read, and the handles by which they name it."""

import threading
from dataclasses import dataclass, field
from typing import Any, Self

from mrc._transport.handle import EndpointHandle
from mrc._transport.memory import is_mapped_twice, pin
from mrc._transport.native import NULL, CData, check, ffi, lib

_WRITE, _READ = lib.MRC_ACCESS_WRITE, lib.MRC_ACCESS_READ
_ACCESS = {"w": _WRITE, "r": _READ, "rw": _WRITE | _READ, "wr": _WRITE | _READ}


def encode_name(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a region's name must be a string, not {type(name).__name__}")
    return name.encode()


@dataclass(frozen=True, slots=True)
class RemoteRegion:
    """A peer's region, from `connection.region(name)` or from its token."""

    nbytes: int
    _key: int = field(repr=False)
    _access: int = field(repr=False)
    _instance: int = field(repr=False)
    _native: CData = field(init=False, repr=False, compare=False)
    _packed: bytes = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        native = ffi.new("struct mrc_remote *", [self._instance, self.nbytes, self._key, self._access])
        object.__setattr__(self, "_native", native)
        object.__setattr__(self, "_packed", ffi.buffer(native)[:])

    def __reduce__(self) -> tuple[type[Self], tuple[int, ...]]:
        return type(self), (self.nbytes, self._key, self._access, self._instance)

    @classmethod
    def _from_native(cls, native: CData) -> Self:
        return cls(native.size, native.key, native.access, native.instance)

    @classmethod
    def from_token(cls, token: bytes) -> Self:
        """Works only on connections to the endpoint that made the token, and not after it restarts."""
        if not isinstance(token, bytes | bytearray | memoryview):
            raise TypeError(f"a token is bytes, not {type(token).__name__}")
        token, native = bytes(token), ffi.new("struct mrc_remote *")
        check(lib.mrc_remote_from_token(token, len(token), native))
        return cls._from_native(native)


class Region:
    """Registered memory. It stays registered until it or its endpoint is closed, even if this is dropped."""

    def __init__(
        self, owner: object, endpoint: EndpointHandle, buffer: Any, name: str | None, access: str
    ) -> None:
        if not isinstance(access, str) or access not in _ACCESS:
            raise ValueError(f'access is {access!r}; allowed: "w", "r" or "rw"')
        encoded = (NULL, 0) if name is None else (encode_name(name), len(encode_name(name)))
        memory = pin(buffer, "w" in access, lasting=True)
        self.name = name
        self.nbytes = len(memory)
        self._owner = owner
        self._endpoint = endpoint
        self._closing = threading.Lock()
        self._native = native = ffi.new("struct mrc_remote *")
        flags = _ACCESS[access] | (lib.MRC_ALIASED if is_mapped_twice(memory) else 0)
        # Pinned first, so that an interrupt cannot leave registered memory without its pin.
        endpoint.regions[native] = memory
        try:
            check(lib.mrc_register(endpoint.pointer, memory, self.nbytes, flags, *encoded, native))
        finally:
            if not native.key:
                endpoint.regions.pop(native, None)

    @property
    def token(self) -> bytes:
        """What a peer needs for `RemoteRegion.from_token`."""
        token = ffi.new("uint8_t[]", lib.MRC_TOKEN_SIZE)
        check(lib.mrc_remote_to_token(self._native, token, len(token)))
        return bytes(token)

    def close(self) -> None:
        """Once this returns, no packet reads or changes the memory."""
        with self._closing:
            if self._native in self._endpoint.regions:
                lib.mrc_deregister(self._endpoint.pointer, self._native)
                self._endpoint.regions.pop(self._native, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<mrc.Region {self.name!r}, {self.nbytes} bytes>"
