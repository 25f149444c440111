from tests.api.peers import PATIENCE

LOOPBACKS = "127.0.0.1,127.0.0.2"
SIZE = 1 << 20


def write(pair, times=1, connection=None):
    """Returns once `times` writes of SIZE bytes are placed."""
    remote = pair.share(bytearray(SIZE))
    for _ in range(times):
        (connection or pair.outgoing).write(bytes(SIZE), remote).wait(PATIENCE)
