"""An endpoint: one UDP port, its planes, its regions and any number of connections."""

import enum
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from typing import TYPE_CHECKING, Any, ClassVar, Final, Self

from mrc._errors import Error, raise_or_note
from mrc._transport.connection import Connection
from mrc._transport.dial import Address, Dial
from mrc._transport.environment import read_own_variables
from mrc._transport.events import Event
from mrc._transport.handle import EndpointHandle
from mrc._transport.native import OK, CData, check, ffi, last_error, lib
from mrc._transport.options import Interfaces, Options, integer, joined, profile_values, switch
from mrc._transport.region import Region
from mrc._transport.service import Service
from mrc._transport.stats import EndpointStats
from mrc._transport.timeouts import Timeout, seconds, slices

if TYPE_CHECKING:
    from mrc._profile import EV


class Default(enum.Enum):
    """For an argument to which None is a value."""

    DEFAULT = enum.auto()


DEFAULT: Final = Default.DEFAULT


def _open_with_profile(values: dict[str, object], file: str | os.PathLike[str]) -> EndpointHandle:
    from mrc._profile import load_profile

    profile = load_profile(file).on_this_host()
    named = values["interfaces"] or (values["environment"] and Options().from_environment("interfaces"))
    if not named and profile.interfaces:
        values["planes"] = joined(profile.interfaces)

    def open_with(table: "Sequence[EV] | None") -> EndpointHandle:
        options = Options(values)
        try:
            options.update(profile_values(profile))
            options.add_evs(table or ())
            return EndpointHandle(options)
        except ValueError as error:
            raise ValueError(f"{profile.file}: {error}") from None

    return profile.claim(open_with)


class BaseEndpoint:
    """All that never waits for a peer, which the blocking and asyncio endpoints share."""

    _BLOCKING: ClassVar[bool]

    def __init__(
        self,
        port: int | None = None,
        *,
        interfaces: Interfaces = None,
        paths: int | None = None,
        burst: int | None = None,
        secret: str | bytes | None = None,
        public: bool | None = None,
        encrypt: bool | None = None,
        peer_timeout: Timeout | Default = DEFAULT,
        profile: str | os.PathLike[str] | None = None,
        threads: int = 1,
        cpus: Iterable[int] | None = None,
        receive_buffer: int | None = None,
        shared_memory: bool | None = None,
        environment: bool = True,
    ) -> None:
        numbers = {"port": port, "paths": paths, "burst": burst, "receive_buffer": receive_buffer}
        values: dict[str, object] = {
            **{name: integer(name, value) for name, value in numbers.items() if value is not None},
            "threads": integer("threads", threads),
            "interfaces": joined(interfaces),
            "secret": secret,
            "public": switch("public", public),
            "encrypt": switch("encrypt", encrypt),
            "environment": switch("environment", environment),
            "peer_timeout": None if peer_timeout is DEFAULT else seconds(peer_timeout),
            "cpus": None if cpus is None else joined(integer("a CPU", cpu) for cpu in cpus),
            "shared_memory": switch("shared_memory", shared_memory),
            "interruptible": 1,  # so that Python's signal handlers run at once
            "profile": "",  # These two are Python's to obey.
            "log_level": "off",
        }
        if environment:
            profile = read_own_variables(profile)
        self._handle = (
            EndpointHandle(Options(values)) if profile is None else _open_with_profile(values, profile)
        )
        try:
            self._service = Service(self._handle)
        except BaseException:
            self._handle.close(abort=True)
            raise
        weakref.finalize(self, self._finalizer()).atexit = False

    def _finalizer(self) -> Callable[[], None]:
        """What closes an endpoint that nothing refers to any more. It must not block."""
        return self._service.close_soon

    @property
    def port(self) -> int:
        """The UDP port on which all of this endpoint's traffic arrives."""
        return self._handle.port

    @property
    def address(self) -> str:
        """A string for `connect` that reaches this endpoint and no other, by any plane or else loopback."""
        return self._handle.address()

    def register(self, buffer: Any, *, name: str | None = None, access: str = "w") -> Region:
        """Lets peers write ("w"), read ("r") or do both ("rw") to `buffer`."""
        return Region(self, self._handle, buffer, name, access)

    def stats(self) -> EndpointStats:
        return self._handle.stats()

    def events(self, after: int = 0) -> list[Event]:
        """The latest 1,024 changes to paths and planes at most, from the serial after `after`."""
        return [Event(**fields) for fields in self._handle.events(after)]

    def _dial(self, address: Address, timeout: Timeout, retry: bool) -> Dial:
        return Dial(self, self._handle, address, timeout, retry=retry, blocking=self._BLOCKING)

    def _take_from_backlog(self, wait_ns: int) -> Connection | None:
        made = ffi.new("mrc_connection **")
        status = lib.mrc_accept(self._handle.pointer, wait_ns, made)
        if status == lib.MRC_E_INVALID:
            raise Error(last_error())
        if check(status) != OK:
            return None
        connection = Connection(self, self._handle, blocking=self._BLOCKING)
        connection._adopt(made[0])
        return connection

    def _nobody_came(self, timeout: Timeout) -> TimeoutError:
        return TimeoutError(f"nobody connected to port {self.port} within {seconds(timeout):g} s")

    def __repr__(self) -> str:
        return f"<{'mrc' if self._BLOCKING else 'mrc.aio'}.Endpoint on port {self.port}>"


class Endpoint(BaseEndpoint):
    """With a port (0 picks one) it accepts connections; without, it only dials."""

    _BLOCKING = True

    def connect(self, address: Address, timeout: Timeout = 10.0, *, retry: bool = False) -> Connection:
        """Raises ConnectError. With `retry`, a closed port or an unknown name is tried until the deadline."""
        dial = self._dial(address, timeout, retry)
        try:
            if not any(
                futures.wait([dial.started], wait_ns / 1e9).done for wait_ns in slices(dial.time_left())
            ):
                raise dial.unresolved()
            return dial.started.result().wait()
        except BaseException:
            dial.abandon()
            raise

    def accept(self, timeout: Timeout = None) -> Connection:
        """The next connection that a peer has made."""
        for wait_ns in slices(seconds(timeout)):
            if connection := self._take_from_backlog(wait_ns):
                return connection
        raise self._nobody_came(timeout)

    def close(self) -> None:
        """Closes every connection as `Connection.close` does, then every region."""
        if error := self._service.close(abort=False):
            raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, in_flight: BaseException | None, __: object) -> None:
        if isinstance(in_flight, KeyboardInterrupt):
            self._service.close(abort=True)
        elif error := self._service.close(abort=False):
            raise_or_note(error, in_flight)


def handle_of(endpoint: BaseEndpoint) -> EndpointHandle:
    """Holding this does not keep the endpoint open."""
    if not isinstance(endpoint, BaseEndpoint):
        raise TypeError(f"expected an mrc.Endpoint or mrc.aio.Endpoint, not {type(endpoint).__name__}")
    return endpoint._handle


def connection_of(endpoint: Endpoint, pointer: CData, lender: object = None) -> Connection:
    """For a connection that a group has made or accepted."""
    connection = Connection(endpoint, endpoint._handle, blocking=True)
    connection._adopt(pointer, lender)
    return connection
