"""The Wireshark dissector. `python -m mrc.wireshark` prints its path."""

from pathlib import Path

__all__ = ["PLUGIN"]

PLUGIN = Path(__file__).with_name("mrc.lua")
