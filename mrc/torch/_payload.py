"""A tensor as the payload of a send or a receive."""

from collections.abc import Hashable

import torch

from mrc._collectives import Bytes
from mrc.torch._staging import Staging, check_dense, is_expanded


class TensorPayload:
    """A `mrc._collectives.Payload`."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor
        self._staging = Staging()

    def result(self) -> list[torch.Tensor]:
        return [self._tensor]

    def key(self) -> Hashable:
        check_dense(tensor := self._tensor)
        return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()

    def load(self, *, writable: bool) -> Bytes:
        check_dense(self._tensor)
        if writable and is_expanded(self._tensor):
            raise ValueError(
                "cannot receive into an expanded tensor, whose elements share memory; clone it first"
            )
        data = self._staging.buffer(self._tensor, read=True, write=writable).data
        self._staging.load()
        return data

    def store(self) -> None:
        self._staging.store()
