import contextlib
import socket
import time

import pytest

from mrc._tools.perf import _link, _streams, main
from mrc._tools.perf._pattern import Pattern
from tests.tools.perf.harness import output_of, perf

PROTOCOLS = pytest.mark.parametrize("protocol", [[], ["--tcp"]], ids=["mrc", "tcp"])


@PROTOCOLS
@pytest.mark.parametrize(
    ("flags", "nbytes"),
    [
        ([], 150_000_001),  # more than twice round the working set
        (["-R", "-l", "4097", "--depth", "1"], 1_000_003),
        (["--bidir", "-P", "3", "-l", "8m"], 100_000_000),
        (["-P", "4", "-l", "1"], 3),
    ],
)
def test_exactly_the_bytes_asked_for_arrive_and_are_checked(server, protocol, flags, nbytes):
    report = perf(*server.dial, *protocol, *flags, "-n", nbytes, "--verify", "-i", "0.02")
    for suffix in ["", "_bidir_reverse"] if "--bidir" in flags else [""]:
        received = report["end"]["sum_received" + suffix]
        assert received["bytes"] == received["verified_bytes"] == nbytes
        assert report["end"]["sum_sent" + suffix]["bytes"] == nbytes
        assert sum(interval["sum" + suffix]["bytes"] for interval in report["intervals"]) == nbytes
        assert received["sender"] == ("-R" not in flags and not suffix)
    assert server.outcomes.get(timeout=10).error == ""


def test_a_count_past_32_bits(server):
    nbytes = (1 << 32) + 12345
    assert perf(*server.dial, "-n", nbytes, "-l", "4M")["end"]["sum_received"]["bytes"] == nbytes


def test_a_timed_report_has_the_shape_of_iperf3s_and_the_planes(server):
    report = perf(*server.dial, "-t", "0.4", "-i", "0.1", "-l", "64k")
    assert list(report) == ["schema_version", "start", "intervals", "end", "planes"]
    assert report["schema_version"] == 1
    assert report["start"]["connecting_to"] == {"host": "127.0.0.1", "port": server.port}
    assert report["start"]["test_start"]["blksize"] == 65536
    received, spans = report["end"]["sum_received"], [each["sum"] for each in report["intervals"]]
    assert received["seconds"] >= 0.39
    assert received["bits_per_second"] == pytest.approx(8 * received["bytes"] / received["seconds"])
    assert [span["start"] for span in spans] == [0, *(span["end"] for span in spans[:-1])]
    assert 0 < max(span["longest_pause"] for span in spans) == report["end"]["sum_sent"]["longest_pause"]
    assert [plane["local"] for plane in report["planes"]] == ["127.0.0.1", "127.0.0.2"]
    assert all(plane["bytes"] and plane["packets"] for plane in report["planes"])
    assert sum(plane["bytes"] for plane in report["planes"]) == pytest.approx(received["bytes"], rel=0.01)
    assert min(report["end"]["cpu_seconds_per_gb"][end] for end in ("host", "remote")) > 0


def test_the_text_report(server):
    status, text = output_of(main, *server.dial, "-n", "3M", "--bidir", "-P", "2", "--verify")
    assert status == 0
    totals = [line.split() for line in text.splitlines() if line.endswith("receiver")]
    assert [(words[0], *words[3:5]) for words in totals] == [
        (way, "3.00", "MiB") for way in ("forward", "reverse")
    ]
    for expected in "127.0.0.2", "stream 3", "Longest pause", "CPU seconds per GB", "all 6291456 bytes":
        assert expected in text


@pytest.mark.parametrize(("flags", "planes"), [([], 2), (["--paths", "1"], 1)])
def test_the_server_sprays_as_the_client_asks(server, flags, planes):
    report = perf(*server.dial, "-R", "-n", "32M", *flags)
    assert sum(plane["bytes"] > 1 << 16 for plane in report["planes"]) == planes


@PROTOCOLS
@pytest.mark.parametrize("direction", [[], ["-R"]])
def test_verify_catches_one_wrong_bit(server, monkeypatch, protocol, direction):
    check = _streams.Stream._check

    def damage_then_check(stream, number, nbytes):
        if number == 70:
            stream._slot(number, nbytes)[-1] ^= 0x10
        check(stream, number, nbytes)

    monkeypatch.setattr(_streams.Stream, "_check", damage_then_check)
    report = perf(*server.dial, *protocol, *direction, "-n", "200M", "--verify", expect=1)
    assert "wrong data at byte 1048575 of message 70" in report["error"]
    assert report["end"]["sum_received"]["verified_bytes"] == 70 << 20


def test_verify_catches_a_write_that_left_the_previous_message_in_place(server, monkeypatch):
    post = _link.MrcLink.post
    sent = {}

    def post_stale(link, number, data):
        sent[number] = data
        post(link, number, sent[1] if number == 65 else data)

    monkeypatch.setattr(_link.MrcLink, "post", post_stale)
    assert "of message 65" in perf(*server.dial, "-n", "80M", "--verify", expect=1)["error"]


def test_a_slow_checker_holds_the_sender_off_its_slots(server, monkeypatch):
    check = _streams.Stream._check

    def check_late(stream, number, nbytes):
        if number == 0:
            time.sleep(0.4)
        check(stream, number, nbytes)

    monkeypatch.setattr(_streams.Stream, "_check", check_late)
    report = perf(*server.dial, "-n", "130M", "--verify")
    assert report["end"]["sum_received"]["longest_pause"] >= 0.4


@pytest.mark.parametrize("length", [8, 4096, 1 << 20])
def test_messages_differ_by_number_stream_and_seed(length):
    pattern = Pattern(1, length)
    starts = {pattern.message(stream, n, 8).tobytes() for stream in range(2) for n in range(200)}
    assert len(starts) == 400
    assert Pattern(2, length).first_wrong_byte(0, 5, pattern.message(0, 5, length)) is not None
    assert pattern.first_wrong_byte(0, 5, pattern.message(0, 5, length).copy()) is None


@PROTOCOLS
def test_latency(server, protocol):
    report = perf("lat", *server.dial, *protocol, "-n", "300", "-l", "100")
    latency = report["end"]["latency"]
    assert latency["round_trips"] == 300
    figures = [latency[name] for name in ("min", "p50", "p90", "p99", "p99_9", "max")]
    assert figures[0] > 0 and figures == sorted(figures)
    status, text = output_of(main, "lat", *server.dial, *protocol, "-t", "0.05")
    assert status == 0 and "p99.9" in text


def test_tcp_moves_to_another_port_if_the_servers_is_taken(server):
    with socket.socket() as squatter:
        with contextlib.suppress(OSError):  # Taken by someone else serves as well.
            squatter.bind(("127.0.0.1", server.port))
            squatter.listen()
        assert (
            perf(*server.dial, "--tcp", "-C", "reno", "-n", "1M")["end"]["sum_received"]["bytes"] == 1 << 20
        )


def test_an_unknown_congestion_control_is_named(server):
    assert "'nonesuch'" in perf(*server.dial, "--tcp", "-C", "nonesuch", expect=1)["error"]
