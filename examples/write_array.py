"""One host writes an array straight into another's memory.

python write_array.py receive [PORT]
python write_array.py send HOST:PORT
"""

import sys

import numpy as np

import mrc

LENGTH = 1 << 22


def receive(port: int) -> None:
    with mrc.Endpoint(port=port) as endpoint:
        weights = np.zeros(LENGTH, np.float32)
        endpoint.register(weights, name="weights")
        print(f"listening on port {endpoint.port}", flush=True)
        connection = endpoint.accept(timeout=60)
        step, nbytes = connection.notification(timeout=60)  # the data is already in place
        print(f"step {step}: {nbytes} bytes, ending in {weights[-1]:.0f}")


def send(address: str) -> None:
    with mrc.Endpoint() as endpoint:
        connection = endpoint.connect(address, timeout=10, retry=True)
        remote = connection.region("weights")
        connection.write(np.arange(LENGTH, dtype=np.float32), remote, notify=7).wait(timeout=30)
        for plane in connection.stats().planes:
            print(f"{plane.interface} carried {plane.bytes_acknowledged} bytes to {plane.remote}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["receive"]:
            receive(4971)
        case ["receive", port]:
            receive(int(port))
        case ["send", address]:
            send(address)
        case _:
            sys.exit(__doc__)
