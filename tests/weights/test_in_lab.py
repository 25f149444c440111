"""What crosses the network, and the manual's own programs."""

import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

from mrc.weights import Publisher, Subscriber
from tests.manual import DOCS, blocks

MIB, PATIENCE = 1 << 20, 30
OUTPUT = {"stdout": subprocess.PIPE, "text": True}


def sent(host):
    return sum(nic.counters().tx_bytes for nic in host.nics)


def received(host):
    return sum(nic.counters().rx_bytes for nic in host.nics)


def state_of(size):
    return dict(
        zip("abcdefgh", np.random.default_rng(size).integers(0, 256, (8, size // 8), np.uint8), strict=True)
    )


def start(stack, lab, hosts):
    with lab.hosts[0].enter():
        publisher = stack.enter_context(Publisher(peer_timeout=600))
    subscribers = []
    for host in hosts:
        with host.enter():
            subscribers.append(stack.enter_context(Subscriber(lab.hosts[0].ipv4, peer_timeout=600)))
    return publisher, subscribers


def holds(subscriber, state):
    weights = subscriber.receive(PATIENCE)
    return all(np.array_equal(weights[name], state[name]) for name in state)


def test_subscribers_relay_and_only_changes_travel(make_lab):
    lab, state = make_lab(5, rate="50M"), state_of(16 * MIB)
    with ExitStack() as stack:
        publisher, subscribers = start(stack, lab, lab.hosts[1:])
        publisher.publish(state)
        assert all(holds(each, state) for each in subscribers)
        assert sent(lab.hosts[0]) < 2.5 * 16 * MIB and all(sent(host) > MIB for host in lab.hosts[1:])

        before = received(lab.hosts[1])
        state["c"] += 1
        publisher.publish({"moves the others": np.ones(5), **state})
        assert all(holds(each, state) for each in subscribers)
        assert 2 * MIB < received(lab.hosts[1]) - before < 3 * MIB


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_a_relay_that_freezes_or_dies_holds_up_nobody(make_lab, fate):
    """No timeout could save the others: they would wait ten minutes for a silent peer."""
    lab, state = make_lab(4, rate="50M"), state_of(16 * MIB)
    program = "import sys, mrc.weights; s = mrc.weights.Subscriber(sys.argv[1], peer_timeout=600); list(s)"
    with ExitStack() as stack:
        publisher, subscribers = start(stack, lab, lab.hosts[2:])
        relay = lab.hosts[1].popen([sys.executable, "-c", program, lab.hosts[0].ipv4])
        stack.callback(relay.kill)
        publisher.wait(3, PATIENCE)
        publisher.publish(state)
        while sent(lab.hosts[1]) < MIB:
            time.sleep(0.002)
        relay.send_signal(fate)
        assert received(lab.hosts[1]) < 16 * MIB
        for _ in range(4):
            assert all(holds(each, state) for each in subscribers)
            state["a"] += 1
            publisher.publish(state)
        relay.send_signal(signal.SIGCONT)
        publisher.wait(3 if fate == signal.SIGSTOP else 2, PATIENCE)


def test_the_manual(make_lab):
    trainer, *servers = make_lab(3).hosts
    train, serve = blocks("weights.md", "python")
    running = [
        host.popen([sys.executable, "-c", serve.replace("node1", trainer.ipv4)], **OUTPUT) for host in servers
    ]
    trainer.run([sys.executable, "-c", train], check=True)
    for server in running:
        lines = server.communicate(timeout=PATIENCE)[0].splitlines()
        assert lines[-1] == "3 3.0" and set(lines) <= {"1 1.0", "2 2.0", "3 3.0"}


@pytest.mark.timeout(300)
def test_the_example_serves_what_the_trainer_has():
    example = [sys.executable, DOCS.parent / "examples" / "live_model.py"]
    with subprocess.Popen([*example, "train", "0", "1"], **OUTPUT) as trainer:
        try:
            port = trainer.stdout.readline().split()[-1]
            served = subprocess.run(
                [*example, "serve", f"127.0.0.1:{port}"], timeout=120, check=True, **OUTPUT
            )
            trained = trainer.stdout.read().splitlines()
        finally:
            trainer.kill()
    assert served.stdout.splitlines() == [*trained, "the trainer has finished"]
    scores = [float(line.split()[-1]) for line in trained]
    assert scores[0] < scores[1] < scores[2]
