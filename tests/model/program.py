"""A program's steps. Each calls the public API and holds the outcome against the promises.

A step that makes no sense at the moment does nothing, so that any sequence of steps is a valid program.
"""

import contextlib
import itertools
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import mrc
from tests.model.promises import LARGEST, POISON, REGION, Buffer, Lane, Receive, Work, payload
from tests.model.styles import CANCELS, PATIENCE, UNFINISHED

BLOCKS = 8


class Loopback:
    address = "127.0.0.1"
    interfaces = "lo"

    def host(self, index):
        return contextlib.nullcontext()

    def weather(self):
        return contextlib.nullcontext()


class Lossy:
    interfaces = None

    def __init__(self, lab, share):
        self.lab, self.share = lab, share
        self.address = lab.hosts[1].ipv4
        self.dropped = 0

    def host(self, index):
        return self.lab.hosts[index].enter()

    @contextlib.contextmanager
    def weather(self):
        with self.lab.drop(self.share) as loss:
            yield
        self.dropped += loss.packets


def pick(candidates, index):
    """Counts from the newest."""
    return candidates[-1 - index % len(candidates)] if candidates else None


def maybe_list(memory, serial):
    """For every third operation, the same memory in pieces."""
    return memory if memory is None or serial % 3 else np.split(memory, [1, 1, 5000, 70_001])


def notice_of(work):
    return work.serial if work.serial % 2 else payload(work.serial, work.serial * 97 % 4097).tobytes()


