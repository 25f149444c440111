"""A connection's C half: checks each request, pins its memory and posts it. Nothing here waits for a peer."""

import operator
from typing import Any

from mrc._address import format_address
from mrc._blocks import BlockIds, Blocks
from mrc._endings import ending_error, loss_error
from mrc._engine import OPERATION_WEIGHT, Engine
from mrc._errors import BufferTooSmall, Error, RemoteAccessError
from mrc._memory import pin
from mrc._native import OK, PENDING, CData, check, failure, ffi, lib, owning, read_address
from mrc._operation import Transfer
from mrc._options import whole_number
from mrc._receive import LARGEST_SMALL, Receive
from mrc._region import RemoteRegion, encode_name
from mrc._stats import ConnectionStats, read_connection_stats
from mrc._targets import targets
from mrc._timeouts import nanoseconds, slices

_OP = ffi.typeof("struct mrc_op *")
_new, _post = ffi.new, lib.mrc_post
_WRITE, _READ, _SEND = lib.MRC_OP_WRITE, lib.MRC_OP_READ, lib.MRC_OP_SEND
_ACCESS_NEEDED = {_WRITE: lib.MRC_ACCESS_WRITE, _READ: lib.MRC_ACCESS_READ}
_ACTIONS = {
    _WRITE: "a write to",
    _READ: "a read from",
    _SEND: "a send to",
    lib.MRC_OP_RECEIVE: "a receive from",
    lib.MRC_OP_RECEIVE_INTO: "a receive from",
    lib.MRC_OP_NOTIFICATION: "waiting for a notification from",
    lib.MRC_OP_LOOKUP: "looking up a region of",
}
_MAX_NOTIFY, _MAX_TAG = 2**32 - 1, 2**64 - 1
_ROOM_SLICE_NS = 1_000_000


def _read_target(into: Any) -> CData:
    memory = pin(into, True)
    if targets.starts:
        targets.clear(memory, None)
    return memory


