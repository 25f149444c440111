"""`mrc-perf demo`: a verified transfer over four planes on this machine, one of which is cut and healed."""

import argparse
import contextlib
import itertools
import json
import os
import secrets
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from mrc._tools.command import FAILED, between
from mrc._tools.control_channel import Failed
from mrc._tools.perf._client import run_client
from mrc._tools.perf._messages import Plan
from mrc._tools.perf._report import Json, interval_json, report_json
from mrc._tools.perf._run import Interval
from mrc._util.units import format_duration, format_rate, format_size, parse_duration
from mrc.lab import Fault, Lab, LabUnavailable, isolate

_PLANES, _PLANE_RATE = 4, 500e6
_VICTIM = 0  # the plane that was dialled, whose loss would end a TCP connection
_TICKS = 36  # a third each: before, during and after the cut
_TICKS_PER_LINE = 2
_BLOCKS = "_▁▂▃▄▅▆▇█"
_ASCII_BLOCKS = "_..::==##"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Send verified data over four planes on this machine, and cut one on the way."
    seconds = between(parse_duration, 1, 600)
    parser.add_argument("-t", "--time", type=seconds, default=9.0, metavar="SECONDS", help="how long (9)")
    parser.add_argument("-J", "--json", action="store_true", help="print only JSON")


@dataclass
class _Stage:
    """Where the demo plays: in a lab, or without one on loopback."""

    lab: Lab | None
    introduction: str

    @property
    def interfaces(self) -> str:
        return ",".join(f"p{n}" if self.lab else f"127.0.0.{n + 1}" for n in range(_PLANES))


@contextlib.contextmanager
def _stage() -> Iterator[_Stage]:
    try:
        isolate()
        lab = Lab(planes=_PLANES, rate=_PLANE_RATE)
    except LabUnavailable as error:
        reason = f"No network namespaces here: {error}."
        yield _Stage(None, f"{reason}\nFalling back to four loopback addresses, where no plane can be cut.")
        return
    with lab:
        yield _Stage(
            lab, f"Two hosts in network namespaces, joined by four planes of {format_rate(_PLANE_RATE)}."
        )


@contextlib.contextmanager
def _server(stage: _Stage, secret: str) -> Iterator[str]:
    """A process of its own, as on a real network. Gives its address."""
    command = [sys.executable, "-m", "mrc.perf", "-s", "-1", "-p", "0", "--interfaces", stage.interfaces]
    start: Any = stage.lab.hosts[1].popen if stage.lab else subprocess.Popen
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = os.environ | {"MRC_SECRET": secret, "MRC_PUBLIC": "0", "MRC_ENCRYPT": "1"}
    # In its own session, so that Ctrl-C reaches only the client, which still wants the server's totals.
    with start(command, text=True, env=environment, start_new_session=True, **pipes) as server:
        try:
            said = ""
            for said in server.stdout:
                if said.startswith("Server listening"):
                    break
            else:
                raise Failed(f"the demo's server did not start: {said.strip()}")
            yield f"{stage.lab.hosts[1].ipv4 if stage.lab else '127.0.0.1'}:{said.split()[-1]}"
        finally:
            server.kill()


