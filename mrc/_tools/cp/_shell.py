"""Starts an agent on another host, and talks to it through the shell."""

import dataclasses
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from mrc._tools.cp._ends import PREFIX
from mrc._tools.cp._operands import Operand
from mrc._tools.cp._orders import Orders
from mrc._tools.cp._wire import VERSION, CopyFailed
from mrc._util.text import printable

_NOT_FOUND = 127
_LONGEST_LINE = 1 << 20


@dataclasses.dataclass(frozen=True)
class Shell:
    words: list[str]
    program: str | None  # shell text that runs mrc at the far end

    @property
    def _is_ssh(self) -> bool:
        return os.path.basename(self.words[0]) == "ssh"

    def _login(self, place: Operand) -> list[str]:
        user, port = ["-l", place.user] if place.user else [], ["-p", place.port] if place.port else []
        return [*self.words, *port, *user, place.host]

    def command(self, place: Operand) -> list[str]:
        if not place.host:
            return [sys.executable, "-P", "-m", "mrc.cli", "cp", "--agent"]
        program = self.program or "mrc"
        if self._is_ssh and not self.program:
            # ssh activates no virtual environment, but the hosts of a cluster tend to have it in one place.
            program = f'env PATH="$PATH":{shlex.quote(sysconfig.get_path("scripts"))} mrc'
        return [*self._login(place), program, "cp", "--agent"]

    def host_name(self, place: Operand) -> str:
        """What an alias of ssh's configuration stands for."""
        if place.host and self._is_ssh:
            command = [self.words[0], "-G", *self._login(place)[1:]]
            settings = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
            for line in os.fsdecode(settings).splitlines():
                if line.startswith("hostname "):
                    return line.removeprefix("hostname ")
        return place.host or "127.0.0.1"


class Agent:
    def __init__(self, shell: Shell, place: Operand) -> None:
        self._shell, self._place = shell, place
        self._name = place.host or "this host"
        command, pipe = shell.command(place), subprocess.PIPE
        try:
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise CopyFailed(f"cannot run the remote shell {command[0]}: {error.strerror}") from None
        self._last_words: deque[str] = deque(maxlen=1)
        self._relay = threading.Thread(target=self._relay_errors, daemon=True)
        self._relay.start()
        self._started = False

    def _relay_errors(self) -> None:
        """A login may wait for the user to act on what it prints."""
        errors = self._process.stderr
        assert errors
        with errors:
            while line := errors.readline(_LONGEST_LINE):
                if text := printable(line.decode(errors="replace").rstrip()):
                    self._last_words.append(text)
                    print(text, file=sys.stderr)

    def order(self, orders: Orders, **role: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `messages` says why
            self._process.stdin.write(
                json.dumps({"orders": dataclasses.asdict(orders), **role}).encode() + b"\n"
            )
            self._process.stdin.flush()

    def messages(self) -> Iterator[tuple[str, Any]]:
        assert self._process.stdout
        while line := self._process.stdout.readline(_LONGEST_LINE):
            if not line.startswith(PREFIX):
                continue
            try:
                kind, value = json.loads(line.removeprefix(PREFIX))
            except (ValueError, TypeError, RecursionError):
                raise self._garbled() from None
            if kind == "failed":
                raise CopyFailed(f"on {self._name}: {value}")
            if kind == "version" and value != VERSION:
                raise CopyFailed(
                    f"mrc cp on {self._name} has protocol {value}, not {VERSION}; upgrade the older"
                )
            self._started = True
            yield kind, value
        raise self._ended()

    def expect(self, kind: str) -> Any:
        return next(value for each, value in self.messages() if each == kind)

    def addresses(self) -> list[str]:
        """Where it listens, once it does."""
        host = self._shell.host_name(self._place)
        match self.expect("listening"):
            case [int(port), str(address)]:
                return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}", address]
        raise self._garbled()

    def _garbled(self) -> CopyFailed:
        return CopyFailed(
            f"the output of mrc cp on {self._name} is garbled; does its shell print something too?"
        )

    def _ended(self) -> CopyFailed:
        status = self._process.wait()
        self._relay.join(1)
        if status == _NOT_FOUND and not self._started:
            return CopyFailed(
                f"mrc is not installed on {self._name}, or is not on the PATH of its shell; "
                "install it there, or say where it is with --mrc-path"
            )
        what = f"mrc cp ended on {self._name}" if self._started else f"cannot start mrc cp on {self._name}"
        return CopyFailed(f"{what} (status {status})" + "".join(f": {text}" for text in self._last_words))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Does not wait for the shell to log out, as its connection may be on a plane that has died."""
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()
