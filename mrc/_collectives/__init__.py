"""Collectives over tagged messages.

`group` and `mrc.torch` turn arrays into `buffers`, and calls into `plans`. A `comm` runs its plans in order
on one thread: the algorithms of `small` and `large` talk through a `call`, while the `monitor` explains why
one stalls. `node` and `rendezvous` make the connections.
"""

from mrc._collectives.group import Group
from mrc._collectives.handle import Handle
from mrc._collectives.launch import VARIABLES, Launch

__all__ = ["VARIABLES", "Group", "Handle", "Launch"]
