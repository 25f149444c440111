"""mrc beside its peers, on lab networks. See `python -m benchmarks --help`, and `case.py` to add one."""
