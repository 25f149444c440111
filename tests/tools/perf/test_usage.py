import argparse
import socket

import pytest

from mrc._tools.dialling import chosen_address
from mrc._tools.perf import cli, main
from tests.tools.perf.harness import perf


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "either -s"),
        ("-s -c 127.0.0.1", "either -s"),
        ("-s -t 5", "--time is for the client"),
        ("-s -i 0", "--interval is for the client"),
        ("-c 127.0.0.1 -1", "--one-off is for the server"),
        ("-c 127.0.0.1 -t 1 -n 1M", "not allowed with"),
        ("-c 127.0.0.1 -R --bidir", "not allowed with"),
        ("-c 127.0.0.1 -t nan", "'nan' is not a time"),
        ("-c 127.0.0.1 -n 1Gb", "means bits"),
        ("-c 127.0.0.010", "octal"),
        ("-c 127.0.0.1 -n 0", "'0' is not a size"),
        ("-c 127.0.0.1 -l 1Q", "such as 4096"),
        ("-c 127.0.0.1 -l 1000T", "this machine has"),
        ("-c 127.0.0.1 -P 65", "from 1 to 64"),
        ("-c 127.0.0.1 -i 0.001", "at least 0.01"),
        ("-c 127.0.0.1 -p 0", "port above 0"),
        ("-c 127.0.0.1:5 -p 6", "has a port already"),
        ("-c 127.0.0.1 -C cubic", "needs --tcp"),
        ("-c 127.0.0.1 --tcp --paths 4", "does not apply"),
        ("-c 127.0.0.1 -B 127.0.0.1 --interfaces lo", "give one"),
        ("-c 127.0.0.1 --interfaces nonesuch0", "nonesuch0"),
        ("-c 127.0.0.1/8", "address alone, as 127.0.0.1"),
        ("-c me@127.0.0.1:5 -p 6", "has a port already"),
        ("node2", "goes after -c"),
        ("lat", "--client"),
        ("latency", "all_reduce"),
    ],
)
def test_bad_usage_is_named(words, complaint):
    assert complaint in perf(*words.split(), expect=2)["error"]


def test_without_json_errors_go_to_stderr(capsys):
    assert main(["-s", "--verify"]) == 2
    assert capsys.readouterr() == ("", "mrc-perf: --verify is for the client, which sets the test\n")


def test_no_server_is_a_failure_in_the_usual_shape():
    with socket.socket(type=socket.SOCK_DGRAM) as mute:
        mute.bind(("127.0.0.1", 0))
        port = mute.getsockname()[1]
        report = perf("-c", "127.0.0.1", "-B", "127.0.0.1", "-p", port, "--timeout", "0.2", expect=1)
    assert f"127.0.0.1:{port}" in report["error"]
    assert (report["intervals"], report["end"], report["planes"]) == ([], {}, [])


@pytest.mark.parametrize("mode", ["", "lat", "demo"])
def test_every_flag_has_a_long_form_and_is_in_the_manual(mode, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/commands.md").read_text()
    for action in cli._parser(mode)._actions:
        assert action.option_strings[-1].startswith("--")
        assert action.option_strings[-1] in manual


@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("a,b:9, ::1", "a:7,b:9,[::1]:7"),
        ("[fe80::1%e]:9", "[fe80::1%e]:9"),
        ("node2", "node2:7"),
        ("::1", "[::1]:7"),
        ("[::1]", "[::1]:7"),
        ("[::1]:9", "[::1]:9"),
        ("a:9", "a:9"),
    ],
)
def test_host_forms_and_the_port_from_the_environment(monkeypatch, host, address):
    monkeypatch.setenv("MRC_PORT", "7")
    assert chosen_address(host, argparse.Namespace(port=None)) == address
