"""The transports by the names that the tables give them."""

from benchmarks.tcp import Mptcp, Tcp
from benchmarks.traffic import Transport
from benchmarks.writes import Writes

SMALL_BUFFER = 212_992
"""The usual `net.core.rmem_max`."""

TRANSPORTS: dict[str, Transport] = {
    "mrc": Writes(),
    "mrc-one-path": Writes({"paths": 1}),
    "mrc-small-buffer": Writes({"receive_buffer": SMALL_BUFFER}),
    "mptcp": Mptcp("bbr"),
    "tcp-bbr": Tcp("bbr"),
    "tcp-cubic": Tcp("cubic"),
    "tcp-striped": Tcp("bbr", striped=True),
}
