"""The handshake against PyPI's noiseprotocol. driver.c asserts that a failed call changes nothing."""

import itertools
import random

import pytest
from noise.connection import NoiseConnection

PSK, PROLOGUE, RANDOM = bytes(range(32)), b"prologue", bytes(range(100, 132))


def other_end(initiates, psk=PSK, prologue=PROLOGUE):
    end = NoiseConnection.from_name(b"Noise_NNpsk0_25519_ChaChaPoly_SHA256")
    end.set_as_initiator() if initiates else end.set_as_responder()
    end.set_psks(psk)
    end.set_prologue(prologue)
    end.start_handshake()
    return end


def keys_that_match(end):
    protocol = end.noise_protocol
    return protocol.cipher_state_decrypt.k, protocol.cipher_state_encrypt.k, end.get_handshake_hash()


def damaged(message):
    yield message + b"\0"
    for at in range(len(message)):
        yield message[:at]
        yield message[:at] + bytes([message[at] ^ 0x80]) + message[at + 1 :]


@pytest.mark.parametrize("initiates", [True, False])
def test_it_agrees_with_another_implementation(call, initiates):
    generator = random.Random(3)
    for sizes in itertools.product([0, 1, 700], repeat=3):
        psk, ephemeral, prologue, ours, theirs = map(generator.randbytes, (32, 32, *sizes))
        end = other_end(not initiates, psk, prologue)
        assert call("start", psk, prologue)[0]
        if initiates:
            assert end.read_message(call("write", ephemeral, ours)[1]) == ours
            assert call("read", end.write_message(theirs)) == (True, theirs, *keys_that_match(end))
        else:
            assert call("read", end.write_message(theirs))[:2] == (True, theirs)
            done, message, *keys = call("write", ephemeral, ours)
            assert done and end.read_message(message) == ours
            assert tuple(keys) == keys_that_match(end)


def test_a_bad_first_message_costs_no_exchange_and_ends_nothing(call):
    call("start", PSK, PROLOGUE)
    good = other_end(True).write_message(b"offer")
    strangers = other_end(True, psk=bytes(32)), other_end(True, prologue=b"another")
    for message in (*damaged(good), *(end.write_message(b"offer") for end in strangers)):
        done, payload, *_ = call("read", message)
        assert not done and not any(payload)
    assert call("read", good)[:2] == (True, b"offer")
    assert call("exchanges") == (True, b"\0")


def test_a_bad_second_message_ends_nothing(call):
    end = other_end(False)
    call("start", PSK, PROLOGUE)
    first = call("write", RANDOM, b"offer")[1]
    end.read_message(first)
    good = end.write_message(b"answer")
    for message in (*damaged(good), first, bytes(32) + good[32:]):
        done, *results = call("read", message)
        assert not done and not any(b"".join(results))
    assert call("read", good) == (True, b"answer", *keys_that_match(end))


def test_a_key_of_small_order_gives_no_keys(call):
    end = other_end(True)
    state = end.noise_protocol.handshake_state
    state.e = end.noise_protocol.dh_fn.generate_keypair()
    state.e.public_bytes = bytes(32)
    call("start", PSK, PROLOGUE)
    assert call("read", end.write_message(b""))[0]
    done, _, *keys = call("write", RANDOM, b"")
    assert not done and not any(b"".join(keys))


@pytest.mark.parametrize("initiates", [True, False])
def test_every_step_can_be_tried_again_after_running_out_of_memory(call, initiates):
    def at_last(*words):
        for nth in itertools.count(1):
            call("fail-hmac", bytes([nth]))
            done, *results = call(*words)
            if done:
                assert nth > 3
                return results

    end = other_end(not initiates)
    at_last("start", PSK, PROLOGUE)
    if initiates:
        end.read_message(at_last("write", RANDOM, b"ours")[0])
        _, *keys = at_last("read", end.write_message(b"theirs"))
    else:
        at_last("read", end.write_message(b"theirs"))
        message, *keys = at_last("write", RANDOM, b"ours")
        end.read_message(message)
    assert tuple(keys) == keys_that_match(end)
