"""Decode and build MRC packets with scapy (`pip install mrc-transport[dissect]`).

for captured in read_capture("run.pcap"):
    print(captured.source, captured.icrc_ok, captured.packet.summary())

packet = IPv6(dst="::1") / UDP() / BTH(dqp=5, psn=1) / METH(msn=1) / RETH(dmalen=2) / b"hi"
"""

import importlib.util

if importlib.util.find_spec("scapy") is None:
    raise ModuleNotFoundError("mrc.dissect needs scapy: pip install 'mrc-transport[dissect]'", name="scapy")

from mrc.dissect._capture import Captured, bind_port, read_capture
from mrc.dissect._layers import (
    AETH,
    BTH,
    EETH,
    ERTH,
    METH,
    NETH,
    PETH,
    RETH,
    SETH,
    TSETH,
    CCState,
    ImmDt,
    Sealed,
    icrc,
)
from mrc.dissect._setup import (
    Addresses,
    Close,
    Cookie,
    Hello,
    Mode,
    Noise,
    Offer,
    OfferAddress,
    Parameters,
    Piece,
    Ping,
    PortStatus,
    Proof,
    Setup,
    Trial,
)

__all__ = [
    "AETH",
    "BTH",
    "EETH",
    "ERTH",
    "METH",
    "NETH",
    "PETH",
    "RETH",
    "SETH",
    "TSETH",
    "Addresses",
    "CCState",
    "Captured",
    "Close",
    "Cookie",
    "Hello",
    "ImmDt",
    "Mode",
    "Noise",
    "Offer",
    "OfferAddress",
    "Parameters",
    "Piece",
    "Ping",
    "PortStatus",
    "Proof",
    "Sealed",
    "Setup",
    "Trial",
    "bind_port",
    "icrc",
    "read_capture",
]
