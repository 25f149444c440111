"""Groups made with `enable_reconfigure=True`, whose members are given later, and again after each loss."""

# mypy: disable-error-code="misc"

import json
import secrets
import weakref
from collections import deque
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from mrc._errors import ConnectError, Error
from mrc._util.records import checked, parse
from mrc.torch._backend import Backend
from mrc.torch._bootstrap import refusal
from mrc.torch._c10d import c10d
from mrc.torch._endpoints import Settings
from mrc.torch._errors import backend_error, backend_errors
from mrc.torch._members import Members, digest, rank_names
from mrc.torch._options import Options
from mrc.torch._tracing import opaque_to_dynamo

_VERSION = 1
_FIELDS = {"address": str, "has_secret": bool, "key": str, "encrypt": bool, "loopback": bool}
_UUIDS_KEPT = 1024


def _card(handle: str) -> dict[str, Any]:
    try:
        card = parse(handle.encode(), _VERSION)
        return {name: checked(kind, card.get(name), name) for name, kind in _FIELDS.items()}
    except ValueError as error:
        raise ValueError(f"{handle[:80]!r} is not a handle of the mrc backend: {error}") from None


@opaque_to_dynamo
class ReconfigurableBackend(Backend):
    """A handle holds the rank's address, so the store is needed only at the start, for the key."""

    supports_reconfigure = True

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta, options: Options) -> None:
        super().__init__(rank, list(range(size)), timeout, options)
        self._rank, self._size = rank, size
        self._uuids: deque[int] = deque(maxlen=_UUIDS_KEPT)
        with backend_errors():
            settings = Settings(options, store)
            self._shared = settings.acquire(loopback := settings.loopback(size))
            self._release = weakref.finalize(self, self._shared.release)
            self._release.atexit = False
            card, self._tunnel = settings.card(self._shared)
        own = {"version": _VERSION, "loopback": bool(loopback), "backend": secrets.token_hex(4)}
        self._handle = json.dumps(card | own)

    def __getattr__(self, name: str) -> Any:
        if name in ("_comm", "_planner", "_messages", "_members"):
            raise backend_error(Error("the group has no members until it has been reconfigured"))
        raise AttributeError(name)

    @property
    def _has_members(self) -> bool:
        return "_comm" in vars(self)

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return self._size

    def set_timeout(self, timeout: timedelta) -> None:
        self._options._timeout = timeout
        if self._has_members:
            super().set_timeout(timeout)

    _set_default_timeout = set_timeout

    def get_reconfigure_handle(self) -> str:
        return self._handle

    def reconfigure(self, options: Any) -> Any:
        """Abandons the work that is under way. Bad arguments leave the group as it was."""
        handles = options.handles if isinstance(options.handles, list) else sorted(options.handles)
        cards, names = list(map(_card, handles)), rank_names(range(len(handles)))
        if self._handle not in handles or len(set(handles)) != len(handles):
            raise ValueError("the handles must include this rank's, and none of them twice")
        with backend_errors():
            self._check(options.uuid, cards, names)
            self._uuids.append(options.uuid)
            self.abort()
            # Ranks that were given different lists must not find each other.
            name, rank = digest(options.uuid, handles), handles.index(self._handle)
            members = Members(self._shared, self._tunnel, name, [card["address"] for card in cards], names)
            comm = members.connect(rank, (options.timeout or self._options._timeout).total_seconds())
        self._use(members, comm)
        self._rank, self._size = rank, len(handles)
        self._options.global_ranks_in_group = list(range(self._size))
        self.set_timeout(self._options._timeout)
        done: Any = torch.futures.Future()
        done.set_result([])
        return c10d._create_work_from_future(done)

    def _check(self, uuid: int, cards: list[dict[str, Any]], names: list[str]) -> None:
        if uuid in self._uuids:
            raise Error(f"the uuid {uuid} was already used; every reconfiguration needs a fresh one")
        if cause := refusal(cards, names):
            raise ConnectError(cause)
        if len({card["loopback"] for card in cards}) > 1:
            raise ConnectError(
                "some ranks reach the store on loopback, and so listen only there; "
                "give every rank the same address for it, or set MRC_INTERFACES"
            )

    def abort(self) -> None:
        """The handle stays good."""
        if self._has_members:
            self._comm.abort()

    def shutdown(self) -> None:
        try:
            if self._has_members:
                super().shutdown()
        finally:
            self._closed()
            self._release()


@opaque_to_dynamo
class ReconfigurableGroup(dist.ProcessGroup):
    """torch's own asks a Backend's C++ half for the rank and the size, which Python cannot change."""

    def __init__(self, request: Any, options: Options) -> None:
        replaced = request.process_group
        if replaced._device_types or replaced.name() != "custom":
            raise ValueError("torch cannot reconfigure a group that has several backends")
        store, rank, size = replaced.get_group_store(), request.group_rank, request.group_size
        super().__init__(store, rank, size)
        self._backend = ReconfigurableBackend(request.store, rank, size, request.timeout, options)
        self.bound_device_id = replaced.bound_device_id
        self._set_default_backend(self.BackendType.CUSTOM)
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, self._backend)
        self._backend.serve(self)

    def getRank(self) -> int:
        return self._backend.rank()

    def getSize(self) -> int:
        return self._backend.size()
