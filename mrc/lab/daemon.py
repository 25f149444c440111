"""Keeps a lab alive between commands: a background process that answers on a Unix socket.

This is the surface for `mrc lab`, and no part of the documented interface.
"""

import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from mrc._errors import Error
from mrc.lab._faults import Fault, Target, TwoWay
from mrc.lab._host import Host
from mrc.lab._lab import Lab
from mrc.lab._namespace import LabError, fork, isolate, join

Message = dict[str, Any]
FOLDER_VARIABLE = "MRC_LAB_DIR"
_VERSION = 1
_LONGEST_REQUEST, _LONGEST_WAIT, _HEALED_FAULTS_KEPT = 4096, 120, 64


def folder() -> Path:
    """Where this user's labs listen. Whoever can write there controls them, so it must be private."""
    path = Path(os.environ.get(FOLDER_VARIABLE) or f"{tempfile.gettempdir()}/mrc-lab-{os.geteuid()}")
    path.mkdir(0o700, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise LabError(f"{path} must be a directory of yours with mode 700; {FOLDER_VARIABLE} names another")
    return path.absolute()


@contextlib.contextmanager
def _socket_path(name: str) -> Iterator[str]:
    """Goes through a descriptor, because a socket's path holds only 107 bytes."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", name):
        raise ValueError(f"a lab's name is up to 32 letters, digits, '-' and '_', not {name!r}")
    descriptor = os.open(folder(), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}.socket"
    finally:
        os.close(descriptor)


def _every_target(target: Target) -> Iterator[Target]:
    yield target
    for part in target._parts():
        yield from _every_target(part)


def _describe_fault(number: int, fault: Fault) -> Message:
    counters = {"packets": fault.packets, "outages": fault.outages, "overflows": fault.overflows}
    return {"id": number, "name": fault.name, "active": fault.active, **counters}


def _describe_host(host: Host) -> Message:
    nics = [
        {"interface": nic.interface, "ipv4": nic.ipv4, "ipv6": nic.ipv6, "up": nic.is_up}
        | asdict(nic.counters())
        for nic in host.nics
    ]
    return {"name": host.name, "nics": nics}


class _Service:
    """Each public method answers the request of its name."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._targets = {target.name: target for target in _every_target(lab)}
        self._faults: dict[int, Fault] = {}
        self._last_number = 0
        self.is_down = False

    def show(self) -> Message:
        planes = [
            {"name": plane.name, "rate": plane.rate, **asdict(plane.queue_counters())}
            | {"spines": [{"name": spine.name, **asdict(spine.counters())} for spine in plane.spines]}
            for plane in self._lab.planes
        ]
        return {
            "pid": os.getpid(),
            "mtu": self._lab.mtu,
            "hosts": [_describe_host(host) for host in self._lab.hosts],
            "planes": planes,
            "faults": [_describe_fault(*entry) for entry in self._faults.items()],
        }

    def inject(self, target: str, kind: str, values: list[float], options: Message) -> Message:
        if target not in self._targets:
            first = (name for name in self._targets if not re.search("[1-9]|inbound", name))
            raise ValueError(f"this lab has no {target!r}; its targets look like {', '.join(first)}")
        method = getattr(self._targets[target], kind.replace("-", "_"), None)
        if method is None or (options and not isinstance(self._targets[target], TwoWay)):
            raise ValueError(f"{' --'.join([kind, *options])} does not apply to {target}")
        fault = method(*values, **options)
        for number in [n for n, old in self._faults.items() if not old.active][:-_HEALED_FAULTS_KEPT]:
            del self._faults[number]
        self._last_number += 1
        self._faults[self._last_number] = fault
        return {"faults": [_describe_fault(self._last_number, fault)]}

    def clear(self, numbers: list[int]) -> Message:
        if unknown := set(numbers) - set(self._faults):
            raise ValueError(f"there is no fault {min(unknown)}")
        chosen = numbers or [number for number, fault in self._faults.items() if fault.active]
        for number in chosen:
            self._faults[number].heal()
        return {"faults": [_describe_fault(number, self._faults[number]) for number in chosen]}

    def locate(self, host: str) -> Message:
        found = self._targets.get(host)
        if not isinstance(found, Host):
            raise ValueError(f"this lab has no host {host!r}; it has h0 to {self._lab.hosts[-1].name}")
        return {"pid": os.getpid(), "descriptor": found._node.namespace.fileno()}

    def down(self) -> Message:
        self.is_down = True
        self._lab.close()
        return {}


def _failure(error: Exception) -> Message:
    return {"error": str(error), "is_usage": isinstance(error, ValueError)}


def _answer(service: _Service, line: bytes) -> Message:
    try:
        request = json.loads(line)
        if request.pop("version") != _VERSION:
            raise LabError(f"the lab was started by another release of mrc: end process {os.getpid()}")
        reply: Message = getattr(service, request.pop("action"))(**request)
        return reply
    except Exception as error:  # No request may take the lab down with it.
        return _failure(error)


def _send(channel: socket.socket, message: Message) -> None:
    channel.sendall(json.dumps(message).encode() + b"\n")


def _receive(channel: socket.socket) -> Message:
    channel.settimeout(_LONGEST_WAIT)
    with channel.makefile("rb") as lines:
        reply: Message = json.loads(lines.readline() or '{"error": "the lab\'s process ended"}')
    if "error" in reply:
        raise (ValueError if reply.get("is_usage") else LabError)(reply["error"])
    return reply


def _serve(service: _Service, listener: socket.socket, release_name: Callable[[], None]) -> None:
    while not service.is_down:
        with listener.accept()[0] as client, contextlib.suppress(OSError), client.makefile("rb") as lines:
            client.settimeout(5)
            reply = _answer(service, lines.readline(_LONGEST_REQUEST))
            if service.is_down:
                release_name()
            _send(client, reply)


def _claim(name: str, cleanup: contextlib.ExitStack) -> socket.socket:
    """Listen under this name, taking it over from a lab that was killed."""
    path = cleanup.enter_context(_socket_path(name))
    with contextlib.ExitStack() as turn:
        turn.callback(os.close, lock := os.open(os.path.dirname(path), os.O_RDONLY))
        fcntl.flock(lock, fcntl.LOCK_EX)
        if turn.enter_context(socket.socket(socket.AF_UNIX)).connect_ex(path) == 0:
            raise LabError(
                f"the lab {name!r} is already up; 'mrc lab down' ends it, and --name makes another"
            )
        Path(path).unlink(missing_ok=True)
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path)
        cleanup.callback(Path(path).unlink, missing_ok=True)
        listener.listen()
    return listener


