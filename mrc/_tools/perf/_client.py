"""The client: it asks a server for a test, connects the streams and runs its end."""

import contextlib
from collections.abc import Callable
from typing import Any

from mrc import ConnectError, Connection, Endpoint, Error
from mrc._tools.control_channel import Control, Failed, peer_host
from mrc._tools.dialling import Dialler, port_of
from mrc._tools.perf import _tcp
from mrc._tools.perf._link import Link, MrcLink
from mrc._tools.perf._messages import Answer, Join, Offer, Plan, Ready, Request, Start
from mrc._tools.perf._run import Interval, Outcome, Run, is_encrypted
from mrc._tools.perf._streams import Memory, make_streams

_OFFER_SECONDS = 1.0
_OWN_SPRAYING = (
    "the server sent with its own --paths and --burst, since only its one port can be reached; "
    "give them to mrc-perf -s"
)


def _try_offer(outcome: Outcome, endpoint: Endpoint, control: Control) -> list[Connection]:
    """The first stream's connection to the server's other endpoint, if that can be reached."""
    port = control.receive(Offer, timeout=outcome.plan.setup_seconds).port
    patience = _OFFER_SECONDS + 10 * max(plane.rtt for plane in control.connection.stats().planes)
    try:
        made = [endpoint.connect((peer_host(control.connection), port), timeout=patience)]
    except (ConnectError, ValueError):
        made, outcome.warning = [], _OWN_SPRAYING
    control.send(Answer(bool(made)))
    return made


def _prepare(outcome: Outcome, endpoint: Endpoint, control: Control, cleanup: contextlib.ExitStack) -> Run:
    plan, host = outcome.plan, peer_host(control.connection)
    control.send(Request(plan, host))
    memory = Memory(plan, on_server=False) if plan.sets_server_spraying else None
    made = _try_offer(outcome, endpoint, control) if plan.sets_server_spraying else []
    ready = control.receive(Ready, timeout=plan.setup_seconds)
    if len(ready.tokens) != len(plan.streams) or ready.port > 65535:
        raise Failed(f"{outcome.peer} got ready for another test")
    memory, port = memory or Memory(plan, on_server=False), ready.port or port_of(outcome.peer)
    links: list[Link] = []
    for index, token in enumerate(ready.tokens):
        target = memory.targets.get(index)
        if plan.tcp:
            stream = cleanup.enter_context(_tcp.dial(host, port, plan, ready.cookie, index))
            links.append(_tcp.TcpLink(plan, stream, target))
        else:
            connection = made.pop() if made else endpoint.connect((host, port))
            cleanup.callback(connection.abort)
            ours = "" if target is None else endpoint.register(target).token.hex()
            Control(connection).send(Join(ready.cookie, index, ours))
            links.append(MrcLink(plan, connection, token))
    control.receive(Start, timeout=plan.setup_seconds)
    return Run(outcome, control, make_streams(plan, links, memory, on_server=False))


def run_client(
    plan: Plan,
    address: str,
    options: dict[str, Any],
    *,
    timeout: float | None = None,
    period: float = 0.0,
    announce: Callable[[Outcome], None] = lambda outcome: None,
    report: Callable[[Interval], None] = lambda interval: None,
) -> Outcome:
    """Run one test. `options` are the endpoint's. A failure or Ctrl-C ends up in the outcome."""
    outcome = Outcome(plan, on_server=False, peer=address, encrypted=is_encrypted(plan, options))
    try:
        with contextlib.ExitStack() as cleanup:
            endpoint, connection = Dialler(options, cleanup).connect(address, timeout)
            control = Control(connection)
            cleanup.callback(control.finish)
            outcome.peer = control.connection.peer
            run = _prepare(outcome, endpoint, control, cleanup)
            announce(outcome)
            run.complete(period, report)
    except KeyboardInterrupt:
        outcome.error = "interrupted"
    except (Error, OSError) as error:
        outcome.error = outcome.error or str(error)
    return outcome
