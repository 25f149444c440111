"""What programs see, on loopback."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import mrc
from mrc.weights import Mismatch, Publisher, Subscriber

PATIENCE = 20


def mixed(seed):
    torch.manual_seed(seed)
    tied = torch.randn(300, 1000)
    return {
        "embed": tied,
        "head": tied.detach(),
        "half": torch.nn.Parameter(torch.randn(7, 3).bfloat16()),
        "eighth": torch.randn(5).to(torch.float8_e4m3fn),
        "strided": torch.randn(4, 6).T,
        "mask": torch.randn(9) > 0,
        "count": torch.tensor(seed),
        "empty": torch.empty(0, 3),
        "array": np.arange(seed, seed + 12, dtype=">i2").reshape(3, 4)[:, ::2],
        "scalar": np.array(seed + 1j),
    }


def contents(state):
    return {name: (type(each) is np.ndarray, each.shape, each.tolist()) for name, each in state.items()}


def test_mixed_states_arrive_in_place_as_a_copy_and_through_a_loader(publisher, subscribe):
    first, second, third = subscribe(), subscribe(), subscribe()
    state, target, loaded = mixed(1), mixed(2), []
    assert publisher.publish(state) == 1
    state["embed"].zero_()  # too late to matter
    assert first.update(target, PATIENCE) == third.load(loaded.extend, PATIENCE) == 1
    fresh = second.receive(PATIENCE)
    assert fresh.version == 1 and fresh["half"].dtype == torch.bfloat16
    publisher.wait(3, PATIENCE, loaded=True)
    for seed in 3, 4, 5:  # the memory of version 1 would be reused by now
        publisher.publish(mixed(seed))
        publisher.wait(3, PATIENCE)
    assert contents(target) == contents(fresh) == contents(dict(loaded)) == contents(mixed(1))
    assert {(each.received, each.loaded) for each in publisher.subscribers()} == {(4, 1)}
    assert (first.version, first.available) == (1, 4)
    with pytest.raises(TimeoutError, match=r"0 of 3 subscribers are ready .* behind: 127"):
        publisher.wait(timeout=0, loaded=True)


def test_a_subscriber_that_takes_a_version_and_leaves_counts_for_that_version(publisher, subscribe):
    publisher.publish({"a": np.ones(1)})
    for _ in range(3):
        with subscribe() as subscriber:
            subscriber.receive(PATIENCE)
    publisher.wait(3, PATIENCE, loaded=True)
    publisher.publish({"a": np.zeros(1)})
    with pytest.raises(TimeoutError, match="0 of 1"):
        publisher.wait(1, 0.1)


def test_arrays_and_tensors_fill_each_other(publisher, subscribe):
    publisher.publish([("a", np.full(3, 2.0)), ("b", torch.full([2], 3))])
    with torch.inference_mode():
        target = {"a": torch.zeros(3, dtype=torch.float64), "b": np.zeros(2, np.int64)}
    subscribe().update(target, PATIENCE)
    assert [each.tolist() for each in target.values()] == [[2, 2, 2], [3, 3]]


def test_mismatches_are_named_and_change_nothing(publisher, subscribe):
    subscriber, tied = subscribe(), np.zeros(1)
    publisher.publish({name: np.ones(1) for name in ("fits", "shape", "dtype", "extra", "x", "y")})
    target = {"fits": np.zeros(1), "shape": np.zeros(2), "dtype": np.zeros(1, "f4"), "lost": np.zeros(1)}
    with pytest.raises(Mismatch) as caught:
        subscriber.update({**target, "x": tied, "y": tied}, PATIENCE)
    assert str(caught.value).split("; ")[1:] == [
        "different: 'shape' is float64[1] there but float64[2] here, "
        "'dtype' is float64[1] there but float32[1] here",
        "tied here but not there: 'x' and 'y'",
        "published but not here: 'extra'",
        "here but not published: 'lost'",
    ]
    assert not target["fits"].any()
    with pytest.raises(Mismatch, match="'lost'"):
        subscriber.update({"lost": target["lost"]}, 0, strict=False)
    assert subscriber.update({name: target[name] for name in ("fits", "lost")}, 0, strict=False) == 1
    assert target["fits"].all()


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (torch.nn.Linear(1, 1), "expected a state dict"),
        ({"step": 3}, "'step' is of type int"),
        (list(torch.nn.Linear(2, 2).parameters()), "have no names"),
        ({"a": np.array([None])}, "not numbers"),
        ({"a": torch.empty(1, device="meta")}, "not a dense tensor"),
        ([("a", np.ones(1))] * 2, "two tensors are named"),
        ({}, "version 7 is not after version 7"),
    ],
)
def test_a_bad_state_leaves_the_last_version(publisher, state, message):
    publisher.publish({}, 7)
    with pytest.raises((TypeError, ValueError), match=message):
        publisher.publish(state, 7)
    assert publisher.version == 7


def test_a_loader_that_fails_or_scribbles_spoils_no_later_version(publisher, subscribe):
    subscriber, state = subscribe(), {"same": np.ones(9), "new": np.ones(9)}
    publisher.publish(state)
    with pytest.raises(ZeroDivisionError):
        subscriber.load(lambda pairs: 1 / 0, PATIENCE)
    assert (subscriber.version, subscriber.available) == (None, 1)
    subscriber.load(lambda pairs: pairs[0][1].fill(5))
    state = {"added": np.arange(3), **state, "new": np.zeros(9)}
    publisher.publish(state)
    assert contents(subscriber.receive(PATIENCE)) == contents(state)


def test_no_version_is_torn_while_they_come_faster_than_they_travel(publisher, subscribe):
    stop, state = threading.Event(), {str(index): np.zeros(100_000, np.int32) for index in range(12)}

    def train():
        while not stop.is_set():
            for index, tensor in enumerate(state.values()):
                tensor.fill(((publisher.version or 0) + 1) * 12 + index)
            publisher.publish(state)

    trainer, steady, seen = threading.Thread(target=train), [subscribe(), subscribe()], []
    trainer.start()
    try:
        for _ in range(8):
            with subscribe() as passing:
                for subscriber in passing, *steady:
                    weights = subscriber.receive(PATIENCE)
                    assert all(
                        (each == weights.version * 12 + int(name)).all() for name, each in weights.items()
                    )
            seen.append(weights.version)
    finally:
        stop.set()
        trainer.join()
    assert seen == sorted(set(seen)) and seen[-1] - seen[0] > len(seen)


def test_subscribers_outlive_publishers():
    program = """if True:
        import os, sys, numpy, mrc.weights
        publisher = mrc.weights.Publisher(int(sys.argv[1]), interfaces="lo")
        publisher.wait(1, 20)
        publisher.publish({"a": numpy.full(1 << 20, int(sys.argv[2]))}, int(sys.argv[2]))
        if sys.argv[3] == "crash":
            publisher.wait(1, 20, loaded=True)
            os._exit(0)"""
    with mrc.Endpoint(0, interfaces="lo") as probe:
        port = probe.port

    def start(*words):
        return subprocess.Popen([sys.executable, "-c", program, str(port), *words], stderr=subprocess.PIPE)

    with (
        start("9", "crash") as first,
        Subscriber(("127.0.0.1", port), PATIENCE, interfaces="lo") as subscriber,
    ):
        assert subscriber.receive(PATIENCE).version == 9 and first.wait() == 0
        with pytest.raises(TimeoutError, match="no new version"):
            subscriber.receive(0.1)
        with start("2", "exit") as second:  # it never calls close
            assert [(each.version, each["a"][-1]) for each in subscriber] == [(2, 2)]
            assert second.communicate()[1] == b""
        with pytest.raises(mrc.ConnectionClosed):
            subscriber.wait()
    with pytest.raises(mrc.Error, match="the subscriber is closed"):
        subscriber.receive()


def test_a_wrong_secret_or_a_stranger_disturbs_nobody():
    with Publisher(0, interfaces="lo", secret="right") as publisher:
        with pytest.raises(mrc.ConnectError, match="secret"):
            Subscriber(publisher.address, 0.5, interfaces="lo", secret="wrong")
        with mrc.Endpoint(interfaces="lo", secret="right") as endpoint:
            stranger = endpoint.connect(publisher.address)
            stranger.send(b"hello?")
            with pytest.raises(mrc.ConnectionAborted):
                stranger.recv().wait(PATIENCE)
        publisher.publish({"a": np.ones(1)})
        with Subscriber(publisher.address, interfaces="lo", secret="right") as subscriber:
            assert subscriber.wait(PATIENCE) == 1


def test_another_programs_port_is_not_taken_for_a_publisher():
    with mrc.Endpoint(0, interfaces="lo") as other, pytest.raises(mrc.ConnectError, match="as a publisher"):
        Subscriber(("127.0.0.1", other.port), timeout=1, interfaces="lo")