def _detach(keep: int) -> None:
    """Hold on to nothing that the starting shell might wait for."""
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(nowhere, standard)
    os.closerange(3, keep)
    os.closerange(keep + 1, os.sysconf("SC_OPEN_MAX"))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())


def _run_in_background(name: str, build: Callable[[], Lab], starter: socket.socket) -> NoReturn:
    try:
        _detach(starter.fileno())
        with contextlib.ExitStack() as claim:
            listener = _claim(name, claim)
            os.chdir("/")
            isolate()
            with build() as lab:
                service = _Service(lab)
                _send(starter, service.show())
                _serve(service, listener, claim.close)
    except (Error, OSError, ValueError) as error:
        _send(starter, _failure(error))
    finally:
        os._exit(0)


def start(name: str, build: Callable[[], Lab]) -> Message:
    """Build a lab in a background process, and describe it."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if fork() == 0:
                _run_in_background(name, build, theirs)
        return _receive(ours)


def request(name: str, action: str, **arguments: object) -> Message:
    with _socket_path(name) as path, socket.socket(socket.AF_UNIX) as channel:
        if channel.connect_ex(path) != 0:
            raise LabError(f"no lab named {name!r} is up; 'mrc lab up' starts one")
        _send(channel, {"version": _VERSION, "action": action, **arguments})
        return _receive(channel)


def join_host(name: str, host: str) -> None:
    """Move this process for good to a host of a running lab."""
    place = request(name, "locate", host=host)
    join(place["pid"], place["descriptor"])
