"""Jobs under NVIDIA's libnccl, which check every element of every all-reduce."""

import re
import signal
import struct
import sys
import urllib.request

import pytest

from benchmarks.case import RunFailed
from benchmarks.front_ends import Process, snapshot
from benchmarks.nccl_job import nccl_job

MIB = 1 << 20


def each(ranks, *stages):
    return [[rank.expect(stage) for rank in ranks] for stage in stages][-1]


def finish(ranks):
    for rank in ranks:
        rank.release()
    each(ranks, "destroyed", "exited")
    assert [rank.child.wait() for rank in ranks] == [0] * len(ranks)


@pytest.mark.parametrize("protocol", ["Simple", "LL"])
def test_three_ranks_reduce_under_loss_and_mrc_carries_it(make_lab, protocol):
    lab, sizes = make_lab(hosts=3), [4, 1028, 65540, 3 * MIB + 4]
    with nccl_job(lab, sizes, 0.1, settings={"NCCL_PROTO": protocol}) as ranks:
        each(ranks, "joined")
        with lab.drop(0.01) as loss:
            reduced = sum(each(ranks, "running", "reduced")[0]["rounds"] * size for size in sizes)
        totals = snapshot(lab.hosts[1], ranks[1].child.pid)["totals"]
        finish(ranks)
    assert loss.packets
    assert totals["bytes_received"] >= 0.99 * reduced * 4 / 3
    for nic in lab.hosts[1].nics:  # Under loss, some connections settle on its other address.
        planes = [plane for plane in totals["planes"] if plane["interface"] == nic.interface]
        assert sum(plane["bytes_sent"] for plane in planes) > reduced / 20


def test_a_job_finishes_through_the_cut_of_its_first_plane(lab):
    with nccl_job(lab, [4 * MIB], 0.5) as ranks:
        each(ranks, "joined", "running")
        with lab.planes[0].black_hole() as hole:
            assert each(ranks, "reduced")[0]["rounds"] > 2
        finish(ranks)
    assert hole.packets


@pytest.mark.parametrize(("settings", "readable"), [({}, False), ({"MRC_ENCRYPT": "0"}, True)])
def test_it_is_encrypted_with_no_key_file_or_secret(lab, tmp_path, settings, readable):
    homeless = {"HOME": "/dev/null", "XDG_CONFIG_HOME": "/dev/null", **settings}
    with lab.hosts[0].capture(tmp_path / "pcap"), nccl_job(lab, [MIB], 0, settings=homeless) as ranks:
        each(ranks, "joined", "running", "reduced")
    captured = (tmp_path / "pcap").read_bytes()
    assert len(captured) > 4 * MIB
    assert (struct.pack("4f", 1, 2, 3, 4) in captured) == readable


def test_an_abort_with_requests_in_flight_fails_the_peer_and_touches_no_freed_buffer(make_lab):
    lab = make_lab(rate="50M")
    with nccl_job(lab, [4 * MIB], 60) as ranks, lab.drop(0.02) as loss:
        each(ranks, "joined", "running")
        assert snapshot(lab.hosts[0], ranks[0].child.pid)["totals"]["pending"]
        ranks[0].child.send_signal(signal.SIGUSR1)
        assert [report["result"] for report in each(ranks, "aborted")] == [0, 6]  # ncclRemoteError
        for rank in ranks:
            rank.release()
        assert [rank.child.wait() for rank in ranks] == [0, 0]
        assert "abandoned" not in ranks[0].log
    assert loss.packets


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"MRC_INTERFACES": "nothing"}, "nothing"),
        ([{"MRC_SECRET": "one"}, {"MRC_SECRET": "another"}], "different secrets"),
        ([{"MRC_SECRET": "one"}, {}], "MRC_SECRET is set on some ranks and not on others"),
    ],
)
def test_a_job_fails_with_the_cause_and_does_not_fall_back(lab, settings, words):
    with nccl_job(lab, [1024], 0, settings=settings) as ranks:
        with pytest.raises(RunFailed, match="'stage': 'failed'"):
            each(ranks[:1], "joined", "running")
        # The first to fail may be gone before the other has learnt why.
        assert re.search(f"NET/mrcudp : .*{words}", ranks[0].log + ranks[1].log)


def test_a_profile_applies_and_the_metrics_show_the_job(lab, tmp_path):
    profile = tmp_path / "a profile.toml"
    profile.write_text(
        'version = 1\n[profile]\nmode = "generated"\ncount = 8\nfirst_port = 20000\nendpoints = 2\n'
    )
    settings, host = {"MRC_PROFILE": str(profile), "MRC_INTERFACES": "p1,p2"}, lab.hosts[0]
    serve = [sys.executable, "-m", "mrc.cli", "metrics", "--serve", "9471"]
    with Process(host, serve, {}), nccl_job(lab, [MIB], 0, settings=settings) as first:
        each(first, "joined", "running", "reduced")
        with nccl_job(lab, [MIB], 0, settings=settings) as second:
            each(second, "joined", "running", "reduced")
            seen = [snapshot(host, ranks[0].child.pid)["connections"][0] for ranks in (first, second)]
            with (
                host.enter(),
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    "http://127.0.0.1:9471/metrics"
                ) as page,
            ):
                metrics = page.read().decode()
    ports = [{path["source_port"] for path in connection["paths"]} for connection in seen]
    assert ports == [set(range(20000, 20016, 2)), set(range(20001, 20016, 2))]
    assert {plane["interface"] for plane in seen[0]["planes"]} == {"p1", "p2"}
    received = re.findall(r"(?m)^mrc_endpoint_received_bytes_total\S* (\S+)", metrics)
    assert len(received) == 2 and all(float(each) >= 2 * MIB for each in received)
