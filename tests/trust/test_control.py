"""The control socket of an endpoint that the test opens."""

import json
import os
import socket
import subprocess
import sys

import pytest

import mrc
from mrc._tools.admin_client import Client, list_endpoints
from tests.needs import need_root
from tests.trust.peer import PATIENCE

AS_ANOTHER_USER = """
import contextlib, os, socket, sys
os.setuid(65534)
with socket.socket(socket.AF_UNIX) as control:
    control.connect("\\0" + sys.argv[1])
    with contextlib.suppress(BrokenPipeError):
        control.sendall(b'{"command": "deny", "ev": 0, "denied": true}\\n')
    print(control.recv(4096).decode())
"""


@pytest.fixture
def name(open_endpoint):
    ours = os.getpid(), open_endpoint().port
    return next(listing.name for listing in list_endpoints() if listing[:2] == ours)


def test_another_user_is_refused(name):
    need_root()
    answer = subprocess.check_output([sys.executable, "-c", AS_ANOTHER_USER, name], timeout=PATIENCE)
    assert json.loads(answer) == {"version": 1, "error": "only the process's own user or root may control it"}
    with Client(name) as owner:
        assert owner.request({"command": "stats"})["denied"] == []


def test_a_request_without_end_is_cut_off_and_others_are_still_served(name):
    with socket.socket(socket.AF_UNIX) as endless, Client(name) as owner:
        endless.settimeout(PATIENCE)
        endless.connect(f"\0{name}")
        with pytest.raises(ConnectionError):
            endless.sendall(b"[" * (16 << 20))
        with pytest.raises(mrc.Error, match="unknown command"):
            owner.request({"command": "\x1b[2J"})
        assert owner.request({"command": "stats"})["pid"] == os.getpid()
