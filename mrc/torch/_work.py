"""mrc's handles as torch's Work objects."""

import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from mrc._collectives import Handle, Message
from mrc._errors import Error
from mrc.torch._callbacks import callback_threads
from mrc.torch._errors import backend_error, backend_errors


class Work(dist.Work):
    """The handle's result is the list of output tensors."""

    def __init__(self, handle: Handle[list[torch.Tensor]]) -> None:
        super().__init__()
        self._handle = handle

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self._handle.wait(timeout or None)  # zero is torch's word for no limit
        except (Error, TimeoutError) as error:
            raise backend_error(error) from error
        return True

    def is_completed(self) -> bool:
        return self._handle.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if self._handle.done():
                self._handle.wait()
        except (Error, TimeoutError) as error:
            return backend_error(error)
        return None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._handle.wait()

    def _result_for_future(self) -> list[torch.Tensor]:
        with backend_errors():
            return self._handle.result_for_future()

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        # A failure must be raised inside a callback. Future.set_exception stores it as the value, which DDP's
        # reducer then reads as a list of tensors, and the process dies of SIGSEGV.
        finished: Any = torch.futures.Future()
        future: torch.futures.Future[list[torch.Tensor]] = finished.then(lambda _: self._result_for_future())
        complete = functools.partial(finished.set_result, None)
        if self._handle.done():
            complete()
        else:
            self._handle.add_done_callback(functools.partial(callback_threads.submit, complete))
        return future


class MessageWork(Work):
    def __init__(self, message: Message[list[torch.Tensor]]) -> None:
        super().__init__(message)
        self._message = message
        message.owner = id(self)

    def __del__(self) -> None:
        if self._message.owner == id(self):
            self._message.drop()

    def _source_rank(self) -> int:
        return self._message.peer

    def source_rank(self) -> int:
        return self._message.peer
