"""Anonymous network namespaces, held by descriptors so that the kernel frees them with their process."""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import struct
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from mrc._errors import Error

NEWNS, NEWUSER, NEWNET = 0x20000, 0x10000000, 0x40000000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_THIS_THREAD = "/proc/thread-self/ns/net"
_libc = ctypes.CDLL(None, use_errno=True)


class LabError(Error):
    """The lab cannot do what was asked."""


class LabUnavailable(LabError):
    """This machine or this user lacks something that the lab needs; the message says what."""


def call_libc(name: str, *arguments: object) -> None:
    if getattr(_libc, name)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def setns(descriptor: int, kind: int = NEWNET) -> None:
    call_libc("setns", descriptor, kind)


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    """Put the calling thread back in its network namespace afterwards."""
    home = os.open(_THIS_THREAD, os.O_RDONLY)
    try:
        setns(home)  # Never leave without the right to come back.
        try:
            yield
        finally:
            setns(home)
    finally:
        os.close(home)


def mount_own_sysfs() -> None:
    """Make /sys/class/net describe the calling thread's namespace, for good. Containers may refuse."""
    with contextlib.suppress(OSError):
        call_libc("unshare", NEWNS)
        call_libc("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)
        call_libc("mount", b"sysfs", b"/sys", b"sysfs", ctypes.c_ulong(0), None)


def _raise_loopback() -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


class Namespace:
    """A new network namespace with its loopback up."""

    def __init__(self) -> None:
        try:
            with _returning():
                call_libc("unshare", NEWNET)
                _raise_loopback()
                self._descriptor = os.open(_THIS_THREAD, os.O_RDONLY)
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise
            raise LabUnavailable(
                f"cannot create a network namespace ({error.strerror}): run as root, call "
                "mrc.lab.isolate() first, or start the program with 'mrc lab isolate -- COMMAND'"
            ) from None

    def fileno(self) -> int:
        if self._descriptor < 0:
            raise LabError("the lab is closed")
        return self._descriptor

    @contextlib.contextmanager
    def enter(self) -> Iterator[None]:
        with _returning():
            setns(self.fileno())
            yield

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


def _become_root_of_new_namespaces() -> None:
    user, group = os.geteuid(), os.getegid()
    call_libc("unshare", NEWUSER | NEWNET)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    _raise_loopback()


def fork() -> int:
    """`os.fork`, which also makes OpenBLAS park the threads that importing numpy started."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Those threads hold no lock that a child needs.
        return os.fork()


def _dry_run() -> int:
    """Try in a child, because a half-granted namespace cannot be left. Returns an errno, or 0."""
    child = fork()
    if child == 0:
        status = 1
        try:
            _become_root_of_new_namespaces()
            Namespace()
            status = 0
        except OSError as error:
            status = error.errno or 1
        finally:
            os._exit(status)
    return abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _shed_threads() -> bool:
    """Park what threads can be parked, and tell whether the caller is now alone."""
    if (child := fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    for _ in range(20):  # A thread that was just joined lingers for a moment.
        if len(os.listdir("/proc/self/task")) == 1:
            return True
        time.sleep(0.01)
    return False


def join(pid: int, descriptor: int) -> None:
    """Move this process for good to the network namespace that another process holds open."""
    with open(f"/proc/{pid}/ns/user") as user, open(f"/proc/{pid}/fd/{descriptor}") as network:
        if not os.path.samefile(user.name, "/proc/self/ns/user"):
            _shed_threads()
            setns(user.fileno(), NEWUSER)
        setns(network.fileno())
    mount_own_sysfs()


def isolate() -> None:
    """Give this process the right to build labs, or raise `LabUnavailable` and change nothing.

    Does nothing for root. An ordinary user's process moves for good into a user namespace, where it is
    uid 0, and into a network namespace that has only loopback. Call it before starting any thread.
    """
    with contextlib.suppress(LabUnavailable):
        Namespace().close()
        return
    if refusal := _dry_run():
        raise LabUnavailable(
            f"this system forbids user namespaces ({os.strerror(refusal)}): run as root, or in a container "
            "with CAP_SYS_ADMIN and CAP_NET_ADMIN"
        )
    if not _shed_threads():
        raise LabUnavailable(
            "a process with threads cannot enter a user namespace: call mrc.lab.isolate() earlier, "
            "or start the program with 'mrc lab isolate -- COMMAND'"
        )
    _become_root_of_new_namespaces()
