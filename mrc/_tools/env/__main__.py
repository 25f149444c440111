"""Reads a profile for the plugins, which are in C: see csrc/plugins/environment.c.

For each endpoint that the host may have, it prints "KEY VALUE" for each option, "ev PORT LABEL [INTERFACE]"
for each explicit path, and then "open".
"""

import sys
from collections.abc import Iterator

from mrc._profile import ConfigError, Profile, load_profile
from mrc._tools.internals import profile_values


def _lines(profile: Profile) -> Iterator[str]:
    values = {"interfaces": ",".join(profile.interfaces) or None, **profile_values(profile)}
    for table in profile.tables or [()]:
        yield "profile "
        yield from (f"{key} {value}" for key, value in values.items() if value is not None)
        yield from (f"ev {port} {label} {interface or ''}".rstrip() for port, label, interface in table)
        yield "open"


try:
    print("\n".join(_lines(load_profile(sys.argv[1].strip()))))
except (ConfigError, OSError) as error:
    sys.exit(str(error))
