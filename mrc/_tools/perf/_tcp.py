"""The same workload over TCP: framed messages, read straight into their slots and each acknowledged."""

import contextlib
import errno
import hmac
import socket
import struct
import time

from mrc._tools.control_channel import Failed
from mrc._tools.perf._link import Link, Traffic
from mrc._tools.perf._messages import MAX_DEPTH, Plan
from mrc._tools.perf._pattern import Bytes

_HEADER = struct.Struct("!QQ")  # number, size
_JOIN = struct.Struct("!32sI")  # cookie, stream
_JOIN_SECONDS = 2
_TCP_INFO = struct.Struct("100xI16xQQI")  # total_retrans, bytes_acked, bytes_received, segs_out


def _set_congestion(stream: socket.socket, name: str) -> None:
    if name:
        try:
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, name.encode())
        except OSError as error:
            raise Failed(f"cannot use TCP congestion control {name!r}: {error.strerror}") from None


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def listen(host: str, port: int, plan: Plan) -> socket.socket:
    """On the server's own port number, which a firewall may know, unless that is taken."""
    try:
        listener = socket.create_server((host, port), family=_family(host))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        listener = socket.create_server((host, 0), family=_family(host))
    try:
        _set_congestion(listener, plan.congestion)
    except Failed:
        listener.close()
        raise
    return listener


def dial(host: str, port: int, plan: Plan, cookie: str, index: int, timeout: float) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        stream = on_failure.enter_context(socket.socket(_family(host)))
        _set_congestion(stream, plan.congestion)
        stream.settimeout(timeout)
        try:
            stream.connect((host, port))
            stream.sendall(_JOIN.pack(cookie.encode(), index))
        except OSError as error:
            cause = f"{error}; --tcp needs the firewalls to admit that as well as UDP"
            raise Failed(f"cannot connect to TCP port {port} of {host}: {cause}") from None
        on_failure.pop_all()
    return stream


def accept(listener: socket.socket, cookie: str, timeout: float) -> tuple[int, socket.socket]:
    """The next stream that knows the cookie, with its index. Raises TimeoutError."""
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        listener.settimeout(left)
        stream = listener.accept()[0]
        stream.settimeout(_JOIN_SECONDS)
        with contextlib.suppress(OSError, struct.error):
            given, index = _JOIN.unpack(stream.recv(_JOIN.size))
            if hmac.compare_digest(given, cookie.encode()):
                return index, stream
        stream.close()
    raise TimeoutError


class TcpLink(Link):
    """The caller closes the socket, once no thread uses the link."""

    def __init__(self, plan: Plan, stream: socket.socket, target: Bytes | None) -> None:
        super().__init__(plan)
        stream.settimeout(None)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = stream
        self._target = memoryview(b"") if target is None else target.data
        self._header = memoryview(bytearray(_HEADER.size))
        self._outstanding = 0

    def post(self, number: int, data: Bytes) -> None:
        header = _HEADER.pack(number & 0xFFFFFFFF, len(data))
        sent = self._socket.sendmsg([header, data.data])
        if sent < len(header) + len(data):
            self._socket.sendall(header[sent:])
            self._socket.sendall(data.data[max(sent - len(header), 0) :])
        self._outstanding += 1

    def completions(self, wait: bool) -> int:
        try:
            count = len(self._socket.recv(MAX_DEPTH, 0 if wait else socket.MSG_DONTWAIT))
        except BlockingIOError:
            return 0
        if not 0 < count <= self._outstanding:
            raise Failed("the peer closed its TCP stream, or acknowledged what was not sent")
        self._outstanding -= count
        return count

    def _fill(self, view: memoryview) -> None:
        while view:
            count = self._socket.recv_into(view, min(len(view), 1 << 30), socket.MSG_WAITALL)
            if not count:
                raise Failed("the peer closed its TCP stream")
            view = view[count:]

    def _arrival(self, number: int) -> tuple[int, int]:
        self._fill(self._header)
        value, nbytes = _HEADER.unpack(self._header)
        if nbytes <= self._length:
            self._fill(self._target[self.offset(number) :][:nbytes])
        return value, nbytes

    def release(self, number: int) -> None:
        self._socket.sendall(b"\1")

    def traffic(self, sending: bool) -> Traffic:
        info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        retransmits, acknowledged, received, packets = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
        carried = acknowledged if sending else received
        # At most: a header for each message begun and for the end, the joining, and the SYN.
        framing = _HEADER.size * (carried // (self._length + _HEADER.size) + 2) + _JOIN.size + 1
        return Traffic(max(carried - framing, 0), packets, retransmits, [])

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
