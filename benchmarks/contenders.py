"""The transports by the names that the tables give them."""

from benchmarks.c_tcp import CTcp
from benchmarks.released import ReleasedWrites
from benchmarks.tcp import Mptcp, Tcp
from benchmarks.traffic import Transport
from benchmarks.writes import Writes

SMALL_BUFFER = 212_992
"""The usual `net.core.rmem_max`."""

TRANSPORTS: dict[str, Transport] = {
    "mrc": Writes(),
    "mrc-one-path": Writes({"paths": 1}),
    "mrc-small-buffer": Writes({"receive_buffer": SMALL_BUFFER}),
    "mrc-released": ReleasedWrites(),
    "c-tcp-bbr": CTcp("bbr"),
    "c-tcp-cubic": CTcp("cubic"),
    "c-tls": CTcp("cubic", tls=True),
    "mptcp": Mptcp("bbr"),
    "tcp-bbr": Tcp("bbr"),
    "tcp-cubic": Tcp("cubic"),
    "tcp-striped": Tcp("bbr", striped=True),
}
