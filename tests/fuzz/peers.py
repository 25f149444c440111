"""Fuzzers for what peers say to the Python packages. The connections are doubles."""

import asyncio
import dataclasses
import functools
import ipaddress
import json
import struct
import threading
import typing
import zlib
from types import SimpleNamespace
from unittest import mock

import numpy as np

import mrc
from mrc._collectives import records
from mrc._collectives.rendezvous import read_roster
from mrc._collectives.shared_endpoint import SharedEndpoint
from mrc._tools import control_channel
from mrc._tools.map import _wire
from mrc._tools.map._prober import Flow
from mrc._tools.perf import _messages
from mrc.dask._frames import Frames
from mrc.weights._manifest import PROTOCOL, Manifest
from mrc.weights._tensors import lay_out, view
from mrc.weights._tracker import Tracker
from tests.fuzz.mutation import NUMBERS, changed_bytes, changed_json


def rosters(dice, folder):
    card = {
        "version": records.VERSION,
        "address": "10.0.0.1:1,[::1]:1#00",
        "port": 1,
        "host": "h",
        "loopback": True,
    }
    cards = ["own", changed_json(dice, card, 0.5).decode(errors="replace")]
    roster = {"version": records.VERSION, "job": "j", "group": "g", "cards": cards, "refusal": ""}
    reply = zlib.compress(changed_json(dice, roster, 0.5))
    shared = SimpleNamespace(_has_loopback=True, _host="h")
    try:
        taken = read_roster(changed_bytes(dice, reply) if dice.random() < 0.1 else reply, "own", None)
        for each in taken.cards[1:]:  # as Group._start has them
            assert SharedEndpoint.address_in(shared, each.encode(), None).isprintable()
    except mrc.Error as error:
        assert str(error).isprintable(), error
        return type(error).__name__
    return "taken"


_TENSORS = {"a": np.ones((3, 5), np.float32), "b": np.ones(600_000, np.uint8), "empty": np.ones(0)}
_MEMORY = np.zeros(1 << 20, np.uint8)
_MANIFEST = Manifest.of(1, lay_out(_TENSORS), _MEMORY)


def manifests(dice, folder):
    try:
        manifest = Manifest.from_text(changed_json(dice, json.loads(_MANIFEST.text), 0.95))
    except (ValueError, TypeError, LookupError):  # which the subscriber reports as the publisher's fault
        return "refused"
    # It allocates `nbytes`, so a publisher must have sent a digest for all but padding.
    assert manifest.nbytes <= sum(block.stop - block.start for block in manifest.blocks) + 64 * len(
        manifest.specs
    )
    assert all(0 <= block.start < block.stop <= manifest.nbytes for block in manifest.blocks)
    for spec in manifest.specs:
        if (spec.dtype, spec.shape, spec.nbytes) == ("float32", (3, 5), 60):
            assert view(_MEMORY, spec, as_torch=False).nbytes == 60
    return "taken"


class _Subscriber:
    peer = "subscriber"

    def __init__(self, messages):
        self._messages = messages

    async def recv(self):
        await asyncio.sleep(0)
        if not self._messages:
            raise mrc.Error("it has left")
        return self._messages.pop(0)

    def stats(self):
        return SimpleNamespace(planes=[])

    def send(self, message):
        assert json.loads(message)[0] in ("welcome", "offer", "fetch", "ping", "refuse")

    def abort(self):
        self._messages.clear()

    async def close(self):
        self.abort()


def subscribers(dice, folder):
    """Whatever one says, the publisher goes on, and serves another."""
    pieces = range(len(_MANIFEST.pieces))
    good = [
        ["subscribe", PROTOCOL, "there"],
        ["have", 1, "0", "00"],
        *(["got", 1, piece] for piece in pieces),
    ]
    good.append(["loaded", 1])
    script = [*good[:2], *dice.sample([*good[1:], ["pong"], ["failed", 1, 0]], 4)]
    tracker = Tracker(None, threading.Condition(), lambda _: None)
    tracker.install(SimpleNamespace(manifest=_MANIFEST, region=SimpleNamespace(token=b"")))

    async def serve():
        bad = _Subscriber([changed_json(dice, each, 0.25) for each in script])
        await asyncio.gather(
            tracker._serve(bad), tracker._serve(_Subscriber([json.dumps(each) for each in script]))
        )
        await tracker._serve(_Subscriber([json.dumps(each) for each in [[*good[0][:2], "good"], *good[1:]]]))

    with mock.patch("mrc.weights._tracker._log") as log:
        asyncio.run(serve())
    assert tracker.departed["good"] == 1 and not tracker.followers
    return "refused" if log.warning.called else "served"


def dask_frames(dice, folder):
    sent = [dice.randbytes(dice.randrange(40)) for _ in range(dice.randint(1, 4))]
    good = struct.pack(f"<{len(sent) + 1}Q", len(sent), *map(len, sent)) + b"".join(sent)
    stream = good + dice.choice(
        [changed_bytes(dice, good), struct.pack("<2Q", 1, dice.choice(NUMBERS) % 2**64)]
    )
    frames, outcome = Frames(), "taken"
    frames.connection_made(SimpleNamespace(pause_reading=lambda: None))
    try:
        while stream:
            room = frames.get_buffer(-1)
            size = min(len(room), len(stream), dice.randint(1, 20))
            assert size
            room[:size], stream = stream[:size], stream[size:]
            frames.buffer_updated(size)
    except (ConnectionError, MemoryError, ValueError):  # the transport ends the stream with it
        outcome = "refused"
    assert frames._messages[0] == sent
    return outcome


@functools.cache
def _example(kind):
    if dataclasses.is_dataclass(kind):
        return {name: _example(hint) for name, hint in typing.get_type_hints(kind).items()}
    return [_example(*typing.get_args(kind))] if typing.get_origin(kind) is list else kind()


def perf_messages(dice, folder):
    kinds = [
        each for each in vars(_messages).values() if isinstance(each, type) and dataclasses.is_dataclass(each)
    ]
    kind = dice.choice(kinds)
    data = changed_json(
        dice, {"version": control_channel.VERSION, "type": kind.__name__, **_example(kind)}, 0.9
    )

    def recv(into, tag):
        into[: len(data)] = data
        return SimpleNamespace(wait=lambda timeout: len(data))

    try:
        message = control_channel.Control(SimpleNamespace(recv=recv, peer="peer")).receive(kind, timeout=1)
    except control_channel.Failed as error:
        assert str(error).isprintable(), error
        return "refused"
    assert type(message) is kind
    return "taken"


def map_answers(dice, folder):
    near, far = (
        _wire.End(ipaddress.ip_address(text), 4971)
        for text in dice.choice([("10.0.0.1", "10.0.0.2"), ("fd00::1", "fd00::2")])
    )
    translated, is_mirror = dice.random() < 0.3, dice.random() < 0.3
    flow = SimpleNamespace(source=near, target=far, peer=None if is_mirror else "peer", translated=translated)
    good = _wire.request(near, far, dice.randrange(1 << 16), translated)
    if not is_mirror:
        body = bytes([_wire.ANSWER]) + good[1:-4]
        good = body + _wire._icrc(far, near, body)
    packet = changed_bytes(dice, good) if dice.random() < 0.9 else good
    assert _wire.identifier(packet) in range(1 << 16)
    if not Flow.is_reply(flow, packet, far.port):
        assert packet != good
        return "ignored"
    # The ICRC leaves out one byte, and means nothing where a translator has been at an answer.
    assert packet[:4] + packet[5:] == good[:4] + good[5:] or (translated and not is_mirror)
    return "taken"
