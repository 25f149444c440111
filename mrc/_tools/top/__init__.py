"""The parts of `mrc top`."""
