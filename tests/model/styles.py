"""The ways in which a blocking and an asyncio program wait, and give up waiting."""

import asyncio
import contextlib
import os
import time

import mrc
import mrc.aio
from tests.api.peers import signals

PATIENCE = 20  # for what must happen
BRIEF = 0.004
UNFINISHED = object()
CANCELS = ("wait_for", "cancel", "cancel unstarted", "cancel late")  # the ways that cancel a task

_LIBRARY = os.path.dirname(mrc.__file__) + os.sep


class Interrupt(KeyboardInterrupt):
    pass


def _wait(waitable, timeout):
    """A wait in C has no frame of its own."""
    return waitable.wait(timeout)


def interrupter():
    """A handler that raises once, when the wait is well under way."""
    countdown = 3

    def handle(_, frame):
        nonlocal countdown
        if frame.f_code.co_filename.startswith(_LIBRARY) or frame.f_code is _wait.__code__:
            countdown -= 1
            if countdown == 0:
                raise Interrupt

    return handle


class Blocking:
    Endpoint = mrc.Endpoint
    WAYS = ("instant", "timeout", "signal", "interrupt")

    def finish(self, result):
        return result

    def leave(self, manager):
        with manager:
            pass

    def try_waiting(self, way, waitable, can_finish):
        """The result, or UNFINISHED."""
        timeout = 0 if way == "instant" else BRIEF
        disturbance = contextlib.nullcontext()
        # No program can tell whether an interrupt came just before a result or just after it.
        if way == "interrupt" and not can_finish:
            timeout, disturbance = PATIENCE, signals(interrupter())
        elif way == "signal":
            timeout, disturbance = 3 * BRIEF, signals(lambda *_: None)
        with disturbance:
            start = time.monotonic()
            try:
                return _wait(waitable, timeout)
            except TimeoutError:
                assert time.monotonic() - start >= 0.99 * timeout, "a wait timed out early"
                assert timeout != PATIENCE, "a wait ignored an interrupt"
            except Interrupt:
                pass
        return UNFINISHED

    def close(self):
        pass


class Asyncio:
    Endpoint = mrc.aio.Endpoint
    WAYS = ("instant", "timeout", *CANCELS)

    def __init__(self, new_loop=asyncio.new_event_loop):
        self.loop = new_loop()

    def finish(self, awaitable):
        return self.loop.run_until_complete(awaitable)

    def leave(self, manager):
        async def leave():
            async with manager:
                pass

        self.finish(leave())

    def try_waiting(self, way, waitable, can_finish):
        return self.finish(self._try_waiting(way, waitable))

    async def _try_waiting(self, way, waitable):
        try:
            if way in ("instant", "timeout"):
                return await waitable.wait(0 if way == "instant" else BRIEF)
            work = waitable if asyncio.iscoroutine(waitable) else waitable.wait(None)
            if way == "wait_for":
                return await asyncio.wait_for(work, BRIEF)
            task = asyncio.create_task(work)
            if way != "cancel unstarted":
                await asyncio.sleep(0)
            if way == "cancel late":  # the result arrives while the loop is busy, and the task never sees it
                time.sleep(BRIEF)
            task.cancel()
            return await task
        except (TimeoutError, asyncio.CancelledError):
            return UNFINISHED

    def close(self):
        self.loop.close()
