"""A whole examination by `mrc doctor`, between doubles of two hosts. Either may hear anything."""

import contextlib
import json
import queue
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import mrc
from mrc._tools.control_channel import Control, Examine, Failed
from mrc._tools.doctor import _diagnosis, cli
from mrc._tools.probe_service import _exchange, _probes
from mrc._tools.probe_service._firewall import Chain
from mrc._tools.probe_service._port import HEADERS, Packet
from mrc._tools.probe_service._survey import Aftermath, Nic, Route, Survey
from tests.fuzz.mutation import changed_bytes, changed_json

PLANES, PORT = 2, 4971
DAMAGE = {
    "none": lambda dice, data: data,
    "dead": lambda dice, data: None,
    "lossy": lambda dice, data: data if dice.random() < 0.7 else None,
    "narrow": lambda dice, data: data if len(data) < 1300 else None,
    "noisy": lambda dice, data: changed_bytes(dice, data[:32]) + data[32:] if dice.random() < 0.3 else data,
}


class Host:
    """Stands for the endpoint, its connection and its port."""

    port, lock = PORT, threading.RLock()

    def __init__(self, dice, number):
        nics = [Nic(f"e{n}".encode().hex(), n + 1, f"10.0.{n}.{number}", 24, 1500) for n in range(PLANES)]
        chains = [Chain("inet", "filter", "input", True, "drop", "")] * dice.randrange(2)
        self.survey, self.peer = Survey(nics, 1 << 22, 1 << 22, chains), f"10.0.0.{3 - number}:{PORT}"
        self.damage = [DAMAGE[dice.choice([*DAMAGE, "none", "none"])] for _ in nics]
        self.dice, self.inbox, self.lies = random.Random(dice.random()), queue.SimpleQueue(), 0
        self.other = self.reader = None

    def send(self, data, tag):
        self.other.inbox.put(changed_json(self.dice, json.loads(data), self.lies))
        return SimpleNamespace(wait=lambda timeout: None)

    def recv(self, into, tag):
        def wait(timeout):
            if (data := self.inbox.get()) is None:
                raise Failed("the peer has left")
            into[: len(data)] = data
            return len(data)

        return SimpleNamespace(wait=wait)

    def abort(self):
        self.other.inbox.put(None)

    def stats(self):
        return SimpleNamespace(planes=[SimpleNamespace(base_rtt=0, state="silent")])

    def read(self):
        pass

    def overflows(self):
        return 0

    def sender(self, way):
        def send(data):
            reached = [nic for nic in self.other.survey.nics if nic.address == way.target]
            assert reached or len(data) + HEADERS[4] <= _probes.SMALL, "a stranger got a large probe"
            for nic in reached:
                if data := self.damage[nic.device - 1](self.dice, data):
                    self.other.reader(Packet(data, way.source, PORT, nic.device, way.tos, time.time_ns()))
            return 0

        return send


@contextlib.contextmanager
def _listening(host, cookie, reader):
    host.reader = reader
    yield host


@contextlib.contextmanager
def _without_system_calls(client):
    dialler = SimpleNamespace(connect=lambda address, timeout: (client, client))
    no_waiting = SimpleNamespace(sleep=lambda _: None, monotonic=time.monotonic, time_ns=time.time_ns)
    with (
        mock.patch.multiple(_diagnosis, Dialler=lambda *_: dialler, _DISCOVERY_SECONDS=0),
        mock.patch.multiple(
            _probes, listening=_listening, time=no_waiting, Sniffer=mock.Mock(side_effect=OSError)
        ),
        mock.patch.multiple(
            _exchange,
            time=no_waiting,
            near_address=lambda host: host.survey.nics[0].address,
            take_survey=lambda host, *_: host.survey,
            find_routes=lambda survey, targets: [
                [Route("", nic.device)] * len(targets) for nic in survey.nics
            ],
            look_again=lambda survey: Aftermath([0] * PLANES, [True] * PLANES),
        ),
    ):
        yield


def _serve(server):
    control = Control(server)
    try:
        with contextlib.suppress(mrc.Error):
            control.receive(Examine, timeout=1)
            _exchange.answer(control, server, 1, 60)
    finally:
        control.finish()


def examinations(dice, folder):
    client, server = Host(dice, 1), Host(dice, 2)
    client.other, server.other = server, client
    dice.choice([client, server, server]).lies = dice.choice([0.03, 0.1, 0.3])
    with _without_system_calls(client), ThreadPoolExecutor(1) as pool:
        serving = pool.submit(_serve, server)
        try:
            diagnosis = _diagnosis.check_pair(client.peer, {}, 1)
        except mrc.Error as error:
            assert str(error).isprintable(), error
            return "refused"
        finally:
            serving.result()
    text = "".join([*cli._overview(diagnosis), *map(str, diagnosis.findings)])
    assert text.replace("\n", "").isprintable() and json.dumps(cli._json(diagnosis), allow_nan=False)
    return "faults" if diagnosis.findings else "healthy"
