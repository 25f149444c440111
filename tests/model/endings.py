"""Ends a program's connections with work in flight, and accounts for every operation."""

import numpy as np

import mrc

ENDINGS = ("close", "with", "abort", "endpoint", "region")


def end(program, how="close", receiver=False, asks=False, polls=False):
    """Ends the current lane's connection from its sending or its `receiver` side, then closes the other.

    "strand" closes without the receives that large sends need, so it takes `peer_timeout`. With `asks` the
    surviving side waits for its work before it closes. With `polls` it replaces receives that timed out.
    """
    for lane in program.lanes:
        for receive in lane.receives():
            if receive.is_displaced() or receive.unwanted:
                program.forget(receive)
    first = program.lane.back if receiver else program.lane
    (other,) = [lane for lane in program.lanes if lane.near_endpoint is first.near_endpoint and lane != first]
    if how == "endpoint":
        _end(program, [first, other], how, asks, polls)
    else:
        _end(program, [first], how, asks, polls)
        _end(program, [other], "close", asks, polls)
    for buffer in program.buffers:
        buffer.check()


def _end(program, lanes, how, asks, polls):
    first, style = lanes[0], program.style
    backs = [lane.back for lane in lanes]
    complaints = []
    _may_fail(backs)
    if how == "abort":
        _abort(first)
    elif how == "region":
        _close_region(program, first.back)
        _abort(first)
    else:
        for lane in lanes:
            _expect_all(program, lane, how)
        closing = first.near_endpoint if how == "endpoint" else first.near
        close = style.leave if how == "with" else lambda it: style.finish(it.close())
        complaints += _close(program, lanes, close, closing)
    memories = [back.memory.copy() for back in backs]
    for back in backs:
        if asks:
            _wait_for_work(program, back)
        complaints += _close(program, [back], lambda it: style.finish(it.close()), back.near)
    for lane in lanes + backs:
        _wait_for_work(program, lane)
        _drain_notifications(program, lane)
        for tag in list(lane.tags):
            _drain_messages(program, lane, tag, polls)
    for error, suspects in complaints:
        assert any(work.may_fail and not work.succeeded for work in suspects), f"close lost nothing: {error}"
    for back, memory in zip(backs, memories, strict=True):
        assert np.array_equal(back.memory, memory), "a region was written after its connection ended"


def _may_fail(lanes):
    for lane in lanes:
        for work in lane.work:
            work.may_fail = True


def _abort(lane):
    _may_fail([lane])
    lane.aborted = True
    lane.near.abort()
    for work in lane.work:
        if work.buffer and not work.handle:
            work.buffer.take_back(work)


def _close_region(program, lane):
    """A write that finds the region closed ends the connection, as if the region's side had aborted."""
    lane.region.close()
    memory = lane.memory.copy()
    for work in lane.work:
        work.may_be_refused |= work.kind == "read"
        if work.handle and work.kind != "send":
            program.await_work(lane, work)
    assert np.array_equal(lane.memory, memory), "a closed region was written"


def _expect_all(program, lane, how):
    for tag, queue in lane.tags.items():
        while how != "strand" and not all(message.will_finish() for message in queue.messages):
            program.post_receive(lane, tag)
    for work in lane.work:
        work.may_fail |= not work.will_finish()


def _close(program, lanes, close, closing):
    """A close that raises nothing vouches for all work, unless an error has already told of the ending.

    Returns any complaint, and the work that could justify it.
    """
    unreported = [(lane, work) for lane in lanes if not lane.told for work in lane.work if not work.failed]
    try:
        close(closing)
    except mrc.Error as error:
        begun = [work for lane in lanes for work in lane.back.work if work.needs_a_receive() and work.matched]
        return [(str(error), [work for _, work in unreported] + begun)]
    for lane, work in unreported:
        if work.handle:
            program.await_work(lane, work, ended=True)
            assert not work.failed, f"close raised nothing, but abandoned a {work.kind}"
        elif not (work.succeeded or work.may_be_refused):
            program.check_success(lane, work, ended=True)
    return []


def _wait_for_work(program, lane):
    for work in lane.work:
        if work.handle:
            program.await_work(lane, work, ended=True)


def _drain_notifications(program, lane):
    while lane.notifications:
        oldest = lane.notifications[0][0]
        try:
            program.await_notification(lane)
        except mrc.Error:
            assert not oldest.succeeded, "a write succeeded, but its notification is lost"
            return


def _drain_messages(program, lane, tag, polls):
    queue = lane.tags[tag]
    if polls and all(message.succeeded for message in queue.messages):
        program.post_again(lane, tag, 0)
    while queue.unclaimed():
        program.post_receive(lane, tag)
    program.post_receive(lane, tag)  # one too many, which must fail
    pairs = queue.pairs()
    # No message is delivered after a gap in its tag.
    owed = queue.messages[: [*(message.succeeded for message in queue.messages), False].index(False)]
    for receive in list(queue.receives):
        message = pairs.get(receive)
        if not receive.handle:
            if message in owed:
                assert receive.holds(message), "a dropped receive did not get its message"
            continue
        if receive.is_displaced():
            receive.buffer.lend(receive)
        try:
            program.await_receive(receive, ended=True)
        except mrc.Error:
            assert message not in owed, "a send succeeded, but its message is lost"
            if receive.buffer:
                receive.buffer.take_back(receive)
