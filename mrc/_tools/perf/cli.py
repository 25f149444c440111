"""The command line: it picks a mode, runs it and prints what comes back."""

import argparse
import contextlib
import importlib
import json
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

from mrc._tools.command import FAILED, Parser, UsageError, run_command
from mrc._tools.dialling import chosen_address, chosen_port
from mrc._tools.perf import _options, _text
from mrc._tools.perf._client import run_client
from mrc._tools.perf._messages import Plan
from mrc._tools.perf._report import Json, interval_json, report_json
from mrc._tools.perf._run import Interval, Outcome
from mrc._tools.perf._server import Server
from mrc._util.text import printable

_EPILOG = """other modes, each with its own --help:
  mrc-perf lat -c HOST      round-trip times
  mrc-perf all_reduce       a collective, as in nccl-tests; also all_gather, reduce_scatter and others
  mrc-perf demo             on one machine: cut a plane in the middle of a transfer

K, M and G are binary in sizes. The server admits anyone unless MRC_SECRET is set."""
_print_lock = threading.Lock()


def _say(*lines: str) -> None:
    with _print_lock:
        print(*lines, sep="\n", flush=True)


def _complain(message: str) -> None:
    with _print_lock:
        print(f"mrc-perf: {printable(message)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _endpoint_errors_as_usage() -> Iterator[None]:
    """The library rejects a bad address, interface or MRC_ variable with a ValueError."""
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from None


def _test(arguments: argparse.Namespace, plan: Plan, period: float) -> int:
    intervals: list[Json] = []

    def report(interval: Interval) -> None:
        figures = interval_json(plan, interval)
        if arguments.json:
            intervals.append(figures)
        else:
            _say(*_text.interval_lines(plan, figures))

    def announce(outcome: Outcome) -> None:
        if not arguments.json:
            heading = _text.heading(plan, outcome.peer, outcome.encrypted)
            _say(heading, *([] if plan.latency else [_text.columns(plan)]))

    with _endpoint_errors_as_usage():
        address = chosen_address(arguments.client, arguments)
        options = _options.chosen_endpoint(arguments)
        outcome = run_client(
            plan, address, options, timeout=arguments.timeout, period=period, announce=announce, report=report
        )
    document = report_json(outcome, intervals)
    if arguments.json:
        _say(json.dumps(document, indent=2))
    else:
        if lines := _text.summary_lines(plan, document):
            _say(*["-" * len(_text.columns(plan))] * bool(period), *lines)
        for remark in filter(None, [outcome.warning, outcome.error]):
            _complain(remark)
    return FAILED if outcome.error else 0


def _serve(arguments: argparse.Namespace) -> int:
    def report(outcome: Outcome) -> None:
        document, plan = report_json(outcome), outcome.plan
        with contextlib.suppress(BrokenPipeError):  # Losing the log's reader is no reason to fail a client.
            if arguments.json:
                _say(json.dumps(document))
                return
            sealing = "encrypted" if outcome.encrypted else "not encrypted"
            _say("", f"Test for {outcome.peer}, {sealing}", *_text.summary_lines(plan, document))
        if outcome.error:
            _complain(outcome.error)

    with _endpoint_errors_as_usage():
        port, options = chosen_port(arguments), _options.chosen_endpoint(arguments)
        server = Server(port, options, _options.chosen_limits(arguments), report, _complain)
    with contextlib.suppress(KeyboardInterrupt):
        listening = f"Server listening on UDP port {server.endpoint.port}"
        print(listening, file=sys.stderr if arguments.json else sys.stdout, flush=True)
        server.serve(arguments.one_off)
    return FAILED if arguments.one_off and server.failures else 0


def _throughput(arguments: argparse.Namespace) -> int:
    _options.check_role(arguments)
    if arguments.server:
        return _serve(arguments)
    period = 1.0 if arguments.interval is None else arguments.interval
    return _test(arguments, _options.throughput_plan(arguments), period)


def _latency(arguments: argparse.Namespace) -> int:
    return _test(arguments, _options.latency_plan(arguments), 0)


def _not_a_host(word: str) -> str:
    if any(letter in ".:0123456789" for letter in word):
        raise argparse.ArgumentTypeError(f"a host goes after -c, as in mrc-perf -c {word}")
    return word


def _parser(mode: str) -> Parser:
    parser = Parser(
        prog=f"mrc-perf {mode}".strip(),
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    if not mode:
        parser.description, parser.epilog = "Measure goodput between two hosts.", _EPILOG
        parser.usage = "%(prog)s (-s | -c HOST) [options]"
        _options.configure_throughput(parser)
        parser.set_defaults(run=_throughput)
    elif mode == "lat":
        parser.description = "Measure round trips to a host that runs mrc-perf -s."
        _options.configure_latency(parser)
        parser.set_defaults(run=_latency)
    elif mode == "demo":
        demo = importlib.import_module("mrc._tools.perf._demo")
        demo.configure(parser)
        parser.set_defaults(run=demo.run)
    elif mode in (collectives := importlib.import_module("mrc._tools.perf._collectives")).NAMES:
        collectives.configure(parser, mode)
        parser.set_defaults(run=collectives.run)
    else:
        parser.prog = "mrc-perf"
        parser.add_argument("mode", type=_not_a_host, choices=["lat", "demo", *collectives.NAMES])
    return parser


@contextlib.contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """So that `timeout` gets a summary too, and `kill -INT` works on a script's background job."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {n: signal.signal(n, signal.default_int_handler) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def main(argv: Sequence[str] | None = None) -> int:
    """Run mrc-perf and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    mode = words[0] if words and not words[0].startswith("-") else ""
    parser = _parser(mode)
    with _signals_as_interrupts():
        return run_command(parser, words if parser.prog == "mrc-perf" else words[1:])
