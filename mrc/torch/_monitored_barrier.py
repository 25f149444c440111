"""A barrier at which rank 0 names the ranks that are late."""

import torch

from mrc._collectives import Communicator, Deadline, PointToPoint
from mrc._errors import Error
from mrc.torch._errors import backend_errors
from mrc.torch._payload import TensorPayload

_TAG = (1 << 32) - 1  # torch's tags are signed


def run(comm: Communicator, messages: PointToPoint, timeout: float) -> None:
    """As with Gloo, only rank 0 has this timeout. Reaching it fails the group, which tells the others why."""
    nothing = TensorPayload(torch.empty(0, device="cpu"))
    with backend_errors():
        if comm.rank:
            messages.send(nothing, 0, _TAG).wait()
            messages.recv(nothing, 0, _TAG).wait()
            return
        deadline, late, cause = Deadline(timeout), [], ""
        for rank, arrival in [(rank, messages.recv(nothing, rank, _TAG)) for rank in range(1, comm.size)]:
            try:
                arrival.wait(deadline.left())
            except (Error, TimeoutError) as error:
                arrival.drop()
                late.append(rank)
                cause = cause or ("" if isinstance(error, TimeoutError) else f": {error}")
        if late:
            failure = TimeoutError(
                f"{'Ranks' if late[1:] else 'Rank'} {', '.join(map(str, late))} failed to pass "
                f"monitoredBarrier in {timeout * 1000:.0f} ms{cause}"
            )
            comm.fail(failure)
            raise failure
        for release in [messages.send(nothing, rank, _TAG) for rank in range(1, comm.size)]:
            release.wait()
