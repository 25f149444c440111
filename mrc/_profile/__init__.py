"""The format of controller files and profiles. Reading one needs no privileges and touches nothing else."""

from mrc._profile._config import VERSION, Config, load
from mrc._profile._evs import EV
from mrc._profile._planes import IPV6_MIN_MTU, MAX_PLANES, IPAddress, IPInterface, IPNetwork, Plane
from mrc._profile._profile import Profile, load_profile, profile_of
from mrc._profile._section import ConfigError
from mrc._profile._srv6 import BLOCK_BITS, MAX_EVS, USID_BITS, Fabric, Path, Peer, Srv6, locator

__all__ = [
    "BLOCK_BITS",
    "EV",
    "IPV6_MIN_MTU",
    "MAX_EVS",
    "MAX_PLANES",
    "USID_BITS",
    "VERSION",
    "Config",
    "ConfigError",
    "Fabric",
    "IPAddress",
    "IPInterface",
    "IPNetwork",
    "Path",
    "Peer",
    "Plane",
    "Profile",
    "Srv6",
    "load",
    "load_profile",
    "locator",
    "profile_of",
]
