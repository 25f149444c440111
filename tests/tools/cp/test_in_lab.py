"""The command between lab hosts, through a real sshd."""

import json
import os
import signal
import subprocess

import pytest

from benchmarks.sshd import start_sshd
from tests.manual import blocks
from tests.needs import need_root, need_tools
from tests.tools.cp.harness import COMMAND, MIB, MRC, noise, partial_size, picture, until

SIZE = 24 * MIB


class Site:
    def __init__(self, lab, folder, here):
        self.lab, self.here, self.node2, self.node3 = lab, here, folder / "node2", folder / "node3"
        environment = start_sshd(folder, {"node2": lab.hosts[1], "node3": lab.hosts[2]})
        self.environment = {**environment, "PATH": f"{environment['PATH']}:{os.path.dirname(MRC)}"}
        (here / "checkpoint").mkdir()
        (here / "checkpoint" / "config.json").write_text("{}")
        (here / "checkpoint" / "model.safetensors").write_bytes(noise(SIZE))

    def start(self, *words):
        return self.lab.hosts[0].popen(
            [*COMMAND, "--json", *words], env=self.environment, stdout=subprocess.PIPE
        )


def finish(process, status=0):
    report = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == status, report
    return report


@pytest.fixture
def site(make_lab, tmp_path, here):
    need_root()
    need_tools("ssh", "sshd")
    return Site(make_lab(3, rate="50M"), tmp_path, here)


def test_the_manual(site):
    done = site.lab.hosts[0].run(["sh", "-ec", blocks("cp.md", "sh")[0]], env=site.environment)
    assert done.returncode == 0 and done.stdout.startswith("2 files, 24.0 MiB in "), done.stderr
    assert (
        picture(site.node2 / "step-100")
        == picture(site.node3 / "step-100")
        == picture(site.here / "checkpoint")
    )
    assert (site.here / "model.safetensors").read_bytes() == noise(SIZE)
    assert all(nic.counters().rx_bytes > SIZE / 8 for nic in site.lab.hosts[2].nics)


def test_it_finishes_when_the_plane_of_the_ssh_session_dies(site):
    process = site.start("-r", "checkpoint", "node2:")
    until(lambda: partial_size(site.node2 / "checkpoint"))
    with site.lab.planes[0].black_hole() as hole:
        finish(process)
    assert hole.packets > 0 and picture(site.node2 / "checkpoint") == picture(site.here / "checkpoint")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_copy_resumes_in_the_same_folder(site, ending):
    words, copied = ("-r", "checkpoint", "node2:step-100"), site.node2 / "step-100"
    with site.start(*words) as process:
        until(lambda: partial_size(copied) >= 2 * MIB)
        process.send_signal(ending)
    assert process.returncode != 0 and not (copied / "model.safetensors").exists()
    assert finish(site.start(*words))["bytes_sent"] <= SIZE - 2 * MIB + 2
    assert picture(copied) == picture(site.here / "checkpoint")


def test_a_source_that_changes_leaves_the_old_file(site):
    (site.node2 / "model").write_text("old")
    with open(site.here / "model", "wb", 0) as source:
        source.write(bytes(100 * MIB))
        process = site.start("model", "node2:")
        until(lambda: partial_size(site.node2))
        os.pwrite(source.fileno(), b"late", 0)
    assert finish(process, 1)["problems"] == ["model: changed while it was being copied"]
    assert os.listdir(site.node2) == ["model"] and (site.node2 / "model").read_text() == "old"


def test_a_firewall_is_explained_and_one_port_is_enough(site):
    need_tools("nft")
    with site.lab.hosts[1].firewall(tcp=[22], udp=[4971], reject=True) as firewall:
        assert "--udp-port" in finish(site.start("checkpoint/config.json", "node2:"), 1)["error"]
        assert firewall.packets > 0
        assert finish(site.start("--udp-port", "4971", "checkpoint/config.json", "node2:"))["files"] == 1
