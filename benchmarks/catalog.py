"""Every case, in the order of a whole run."""

from benchmarks.case import Case

CASES: list[Case] = []
