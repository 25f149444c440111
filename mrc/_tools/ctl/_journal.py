"""A record of the addresses and settings that the controller changed, which the kernel cannot mark.

Each entry is saved before its change is made and believed only while the kernel agrees with it, so a crash at
any moment leaves the record true. There is one for each network namespace, and it lasts until the next boot.
"""

import contextlib
import fcntl
import json
import os
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_interface
from pathlib import Path

from mrc import Error
from mrc._tools.netlink import Address, Kernel, Setting

_VERSION = 1
_SO_NETNS_COOKIE = 71


@dataclass(frozen=True)
class _Entry:
    index: int  # of the device, so that a new one with the same name is not taken for it
    before: int  # a setting's earlier value


def _namespace() -> str:
    """Cookies are never used twice in one boot. Inode numbers, which kernels before 5.14 leave us, are."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        cookie = probe.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)
        return f"{boot}-{int.from_bytes(cookie, sys.byteorder)}"
    return f"{boot}-inode{os.stat('/proc/thread-self/ns/net').st_ino}"


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Wait until no other controller is making changes."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = os.open(directory / "ctl.lock", os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise Error(f"{directory}: {error.strerror}; run as root, or choose another --state-dir") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


class Journal:
    def __init__(self, directory: Path) -> None:
        self._file = directory / f"ctl-{_namespace()}.json"
        self.entries: dict[Address | Setting, _Entry] = {}
        try:
            saved = json.loads(self._file.read_bytes())
            if saved["version"] != _VERSION:
                raise ValueError
            for device, index, address in saved["addresses"]:
                self.entries[Address(device, ip_interface(address))] = _Entry(index, 0)
            for device, index, name, value, before in saved["settings"]:
                self.entries[Setting(device, name, value)] = _Entry(index, before)
        except FileNotFoundError:
            pass
        except (ValueError, KeyError, TypeError, RecursionError):
            raise Error(
                f"{self._file} is not a version {_VERSION} record of changes; if you delete it, the"
                " addresses and settings that it lists will stay as they are"
            ) from None

    def drop_untrue(self, kernel: Kernel) -> None:
        def holds(item: Address | Setting, entry: _Entry) -> bool:
            link = kernel.links.get(item.device)
            if link is None or link.index != entry.index:
                return False
            if isinstance(item, Address):
                return item in kernel.addresses
            return kernel.value(item.device, item.name) == item.value

        self.entries = {item: entry for item, entry in self.entries.items() if holds(item, entry)}

    def original(self, kernel: Kernel, device: str, name: str) -> int | None:
        """A setting's value before the controller touched it."""
        for item, entry in self.entries.items():
            if isinstance(item, Setting) and (item.device, item.name) == (device, name):
                return entry.before
        return kernel.value(device, name)

    def record(self, kernel: Kernel, item: Address | Setting) -> None:
        before = self.original(kernel, item.device, item.name) if isinstance(item, Setting) else None
        self.entries[item] = _Entry(kernel.links[item.device].index, before or 0)
        self.save()

    def save(self) -> None:
        if not self.entries:
            self._file.unlink(missing_ok=True)
            return
        addresses, settings = [], []
        for item, entry in self.entries.items():
            if isinstance(item, Address):
                addresses.append([item.device, entry.index, str(item.address)])
            else:
                settings.append([item.device, entry.index, item.name, item.value, entry.before])
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps({"version": _VERSION, "addresses": addresses, "settings": settings}))
        draft.replace(self._file)
