import json
import os
import signal
import subprocess
import sys

import pytest

from mrc.cli import main
from tests.lab.traffic import eventually, has_ended
from tests.lab.users import without_privileges

MRC_LAB = [sys.executable, "-m", "mrc.cli", "lab"]
SEND_FIVE = "import socket; [socket.socket(2, 2).sendto(bytes(5000), ('{}', 9)) for _ in range(5)]"


def command(*words, prefix=(), status=0):
    result = subprocess.run([*prefix, *MRC_LAB, *words], capture_output=True, text=True, timeout=60)
    assert result.returncode == status, result.stderr
    return result.stdout


@pytest.fixture
def up(make_lab, tmp_path, monkeypatch):
    """Brings up a lab that no other run can see, and ends it after the test."""
    make_lab(1, 1).close()
    monkeypatch.setenv("MRC_LAB_DIR", str(tmp_path / "labs"))
    servers = []

    def start(*words):
        report = json.loads(command("up", "--json", *words))
        servers.append(os.pidfd_open(report["pid"]))
        return report

    yield start
    for server in servers:
        if not has_ended(server, 0):
            signal.pidfd_send_signal(server, signal.SIGTERM)
        assert has_ended(server)
        os.close(server)


@pytest.fixture
def ask(capsys):
    def run(*words, status=0):
        assert main(["lab", *words, "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def test_a_session(up, ask):
    report = up("--rate", "500M,none", "--spines", "2", "--ecn", "30K,90K", "--mtu", "6000")
    assert (report["version"], report["mtu"]) == (1, 6000)
    assert [(plane["rate"], len(plane["spines"])) for plane in report["planes"]] == [(5e8, 2), (None, 2)]
    send = ["run", "h0", "--", sys.executable, "-c", SEND_FIVE.format(report["hosts"][1]["nics"][1]["ipv4"])]

    def received():
        return ask("show")["hosts"][1]["nics"][1]["rx_bytes"] // 5000

    assert ask("inject", "h0/p1/outbound", "drop", "100%")["faults"][0]["id"] == 1
    ask("inject", "p0/s1", "flap", "20ms", "0.02")
    command(*send)
    assert received() == 0
    assert [(fault["packets"], fault["active"]) for fault in ask("clear", "1")["faults"]] == [(5, False)]
    command(*send)
    assert received() == 5
    assert [fault["outages"] > 1 for fault in ask("clear")["faults"]] == [True]
    assert "drop 1.0 on h0/p1/outbound  cleared  5" in command("show")
    command("run", "h1", "sh", "-c", "exit 7", status=7)
    ask("down")
    assert "no lab named 'default'" in ask("show", status=1)["error"]


def test_mistakes_name_the_cause_and_leave_the_lab_up(up, ask):
    up("--planes", "1")
    for words, cause in [
        ("inject p7 black-hole", "no 'p7'"),
        ("inject p0 drop", "takes SHARE"),
        ("inject p0 drop 5", "between 0 and 1"),
        ("inject p0 delay soon", "not a time"),
        ("inject p0 reboot 1s", "does not apply to p0"),
        ("inject p0 flap 1 1 --unplug", "does not apply to p0"),
        ("inject p0 close", "invalid choice"),
        ("clear 3", "no fault 3"),
        ("show --name ../x", "a lab's name"),
        ("up --trim 1M", "within the limit"),
    ]:
        assert cause in ask(*words.split(), status=2)["error"]
    assert "already up" in command("up", "--json", status=1)
    assert "2 planes need" in command("up", "--name=b", "--planes=2", "--rate=1G,1G,1G", "-J", status=2)
    assert ask("show")["faults"] == []


def test_a_killed_lab_ends_its_processes_and_frees_its_name(up):
    server = up("--planes", "1")["pid"]
    guest = [*MRC_LAB, "run", "h0", "sh", "-c", "echo; exec sleep 60"]
    with subprocess.Popen(guest, stdout=subprocess.PIPE) as sleeper:
        sleeper.stdout.readline()
        os.kill(server, signal.SIGKILL)
        eventually(lambda: sleeper.poll() == -signal.SIGKILL)
    assert up("--planes", "1")["pid"] != server


def test_a_folder_that_others_can_write_is_refused(ask, tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("MRC_LAB_DIR", str(tmp_path))
    assert "mode 700" in ask("show", status=1)["error"]


def test_a_plain_user_has_the_whole_command(up):
    script = """
        trap '"$@" down' EXIT
        "$@" up --planes 1 --trim 100K >/dev/null
        "$@" run h0 -- "$@" inject lab corrupt 1%
        "$@" run h1 -- ls /sys/class/net
        "$@" isolate -- "$1" -c 'from mrc.lab import Lab; print(Lab(1, 1).hosts[0].ipv4)'
    """
    output = command(prefix=[*without_privileges(), "sh", "-ec", script, "sh"]).split()
    assert "corrupt" in output and output[-3:] == ["lo", "p0", "10.0.0.1"]
