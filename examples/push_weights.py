"""A trainer pushes each new version of its weights to several servers at once.

python push_weights.py serve PORT
python push_weights.py train HOST:PORT [HOST:PORT ...]

A server keeps two copies. It serves from one while the trainer writes the other, so it never sees half a
version.
"""

import sys

import numpy as np

import mrc

LENGTH = 1 << 21
VERSIONS = 5


def serve(port: int) -> None:
    copies = np.zeros((2, LENGTH), np.float32)
    with mrc.Endpoint(port=port) as endpoint:
        endpoint.register(copies, name="weights")
        print(f"listening on port {endpoint.port}", flush=True)
        trainer = endpoint.accept(timeout=60)
        try:
            while True:
                version = trainer.notification().value
                live = copies[version % 2]
                print(f"serving version {version}: weights from {live.min():.0f} to {live.max():.0f}")
                trainer.send(b"switched")  # the other copy is now free
        except mrc.ConnectionClosed:
            print("the trainer has finished")


def train(addresses: list[str]) -> None:
    weights = np.zeros(LENGTH, np.float32)
    with mrc.Endpoint() as endpoint:
        servers = [endpoint.connect(address, retry=True) for address in addresses]
        remotes = [server.region("weights") for server in servers]
        for version in range(1, VERSIONS + 1):
            weights += 1
            writes = [
                server.write(weights, remote, offset=version % 2 * weights.nbytes, notify=version)
                for server, remote in zip(servers, remotes, strict=True)
            ]
            for write, server in zip(writes, servers, strict=True):
                write.wait(timeout=60)
                server.recv().wait(timeout=60)
        print(f"pushed {VERSIONS} versions to {len(servers)} servers")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", port]:
            serve(int(port))
        case ["train", *addresses] if addresses:
            train(addresses)
        case _:
            sys.exit(__doc__)
