"""The blocking interface to one peer."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self, overload

from mrc._errors import BufferTooSmall, ConnectionAborted, ConnectionClosed, Error, raise_or_note
from mrc._transport._calls import Pin, Poster
from mrc._transport.handle import EndpointHandle
from mrc._transport.memory import pin_all, pin_one
from mrc._transport.native import (
    NULL,
    OK,
    PENDING,
    CData,
    address_of,
    decode,
    failure,
    ffi,
    filled,
    last_error,
    lib,
    owning,
)
from mrc._transport.options import integer, whole_number
from mrc._transport.receive import ANY_TAG, AnyTag, Receive
from mrc._transport.region import RemoteRegion, encode_name
from mrc._transport.stats import ConnectionStats, read_connection_stats
from mrc._transport.targets import targets
from mrc._transport.timeouts import Timeout, seconds
from mrc._transport.transfer import RESULT, Query, Transfer

_new = ffi.new
_REVOCABLE, _ANY_TAG = lib.MRC_REVOCABLE, lib.MRC_ANY_TAG
_ALLOCATING, _DISPLACED = _REVOCABLE | lib.MRC_ALLOCATE, _REVOCABLE | lib.MRC_DISPLACED
_MAX_32, _MAX_64 = 2**32 - 1, 2**64 - 1
_ROOM_PAUSE = 0.001


class _Notification(NamedTuple):
    value: int
    nbytes: int


class Notification(_Notification):
    """A write with `notify` is in place, and so is every write before it.

    An integer arrives as `value`. Bytes arrive as `data`, which is not in the tuple, with a `value` of 0.
    """

    data: bytes = b""


def _native(remote: object) -> CData:
    if not isinstance(remote, RemoteRegion):
        raise TypeError(f"expected a RemoteRegion, from `region` or a token, not {type(remote).__name__}")
    return remote._native


def _offset(offset: object) -> int:
    number = integer("offset", offset)
    if not 0 <= number <= _MAX_64:
        raise ValueError(f"offset {number} is out of range for any region")
    return number


def _notice(notify: object) -> tuple[CData, ...]:
    """The description, and then any bytes that it points to."""
    if notify is None:
        return (NULL,)
    if not isinstance(notify, bytes | bytearray | memoryview):
        return (_new("struct mrc_notice *", [whole_number("notify", notify, 0, _MAX_32)]),)
    data = ffi.from_buffer(bytes(notify))
    return _new("struct mrc_notice *", [0, data, len(data)]), data


def _vacated(memory: list[Pin]) -> list[Pin]:
    if targets.starts:
        targets.clear(memory, None)
    return memory


def _listed(memory: list[Pin]) -> tuple[CData, int]:
    return _new("struct mrc_buffer[]", list(map(_whole, memory))), len(memory)


def _size(memory: list[Pin]) -> int:
    return sum(pin.nbytes for pin in memory)


def _whole(pin: Pin) -> tuple[CData, int]:
    return ffi.cast("void *", pin.address), pin.nbytes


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


class Connection(Poster):
    """From `Endpoint.connect` or `Endpoint.accept`. Any thread may use it, in both directions at once."""

    def __init__(self, owner: object, endpoint: EndpointHandle, *, blocking: bool) -> None:
        super().__init__(endpoint.ledger)
        self._owner = owner  # an endpoint lasts as long as any of its connections or transfers
        self._endpoint = endpoint
        self._blocking = blocking
        self._pointer: CData = NULL

    def _adopt(self, pointer: CData, lender: object = None) -> None:
        """With a `lender`, the connection is that one's, and lasts as long as it does."""
        self._pointer = owning(pointer, lib.mrc_connection_release if lender is None else lambda _: lender)
        self._address = address_of(pointer)

    @functools.cached_property
    def peer(self) -> str:
        """The peer's address, as "host:port"."""
        info = filled(lib.mrc_connection_get_info, self._pointer, "mrc_connection_info")
        return decode(info.peer)

    def region(self, name: str, timeout: Timeout = 10.0) -> RemoteRegion:
        """The peer's region of this name. Waits for the peer to register it."""
        try:
            return start_lookup(self, name).wait_or_withdraw(timeout)
        except TimeoutError:
            raise no_such_region(self, name, timeout) from None

    def _write(
        self, source: Any, remote: RemoteRegion, *, offset: int = 0, notify: int | bytes | None = None
    ) -> Transfer[None]:
        """What `write`, which is in C, does for any call but the commonest."""
        place, notice, memory = (_native(remote), _offset(offset)), _notice(notify), pin_all(source, False)
        return self._post(lib.mrc_writev, memory, *_listed(memory), *place, notice[0])

    def read(self, remote: RemoteRegion, into: Any, *, offset: int = 0) -> Transfer[None]:
        """Fills `into` from a byte offset of the region."""
        place, memory = (_native(remote), _offset(offset)), _vacated(pin_all(into, True))
        return self._post(lib.mrc_readv, memory, *_listed(memory), *place)

    def write_blocks(
        self,
        source: Any,
        remote: RemoteRegion,
        source_ids: Any,
        target_ids: Any,
        block_size: int,
        *,
        notify: int | bytes | None = None,
    ) -> Transfer[None]:
        """Writes block `source_ids[i]` of `source` to block `target_ids[i]` of the region, for every i."""
        pin, native = pin_one(source, False), _native(remote)
        blocks, notice = _blocks(source_ids, target_ids, block_size), _notice(notify)
        return self._post(lib.mrc_write_blocks, [pin], *_whole(pin), native, blocks[0], notice[0])

    def read_blocks(
        self, remote: RemoteRegion, into: Any, source_ids: Any, target_ids: Any, block_size: int
    ) -> Transfer[None]:
        """Reads block `source_ids[i]` of the region to block `target_ids[i]` of `into`, for every i."""
        native, pin = _native(remote), pin_one(into, True)
        blocks = _blocks(source_ids, target_ids, block_size)
        return self._post(lib.mrc_read_blocks, _vacated([pin]), *_whole(pin), native, blocks[0])

    def notification(self, timeout: Timeout = None) -> Notification:
        """The next notification, in send order."""
        return start_notification(self).wait_or_withdraw(timeout)

    def send(self, data: Any, tag: int = 0) -> Transfer[None]:
        """Done when the peer holds the message, which above 64 KiB is only once it has posted a receive."""
        if (transfer := self._quick_send(data, tag)) is not None:
            return transfer
        tag, memory = whole_number("tag", tag, 0, _MAX_64), pin_all(data, False)
        return self._post(lib.mrc_sendv, memory, *_listed(memory), tag)

    @overload
    def recv(self, into: None = None, tag: int | AnyTag = 0) -> Transfer[bytes]: ...
    @overload
    def recv(self, into: object, tag: int | AnyTag = 0) -> Transfer[int]: ...
    def recv(self, into: object = None, tag: int | AnyTag = 0) -> Transfer[Any]:
        """The next message with this tag, or with `mrc.ANY_TAG`: its bytes, or with `into` its size."""
        flags = 0
        if tag is ANY_TAG:
            tag, flags = 0, _ANY_TAG
        elif type(tag) is not int or not 0 <= tag <= _MAX_64:
            tag = whole_number("tag", tag, 0, _MAX_64)
        receive: Receive[Any]  # made first, so that an interrupt withdraws it
        if into is None:
            status = self._post_receive(receive := Receive(self, None, 0), None, tag, flags | _ALLOCATING)
        else:
            memory = pin_all(into, True)
            receive = Receive(self, memory, memory[0].nbytes if len(memory) == 1 else _size(memory))
            flags |= _DISPLACED if receive._displaced else _REVOCABLE
            if len(memory) != 1:
                self._start(receive, lib.mrc_recvv, memory, (*_listed(memory), tag, flags))
                return receive
            status = self._post_receive(receive, memory[0], tag, flags)
        if status:
            raise failure(status)
        return receive

    def _post(self, verb: Callable[..., int], memory: list[Pin], *arguments: object) -> Transfer[None]:
        transfer: Transfer[None] = Transfer(self)
        self._start(transfer, verb, memory, arguments)
        return transfer

    def _start(
        self,
        transfer: Transfer[Any],
        verb: Callable[..., int],
        memory: list[Pin],
        arguments: tuple[object, ...],
    ) -> None:
        """Pins first, so that no interrupt can leave the library with memory that Python may free."""
        arguments = (self._pointer, *arguments, NULL, 0, transfer._result)
        try:
            transfer._hold(memory)
            if status := verb(*arguments):
                self._retry(status, verb, arguments)
        except BaseException:
            if not transfer._result.verb:
                transfer._let_go()
            raise
        self._charge(_size(memory))

    def _sweep(self) -> None:
        self._endpoint.sweep_and_wake()

    def _retry(self, status: int, verb: Callable[..., int], arguments: tuple[object, ...]) -> None:
        """A blocking write, read or send waits for room among the pending operations."""
        deadline = time.monotonic() + self._endpoint.peer_timeout
        waits = self._blocking and verb is not lib.mrc_recvv
        while status == lib.MRC_E_LIMIT and waits and time.monotonic() < deadline:
            time.sleep(_ROOM_PAUSE)
            status = verb(*arguments)
        if status != OK:
            raise failure(status)

    def _failure(self, result: CData) -> Exception:
        status = lib.mrc_explain(self._pointer, result, _new("char **"))
        if status == lib.MRC_E_TOO_SMALL:
            return BufferTooSmall(last_error(), result.size, result.tag)
        if status != lib.MRC_E_CLOSED:
            return failure(status)
        orderly = result.reason in (lib.MRC_OPEN, lib.MRC_END_CLOSED)
        error = (ConnectionClosed if orderly else ConnectionAborted)(last_error())
        error.by_peer = result.by_peer
        return error

    def _describe(self, result: CData) -> str:
        lib.mrc_explain(
            self._pointer, _new(RESULT, {"status": PENDING, "verb": result.verb}), _new("char **")
        )
        return last_error().removesuffix(" is not done")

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
    notification = Notification(result.value, result.size)
    if result.notice_size:
        notification.data = ffi.buffer(result.data, result.notice_size)[:]
    return notification


def start_notification(connection: Connection) -> Query[Notification]:
    return Query(connection, _notification_in).post(lib.mrc_notification, connection._pointer, _ALLOCATING)


def start_close(connection: Connection) -> Query[None]:
    return Query(connection, lambda _: None).post(lib.mrc_close, connection._pointer)
