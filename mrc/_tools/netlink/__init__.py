"""The controller's part of the kernel's network, which `mrc ctl` changes and `mrc map` reads.

It loads pyroute2, which is slow, so import it only where it is needed.
"""

from mrc._tools.netlink._items import MAIN_TABLE, Address, Item, Route, Rule, Setting, Vlan
from mrc._tools.netlink._kernel import Kernel
from mrc._tools.netlink._numbering import Numbering

__all__ = ["MAIN_TABLE", "Address", "Item", "Kernel", "Numbering", "Route", "Rule", "Setting", "Vlan"]
