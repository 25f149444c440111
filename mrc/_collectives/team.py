"""One rank's part of a group: its connections, and the thread that runs its collectives in order."""

import atexit
import logging
import os
import queue
import threading
from typing import Any, TypeVar

import numpy as np

from mrc import Connection
from mrc._collectives.call import Call
from mrc._collectives.handle import Handle
from mrc._collectives.monitor import Monitor
from mrc._collectives.node import Node
from mrc._collectives.plans import Plan, Planner
from mrc._errors import ConnectionClosed, Error

T = TypeVar("T")

MAX_QUEUED = 65536
CLOSE_SECONDS = 10.0
_EXIT_SECONDS = 1.0
_IDLE_POLL_SECONDS = 0.5

_log = logging.getLogger("mrc")


class Team:
    """Owns its connections and one use of the node. The first failure ends it, on every rank."""

    def __init__(self, node: Node, rank: int, connections: dict[int, Connection], names: list[str]) -> None:
        self.rank = rank
        self.size = len(names)
        self.connections = connections
        self.monitor = Monitor(rank, connections, names)
        self.planner = Planner(rank, self.size)
        self._node = node
        self._pid = os.getpid()
        self._closing = False
        self._stopped = False
        self._stopping = threading.Lock()
        self._closed: Handle[None] = Handle("closing the group", None)
        self._lock = threading.Lock()
        self._jobs: queue.SimpleQueue[tuple[Plan, Handle[Any], float | None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="mrc-group", daemon=True)
        self._thread.start()
        atexit.register(self._close_at_exit)

    def check_usable(self) -> None:
        if os.getpid() != self._pid:
            raise Error("a group cannot be used after fork; make a new one in the child")
        if self._closing:
            raise ConnectionClosed("the group is closed")

    def submit(self, plan: Plan, result: T, timeout: float | None = None) -> Handle[T]:
        """`timeout` counts from when the collective's turn comes, and fails the group."""
        self.check_usable()
        handle = Handle(plan.description, result)
        with self._lock:
            self.check_usable()
            if self._jobs.qsize() >= MAX_QUEUED:
                raise Error(f"{MAX_QUEUED} collectives are already queued; wait for some of them")
            self._jobs.put((plan, handle, timeout))
        return handle

    def fail(self, error: Exception) -> None:
        self.monitor.fail(error)
        self._stop_if_failed()

    def close(self, linger: float = CLOSE_SECONDS) -> None:
        """Lets queued collectives run for `linger` seconds, and fails those that are left."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._closing = True
            self._jobs.put(None)
        if threading.current_thread() is self._thread:
            return
        try:
            self._closed.wait(linger)
        except TimeoutError:
            pass
        finally:
            self.monitor.leaving = True
        self._closed.wait()
        self._thread.join()
        atexit.unregister(self._close_at_exit)

    def _close_at_exit(self) -> None:
        self.close(_EXIT_SECONDS)

    def _serve(self) -> None:
        np.seterr(all="ignore")  # for this thread: overflow is a result, as it is in any other backend
        try:
            while self._take_turn():
                pass
            self._leave()
        finally:
            self._closed._finish()

    def _take_turn(self) -> bool:
        """A method of its own, so that no buffer stays referenced while the group is idle."""
        try:
            job = self._jobs.get(timeout=_IDLE_POLL_SECONDS)
        except queue.Empty:
            self.monitor.poll()  # another rank may be waiting for a call that this one made differently
            self._stop_if_failed()
            return True
        if job is None:
            return False
        plan, handle, timeout = job
        handle._finish(self._run(plan, timeout))
        return True

    def _run(self, plan: Plan, timeout: float | None) -> Exception | None:
        if self.monitor.failure is None:
            try:
                call = Call(self.rank, self.connections, self.monitor, plan.description, timeout)
                call.check_not_leaving()
                plan.run(call)
                call.flush()
                return None
            except (Error, TimeoutError) as error:
                self.monitor.fail(error)
            except Exception as error:
                failure = Error(f"{plan.description} failed on {self.monitor.names[self.rank]}: {error!r}")
                failure.__cause__ = error
                self.monitor.fail(failure)
        self._stop_if_failed()
        return self.monitor.failure

    def _stop_if_failed(self) -> None:
        """Aborting the connections is what keeps transfers off the callers' buffers from here on."""
        with self._stopping:
            if self.monitor.failure is None or self._stopped:
                return
            self._stopped = True
            _log.info("the group has failed: %s", self.monitor.failure)
            self.monitor.announce_failure()
            for connection in self.connections.values():
                connection.abort()

    def _leave(self) -> None:
        self._stop_if_failed()
        for rank in self.connections:
            self.monitor.report(rank)  # lets a rank that is waiting for something else say what
        self._node.release(self.connections.values())