class Link:
    def __init__(self, owner: object, engine: Engine, handle: CData, *, blocking: bool) -> None:
        self.handle = owning(handle, lib.mrc_release)
        self.engine = engine
        self.pins = engine.pins
        self.peer = ""
        self._owner = owner  # an endpoint lasts as long as any of its connections or transfers
        self._blocking = blocking
        self._peer_instance = 0
        self.identify()

    def info(self) -> CData:
        info = _new("struct mrc_connection_info *")
        check(lib.mrc_get_info(self.handle, info), "use the connection")
        return info

    def identify(self) -> None:
        info = self.info()
        self.peer = format_address(read_address(info.route.remote), info.peer_port)
        self._peer_instance = info.peer_instance

    def stats(self) -> ConnectionStats:
        return read_connection_stats(
            lambda *records: check(lib.mrc_get_stats(self.handle, *records), "read statistics"),
            self.engine.interface_of,
            self.engine.ev_count,
        )

    def start_closing(self, linger: float) -> None:
        lib.mrc_close(self.handle, nanoseconds(linger))

    def abort(self) -> None:
        self.start_closing(0)
        self._take_losses(acknowledge=True)
        self.engine.sweep_if_cheap()

    def finish_closing(self) -> None:
        """Raises if the connection has ended with work undone, and no error has said so yet."""
        self.engine.sweep_if_cheap()
        if error := loss_error(self._take_losses(acknowledge=False), self.engine.peer_timeout):
            raise error

    def _take_losses(self, *, acknowledge: bool) -> CData:
        losses = _new("struct mrc_losses *")
        lib.mrc_take_losses(self.handle, losses, acknowledge)
        return losses

    def not_done(self, op: CData, duration: float) -> TimeoutError:
        return TimeoutError(f"{self.describe(op)} {self.peer} is not done after {duration:g} s")

    def describe(self, op: CData) -> str:
        return _ACTIONS.get(op.kind, "the connection to")

    def ending(self, action: str, *, moved_data: bool = False) -> Error:
        """A program that has this error knows of the ending, so closing will not raise it again. But a wait
        that the program's own close has ended says nothing of what that close abandoned."""
        info, abandoned = self.info(), 0
        if info.ending and (moved_data or info.ended_by_peer or info.ending != lib.MRC_END_CLOSED):
            abandoned = self._take_losses(acknowledge=True).operations - moved_data
        return ending_error(info, self.peer, action, self.engine.peer_timeout, max(abandoned, 0))

    def error_of(self, op: CData) -> Exception:
        what = f"{self.describe(op)} {self.peer}"
        if op.status == lib.MRC_E_ENDED:
            return self.ending(self.describe(op), moved_data=op.kind <= _SEND)
        if op.status == lib.MRC_E_ACCESS:
            return RemoteAccessError(f"{what} failed: the region is closed, or does not allow it")
        if op.status == lib.MRC_E_TOO_SMALL:
            room = "`into` is" if op.kind != lib.MRC_OP_RECEIVE else "without `into` the limit is 1 GiB,"
            message = f"{what} failed: {room} too small for the {op.size}-byte message with tag {op.tag}"
            return BufferTooSmall(f"{message}, which is still there", op.size)
        if op.status == lib.MRC_E_CANCELLED:
            return Error(f"{what} was cancelled")
        if op.status == lib.MRC_E_LIMIT:
            return Error(
                f"{what} was refused: {lib.MRC_MAX_PENDING} operations are pending on the connection"
            )
        return failure(op.status, f"finish {what}")

    def post(self, op: CData, memory: CData = None, blocks: Blocks | None = None) -> None:
        """Pins first, so that no interrupt can leave the engine with memory that Python may free."""
        op.status = PENDING
        pins = self.pins
        pins[op] = memory
        if blocks is not None and blocks.attach(op) != OK:
            op.status = lib.MRC_E_MEMORY
        elif _post(self.handle, op) == OK:
            engine = self.engine
            engine.sweep_credit -= OPERATION_WEIGHT if memory is None else OPERATION_WEIGHT + len(memory)
            if engine.sweep_credit < 0:
                engine.sweep_and_wake()
            return
        pins.pop(op, None)
        if op.status == lib.MRC_E_LIMIT and self._blocking and op.kind <= _SEND and self._wait_for_room():
            self.post(op, memory, blocks)
        elif op.status != lib.MRC_E_ENDED:  # that one is left for `wait`, as if it had come a moment later
            raise self.error_of(op)

    def _wait_for_room(self) -> bool:
        never, totals = _new(_OP, {"status": PENDING}), _new("struct mrc_connection_stats *")
        for wait_ns in slices(self.engine.peer_timeout, _ROOM_SLICE_NS):
            lib.mrc_wait(self.handle, never, wait_ns)
            lib.mrc_get_stats(self.handle, totals, ffi.NULL, ffi.NULL)
            if totals.pending < lib.MRC_MAX_PENDING:
                return True
        return False

    def _refuse(self, kind: int, remote: object) -> Exception:
        if not isinstance(remote, RemoteRegion):
            return TypeError(
                f"expected a RemoteRegion, from `region` or a token, not {type(remote).__name__}"
            )
        cause = "the region is another endpoint's, or from before the peer restarted"
        if remote._instance == self._peer_instance:
            cause = f"the region is not registered for {'writing' if kind == _WRITE else 'reading'}"
        return RemoteAccessError(f"{_ACTIONS[kind]} {self.peer} is refused: {cause}")

    def _access(self, kind: int, memory: CData, remote: RemoteRegion, notify: int | None) -> CData:
        if (
            type(remote) is not RemoteRegion
            or remote._instance != self._peer_instance
            or not remote._access & _ACCESS_NEEDED[kind]
        ):
            raise self._refuse(kind, remote)
        op = _new(_OP)
        op.kind = kind
        op.data = memory
        op.size = len(memory)
        op.key = remote._key
        if notify is not None:
            op.notify = True
            op.value = whole_number("notify", notify, 0, _MAX_NOTIFY)
        return op

    def _range(
        self, kind: int, memory: CData, remote: RemoteRegion, offset: int, notify: int | None
    ) -> Transfer[None]:
        op = self._access(kind, memory, remote, notify)
        offset = operator.index(offset)
        if not 0 <= offset <= remote.nbytes - len(memory):
            raise ValueError(
                f"{len(memory)} bytes at offset {offset} are out of range for a {remote.nbytes}-byte region"
            )
        op.offset = offset
        self.post(op, memory)
        return Transfer(self, op)

    def write(self, source: Any, remote: RemoteRegion, offset: int, notify: int | None) -> Transfer[None]:
        return self._range(_WRITE, pin(source, False), remote, offset, notify)

    def read(self, remote: RemoteRegion, into: Any, offset: int) -> Transfer[None]:
        return self._range(_READ, _read_target(into), remote, offset, None)

    def write_blocks(
        self, source: Any, remote: RemoteRegion, ids: BlockIds, notify: int | None
    ) -> Transfer[None]:
        memory = pin(source, False)
        op = self._access(_WRITE, memory, remote, notify)
        self.post(op, memory, Blocks(ids, len(memory), remote.nbytes))
        return Transfer(self, op)

    def read_blocks(self, remote: RemoteRegion, into: Any, ids: BlockIds) -> Transfer[None]:
        if isinstance(into, RemoteRegion):  # the order of write_blocks
            remote, into = into, remote
        memory = _read_target(into)
        op = self._access(_READ, memory, remote, None)
        self.post(op, memory, Blocks(ids, remote.nbytes, len(memory)))
        return Transfer(self, op)

    def send(self, data: Any, tag: int) -> Transfer[None]:
        memory = pin(data, False)
        op = _new(_OP)
        op.kind = _SEND
        op.data = memory
        op.size = len(memory)
        if tag or type(tag) is not int:
            op.tag = whole_number("tag", tag, 0, _MAX_TAG)
        self.post(op, memory)
        return Transfer(self, op)

    def recv(self, into: Any, tag: int) -> Receive[Any]:
        op, memory = _new(_OP), None
        if into is None:
            op.kind = lib.MRC_OP_RECEIVE
        else:
            op.kind = lib.MRC_OP_RECEIVE_INTO
            op.data = memory = pin(into, True)
            op.size = len(memory)
        if tag or type(tag) is not int:
            op.tag = whole_number("tag", tag, 0, _MAX_TAG)
        op.status = lib.MRC_E_CANCELLED
        op.revocable = True
        receive: Receive[Any] = Receive(self, op, memory)  # first, so that an interrupt withdraws the receive
        if memory is not None:
            large = len(memory) > LARGEST_SMALL
            if (large or targets.starts) and targets.clear(memory, receive, stays=large):
                op.mode = lib.MRC_RECEIVE_SHARED
        self.post(op, memory)
        return receive

    def question(self, kind: int, name: str | None = None) -> tuple[CData, CData]:
        """An operation that moves no data, and its memory, for `post`. Whoever stops waiting withdraws it."""
        op = _new(_OP, {"kind": kind, "status": lib.MRC_E_CANCELLED})
        if name is None:
            return op, None
        op.data = memory = pin(encode_name(name), False)
        op.size = len(memory)
        return op, memory

    def answered(self, op: CData) -> CData:
        self.pins.pop(op, None)
        if op.status:
            raise self.error_of(op)
        return op

    def withdraw(self, op: CData) -> None:
        lib.mrc_cancel(self.handle, op)
        if op.status != PENDING:
            self.pins.pop(op, None)

    def remote_region(self, lookup: CData) -> RemoteRegion:
        return RemoteRegion(lookup.size, lookup.key, lookup.value, self._peer_instance)
