"""The process group for torchft's `Manager`."""

from datetime import timedelta

from torch._C._distributed_c10d import Store
from torchft.process_group import ProcessGroupWrapper

from mrc.torch._options import Options
from mrc.torch._process_group import ProcessGroup

__all__ = ["ProcessGroupMRC"]


class ProcessGroupMRC(ProcessGroupWrapper):  # type: ignore[misc]
    """Takes the place of `torchft.ProcessGroupGloo`. `timeout` limits joining, and each operation."""

    def __init__(self, timeout: timedelta = timedelta(seconds=60), options: Options | None = None) -> None:
        super().__init__(timeout)
        self._options = options

    def _create_pg(self, store: Store, rank: int, world_size: int) -> ProcessGroup:
        return ProcessGroup(store, rank, world_size, self._timeout, self._options)

    def getBackendName(self) -> str:
        return "torchft-mrc"

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        if self._pg is not None:
            self._pg.set_timeout(timeout)

    def shutdown(self) -> None:
        """torchft's only drops the group, which would leave it open."""
        group = self._pg
        super().shutdown()
        if group is not None:
            group.shutdown()