class Program(contextlib.ExitStack):
    """Two endpoints and two connections between them. Steps act on one direction of one, the `lane`."""

    def __init__(self, style, network, peer_timeout=PATIENCE):
        super().__init__()
        self.style, self.network, self.peer_timeout = style, network, peer_timeout
        self.serials = itertools.count(1)
        self.shared = Buffer(shared=True)
        self.buffers = [self.shared]
        self.sources = {}  # weak references, by work
        self.lanes = []

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.callback(self.style.close)
            client, server = self._open(0), self._open(1)
            for _ in range(2):
                dialled = self.style.finish(client.connect((self.network.address, server.port), PATIENCE))
                self.callback(dialled.abort)
                accepted = self.style.finish(server.accept(PATIENCE))
                self.callback(accepted.abort)
                out, back = Lane(dialled, accepted, client, server), Lane(accepted, dialled, server, client)
                out.back, back.back = back, out
                self.lanes += [out, back]
            for lane in self.lanes:
                self._register(lane)
            self.lane, self.lanes[2].any_tag = self.lanes[0], True
            self.enter_context(self.network.weather())
            undo.pop_all()
        return self

    def _open(self, index):
        with self.network.host(index):
            endpoint = self.style.Endpoint(
                0, interfaces=self.network.interfaces, paths=8, peer_timeout=self.peer_timeout
            )
        self.callback(self._shut, endpoint)
        return endpoint

    def _shut(self, endpoint):
        with contextlib.suppress(mrc.Error):  # a failed program leaves work behind
            self.style.finish(endpoint.close())

    def _register(self, lane):
        lane.region = lane.far_endpoint.register(lane.memory, access="rw")
        lane.remote = mrc.RemoteRegion.from_token(lane.region.token)

    def turn_to(self, lane):
        self.lane = self.lanes[lane]

    def wait_on(self, waitable, way, can_finish=True, will_finish=True):
        """The result, or UNFINISHED. A "patient" wait lasts until the result, if one is sure to come."""
        if way == "patient" and will_finish:
            try:
                return self.style.finish(waitable.wait(PATIENCE))
            except TimeoutError:
                raise AssertionError("a result that was due never came") from None
        result = self.style.try_waiting("timeout" if way == "patient" else way, waitable, can_finish)
        assert can_finish or result is UNFINISHED, "a wait returned a result that was not its own"
        return result

    # Writes, reads and sends

    def _work(self, kind, size):
        serial = next(self.serials)
        work = Work(kind, serial, payload(serial, size))
        if kind != "read":
            work.source = work.data.copy()
            self.sources[work] = weakref.ref(work.source)
        self.lane.work.append(work)
        return work

    def _notify(self, work, notify, nbytes):
        if not notify:
            return None
        self.lane.notifications.append((work, nbytes))
        return notice_of(work)

    def _buffer(self, into):
        """`into` is "own", or an offset in the shared buffer, which is used only when the manual allows."""
        if into != "own" and self.shared.may_be_lent():
            return self.shared, self.shared.memory[into:]
        self.buffers.append(buffer := Buffer())
        return buffer, buffer.memory

    def _reading(self, size, into):
        work = self._work("read", size)
        work.buffer, memory = self._buffer(into)
        work.into = memory[:size]
        work.buffer.lend(work)
        return work

    def write(self, offset, size, notify):
        lane, work = self.lane, self._work("write", size)
        lane.apply(work.serial, offset, work.data)
        value = self._notify(work, notify, size)
        work.post = lambda source: lane.near.write(
            maybe_list(source, work.serial), lane.remote, offset=offset, notify=value
        )
        work.handle = work.post(work.source)

    def write_blocks(self, pairs, size, notify):
        lane, work = self.lane, self._work("write", BLOCKS * size)
        for source, target in pairs:
            lane.apply(work.serial, target * size, work.data[source * size :][:size])
        value = self._notify(work, notify, len(pairs) * size)
        ids = list(zip(*pairs, strict=True))
        work.post = lambda source: lane.near.write_blocks(source, lane.remote, *ids, size, notify=value)
        work.handle = work.post(work.source)

    def read(self, offset, size, into):
        lane, work = self.lane, self._reading(size, into)
        work.data = lane.expected[offset:][:size].copy()
        work.handle = lane.near.read(lane.remote, maybe_list(work.into, work.serial), offset=offset)

    def read_blocks(self, pairs, size):
        lane, work = self.lane, self._reading(BLOCKS * size, "own")
        work.data = work.into.copy()
        for source, target in pairs:
            work.data[target * size :][:size] = lane.expected[source * size :][:size]
        work.handle = lane.near.read_blocks(lane.remote, work.into, *zip(*pairs, strict=True), size)

    def send(self, tag, size):
        work = self._work("send", size)
        work.tag, work.number = self.lane.queue(tag), tag
        work.tag.messages.append(work)
        work.tag.match()
        work.handle = self.lane.near.send(maybe_list(work.source, work.serial), tag)

    def _held_work(self, index):
        return pick([work for work in self.lane.work if work.handle], index)

    def wait_work(self, index, way):
        if work := self._held_work(index):
            self.await_work(self.lane, work, way)

    def await_work(self, lane, work, way="patient", ended=False):
        try:
            result = self.wait_on(work.handle, way, work.can_finish(ended), ended or work.will_finish())
        except mrc.Error as error:
            assert work.may_fail, f"a {work.kind} failed: {error}"
            assert lane.aborted or not work.succeeded, f"a {work.kind} that had arrived failed: {error}"
            work.failed = True
            lane.told |= work.kind != "read" or not isinstance(error, mrc.RemoteAccessError)
        else:
            if result is UNFINISHED:
                return
            self.check_success(lane, work, ended)
        if work.source is not None:
            work.source.fill(POISON)  # it is the program's again
        if work.buffer:
            work.buffer.take_back(work)
        work.handle = work.source = None

    def check_success(self, lane, work, ended):
        assert work.can_finish(ended), "a large send succeeded without a receive"
        if work.kind == "write":
            assert lane.holds(lane.writers == work.serial), "a write is done, but the region has other bytes"
        elif work.kind == "read":
            assert np.array_equal(work.into, work.data), "a read fetched wrong bytes"
        work.succeeded = True

    def drop_work(self, index):
        if work := self._held_work(index):
            assert not work.handle.cancel(), "only a receive can be cancelled"
            work.handle = work.source = None

    def withdraw(self, index):
        lane, work = self.lane, self._held_work(index)
        if not work or (work.kind == "write" and work is not lane.work[-1]):
            return
        if work.kind == "send" and not all(receive.handle for receive in work.tag.receives):
            return  # the message of a dropped receive would depend on timing
        stopped = work.handle.withdraw()
        assert not (stopped and work.succeeded), f"a {work.kind} was stopped after it had arrived"
        if work.kind == "read" and not stopped:
            self.await_work(lane, work, "instant")
        elif work.kind == "read":
            work.buffer.take_back(work)
            lane.work.remove(work)
        else:
            work.source.fill(POISON)
        if stopped and work.kind == "write":  # any part of it may land, so it is made good
            work.source = work.data.copy()
            work.handle = work.post(work.source)
        elif stopped and work.kind == "send":
            assert work not in (receive.kept for receive in work.tag.receives), "a receive had the message"
            work.tag.messages.remove(work)
            work.tag.match()
            lane.work.remove(work)
            self._fence()
        elif work.kind == "send":  # it has all left, perhaps ahead of its receive
            work.matched = True

    def notification(self, way):
        self.await_notification(self.lane, way)

    def await_notification(self, lane, way="patient"):
        due = bool(lane.notifications)
        result = self.wait_on(SimpleNamespace(wait=lane.far.notification), way, due, due)
        if result is not UNFINISHED:
            work, nbytes = lane.notifications.popleft()
            notice = notice_of(work)
            sent = (notice, nbytes, b"") if isinstance(notice, int) else (0, nbytes, notice)
            assert (*result, result.data) == sent, "a notification is out of order"
            lane.confirm(work)

    def _fence(self):
        self.read(0, 1, "own")
        self.await_work(self.lane, self.lane.work[-1])
        assert self.lane.holds(True), "a read was answered with wrong bytes in the region"

    def settle(self):
        """Lets the writes finish, after which their sources must be free, whatever became of the handles."""
        self._fence()
        finished = [work for work in self.lane.work if work.kind == "write" or work.succeeded]
        sources = [self.sources[work] for work in finished if work in self.sources and not work.handle]
        deadline = time.monotonic() + PATIENCE
        while any(source() is not None for source in sources):
            assert time.monotonic() < deadline, "a finished operation holds on to its buffer"
            time.sleep(0.001)
            self._fence()

    def replace_region(self):
        """Closes the region under reads, which may fail but leave the connection open, and registers anew."""
        lane = self.lane
        if any(work.kind == "write" and not work.succeeded for work in lane.work):
            self._fence()
        self.read(0, LARGEST, "own")
        lane.region.close()
        lane.memory.fill(POISON)
        self.read(0, 1, "own")
        for work in lane.work:
            if work.kind == "read" and not work.succeeded:
                work.may_fail = work.may_be_refused = True
                if work.handle:
                    self.await_work(lane, work)
        assert lane.work[-1].failed, "a closed region was read"
        assert (lane.memory == POISON).all(), "a closed region was written"
        lane.memory[:REGION] = lane.expected
        self._register(lane)

    # Receives

    def recv(self, tag, into):
        self.post_receive(self.lane, tag, into)

    def post_receive(self, lane, tag, into=None):
        receive = Receive(lane, lane.queue(tag), None)
        if into is not None:
            receive.buffer, receive.into = self._buffer(into)
            receive.buffer.lend(receive)
        receive.tag.want(receive)
        receive.handle = lane.far.recv(
            maybe_list(receive.into, next(self.serials)), mrc.ANY_TAG if lane.any_tag else tag
        )
        return receive

    def poll(self, tag, into, way):
        """One turn of a loop around `pending = connection.recv(into)` and `pending.wait(timeout)`."""
        self.await_receive(self.post_again(self.lane, tag, into), way)

    def post_again(self, lane, tag, into):
        stale = [other for other in lane.receives() if other.tag is lane.queue(tag) and other.timed_out]
        receive = self.post_receive(lane, tag, into)
        if stale:
            self.forget(stale[-1])
        return receive

    def recv_too_small(self, tag):
        queue = self.lane.queue(tag)
        if not queue.receives and queue.messages and (size := len(queue.messages[0].data)):
            with pytest.raises(mrc.BufferTooSmall) as refusal:
                self.wait_on(self.lane.far.recv(bytearray(size - 1), queue.messages[0].number), "patient")
            assert refusal.value.nbytes == size

    def _held_receive(self, index):
        return pick([receive for receive in self.lane.receives() if receive.handle], index)

    def wait_receive(self, index, way):
        if receive := self._held_receive(index):
            self.await_receive(receive, way)

    def await_receive(self, receive, way="patient", ended=False):
        if receive.is_displaced():
            if receive.buffer.user:  # two results cannot be in one buffer
                return
            receive.buffer.lend(receive)
        if way != "cancel unstarted":
            receive.tag.want(receive)
        message = receive.tag.pairs().get(receive)
        result = self.wait_on(receive.handle, way, bool(message), ended or bool(message))
        if result is UNFINISHED:
            assert not receive.kept or way in CANCELS, "a receive was done, and then was not"
            receive.timed_out = not receive.kept
            receive.unwanted = not receive.kept and way in CANCELS
            return
        assert message, "a receive returned a message that nobody sent, or one a second time"
        got = result if receive.into is None else receive.into[:result].tobytes()
        if got != message.data.tobytes():  # not an assert, which would have pytest compare every byte
            raise AssertionError("a receive returned the wrong message")
        assert receive.handle.tag == message.number, "a receive has the wrong tag"
        assert not receive.handle.cancel(), "a receive was cancelled after it returned its message"
        self._consume(receive, message)

    def _consume(self, receive, message):
        receive.lane.confirm(message)
        receive.tag.messages.remove(message)
        self.forget(receive)

    def ask_done(self, index):
        receive = self._held_receive(index)
        if not receive or receive.is_displaced():
            return
        receive.tag.want(receive)
        if receive.handle.done():
            receive.kept, receive.timed_out = receive.tag.pairs().get(receive), False
            assert receive.kept, "a receive is done without a message of its own"
            assert not receive.buffer or receive.holds(receive.kept), "a receive is done, with wrong bytes"

    def cancel(self, index):
        if receive := self._held_receive(index):
            assert receive.handle.cancel(), "a receive that had returned nothing could not be cancelled"
            self.forget(receive)

    def drop_receive(self, index):
        if not (receive := self._held_receive(index)):
            return
        earlier = itertools.takewhile(lambda other: other is not receive, receive.tag.receives)
        if receive.buffer is None or receive.timed_out:
            self.forget(receive)
        elif receive.kept:  # the program has seen the message in its buffer
            self._consume(receive, receive.kept)
        elif not any(other.handle for other in earlier):  # else its message would depend on timing
            receive.handle = None

    def forget(self, receive):
        receive.handle = None
        receive.tag.remove(receive)
        if receive.buffer:
            receive.buffer.take_back(receive)
