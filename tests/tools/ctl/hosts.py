"""Running the controller on a lab's hosts, and looking at them with a tool that is not ours."""

import contextlib
import io
import json
import subprocess
from pathlib import Path

import pytest

from mrc.cli import main
from tests.needs import need_tools

_DUMP = "link\naddress\nroute show table all\nrule\n"
_SYSCTLS = ("arp_ignore", "arp_announce", "promote_secondaries")


def command(host, *words):
    """`mrc WORDS --json` in this process, as starting one is slow under emulation: status and report."""
    with host.enter() if host else contextlib.nullcontext(), contextlib.redirect_stdout(io.StringIO()) as out:
        status = main([*map(str, words), "--json"])
    return status, json.loads(out.getvalue())


class Controller:
    def __init__(self, directory):
        self.directory = directory

    def file(self, host):
        return self.directory / f"{host.name}.toml"

    def attempt(self, host, text, *words):
        """Apply `text`, or remove everything if it is None."""
        if text is not None:
            self.file(host).write_text(text)
        verb = ["remove"] if text is None else ["apply", self.file(host)]
        return command(host, "ctl", *verb, "--state-dir", self.directory / "state", *words)

    def apply(self, host, text, *words):
        status, report = self.attempt(host, text, *words)
        assert status == 0, report
        return [f"{change['action']} {change['item']}" for change in report["changes"]]

    def remove(self, host, *words):
        return self.apply(host, None, *words)


@pytest.fixture
def ctl(tmp_path):
    need_tools("ip")
    return Controller(tmp_path)


def ip(host, lines, *options):
    with host.enter():
        done = subprocess.run(["ip", *options, "-batch", "-"], input=lines, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def snapshot(host):
    """The host's configuration, less what the kernel adds and changes by itself as links come up."""
    links, addresses, routes, rules = map(json.loads, ip(host, _DUMP, "-json").splitlines())
    rules += json.loads(ip(host, "rule\n", "-json", "-6"))
    with host.enter():
        settings = Path("/proc/sys/net/ipv4/conf")
        sysctls = {str(path): path.read_text() for name in _SYSCTLS for path in settings.glob(f"*/{name}")}
    return {
        "links": sorted((link["ifname"], link["mtu"], "UP" in link["flags"]) for link in links),
        "addresses": sorted(
            (link["ifname"], address["local"], address["prefixlen"])
            for link in addresses
            for address in link["addr_info"]
            if address["scope"] == "global"
        ),
        "routes": sorted(
            json.dumps({**route, "flags": None})
            for route in routes
            if route.get("table") != "local" and not route["dst"].startswith("fe80")
        ),
        "rules": sorted(map(json.dumps, rules)),
        "sysctls": sysctls,
    }
