"""Runs tshark with the shipped dissector, and compares what it finds with the scapy layers."""

import ipaddress
import os
import subprocess
from collections import defaultdict
from xml.etree import ElementTree

from scapy.packet import Raw

from mrc.dissect import BTH, RETH, SETH, Addresses, Offer
from mrc.wireshark import PLUGIN
from tests.needs import need_tools


def run(path, *options):
    need_tools("tshark")
    # A personal profile might hold another copy of the dissector.
    environment = {**os.environ, "HOME": str(path.parent), "XDG_CONFIG_HOME": str(path.parent)}
    command = ["tshark", "-n", "-X", f"lua_script:{PLUGIN}", "-r", path, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100, env=environment)
    assert result.returncode == 0, result.stderr
    assert "Lua" not in result.stderr, result.stderr
    assert "Lua Error" not in result.stdout, result.stdout[result.stdout.index("Lua Error") :][:300]
    return result.stdout


def decode(path, *options):
    """For each MRC packet, the values of each field by its filter name."""
    output = run(path, "-T", "pdml", "-J", "mrc _ws.lua", *options)
    assert "_ws.lua.error" not in output
    packets = []
    for protocol in ElementTree.fromstring(output).iterfind("packet/proto[@name='mrc']"):
        found = defaultdict(list)
        for field in protocol.iter("field"):
            found[field.get("name")].append(field.get("show"))
        packets.append(dict(found))
    return packets


def _expected_fields(captured):
    """What scapy found, under the dissector's names."""
    packet = captured.packet
    expected = defaultdict(list)
    addresses = [
        each for holder in (Offer, Addresses) if holder in packet for each in packet[holder].addresses
    ]
    for layer in [*packet.iterpayloads(), *addresses]:
        prefix = f"mrc.{type(layer).__name__.lower()}"
        for name, value in layer.fields.items():
            if name in ("icrc", "crc"):
                expected["mrc.icrc"] = [value] if value else []
            elif value in (None, b""):
                expected[f"{prefix}.{name}"] = []
            elif name == "load":
                expected["mrc.payload"].append(value)
            elif name == "flags":
                expected |= {f"{prefix}.{flag}": [int(flag in value)] for flag in value.names}
            elif "reserved" not in name and name not in ("padding", "addresses"):
                expected[f"{prefix}.{name}"].append(value)
    expected["mrc.icrc_ok"] = [] if captured.icrc_ok is None else [captured.icrc_ok]
    if RETH in packet and captured.size == len(captured.data):
        expected["mrc.payload_size"] = [len(packet[Raw]) if Raw in packet else 0]
    if BTH in packet and SETH in packet:
        sack = packet[SETH]
        expected["mrc.seth.sacked_psn"] = sack.sacked_psns
        expected["mrc.seth.ack_psn"] = [] if sack.pr else [sack.ack_psn]
        expected["mrc.seth.probe_id"] = [sack.probe_id] if sack.pr else []
    return expected


def _same(ours, shown):
    if isinstance(ours, bytes):
        return ours.hex(":") == shown
    if isinstance(ours, str):
        return ipaddress.ip_address(ours) == ipaddress.ip_address(shown)
    return ours == int({"True": "1", "False": "0"}.get(shown, shown), 0)


def assert_agrees_with_scapy(shown_packets, captured_packets):
    assert len(shown_packets) == len(captured_packets)
    for shown, captured in zip(shown_packets, captured_packets, strict=True):
        for name, ours in _expected_fields(captured).items():
            theirs = shown.get(name, [])
            assert len(ours) == len(theirs), (name, ours, theirs, captured)
            assert all(map(_same, ours, theirs)), (name, ours, theirs, captured)
