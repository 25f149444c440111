"""Receives of one tag and of any, mixed at random, against the rule that each in turn takes what it can."""

import random

import pytest

import mrc
from tests.api.peers import PATIENCE, abandon, join

TAGS = [0, 1, 2]
LARGE = 70_000


def due(receives, messages):
    """Each receive, in the order posted, is due the oldest message that it accepts and that is left."""
    left, pairs = list(messages), {}
    for receive, (tag, _) in receives.items():
        if message := next((each for each in left if tag in (mrc.ANY_TAG, each[0])), None):
            left.remove(message)
            pairs[receive] = message
    return pairs


def take(receive, receives, messages):
    message, (_, into) = due(receives, messages)[receive], receives.pop(receive)
    got = receive.wait(PATIENCE)
    assert (receive.tag, got if into is None else bytes(into[:got])) == message[:2]
    messages.remove(message)


@pytest.mark.parametrize("seed", range(4))
def test_each_receive_gets_the_message_that_it_is_due(seed):
    chance, server, client = random.Random(seed), mrc.Endpoint(0, paths=8), mrc.Endpoint(paths=8)
    try:
        near, far = join(client, server)
        fence = mrc.RemoteRegion.from_token(server.register(bytearray(1), access="r").token)
        receives, messages = {}, []
        for serial in range(1500):
            step = chance.choice(
                ["send", "send", "recv", "recv", "recv", "cancel", "take", "take", "withdraw"]
            )
            if step == "send" and len(messages) < 12:
                tag, data = chance.choice(TAGS), (b"%d" % serial).ljust(chance.choice([8, LARGE]))
                messages.append((tag, data, near.send(data, tag)))
            elif step == "recv" and len(receives) < 12:
                tag, into = (
                    chance.choice([*TAGS, mrc.ANY_TAG, mrc.ANY_TAG]),
                    chance.choice([None, bytearray(LARGE)]),
                )
                receives[far.recv(into, tag)] = tag, into
            elif step == "cancel" and receives:
                del receives[receive := chance.choice(list(receives))]
                assert receive.cancel()
            elif step == "take" and (pairs := due(receives, messages)):
                take(chance.choice(list(pairs)), receives, messages)
            elif step == "withdraw" and messages and (message := chance.choice(messages))[2].withdraw():
                messages.remove(message)
                near.read(fence, bytearray(1)).wait(PATIENCE)  # the peer has heard of it
    finally:
        abandon(client), abandon(server)
