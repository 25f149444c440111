"""Surveys two hosts and probes the planes between them. `mrc doctor` asks, and `mrc-perf -s` answers.

It loads pyroute2, which is slow, so import it only where it is needed.
"""

from mrc._tools.probe_service._exchange import MAX_ROUND, Delivery, End, ProbeResult, Session, answer
from mrc._tools.probe_service._firewall import Chain
from mrc._tools.probe_service._probes import LARGEST, SMALL, Probe
from mrc._tools.probe_service._survey import (
    WANTED_BUFFER,
    Nic,
    Route,
    Survey,
    silent_neighbour,
    subnet_devices,
    take_survey,
)

__all__ = [
    "LARGEST",
    "MAX_ROUND",
    "SMALL",
    "WANTED_BUFFER",
    "Chain",
    "Delivery",
    "End",
    "Nic",
    "Probe",
    "ProbeResult",
    "Route",
    "Session",
    "Survey",
    "answer",
    "silent_neighbour",
    "subnet_devices",
    "take_survey",
]
