from concurrent.futures import ThreadPoolExecutor

import pytest

import mrc
from tests.api.peers import eventually
from tests.trust.peer import LOOKUP, PATIENCE, PING, PROOF, READ, REFUSE, decode

SECRET = b"correct horse"
WRONG_SECRET = 12


def assert_nobody_got_in(server):
    with pytest.raises(TimeoutError):
        server.accept(timeout=0)


def test_the_same_secret_connects_as_text_or_bytes(open_endpoint):
    server, client = open_endpoint(secret=SECRET), open_endpoint(secret=SECRET.decode())
    client.connect(("127.0.0.1", server.port)).send(b"hello")
    assert server.accept(PATIENCE).recv().wait(PATIENCE) == b"hello"


@pytest.mark.parametrize(
    ("listener", "dialler", "cause"),
    [(SECRET, b"other", "different secrets"), (SECRET, None, "only one"), (None, SECRET, "only one")],
)
def test_a_wrong_or_missing_secret_is_named_and_counted(open_endpoint, listener, dialler, cause):
    server = open_endpoint(secret=listener)
    with pytest.raises(mrc.ConnectError, match=cause):
        open_endpoint(secret=dialler).connect(("127.0.0.1", server.port))
    assert server.stats().refused_connections >= 1
    assert_nobody_got_in(server)


def test_the_documented_proofs_are_the_real_ones(open_endpoint, open_peer):
    server = open_endpoint(secret=SECRET)
    peer = open_peer(server).connect(secret=True)
    peer.setup(PROOF, peer.proof(SECRET))
    assert peer.expect(PROOF, REFUSE).body == peer.proof(SECRET, b"listener")
    assert server.accept(PATIENCE).peer == f"127.0.0.1:{peer.port}"


def test_a_replayed_handshake_is_refused(open_endpoint, open_peer):
    server = open_endpoint(secret=SECRET)
    honest = open_peer(server).connect(secret=True)
    honest.setup(PROOF, honest.proof(SECRET))
    honest.expect(PROOF)
    restarted = open_endpoint(secret=SECRET)
    replayer = open_peer(restarted)
    replayer.tag = honest.tag
    replayer.connect(secret=True, nonce=honest.nonce).setup(PROOF, honest.proof(SECRET))
    assert replayer.expect(PROOF, REFUSE)[:2] == (REFUSE, WRONG_SECRET)
    assert_nobody_got_in(restarted)


@pytest.mark.parametrize("guess", ["the listener's own", "wrong in its last bit", "zeros"])
def test_a_challenge_allows_one_guess(open_endpoint, open_peer, guess):
    server = open_endpoint(secret=SECRET)
    peer = open_peer(server).connect(secret=True)
    right = peer.proof(SECRET)
    guesses = {
        "the listener's own": peer.proof(SECRET, b"listener"),
        "wrong in its last bit": right[:-1] + bytes([right[-1] ^ 1]),
        "zeros": bytes(32),
    }
    for proof in (guesses[guess], right):
        peer.setup(PROOF, proof)
        assert peer.expect(PROOF, REFUSE)[:2] == (REFUSE, WRONG_SECRET)
    assert_nobody_got_in(server)


def test_a_listener_cannot_reflect_the_diallers_proof(open_endpoint, open_peer):
    client, impostor = open_endpoint(secret=SECRET), open_peer()
    with ThreadPoolExecutor(1) as pool:
        dialling = pool.submit(client.connect, ("127.0.0.1", impostor.port))
        impostor.listen(secret=True)
        impostor.setup(PROOF, impostor.expect(PROOF).body)
        with pytest.raises(mrc.ConnectError, match="different secrets"):
            dialling.result()


def test_nothing_is_named_read_or_written_before_the_proof(open_endpoint, open_peer):
    server, memory = open_endpoint(secret=SECRET), bytearray(b"private!")
    key = server.register(memory, name="weights", access="rw")._native.key
    peer = open_peer(server).connect(secret=True)

    def try_everything():
        peer.psn = peer.rqmsn = 0
        peer.ping()
        peer.write(key, b"mine")
        peer.record(LOOKUP, b"weights")
        peer.record(READ, bytes(16), subject=key, size=8, key=2)
        return peer.answers()

    assert try_everything() == []
    assert memory == b"private!"
    assert server.stats().unknown_packets == 3
    assert_nobody_got_in(server)

    peer.setup(PROOF, peer.proof(SECRET))
    peer.expect(PROOF)
    peer.establish()
    data = b"".join(packet for packet in try_everything() if not decode(packet))
    assert memory == b"mineate!"
    assert b"mineate!" in data
    assert key.to_bytes(4) in data


def test_a_proof_that_never_comes_leaves_nothing_behind(open_endpoint, open_peer):
    server = open_endpoint(secret=SECRET, peer_timeout=0.2)
    peer = open_peer(server).connect(secret=True)

    def is_forgotten():
        peer.setup(PING, bytes(12))
        return server.stats().unknown_packets > 0

    eventually(is_forgotten)
    assert server.stats().connections == 0
