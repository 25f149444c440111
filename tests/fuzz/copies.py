"""Fuzzers for each end of `mrc cp`, and for what its agent prints. The connections are doubles."""

import dataclasses
import io
import os
import struct
from types import SimpleNamespace

import mrc
from mrc._tools.cp._contents import Checksum, small_checksum
from mrc._tools.cp._ends import PREFIX, run_end
from mrc._tools.cp._operands import Operand
from mrc._tools.cp._orders import Orders
from mrc._tools.cp._shell import Agent, Shell
from mrc._tools.cp._tally import Tally
from mrc._tools.cp._wire import FRAME_TAG, REPLY_TAG, VERSION, CopyFailed, Entry, Kind, Record
from tests.fuzz.mutation import NUMBERS, changed_bytes, changed_json
from tests.tools.cp.harness import picture

_NAMES = [b"a", b"a", b"b", b"out", b"out", b"kept", b"..", b".", b"", b"x" * 300, b"\xff\n"]
_DATA = b"contents"


class _Peer:
    """Sends these messages with one tag, and then leaves."""

    peer = "the peer"

    def __init__(self, tag, messages):
        self._tag, self._messages = tag, messages

    def recv(self, into=None, tag=0):
        message = self._messages.pop(0) if tag == self._tag and self._messages else None

        def wait():
            if message is None:
                raise mrc.PeerLost("it has left")
            if into is None:
                return message
            into[: len(message)] = message
            return len(message)

        return SimpleNamespace(wait=wait, done=lambda: False, cancel=lambda: None)

    def send(self, data, tag):
        return SimpleNamespace(wait=lambda: None, done=lambda: True)

    def abort(self):
        self._messages.clear()

    close = abort


def _run(peer, sends, source, destination):
    problems = []
    tally = Tally(problems.append)
    try:
        run_end(peer, sends, Orders([source], "", destination, "", True, False, False, "", None), tally)
    except CopyFailed as error:
        return "unasked" if "not asked for" in str(error) else "refused"
    finally:  # the report is made of these
        assert all(type(each) is str for each in problems)
        assert all(type(each) is int for each in dataclasses.astuple(tally.counts)[:4])
    return "problems" if problems else "copied" if tally.counts.files else "nothing"


def _records_of(dice, entry):
    checksum = Checksum()
    checksum.add(0, _DATA)
    pieces = [(Record.BEGIN, 0, entry.pack()), (Record.PIECE, 0, _DATA), (Record.END, 0, checksum.digest())]
    ways = [pieces, pieces, [(Record.WHOLE, small_checksum(_DATA), _DATA)], [(Record.SAME, 0, b"")]]
    settling = dice.choice(ways) if entry.kind == Kind.FILE else [(Record.PLACE, 0, b"")]
    return [(Record.ENTRY, 0, entry.pack()), (Record.ASK, 0, b""), *settling]


def _pack(dice, kind, number, data):
    way = dice.random()
    if way < 0.01:
        kind, data = Record.PROBLEM, changed_json(dice, "text")
    kind = dice.randrange(14) if 0.01 < way < 0.02 else kind
    number = dice.choice(NUMBERS) % 2**64 if 0.02 < way < 0.04 else number
    data = changed_bytes(dice, data) if 0.04 < way < 0.08 else data
    return struct.pack("<BQI", kind, number, len(data)) + data


def cp_receiver(dice, folder):
    """Nothing outside the destination may change, though links lead there."""
    outside, inside = folder / "outside", folder / "inside"
    outside.mkdir()
    (inside / "tree").mkdir(parents=True)
    (inside / "tree/out").symlink_to(outside)
    for path in outside / "kept", inside / "tree/kept":
        path.write_bytes(_DATA)
        os.utime(path, (0, 0))
    before, records = picture(outside), [(Record.SOURCES, dice.choice([1, 1, 2]), b"tree/")]
    for _ in range(dice.randint(1, 5)):
        path = b"/".join(
            [b"tree", *dice.choices(_NAMES[: dice.choice([6, 6, 99])], k=dice.choice([0, 1, 1, 1, 2]))]
        )
        target = os.fsencode(dice.choice([outside, outside / "kept", outside / "new", ""]))
        entry = Entry(
            dice.choice([*Kind, Kind.FILE]), dice.choice([0o755, 0o6777]), 0, len(_DATA), path, target
        )
        records += _records_of(dice, entry)
    frame = b"".join(_pack(dice, *each) for each in [*records, (Record.FINISH, 0, b"")])
    frame = changed_bytes(dice, frame) if dice.random() < 0.1 else frame
    outcome = _run(_Peer(FRAME_TAG, [frame]), False, "tree", str(inside / dice.choice(["", "", "renamed"])))
    assert picture(outside) == before and sorted(os.listdir(folder)) == ["inside", "outside"]
    return outcome


def cp_sender(dice, folder):
    (folder / "file").write_bytes(_DATA * dice.choice([1, 10_000]))
    has = dice.choice([0, 4])
    replies = [
        ["ready", ""],
        ["has", [[has, False]]],
        ["fingerprint", "00"],
        ["problem", [0, "no"]],
        ["done", [1, 0]],
    ]
    messages = [
        changed_json(dice, each, 0.25) for each in replies if each[0] != "problem" or dice.random() < 0.3
    ]
    return _run(_Peer(REPLY_TAG, messages), True, str(folder / "file"), "there")


def cp_agent(dice, folder):
    said = [["version", VERSION], ["listening", [4971, "10.0.0.1:4971"]]]
    output = b"motd\n" + b"".join(PREFIX + changed_json(dice, each, 0.5) + b"\n" for each in said)
    agent = Agent.__new__(Agent)
    agent._shell, agent._place, agent._name = Shell(["rsh"], None), Operand("", "far", "."), "far"
    agent._process, agent._ended = SimpleNamespace(stdout=io.BytesIO(output)), lambda: CopyFailed("it ended")
    try:
        assert all(type(each) is str for each in agent.addresses())
    except CopyFailed:
        return "refused"
    return "taken"
