"""The blocking interface to one peer."""

from typing import Any, NamedTuple, Self, overload

from mrc._errors import Error, raise_or_note
from mrc._link import Link
from mrc._native import CData, lib
from mrc._operation import Transfer, wait_for
from mrc._region import RemoteRegion
from mrc._stats import ConnectionStats
from mrc._timeouts import Timeout, seconds


class Notification(NamedTuple):
    """A write with `notify=value` is in place, and so is every write before it."""

    value: int
    nbytes: int


def ask(link: Link, kind: int, timeout: Timeout, name: str | None = None) -> CData:
    """Posts a question and waits for it. If the wait is cut short, what it had taken goes back."""
    op, memory = link.question(kind, name)
    try:
        link.post(op, memory)
        wait_for(link, op, timeout)
    except BaseException:
        link.withdraw(op)
        raise
    return link.answered(op)


def no_such_region(link: Link, name: str, timeout: Timeout) -> TimeoutError:
    return TimeoutError(f"{link.peer} has registered no region named {name!r} after {seconds(timeout):g} s")


class Connection:
    """From `Endpoint.connect` or `Endpoint.accept`. Any thread may use it, in both directions at once."""

    def __init__(self, link: Link) -> None:
        self._link = link

    @property
    def peer(self) -> str:
        """The peer's address, as "host:port"."""
        return self._link.peer

    def region(self, name: str, timeout: Timeout = 10.0) -> RemoteRegion:
        """The peer's region of this name. Waits for the peer to register it."""
        try:
            return self._link.remote_region(ask(self._link, lib.MRC_OP_LOOKUP, timeout, name))
        except TimeoutError:
            raise no_such_region(self._link, name, timeout) from None

    def write(
        self, source: Any, remote: RemoteRegion, *, offset: int = 0, notify: int | None = None
    ) -> Transfer[None]:
        """Writes `source` at a byte offset of the region. Done when the peer has placed every byte."""
        return self._link.write(source, remote, offset, notify)

    def read(self, remote: RemoteRegion, into: Any, *, offset: int = 0) -> Transfer[None]:
        """Fills `into` from a byte offset of the region."""
        return self._link.read(remote, into, offset)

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
        return self._link.write_blocks(source, remote, (source_ids, target_ids, block_size), notify)

    def read_blocks(
        self, remote: RemoteRegion, into: Any, source_ids: Any, target_ids: Any, block_size: int
    ) -> Transfer[None]:
        """Reads block `source_ids[i]` of the region to block `target_ids[i]` of `into`, for every i."""
        return self._link.read_blocks(remote, into, (source_ids, target_ids, block_size))

    def notification(self, timeout: Timeout = None) -> Notification:
        """The next notification, in send order."""
        op = ask(self._link, lib.MRC_OP_NOTIFICATION, timeout)
        return Notification(op.value, op.size)

    def send(self, data: Any, tag: int = 0) -> Transfer[None]:
        """Done when the peer holds the message, which above 64 KiB is only once it has posted a receive."""
        return self._link.send(data, tag)

    @overload
    def recv(self, into: None = None, tag: int = 0) -> Transfer[bytes]: ...
    @overload
    def recv(self, into: object, tag: int = 0) -> Transfer[int]: ...
    def recv(self, into: object = None, tag: int = 0) -> Transfer[Any]:
        """The next message with this tag: its bytes, or with `into` its size."""
        return self._link.recv(into, tag)

    def stats(self) -> ConnectionStats:
        return self._link.stats()

    def close(self) -> None:
        """Finishes posted work for as long as it makes progress, then tells the peer. Raises for a loss."""
        if self._link.engine.is_inherited():
            return
        try:
            self._link.start_closing(self._link.engine.peer_timeout)
            ask(self._link, lib.MRC_OP_ENDED, None)
        except BaseException:
            self.abort()
            raise
        self._link.finish_closing()

    def abort(self) -> None:
        """Fails pending work at once. Afterwards none of its buffers is touched."""
        self._link.abort()

    def _ended(self) -> Transfer[None]:
        op, _ = self._link.question(lib.MRC_OP_ENDED)
        self._link.post(op)
        return Transfer(self._link, op)

    def _error(self) -> Error:
        return self._link.ending("the connection to")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, in_flight: BaseException | None, __: object) -> None:
        try:
            self.abort() if isinstance(in_flight, KeyboardInterrupt) else self.close()
        except Error as error:
            raise_or_note(error, in_flight)

    def __repr__(self) -> str:
        return f"<mrc.Connection to {self.peer}>"
