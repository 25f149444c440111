"""An endpoint: one UDP port, its planes, its regions and any number of connections."""

import ipaddress
import os
import select
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from typing import TYPE_CHECKING, Any, ClassVar, Self

from mrc import _options
from mrc._address import Address, format_address, resolve
from mrc._connection import Connection, ask
from mrc._dial import ROUTE_RETRY, Dial
from mrc._engine import Engine
from mrc._errors import Error, raise_or_note
from mrc._events import Event
from mrc._link import Link
from mrc._native import OK, PENDING, failure, ffi, lib
from mrc._options import Interfaces, whole_number
from mrc._region import Region
from mrc._service import Service
from mrc._stats import EndpointStats
from mrc._timeouts import Timeout, seconds, slices

if TYPE_CHECKING:
    from mrc._profile import EV

_LOOPBACK = ipaddress.IPv4Address("127.0.0.1")


def _secret_bytes(secret: str | bytes | None) -> bytes | None:
    if secret is None:
        return None
    if not isinstance(secret, str | bytes | bytearray):
        raise TypeError(f"secret must be str or bytes, not {type(secret).__name__}")
    if not secret:
        raise ValueError("secret is empty; pass None to accept any peer")
    return secret.encode(errors="surrogateescape") if isinstance(secret, str) else bytes(secret)


def _check_interfaces(engine: Engine, words: Sequence[str]) -> None:
    """A name may lack an address for now, as when its link is down, but something has to be usable."""
    nics = engine.nics()
    for word in words:
        try:
            address = ipaddress.ip_address(word.strip("[]"))
        except ValueError:
            continue
        if all(nic.address != address for nic in nics):
            raise ValueError(f"no interface of this host has the address {word}")
    if words and not nics:
        raise ValueError(f"none of the interfaces {', '.join(words)} has an IP address")


class BaseEndpoint:
    """All that never waits for a peer, which the blocking and asyncio endpoints share."""

    _BLOCKING: ClassVar[bool]

    def __init__(
        self,
        port: int | None = None,
        *,
        interfaces: Interfaces = None,
        paths: int = 128,
        burst: int | None = None,
        secret: str | bytes | None = None,
        peer_timeout: Timeout = 10.0,
        profile: str | os.PathLike[str] | None = None,
        threads: int = 1,
        cpus: Iterable[int] | None = None,
        receive_buffer: int | None = None,
    ) -> None:
        key = _secret_bytes(secret)
        paths = whole_number("paths", paths, 1, lib.MRC_MAX_PATHS)
        loaded = None
        if profile is not None:
            from mrc._profile import load_profile

            loaded = load_profile(profile)
        words = _options.interface_words(interfaces) or list(loaded.interfaces if loaded else ())
        options = _options.build(
            port=port,
            interfaces=words,
            burst=burst,
            authenticated=key is not None,
            peer_timeout=peer_timeout,
            profile=loaded,
            threads=threads,
            cpus=cpus,
            receive_buffer=receive_buffer,
        )

        def open_with(table: "Sequence[EV] | None") -> Engine:
            _options.set_evs(options.config, (loaded and loaded.count) or paths, table)
            return Engine(options, key)

        self._listening = port is not None
        self._engine = engine = loaded.claim(open_with) if loaded else open_with(None)
        try:
            _check_interfaces(engine, words)
            for ev in loaded.denied if loaded else ():
                engine.deny(ev, True)
            self._service = Service(engine)
        except BaseException:
            engine.close(0)
            raise
        weakref.finalize(self, self._finalizer()).atexit = False

    def _finalizer(self) -> Callable[[], None]:
        """What closes an endpoint that nothing refers to any more. It must not block."""
        return self._service.close_soon

    @property
    def port(self) -> int:
        """The UDP port on which all of this endpoint's traffic arrives."""
        return self._engine.port

    @property
    def address(self) -> str:
        """A string for `connect` that reaches this endpoint and no other, by any plane or else loopback."""
        nics = sorted(self._engine.nics(), key=lambda nic: not nic.up)
        hosts = [nic.address for nic in nics if not nic.address.is_loopback] or [nic.address for nic in nics]
        places = ",".join(format_address(host, self.port) for host in hosts or [_LOOPBACK])
        return f"{places}#{self._engine.instance:016x}"

    def register(self, buffer: Any, *, name: str | None = None, access: str = "w") -> Region:
        """Lets peers write ("w"), read ("r") or do both ("rw") to `buffer`."""
        return Region(self, self._engine, buffer, name, access)

    def stats(self) -> EndpointStats:
        return self._engine.stats()

    def events(self, after: int = 0) -> list[Event]:
        """The latest 1,024 changes to paths and planes at most, from the serial after `after`."""
        return self._engine.events.after(after)

    def _take_from_backlog(self) -> Link | None:
        if not self._listening:
            raise Error("cannot accept: the endpoint has no port; open it with port=0 or a port number")
        handle = ffi.new("struct mrc_connection **")
        engine = self._engine
        status = lib.MRC_E_ENDED if engine.closing else lib.mrc_accept(engine.handle, handle)
        if status == OK:
            return Link(self, engine, handle[0], blocking=self._BLOCKING)
        if status != PENDING:
            raise failure(status, "accept")
        return None

    def _nobody_came(self, timeout: Timeout) -> TimeoutError:
        return TimeoutError(f"nobody connected to port {self.port} within {seconds(timeout):g} s")

    def __repr__(self) -> str:
        return f"<{'mrc' if self._BLOCKING else 'mrc.aio'}.Endpoint on port {self.port}>"


class Endpoint(BaseEndpoint):
    """With a port (0 picks one) it accepts connections; without, it only dials."""

    _BLOCKING = True

    def connect(self, address: Address, timeout: Timeout = 10.0) -> Connection:
        """Retries until the deadline, so the peer may start later. Raises ConnectError."""
        dial, targets = Dial(self._engine, address, timeout), resolve(address)
        if not any(futures.wait([targets], wait_ns / 1e9).done for wait_ns in slices(dial.time_left())):
            raise dial.unresolved()
        while (link := dial.start(self, targets.result(), blocking=True)) is None:
            time.sleep(min(ROUTE_RETRY, dial.time_left()))
        try:
            ask(link, lib.MRC_OP_OPENED, None)
        except Error:
            raise dial.failed(link) from None
        except BaseException:
            link.abort()
            raise
        link.identify()
        return Connection(link)

    def accept(self, timeout: Timeout = None) -> Connection:
        """The next connection that a peer has made."""
        backlog = select.poll()
        backlog.register(self._engine.signals.backlog, select.POLLIN)
        link = self._take_from_backlog()
        waits = slices(seconds(timeout))
        while link is None:
            wait_ns = next(waits, None)
            if wait_ns is None:
                raise self._nobody_came(timeout)
            if backlog.poll(wait_ns / 1e6) or self._engine.closing:
                link = self._take_from_backlog()
        return Connection(link)

    def close(self) -> None:
        """Closes every connection as `Connection.close` does, then every region."""
        if error := self._service.close(self._engine.peer_timeout):
            raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, in_flight: BaseException | None, __: object) -> None:
        if isinstance(in_flight, KeyboardInterrupt):
            self._service.close(0)
        elif error := self._service.close(self._engine.peer_timeout):
            raise_or_note(error, in_flight)
