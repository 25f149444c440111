"""A process group in one object: the backend for torch 2.13, and a group outside torch's registry."""

# torch's stubs overload most methods, with other parameter names in each form.
# mypy: disable-error-code="override, misc"

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from mrc.torch import _bootstrap
from mrc.torch._calls import Calls
from mrc.torch._dispatch import dispatching
from mrc.torch._errors import backend_errors
from mrc.torch._flight_recorder import extend_dumps, recording
from mrc.torch._members import rank_names
from mrc.torch._options import Options
from mrc.torch._tracing import opaque_to_dynamo


@opaque_to_dynamo
@dispatching
@recording
class ProcessGroup(Calls, dist.ProcessGroup):
    """Joins the `size` ranks that meet at `store`. Errors call them by their `global_ranks`, if given."""

    # A method named `new_group` here would be taken for a hook, and replace torch's creation of subgroups.

    # torch takes it for its own backend too.
    supports_coalescing = supports_shrinking = supports_splitting = supports_time_estimate = False

    def __init__(
        self,
        store: Store,
        rank: int,
        size: int,
        timeout: timedelta = dist.default_pg_timeout,
        options: Options | None = None,
        *,
        global_ranks: Sequence[int] = (),
    ) -> None:
        if not 0 <= rank < size or len(global_ranks) not in (0, size):
            raise ValueError(f"there is no rank {rank} of {size} in a group of {list(global_ranks) or size}")
        dist.ProcessGroup.__init__(self, rank, size)  # type: ignore[call-arg]
        extend_dumps()
        self._store, self._options = store, options or Options()
        self._global_ranks = list(global_ranks or range(size))
        self._name = self._description = ""
        names = rank_names(self._global_ranks)
        with backend_errors():
            self._use(*_bootstrap.join(store, rank, names, timeout.total_seconds(), self._options))

    def __repr__(self) -> str:
        return f"<mrc process group {self._name!r}: rank {self.rank()} of {self.size()}>"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        """Asynchronous checkpoints, and state dicts broadcast from rank 0, look for the CPU here."""
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> Any:
        """With `device_id=`, torch asks for that device's, whatever the group is for."""
        return self

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "ProcessGroup | None":
        if len(set(ranks)) != len(ranks) or not all(0 <= rank < self.size() for rank in ranks):
            raise ValueError(f"cannot split {ranks} from a group whose ranks are 0 to {self.size() - 1}")
        if self.rank() not in ranks:
            return None
        name = group_name or f"{self._name}:split:{ranks}"
        group = ProcessGroup(
            PrefixStore(f"{name}/{ranks}", self._store),
            ranks.index(self.rank()),
            len(ranks),
            timeout or timedelta(seconds=self._comm.timeout),
            self._options,
            global_ranks=[self._global_ranks[rank] for rank in ranks],
        )
        group._name, group._description = name, group_desc or f"{self._description}:split"
        return group
