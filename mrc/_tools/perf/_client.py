"""The client: it asks a server for a test, connects the streams and runs its end."""

import contextlib
from collections.abc import Callable
from typing import Any

from mrc import Endpoint, Error
from mrc._tools.control_channel import Control, Failed, peer_host
from mrc._tools.dialling import CONNECT_SECONDS
from mrc._tools.perf import _tcp
from mrc._tools.perf._link import Link, MrcLink
from mrc._tools.perf._messages import Join, Plan, Ready, Request, Start
from mrc._tools.perf._run import Interval, Outcome, Run
from mrc._tools.perf._streams import Memory, make_streams


def _connect_streams(
    plan: Plan, endpoint: Endpoint, host: str, ready: Ready, memory: Memory, cleanup: contextlib.ExitStack
) -> list[Link]:
    links: list[Link] = []
    for index, token in enumerate(ready.tokens):
        target = memory.targets.get(index)
        if plan.tcp:
            stream = cleanup.enter_context(_tcp.dial(host, ready.port, plan, ready.cookie, index))
            links.append(_tcp.TcpLink(plan, stream, target))
        else:
            connection = endpoint.connect((host, ready.port))
            cleanup.callback(connection.abort)
            ours = "" if target is None else endpoint.register(target).token.hex()
            Control(connection).send(Join(ready.cookie, index, ours))
            links.append(MrcLink(plan, connection, token))
    return links


def _prepare(outcome: Outcome, endpoint: Endpoint, control: Control, cleanup: contextlib.ExitStack) -> Run:
    plan, host = outcome.plan, peer_host(control.connection)
    control.send(Request(plan, host))
    ready = control.receive(Ready, timeout=plan.setup_seconds)
    if len(ready.tokens) != len(plan.streams) or not 0 < ready.port < 65536:
        raise Failed(f"{outcome.peer} got ready for another test")
    memory = Memory(plan, on_server=False)
    links = _connect_streams(plan, endpoint, host, ready, memory, cleanup)
    control.receive(Start, timeout=plan.setup_seconds)
    return Run(outcome, control, make_streams(plan, links, memory, on_server=False))


def run_client(
    plan: Plan,
    address: str,
    options: dict[str, Any],
    *,
    timeout: float | None = None,
    period: float = 0.0,
    announce: Callable[[str], None] = lambda peer: None,
    report: Callable[[Interval], None] = lambda interval: None,
) -> Outcome:
    """Run one test. `options` are the endpoint's. A failure or Ctrl-C ends up in the outcome."""
    outcome = Outcome(plan, on_server=False, peer=address)
    try:
        with Endpoint(**options) as endpoint, contextlib.ExitStack() as cleanup:
            control = Control(endpoint.connect(address, timeout=timeout or CONNECT_SECONDS))
            cleanup.callback(control.finish)
            outcome.peer = control.connection.peer
            run = _prepare(outcome, endpoint, control, cleanup)
            announce(outcome.peer)
            run.complete(period, report)
    except KeyboardInterrupt:
        outcome.error = "interrupted"
    except (Error, OSError) as error:
        outcome.error = outcome.error or str(error)
    return outcome
