"""The extension in csrc/python. Addresses are those of the library's handles and structs."""

from typing import Any, Literal, Self

from mrc._transport.region import RemoteRegion
from mrc._transport.timeouts import Timeout
from mrc._transport.transfer import Transfer

class Pin:
    """Bytes that stay in place while this lives. `exporter` must see to that itself."""

    address: int
    nbytes: int
    def __new__(cls, exporter: object, /) -> Self: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Ledger:
    """One endpoint's work that may be unfinished, with all that the library has borrowed for it."""

    credit: int  # posts use it up, and then call their connection's `_sweep`
    def sweep(self) -> int:
        """Lets go of what has finished. Returns how much has not."""
    def forget(self) -> None:
        """Lets go of everything, in a forked child."""

class Poster:
    _address: int
    def __init__(self, ledger: Ledger, /) -> None: ...
    def write(
        self, source: Any, remote: RemoteRegion, *, offset: int = 0, notify: int | bytes | None = None
    ) -> Transfer[None]:
        """If anything is unusual or wrong, it leaves the call to the subclass's `_write`."""
    def _quick_send(self, data: object, tag: object, /) -> Transfer[None] | None:
        """None, with nothing changed, if anything is unusual or wrong."""
    def _post_receive(self, handle: Handle, into: Pin | None, tag: int, flags: int, /) -> int: ...
    def _charge(self, nbytes: int, /) -> None:
        """For work that was posted in another way."""

class Handle:
    _address: int
    _connection: Any
    _status: int
    def __new__(cls, connection: Poster, /, *more: Any) -> Self: ...
    def wait(self, timeout: Timeout = None) -> Any: ...
    def done(self) -> bool: ...
    def _block(self, timeout: Timeout, /) -> None:
        """Returns when the operation is no longer pending."""
    def _hold(self, borrowed: object, /) -> None:
        """Call it once, just before posting."""
    def _let_go(self) -> None:
        """Call it only once the operation has finished."""
    def _unpin(self) -> None:
        """For one that goes on without what is held."""
    def _take_message(self) -> None:
        """Collects a receive that has a message, and sets `_value`, with no room for an interrupt."""
    def _watch(self, queue: int, /) -> bool: ...

def introduce(role: Literal["array", "byte view", "transfer"], kind: type, /) -> None: ...
def quick_pin(buffer: object, writable: bool, /) -> Pin | None:
    """None unless the buffer is of a common kind, and fit for the use."""

def poll_queue(queue: int, /) -> list[int]: ...
