"""An MPI program that runs some of mpi4py's own tests: suite.py FOLDER ARGUMENT..."""

import runpy
import sys
from pathlib import Path

sys.path[:0] = [sys.argv.pop(1), str(Path(__file__).parents[2] / "benchmarks")]

from mpi_rank import WORLD, linger, report  # noqa: E402

report("running")
main = runpy.run_path(f"{sys.path[0]}/main.py")
sys.argv[0] = f"{sys.path[0]}/main.py"
program = object.__new__(main["TestProgram"])  # which exits when it has run
try:
    program.__init__(module=None)
except SystemExit:
    result = program.result
    linger(passed=WORLD.gather(result.testsRun - len(result.skipped) if result.wasSuccessful() else 0))
