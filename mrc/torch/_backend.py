"""The Backend, for torch 2.14 and later. Calls reach it through torch's own ProcessGroup and dispatcher."""

# torch's stubs overload most methods, with other parameter names in each form.
# mypy: disable-error-code="override, misc"

import contextlib
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d

from mrc._collectives import Communicator
from mrc.torch import _bootstrap, _lazy_views, _wrappers
from mrc.torch._c10d import c10d
from mrc.torch._calls import NAME, Calls
from mrc.torch._errors import backend_errors
from mrc.torch._members import Members, rank_names
from mrc.torch._options import Options
from mrc.torch._tracing import opaque_to_dynamo
from mrc.torch._work import Work

_open: set["Backend"] = set()  # torch's wrapper for debugging keeps only the C++ half alive


@opaque_to_dynamo
class Backend(Calls, _distributed_c10d.Backend):
    """`global_ranks` has one for each rank of the group."""

    # Each needs a value, or torch's C++ and Python ask each other for ever.
    supports_splitting = supports_shrinking = True
    supports_coalescing = supports_reconfigure = supports_time_estimate = supports_window = False

    def __init__(self, rank: int, global_ranks: list[int], timeout: timedelta, options: Options) -> None:
        c10d.Backend.__init__(self, rank, len(global_ranks))
        _wrappers.mend()
        _lazy_views.let_through()
        self._endpoint_options = options
        self._options = c10d.Backend.Options(NAME, timeout)
        self._options.global_ranks_in_group = global_ranks
        self._group: Any = None  # until the flight recorder has it
        self._unrecorded = True
        self._recorder: Any = None

    @classmethod
    def join(
        cls, store: Any, rank: int, global_ranks: list[int], timeout: timedelta, options: Options
    ) -> "Backend":
        backend = cls(rank, global_ranks, timeout, options)
        with backend_errors():
            backend._use(
                *_bootstrap.join(store, rank, rank_names(global_ranks), timeout.total_seconds(), options)
            )
        return backend

    def serve(self, group: Any) -> None:
        """Tells it of the group that torch is about to put it in."""
        self._group = group
        # With `device_id=`, torch looks for a backend on that device, and runs barriers there.
        device = group.bound_device_id
        if device is not None and torch.device(device.type) not in group._device_types:
            group._register_backend(device, dist.ProcessGroup.BackendType.CUSTOM, self)
            self.bound_device_id = device

    def __repr__(self) -> str:
        return f"<mrc backend {self._options.group_name!r}: rank {self.rank()} of {self.size()}>"

    @property
    def options(self) -> Any:
        return self._options

    def set_timeout(self, timeout: timedelta) -> None:
        self._options._timeout = timeout
        super().set_timeout(timeout)

    _set_default_timeout = set_timeout

    def split(self, store: Any, ranks: list[int], options: Any) -> "Backend":
        parents = self._options.global_ranks_in_group
        if len(set(ranks)) != len(ranks) or not all(0 <= rank < len(parents) for rank in ranks):
            raise ValueError(f"cannot split {ranks} from a group whose ranks are 0 to {len(parents) - 1}")
        members = [parents[rank] for rank in ranks]
        if self.rank() not in ranks:
            return _Outsider(-1, members, options._timeout, self._endpoint_options)
        return Backend.join(
            store, ranks.index(self.rank()), members, options._timeout, self._endpoint_options
        )

    def merge(self, store: Any, options: Any, rank: int, size: int) -> "Backend":
        return Backend.join(store, rank, list(range(size)), options._timeout, self._endpoint_options)

    def shrink(
        self, ranks_to_exclude: list[int], shrink_flags: int = 0, opts_override: Any = None
    ) -> "Backend":
        """Every rank that is left calls it. If it fails, it may be called again."""
        excluded, parents = set(ranks_to_exclude), self._options.global_ranks_in_group
        kept = [rank for rank in range(len(parents)) if rank not in excluded]
        if self.rank() in excluded or len(kept) + len(excluded) != len(parents):
            raise ValueError(f"rank {self.rank()} of {len(parents)} cannot exclude {ranks_to_exclude}")
        # torch numbers the ranks of a shrunk default group afresh.
        is_default = dist.is_initialized() and self._options.group_name == dist.group.WORLD.group_name  # type: ignore[union-attr]
        global_ranks = list(range(len(kept))) if is_default else [parents[rank] for rank in kept]
        timeout = getattr(opts_override, "_timeout", self._options._timeout)
        shrunk = Backend(kept.index(self.rank()), global_ranks, timeout, self._endpoint_options)
        if shrink_flags & dist.distributed_c10d.SHRINK_ABORT:
            self._give_up()
        members = self._members.without(excluded, rank_names(global_ranks))
        with backend_errors():
            shrunk._use(members, members.connect(shrunk.rank(), timeout.total_seconds()))
        return shrunk

    def _use(self, members: Members, comm: Communicator) -> None:
        super()._use(members, comm)
        _open.add(self)

    def _set_group_uid(self, name: str) -> None:
        c10d.Backend._set_group_uid(self, name)
        self._options.group_name = name
        if self._group is not None:
            self._record(self._group)

    def _submit(self, *arguments: Any) -> Work:
        if self._unrecorded:  # split or shrunk, so torch named no group, and the first call is missed
            self._unrecorded = False
            with contextlib.suppress(RuntimeError):
                self._record(c10d._resolve_process_group(self._options.group_name))
        return super()._submit(*arguments)

    def _record(self, group: Any) -> None:
        self._group, self._unrecorded = None, False
        self._recorder = c10d.FlightRecorderHook.attach(group)

    def _closed(self) -> None:
        """The recorder holds the group, which holds this."""
        super()._closed()
        _open.discard(self)
        self._recorder, self._unrecorded = None, False


class _Outsider(Backend):
    """Stands for no backend. See `_wrappers`."""

    def shutdown(self) -> None:
        pass

    abort = shutdown
