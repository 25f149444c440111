"""The client: it asks a server for a test, connects the streams and runs its end."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from mrc import ConnectError, Connection, Endpoint, Error
from mrc._tools.control_channel import Control, Failed, peer_host
from mrc._tools.dialling import Dialler, named_interfaces, port_of
from mrc._tools.perf import _tcp
from mrc._tools.perf._link import Link, MrcLink
from mrc._tools.perf._messages import Answer, Join, Offer, Plan, Ready, Request, Start
from mrc._tools.perf._run import Interval, Outcome, Run, is_encrypted
from mrc._tools.perf._streams import Memory, make_streams

_OFFER_SECONDS, _DISCOVERY_SECONDS = 1.0, 0.3
_OWN_SPRAYING = (
    "the server sent with its own --paths and --burst, since only its one port can be reached; "
    "give them to mrc-perf -s"
)
_SHARED_MEMORY = (
    "the server is on this host, so shared memory carried the data, with no packets and no encryption; "
    "set MRC_SHARED_MEMORY=0 to measure the network"
)


def _with_zone(host: str, connection: Connection) -> str:
    zones = [plane.interface for plane in connection.stats().planes if plane.remote == host]
    return f"{host}%{zones[0]}" if zones and host.startswith("fe80:") else host


def _dead_planes(connection: Connection, named: set[str]) -> dict[str, str]:
    """The state of each that should be there and has not come up, by interface."""
    deadline = time.monotonic() + _DISCOVERY_SECONDS
    while True:
        planes = connection.stats().planes
        dead = {plane.interface: plane.state for plane in planes if not plane.payload}
        # Without a network between the two ends, there is only one way.
        awaited = named - {"lo"} - {p.interface for p in planes} if planes[0].interface != "lo" else set()
        if not (awaited or "silent" in dead.values()) or time.monotonic() > deadline:
            return dead
        time.sleep(0.02)


def _warn(outcome: Outcome, remark: str) -> None:
    outcome.warning = "; ".join(filter(None, [outcome.warning, remark]))


def _note_dead_planes(outcome: Outcome, dead: dict[str, str], named: set[str]) -> None:
    """It is an error only if the user has asked for that plane."""
    if dead:
        planes = ", ".join(f"{name} ({state})" for name, state in dead.items())
        remark = f"no data went by {planes}; mrc doctor can tell why"
        if named & dead.keys():
            outcome.error = outcome.error or remark
        else:
            _warn(outcome, remark)


def _try_offer(outcome: Outcome, endpoint: Endpoint, control: Control) -> list[Connection]:
    """The first stream's connection to the server's other endpoint, if that can be reached."""
    port = control.receive(Offer, timeout=outcome.plan.setup_seconds).port
    patience = _OFFER_SECONDS + 10 * max(plane.rtt for plane in control.connection.stats().planes)
    try:
        made = [
            endpoint.connect(
                (_with_zone(peer_host(control.connection), control.connection), port), timeout=patience
            )
        ]
    except (ConnectError, ValueError):
        made, outcome.warning = [], _OWN_SPRAYING
    control.send(Answer(bool(made)))
    return made


def _prepare(
    outcome: Outcome,
    endpoint: Endpoint,
    control: Control,
    cleanup: contextlib.ExitStack,
    timeout: float | None,
) -> Run:
    plan, host = outcome.plan, peer_host(control.connection)
    control.send(Request(plan, host))
    host = _with_zone(host, control.connection)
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
            patience = min(timeout or plan.setup_seconds, plan.setup_seconds)
            stream = cleanup.enter_context(_tcp.dial(host, port, plan, ready.cookie, index, patience))
            links.append(_tcp.TcpLink(plan, stream, target))
        else:
            connection = made.pop() if made else endpoint.connect((host, port))
            cleanup.callback(connection.abort)
            ours = "" if target is None else endpoint.register(target).token.hex()
            (joining := Control(connection)).send(Join(ready.cookie, index, ours))
            joining.flush(plan.setup_seconds)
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
            named = named_interfaces(options)
            dead = {} if plan.tcp else _dead_planes(connection, named)
            run = _prepare(outcome, endpoint, control, cleanup, timeout)
            announce(outcome)
            run.complete(period, report)
            if not plan.tcp and connection.stats().shared_memory:
                _warn(outcome, _SHARED_MEMORY)
            still = {plane.interface for plane in connection.stats().planes if not plane.payload}
            _note_dead_planes(outcome, {name: dead[name] for name in dead if name in still}, named)
    except KeyboardInterrupt:
        outcome.error = "interrupted"
    except (Error, OSError) as error:
        outcome.error = outcome.error or str(error)
    return outcome
