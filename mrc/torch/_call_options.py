"""The options of a collective, in any of the forms that torch's process groups accept."""

from datetime import timedelta
from typing import Any

import torch.distributed as dist

_OPS = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.AVG: "avg",
    dist.ReduceOp.PRODUCT: "prod",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.BAND: "band",
    dist.ReduceOp.BOR: "bor",
    dist.ReduceOp.BXOR: "bxor",
}
_UNSET = timedelta()


class CallOptions:
    """From an options object, or from a root, an operation and a timeout. Their types tell them apart."""

    def __init__(self, *given: Any, **named: Any) -> None:
        self.root = 0
        self._op: Any = dist.ReduceOp.SUM
        timeout = _UNSET
        for value in (*given, *named.values()):
            if hasattr(value, "timeout"):
                timeout = value.timeout
                self.root = getattr(value, "rootRank", 0)
                self._op = getattr(value, "reduceOp", self._op)
            elif isinstance(value, timedelta):
                timeout = value
            elif isinstance(value, int):
                self.root = value
            elif value is not None:
                self._op = value
        self.timeout = timeout.total_seconds() if timeout > _UNSET else None

    @property
    def op(self) -> str:
        op = getattr(self._op, "op", self._op)
        if op not in _OPS:
            raise ValueError(f"the mrc backend does not support {op}")
        return _OPS[op]
