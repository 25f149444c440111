"""The settings that a program may give a process group."""

import dataclasses
from collections.abc import Sequence

from mrc._transport import Timeout


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """For `pg_options`. Each is the endpoint's argument of that name, and defaults to its MRC_* variable.

    A subgroup that is given none has the default group's.
    """

    secret: str | bytes | None = dataclasses.field(default=None, repr=False)
    public: bool | None = None
    encrypt: bool | None = None
    interfaces: str | Sequence[str] | None = None
    peer_timeout: Timeout = None
