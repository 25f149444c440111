"""The Python client of the C library. Python keeps the pins, checks the buffers and raises the exceptions."""

from mrc._transport.connection import (
    Connection,
    Notification,
    no_such_region,
    start_close,
    start_lookup,
    start_notification,
)
from mrc._transport.cq import CompletionQueue
from mrc._transport.dial import Address, Dial
from mrc._transport.endpoint import BaseEndpoint, Endpoint, connection_of, handle_of
from mrc._transport.environment import default_port, endpoint_options
from mrc._transport.events import Event
from mrc._transport.handle import MOST_CONNECTIONS, MOST_WITH_PATHS, EndpointHandle, Record
from mrc._transport.handshake import near_address
from mrc._transport.keys import export_key, generate_key, import_key, key_fingerprint, key_path
from mrc._transport.memory import byte_view
from mrc._transport.native import ffi, lib, owning
from mrc._transport.options import profile_values, whole_number
from mrc._transport.receive import ANY_TAG, AnyTag, Receive
from mrc._transport.region import Region, RemoteRegion
from mrc._transport.stats import PATH_STATES, ConnectionStats, EndpointStats, Histogram, PathStats, PlaneStats
from mrc._transport.timeouts import SLICE_NS, Timeout, seconds, slices
from mrc._transport.transfer import Transfer, is_pending, not_done
from mrc._transport.waiting import first_done, list_transfers, none_done, wait_any

__all__ = [
    "ANY_TAG",
    "MOST_CONNECTIONS",
    "MOST_WITH_PATHS",
    "PATH_STATES",
    "SLICE_NS",
    "Address",
    "AnyTag",
    "BaseEndpoint",
    "CompletionQueue",
    "Connection",
    "ConnectionStats",
    "Dial",
    "Endpoint",
    "EndpointHandle",
    "EndpointStats",
    "Event",
    "Histogram",
    "Notification",
    "PathStats",
    "PlaneStats",
    "Receive",
    "Record",
    "Region",
    "RemoteRegion",
    "Timeout",
    "Transfer",
    "byte_view",
    "connection_of",
    "default_port",
    "endpoint_options",
    "export_key",
    "ffi",
    "first_done",
    "generate_key",
    "handle_of",
    "import_key",
    "is_pending",
    "key_fingerprint",
    "key_path",
    "lib",
    "list_transfers",
    "near_address",
    "no_such_region",
    "none_done",
    "not_done",
    "owning",
    "profile_values",
    "seconds",
    "slices",
    "start_close",
    "start_lookup",
    "start_notification",
    "wait_any",
    "whole_number",
]