class _Show:
    """Takes each interval, cuts and heals the plane when their time comes, and draws the rates."""

    def __init__(self, stage: _Stage, plan: Plan, console: Console) -> None:
        self._stage, self._plan, self._console = stage, plan, console
        self.live = Live(console=console, auto_refresh=False) if console.is_interactive else None
        self.intervals: list[Json] = []
        self.fault: Fault | None = None
        self.cut_at: float | None = None
        self.healed_at: float | None = None
        self._names = stage.interfaces.split(",")
        self._notice = ""
        self._lines = 0

    def _rates(self, name: str) -> list[float]:
        return [
            sum(
                p["bits_per_second"]
                for p in interval["planes"]
                if name in (p["interface"], p["local"], "all")
            )
            for interval in self.intervals
        ]

    def _act(self, now: float) -> str:
        lab, third = self._stage.lab, self._plan.seconds * (1 / 3 - 0.5 / _TICKS)
        if lab and not self.fault and third <= now < self._plan.seconds:
            self.fault, self.cut_at = lab.planes[_VICTIM].black_hole(), now
            return f"{self._names[_VICTIM]} is cut: it drops every packet, and tells nobody"
        if self.fault and self.fault.active and now >= third + self._plan.seconds / 3:
            self.fault.heal()
            self.healed_at = now
            return f"{self._names[_VICTIM]} is healed"
        return ""

    def _picture(self) -> RenderableType:
        blocks = _ASCII_BLOCKS if self._console.options.ascii_only else _BLOCKS
        states = {plane["interface"]: plane["state"] for plane in self.intervals[-1]["planes"]}
        grid = Table.grid(padding=(0, 2))
        for justify in "left", "left", "right", "left":
            grid.add_column(justify=justify, no_wrap=True)
        for name in [*self._names, "all"]:
            rates, state = self._rates(name), states.get(name, "")
            full = _PLANE_RATE * (_PLANES if name == "all" else 1) if self._stage.lab else max(*rates, 1.0)
            history = Text()
            for rate in rates[:_TICKS]:
                level = min(round(8 * rate / full), 8)
                history.append(blocks[level], "cyan" if name == "all" else "green" if level else "red")
            history.pad_right(_TICKS - len(history))
            grid.add_row(
                name, history, f"{format_rate(rates[-1]):>10}", Text(state, "" if state == "up" else "red")
            )
        return Group(grid, Text(f"\n{self.intervals[-1]['sum']['end']:4.1f} s  {self._notice}", "bold"))

    def _print_line(self, now: float) -> None:
        names = [*self._names, "all"]
        if not self._lines:
            self._console.print("Mb/s   " + "".join(f"{name:>11}" for name in names))
        means = (statistics.fmean(self._rates(name)[self._lines :]) / 1e6 for name in names)
        self._console.print(f"{now:5.1f} s" + "".join(f"{mean:11.0f}" for mean in means))
        self._lines = len(self.intervals)

    def take(self, interval: Interval) -> None:
        self.intervals.append(interval_json(self._plan, interval))
        now = interval.after.seconds
        notice = "" if interval.after.error else self._act(now)
        self._notice = notice or self._notice
        if self.live:
            self.live.update(self._picture(), refresh=True)
        elif notice or len(self.intervals) - self._lines == _TICKS_PER_LINE:
            self._print_line(now)
            if notice:
                self._console.print(f"        -- {notice}")


def _goodput(intervals: list[Json], start: float, end: float) -> float:
    flows = [each["sum"] for each in intervals if start <= each["sum"]["start"] < end]
    return float(8 * sum(flow["bytes"] for flow in flows) / (sum(flow["seconds"] for flow in flows) or 1))


def _cut_json(show: _Show) -> Json | None:
    if not show.fault or show.cut_at is None or show.healed_at is None:
        return None
    moments = [0.0, show.cut_at, show.healed_at, float("inf")]
    phases = zip(("before", "during", "after"), itertools.pairwise(moments), strict=True)
    return {
        "interface": f"p{_VICTIM}",
        "start": show.cut_at,
        "end": show.healed_at,
        "packets_dropped": show.fault.packets,
        "bits_per_second": {name: _goodput(show.intervals, *span) for name, span in phases},
    }


def _verdict(document: Json) -> list[str]:
    sent, received, cut = (
        document["end"]["sum_sent"],
        document["end"]["sum_received"],
        document["demo"]["cut"],
    )
    lines = [f"{format_size(received['verified_bytes'])} arrived, and every byte was checked and right."]
    if not cut:
        return [*lines, f"Goodput was {format_rate(received['bits_per_second'])}."]
    before, during, after = map(format_rate, cut["bits_per_second"].values())
    return [
        *lines,
        f"Goodput was {before} before the cut, {during} during it, {after} after.",
        f"The cut swallowed {cut['packets_dropped']} packets, and the application saw no error.",
        f"The longest pause between 1 MiB writes was {format_duration(sent['longest_pause'])}.",
    ]


def run(arguments: argparse.Namespace) -> int:
    plan = Plan(seconds=arguments.time, verify=True, seed=secrets.randbits(63))
    console = Console(markup=False, highlight=False, soft_wrap=True, quiet=arguments.json)
    secret = "mrc1-" + secrets.token_hex(32)  # On loopback, other users could reach the server.
    with _stage() as stage:
        console.print(stage.introduction + "\n")
        show = _Show(stage, plan, console)
        with (
            _server(stage, secret) as address,
            stage.lab.hosts[0].enter() if stage.lab else contextlib.nullcontext(),
            show.live or contextlib.nullcontext(),
        ):
            options = {"interfaces": stage.interfaces, "secret": secret, "encrypt": True}
            outcome = run_client(plan, address, options, period=plan.seconds / _TICKS, report=show.take)
    document = report_json(outcome, show.intervals)
    document["demo"] = {"network": "namespaces" if stage.lab else "loopback", "cut": _cut_json(show)}
    if arguments.json:
        print(json.dumps(document, indent=2))
    elif outcome.error:
        raise Failed(outcome.error)
    else:
        console.print("", *_verdict(document), sep="\n")
    return FAILED if outcome.error else 0
