"""Verified traffic under random faults. Memory and descriptors must stay flat."""
