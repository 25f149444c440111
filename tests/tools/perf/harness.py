"""Servers and clients for the tests of mrc-perf and mrc doctor, in this process and in others."""

import contextlib
import io
import json
import queue
import subprocess
import sys
import threading

from mrc._tools.perf._server import Limits, Server
from mrc.perf import main

PERF = [sys.executable, "-m", "mrc.perf"]
LOOPBACKS = "127.0.0.1,127.0.0.2"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@contextlib.contextmanager
def serving(interfaces=LOOPBACKS, secret=None, encrypt=True, public=None, port=0, **limits):
    """A server in a thread, in the caller's namespace. `.outcomes` and `.log` are queues of what it says."""
    outcomes, log = queue.Queue(), queue.Queue()
    options = {"interfaces": interfaces, "secret": secret, "encrypt": encrypt}
    options["public"] = secret is None if public is None else public
    server = Server(port, options, Limits(**limits), outcomes.put, log.put)
    server.outcomes, server.log, server.port = outcomes, log, server.endpoint.port
    server.dial = ["-c", "127.0.0.1", "-p", str(server.port), "--interfaces", LOOPBACKS]
    thread = threading.Thread(target=server.serve)
    thread.start()
    try:
        yield server
    finally:
        server.stopping.set()
        thread.join()


def output_of(command, *words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = command([str(word) for word in words])
    return status, output.getvalue()


def perf(*words, expect=0):
    status, output = output_of(main, *words, "-J")
    report = json.loads(output)
    assert (status, "error" in report) == (expect, expect != 0), report.get("error")
    return report


@contextlib.contextmanager
def process(*words, start=subprocess.Popen, **options):
    with start([*PERF, *map(str, words)], **PIPES, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def read_until(stream, text):
    for line in stream:
        if text in line:
            return line
    raise AssertionError(f"the output ended without {text!r}")


@contextlib.contextmanager
def serving_on(host, **options):
    """The same on a lab's host, with all its interfaces unless told otherwise."""
    with contextlib.ExitStack() as running:
        with host.enter():
            server = running.enter_context(serving(**{"interfaces": None} | options))
        yield server
