"""`mrc sim`: the real protocol engine on a network in virtual time. The benchmarks run it too."""

from mrc._tools.sim._faults import Fault
from mrc._tools.sim._network import reference
from mrc._tools.sim._run import simulate
from mrc._tools.sim._traffic import ENDLESS, Flow
from mrc._tools.sim.cli import configure, run

__all__ = ["ENDLESS", "Fault", "Flow", "configure", "reference", "run", "simulate"]
