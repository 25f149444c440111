"""mrc's handles as torch's Work objects."""

import functools
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from mrc._collectives import Handle, Message
from mrc._errors import Error
from mrc.torch._callbacks import callback_threads
from mrc.torch._errors import backend_error, backend_errors
from mrc.torch._tracing import opaque_to_dynamo, profile


class _Inquiry(threading.local):
    """While `answers` is a list, `get_future` only adds its Work to it. See `_wrappers`."""

    answers: "list[Work] | None" = None
    future: Any = torch.futures.Future()


inquiry = _Inquiry()


@opaque_to_dynamo
class Work(dist.Work):
    """The handle's result is the list of output tensors."""

    recorded = False

    def __init__(self, handle: Handle[list[torch.Tensor]], name: str, sequence: int) -> None:
        super().__init__()
        self._handle, self.name = handle, name
        self._sequence = sequence
        self._end_event = profile(name)
        if self._end_event:
            self._end_event_when_done(self._end_event)

    def _end_event_when_done(self, end: Callable[[], None]) -> None:
        self._handle.add_done_callback(end)

    def _get_sequence_number(self) -> int:
        return self._sequence

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self._handle.wait(timeout or None)  # zero is torch's word for no limit
        except (Error, TimeoutError) as error:
            raise backend_error(error) from error
        if self._end_event:  # the profiler may stop before the callback has run
            self._end_event()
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
        if inquiry.answers is not None:
            inquiry.answers.append(self)
            return inquiry.future  # type: ignore[no-any-return]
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


@opaque_to_dynamo
class MessageWork(Work):
    def __init__(self, message: Message[list[torch.Tensor]], name: str, sequence: int) -> None:
        super().__init__(message, name, sequence)
        self._message = message
        message.owner = id(self)

    def _end_event_when_done(self, end: Callable[[], None]) -> None:
        """It ends with the wait, as Gloo's does. A callback would count as having taken the message."""

    def __del__(self) -> None:
        if self._message.owner == id(self):
            self._message.drop()

    def _source_rank(self) -> int:
        return self._message.peer

    def source_rank(self) -> int:
        return self._message.peer
