"""The blocking interface to one peer."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self, overload

from mrc._errors import BufferTooSmall, Error, raise_or_note
from mrc._transport.handle import OPERATION_WEIGHT, EndpointHandle
from mrc._transport.memory import pin
from mrc._transport.native import (
    NULL,
    OK,
    PENDING,
    CData,
    decode,
    failure,
    ffi,
    filled,
    last_error,
    lib,
    owning,
)
from mrc._transport.options import integer, whole_number
from mrc._transport.receive import Receive
from mrc._transport.region import RemoteRegion, encode_name
from mrc._transport.stats import ConnectionStats, read_connection_stats
from mrc._transport.targets import targets
from mrc._transport.timeouts import Timeout, seconds
from mrc._transport.transfer import RESULT, Query, Transfer

_new, _write, _send, _recv = ffi.new, lib.mrc_write, lib.mrc_send, lib.mrc_recv
_NO_NOTIFY, _REVOCABLE = lib.MRC_NO_NOTIFY, lib.MRC_REVOCABLE
_ALLOCATING, _DISPLACED = _REVOCABLE | lib.MRC_ALLOCATE, _REVOCABLE | lib.MRC_DISPLACED
_MAX_32, _MAX_64 = 2**32 - 1, 2**64 - 1
_ROOM_PAUSE = 0.001


class Notification(NamedTuple):
    """A write with `notify=value` is in place, and so is every write before it."""

    value: int
    nbytes: int


def _native(remote: object) -> CData:
    if not isinstance(remote, RemoteRegion):
        raise TypeError(f"expected a RemoteRegion, from `region` or a token, not {type(remote).__name__}")
    return remote._native


def _offset(offset: object) -> int:
    number = integer("offset", offset)
    if not 0 <= number <= _MAX_64:
        raise ValueError(f"offset {number} is out of range for any region")
    return number


def _notify(notify: object) -> int:
    return _NO_NOTIFY if notify is None else whole_number("notify", notify, 0, _MAX_32)


def _read_target(into: Any) -> CData:
    memory = pin(into, True)
    if targets.starts:
        targets.clear(memory, None)
    return memory


def _block_ids(name: str, given: Any) -> CData:
    import numpy

    ids = numpy.asarray(given)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a flat sequence of integers")
    return ffi.from_buffer("int64_t[]", numpy.ascontiguousarray(ids, numpy.int64))


def _blocks(source_ids: Any, target_ids: Any, block_size: int) -> tuple[CData, ...]:
    """The description, and then the arrays that it points to."""
    size = whole_number("block_size", block_size, 1, _MAX_64 // 2)
    sources, destinations = _block_ids("source_ids", source_ids), _block_ids("target_ids", target_ids)
    if len(sources) != len(destinations):
        raise ValueError(f"there are {len(sources)} source_ids but {len(destinations)} target_ids")
    return _new("struct mrc_blocks *", [sources, destinations, len(sources), size]), sources, destinations


class Connection:
    """From `Endpoint.connect` or `Endpoint.accept`. Any thread may use it, in both directions at once."""

    def __init__(self, owner: object, endpoint: EndpointHandle, *, blocking: bool) -> None:
        self._owner = owner  # an endpoint lasts as long as any of its connections or transfers
        self._endpoint = endpoint
        self._pins = endpoint.pins
        self._blocking = blocking
        self._pointer: CData = NULL

    def _adopt(self, pointer: CData, lender: object = None) -> None:
        """With a `lender`, the connection is that one's, and lasts as long as it does."""
        self._pointer = owning(pointer, lib.mrc_connection_release if lender is None else lambda _: lender)

    @functools.cached_property
    def peer(self) -> str:
        """The peer's address, as "host:port"."""
        return decode(filled(lib.mrc_connection_get_info, self._pointer, "mrc_connection_info").peer)

    def region(self, name: str, timeout: Timeout = 10.0) -> RemoteRegion:
        """The peer's region of this name. Waits for the peer to register it."""
        try:
            return start_lookup(self, name).wait_or_withdraw(timeout)
        except TimeoutError:
            raise no_such_region(self, name, timeout) from None

    def write(
        self, source: Any, remote: RemoteRegion, *, offset: int = 0, notify: int | None = None
    ) -> Transfer[None]:
        """Writes `source` at a byte offset of the region. Done when the peer has placed every byte."""
        if type(offset) is not int or not 0 <= offset <= _MAX_64:
            offset = _offset(offset)
        native = remote._native if type(remote) is RemoteRegion else _native(remote)
        value = _NO_NOTIFY if notify is None else _notify(notify)
        return Transfer(self, self._post(_new(RESULT), _write, pin(source, False), (native, offset, value)))

    def read(self, remote: RemoteRegion, into: Any, *, offset: int = 0) -> Transfer[None]:
        """Fills `into` from a byte offset of the region."""
        arguments = _native(remote), _offset(offset)
        return Transfer(self, self._post(_new(RESULT), lib.mrc_read, _read_target(into), arguments))

    def write_blocks(
        self,
        source: Any,
        remote: RemoteRegion,
        source_ids: Any,
        target_ids: Any,
        block_size: int,
        *,
        notify: int | None = None,
    ) -> Transfer[None]:
        """Writes block `source_ids[i]` of `source` to block `target_ids[i]` of the region, for every i."""
        memory, native, blocks = (
            pin(source, False),
            _native(remote),
            _blocks(source_ids, target_ids, block_size),
        )
        arguments = native, blocks[0], _notify(notify)
        return Transfer(self, self._post(_new(RESULT), lib.mrc_write_blocks, memory, arguments))

    def read_blocks(
        self, remote: RemoteRegion, into: Any, source_ids: Any, target_ids: Any, block_size: int
    ) -> Transfer[None]:
        """Reads block `source_ids[i]` of the region to block `target_ids[i]` of `into`, for every i."""
        native, memory, blocks = (
            _native(remote),
            _read_target(into),
            _blocks(source_ids, target_ids, block_size),
        )
        return Transfer(self, self._post(_new(RESULT), lib.mrc_read_blocks, memory, (native, blocks[0])))

    def notification(self, timeout: Timeout = None) -> Notification:
        """The next notification, in send order."""
        return start_notification(self).wait_or_withdraw(timeout)

    def send(self, data: Any, tag: int = 0) -> Transfer[None]:
        """Done when the peer holds the message, which above 64 KiB is only once it has posted a receive."""
        if type(tag) is not int or not 0 <= tag <= _MAX_64:
            tag = whole_number("tag", tag, 0, _MAX_64)
        return Transfer(self, self._post(_new(RESULT), _send, pin(data, False), (tag,)))

    @overload
    def recv(self, into: None = None, tag: int = 0) -> Transfer[bytes]: ...
    @overload
    def recv(self, into: object, tag: int = 0) -> Transfer[int]: ...
    def recv(self, into: object = None, tag: int = 0) -> Transfer[Any]:
        """The next message with this tag: its bytes, or with `into` its size."""
        if type(tag) is not int or not 0 <= tag <= _MAX_64:
            tag = whole_number("tag", tag, 0, _MAX_64)
        memory, result = None if into is None else pin(into, True), _new(RESULT)
        receive: Receive[Any] = Receive(self, result, memory)  # first, so that an interrupt withdraws it
        flags = _ALLOCATING if memory is None else _DISPLACED if receive._displaced else _REVOCABLE
        self._post(result, _recv, memory, (tag, flags))
        return receive

    def _post(
        self, result: CData, verb: Callable[..., int], memory: CData, arguments: tuple[object, ...]
    ) -> CData:
        """Pins first, so that no interrupt can leave the library with memory that Python may free."""
        result.status = PENDING
        pins, size = self._pins, 0 if memory is None else len(memory)
        try:
            pins[result] = memory
            buffer = NULL if memory is None else memory
            if status := verb(self._pointer, buffer, size, *arguments, NULL, 0, result):
                self._retry(status, verb, (self._pointer, buffer, size, *arguments, NULL, 0, result))
        except BaseException:
            if not result.verb:
                pins.pop(result, None)
            raise
        endpoint = self._endpoint
        endpoint.sweep_credit -= OPERATION_WEIGHT + size
        if endpoint.sweep_credit < 0:
            endpoint.sweep_and_wake()
        return result

    def _retry(self, status: int, verb: Callable[..., int], arguments: tuple[object, ...]) -> None:
        """A blocking write, read or send waits for room among the pending operations."""
        deadline = time.monotonic() + self._endpoint.peer_timeout
        while (
            status == lib.MRC_E_LIMIT and self._blocking and verb is not _recv and time.monotonic() < deadline
        ):
            time.sleep(_ROOM_PAUSE)
            status = verb(*arguments)
        if status != OK:
            raise failure(status)

    def _failure(self, result: CData) -> Exception:
        status = lib.mrc_explain(self._pointer, result, _new("char **"))
        return BufferTooSmall(last_error(), result.size) if status == lib.MRC_E_TOO_SMALL else failure(status)

    def _describe(self, result: CData) -> str:
        lib.mrc_explain(
            self._pointer, _new(RESULT, {"status": PENDING, "verb": result.verb}), _new("char **")
        )
        return last_error().removesuffix(" is not done")

    def _not_done(self, result: CData, duration: float) -> TimeoutError:
        return TimeoutError(f"{self._describe(result)} is not done after {duration:g} s")

    def stats(self) -> ConnectionStats:
        return read_connection_stats(self._pointer, self._endpoint.ev_count)

    def close(self) -> None:
        """Finishes posted work for as long as it makes progress, then tells the peer. Raises for a loss."""
        if self._endpoint.is_inherited():
            return
        try:
            start_close(self).wait()
        except Error:
            raise
        except BaseException:
            self.abort()
            raise
        finally:
            self._endpoint.sweep_if_cheap()

    def abort(self) -> None:
        """Fails pending work at once. Afterwards none of its buffers is touched."""
        lib.mrc_abort(self._pointer)
        self._endpoint.sweep_if_cheap()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, in_flight: BaseException | None, __: object) -> None:
        try:
            self.abort() if isinstance(in_flight, KeyboardInterrupt) else self.close()
        except Error as error:
            raise_or_note(error, in_flight)

    def __repr__(self) -> str:
        return f"<mrc.Connection to {self.peer}>"


def start_lookup(connection: Connection, name: str) -> Query[RemoteRegion]:
    encoded, found = encode_name(name), _new("struct mrc_remote *")
    query = Query(connection, lambda _: RemoteRegion._from_native(found))
    return query.post(lib.mrc_lookup, connection._pointer, encoded, len(encoded), found)


def no_such_region(connection: Connection, name: str, timeout: Timeout) -> TimeoutError:
    return TimeoutError(
        f"{connection.peer} has registered no region named {name!r} after {seconds(timeout):g} s"
    )


def _notification_in(result: CData) -> Notification:
    return Notification(result.value, result.size)


def start_notification(connection: Connection) -> Query[Notification]:
    return Query(connection, _notification_in).post(lib.mrc_notification, connection._pointer, _REVOCABLE)


def start_close(connection: Connection) -> Query[None]:
    return Query(connection, lambda _: None).post(lib.mrc_close, connection._pointer)
