"""The sending half of a stream: bytes cut into messages, of which an empty one is the end."""

from collections import deque

from mrc import _transport
from mrc.aio._connection import Connection
from mrc.aio._transfer import Transfer

MESSAGE = 64 << 10  # the largest that needs no receive, so a peer that is not reading still takes its window
_MOST_IN_FLIGHT = 128  # messages; they play the part of a socket's send buffer


class Outbox:
    """Any call may raise the error that has ended the connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._reactor = connection._connection, connection._reactor
        self._in_flight: deque[_transport.Transfer[None]] = deque()
        self._waiting: deque[memoryview] = deque()
        self._end_is_due = False
        self._end: Transfer[None] | None = None
        self.nbytes = 0  # waiting
        self.ended = False

    def write(self, data: bytes) -> None:
        if self.nbytes or len(data) > MESSAGE or len(self._in_flight) >= _MOST_IN_FLIGHT:
            self._waiting.append(memoryview(data))
            self.nbytes += len(data)
            self._send(_MOST_IN_FLIGHT)
        else:
            self._in_flight.append(self._connection.send(data))

    def end(self) -> None:
        self._end_is_due, self.ended = self._end_is_due or not self.ended, True
        self.hand_over()

    def hand_over(self) -> None:
        """Posts as much again as usual, as the loop may be about to stop. The endpoint then finishes it."""
        self._send(2 * _MOST_IN_FLIGHT)

    def _send(self, most: int) -> None:
        in_flight = self._in_flight
        while in_flight and in_flight[0].done():
            in_flight.popleft().wait()  # for its error
        while self.nbytes and len(in_flight) < most:
            in_flight.append(self._connection.send(self._next_message()))
        if self._end_is_due and not self.nbytes:
            self._end_is_due = False
            self._end = Transfer(self._reactor, self._connection.send(b""))

    def _next_message(self) -> memoryview | bytes:
        parts, room = [], MESSAGE
        while self._waiting and room:
            part = self._waiting.popleft()
            if len(part) > room:
                self._waiting.appendleft(part[room:])
            parts.append(part[:room])
            room -= len(parts[-1])
        self.nbytes -= MESSAGE - room
        return parts[0] if len(parts) == 1 else b"".join(parts)

    @property
    def is_delivered(self) -> bool:
        return not (self._in_flight or self.nbytes)

    async def advance(self) -> None:
        """Waits for the peer to take some, and sends more."""
        oldest = self._in_flight[0]  # sends can finish in any order
        await Transfer(self._reactor, self._in_flight[min(len(self._in_flight) - 1, _MOST_IN_FLIGHT // 8)])
        await Transfer(self._reactor, oldest)
        self._send(_MOST_IN_FLIGHT)

    async def deliver_end(self) -> None:
        if self._end is not None:
            await self._end

    def clear(self) -> None:
        self._in_flight.clear()
        self._waiting.clear()
        self.nbytes = 0
