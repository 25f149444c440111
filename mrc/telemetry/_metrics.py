"""Which statistic becomes which metric."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    field: str
    name: str
    help: str


def _counter(field: str, help: str, name: str | None = None) -> Metric:
    return Metric("counter", field, name or field, help)


_TRAFFIC = (
    _counter("bytes_sent", "Payload sent", "sent_bytes"),
    _counter("bytes_acknowledged", "Payload that the peer has placed", "acknowledged_bytes"),
    _counter("bytes_received", "Payload placed here", "received_bytes"),
    _counter("packets_sent", "Data packets sent, repeats included", "sent_packets"),
    _counter("packets_resent", "Data packets sent again", "resent_packets"),
    _counter("packets_lost", "Data packets judged lost", "lost_packets"),
    _counter("packets_received", "Data packets placed here", "received_packets"),
)
_RTT = Metric("histogram", "rtt_histogram", "rtt_seconds", "Round-trip times")
_MARKED = "Packets that the peer reported with an ECN mark"

CONNECTION = (
    *_TRAFFIC,
    _counter("duplicates", "Packets that arrived more than once", "duplicate_packets"),
    _counter("spurious_losses", "Packets judged lost that had arrived"),
    _counter("corrupt_packets", "Packets that failed their CRC"),
    _counter("foreign_packets", "Packets from an address that is not verified"),
    _counter("trimmed_packets", "Packets that arrived trimmed"),
    _counter("probes_sent", "Probes sent", "sent_probes"),
    _counter("operations", "Writes, reads and sends completed"),
    Metric("gauge", "pending", "pending_operations", "Operations posted and not finished"),
    _RTT,
    Metric("histogram", "completion_histogram", "completion_seconds", "From post to completion"),
)
TOTALS = (
    *CONNECTION,
    _counter("opened", "Connections established", "opened_connections"),
    Metric("gauge", "open", "connections", "Connections established and not ended"),
)
ENDPOINT = (
    _counter("malformed_packets", "Packets that could not be decoded"),
    _counter("unknown_packets", "Packets for no known connection"),
    _counter("refused_connections", "Connections refused"),
    _counter("socket_drops", "Datagrams that the kernel dropped at the socket"),
    _counter("truncated_reads", "Datagrams too long to read"),
    _counter("send_errors", "Sends that the kernel refused"),
    _counter("unsegmented_sends", "Sends made without segmentation offload"),
    Metric("gauge", "regions", "regions", "Registered regions"),
    Metric("gauge", "receive_buffer", "receive_buffer_bytes", "The socket's receive buffer"),
    Metric("gauge", "send_buffer", "send_buffer_bytes", "The socket's send buffer"),
)
PLANE = (
    *_TRAFFIC,
    _counter("packets_marked", _MARKED, "marked_packets"),
    _counter("packets_trimmed", "Packets that the peer reported as trimmed", "trimmed_packets"),
    Metric("gauge", "in_flight", "in_flight_bytes", "Sent and not yet acknowledged"),
    _RTT,
)
PATH = (
    _counter("sent", "Data packets sent", "sent_packets"),
    _counter("acknowledged", "Data packets that the peer has placed", "acknowledged_packets"),
    _counter("lost", "Data packets judged lost", "lost_packets"),
    _counter("marked", _MARKED, "marked_packets"),
    Metric("gauge", "state", "state", "0 good, 1 skip, 2 assumed bad, 3 denied"),
    _RTT,
)

# These are worked out for each scrape.
PLANE_STATE = Metric("gauge", "count", "connections", "Open connections that see the plane in this state")
EVENTS = Metric("counter", "count", "events", "Changes to paths and planes")
MISSED_EVENTS = Metric("counter", "count", "missed_events", "Events overwritten before they were counted")
UNLISTED = Metric("gauge", "count", "unlisted_connections", "Open connections without series of their own")
