"""The Python client of <mrc/group.h>. Other packages use only the names exported here.

`group` and `mrc.torch` turn arrays into `buffers`, and calls into `plans`. A `communicator` gives them to
the library as `jobs`, through its `membership`. `rendezvous` and `regroup` agree on the members,
`shared_endpoint` joins them, and `p2p` adds sends and receives.
"""

from mrc._collectives.buffers import Buffer, Bytes, as_buffer
from mrc._collectives.call import Call
from mrc._collectives.communicator import Communicator
from mrc._collectives.group import Group
from mrc._collectives.handle import Handle
from mrc._collectives.launch import VARIABLES, Launch, confining_loopback
from mrc._collectives.p2p.message import Message, Payload
from mrc._collectives.p2p.point_to_point import PointToPoint
from mrc._collectives.plans import Plan, Planner, in_sequence
from mrc._collectives.regroup import Lobby, Survivors
from mrc._collectives.rendezvous import Roster
from mrc._collectives.shared_endpoint import SharedEndpoint
from mrc._collectives.timers import Deadline

__all__ = [
    "VARIABLES",
    "Buffer",
    "Bytes",
    "Call",
    "Communicator",
    "Deadline",
    "Group",
    "Handle",
    "Launch",
    "Lobby",
    "Message",
    "Payload",
    "Plan",
    "Planner",
    "PointToPoint",
    "Roster",
    "SharedEndpoint",
    "Survivors",
    "as_buffer",
    "confining_loopback",
    "in_sequence",
]
