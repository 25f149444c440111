"""A real transfer over a lossy fabric, captured at the sender and held against the specification's rules."""

import contextlib
import ipaddress
import itertools
import time
from collections import defaultdict

import pytest
from scapy.packet import Raw

import mrc
from mrc.dissect import (
    AETH,
    BTH,
    METH,
    PETH,
    RETH,
    SETH,
    CCState,
    ImmDt,
    Parameters,
    Ping,
    Sealed,
    Setup,
    read_capture,
)
from mrc.lab import Lab
from tests.needs import need_root
from tests.wire import tshark
from tests.wire.packets import noise

PORT = 40123  # not the default, which both decoders would take on trust
TIMEOUT = 30
BARE = {"public": True, "encrypt": False}  # so that the handshake can be read too
FIRST, MIDDLE, LAST, LAST_IMMEDIATE, ONLY, ONLY_IMMEDIATE = range(0xC6, 0xCC)
FIRST_REGION_KEY = 1 << 20


def planned_writes(pmtu):
    """(offset, data, notify): every opcode and pad, and enough packets that some are lost."""
    sizes = [1, 2, 3, pmtu, pmtu + 1, 2 * pmtu, 3 * pmtu - 1, 70 * pmtu + 6]
    plan, offset = [(0, b"", 0)], 5
    for number, (size, notifies) in enumerate(itertools.product(sizes, [False, True])):
        plan.append((offset, noise(size, number), 0xFFFFFFFF - number if notifies else None))
        offset += size
    return [*plan, (offset, noise(2 * pmtu), None)]


@contextlib.contextmanager
def connected(lab, family, burst=None, **options):
    """A region on the second host, and a connection to it from the first."""
    a, b = lab.hosts
    with contextlib.ExitStack() as stack:
        with a.enter():
            dialler = stack.enter_context(mrc.Endpoint(paths=16, burst=burst, **options))
        with b.enter():
            listener = stack.enter_context(mrc.Endpoint(PORT, paths=16, **options))
        region = listener.register(bytearray(1 << 20), name="target")
        connection = dialler.connect((getattr(b, family), PORT), timeout=TIMEOUT)
        with listener.accept(timeout=TIMEOUT):
            yield region, connection


def transfer(lab, family, plan):
    """Write through loss and then an outage, and end with a write that is refused."""
    with connected(lab, family, burst=2, **BARE) as (region, connection):
        remote = connection.region("target", timeout=TIMEOUT)
        *lossy, last = plan

        def write(offset, data, notify):
            return connection.write(data, remote, offset=offset, notify=notify)

        with lab.drop(0.1) as loss:
            for pending in [write(*each) for each in lossy]:
                pending.wait(TIMEOUT)
        assert loss.packets > 0
        with lab.black_hole() as outage:
            pending = write(*last)
            deadline = time.monotonic() + TIMEOUT
            probes = connection.stats().probes_sent
            while connection.stats().probes_sent == probes and time.monotonic() < deadline:
                time.sleep(0.005)
        assert outage.packets > 0
        pending.wait(TIMEOUT)
        region.close()
        with pytest.raises(mrc.RemoteAccessError):
            write(0, b"refused", None).wait(TIMEOUT)


class Trace:
    """The packets of one capture. PSNs count from the dialler's first, so that they never wrap."""

    def __init__(self, path, family, pmtu, plan):
        self.path, self.family, self.pmtu, self.plan = path, family, pmtu, plan
        self.packets = list(read_capture(path))
        self.sent = [each for each in self.packets if each.destination[1] == PORT]
        self.received = [each for each in self.packets if each.destination[1] != PORT]
        self.connect, self.accept = (
            having(Parameters, side)[0].packet for side in (self.sent, self.received)
        )
        self.copies = defaultdict(list)
        for each in having(RETH, self.sent):
            self.copies[self.number(each.packet.psn)].append(each)
        self.writes = [self.copies[number][0].packet for number in sorted(self.copies)]
        self.messages = [list(group) for _, group in itertools.groupby(self.writes, lambda p: p[METH].msn)]

    def number(self, psn):
        return (psn - self.connect[Parameters].first_psn + (1 << 23)) % (1 << 24) - (1 << 23)


def having(layer, packets):
    return [each for each in packets if layer in each.packet]


def payload(packet):
    return packet[Raw].load if Raw in packet else b""


def entropy(captured):
    return captured.source[1] << 16 | captured.flow_label & 0xFFFF


@pytest.fixture(scope="module", params=[("ipv4", 1500, 1024), ("ipv6", 9000, 4096)], ids=["ipv4", "ipv6"])
def trace(request, tmp_path_factory):
    need_root()
    family, mtu, pmtu = request.param
    path, plan = tmp_path_factory.mktemp(family) / "run.pcap", planned_writes(pmtu)
    with Lab(planes=2, mtu=mtu) as lab, lab.hosts[0].capture(path) as capture:
        transfer(lab, family, plan)
    assert capture.missed == 0
    return Trace(path, family, pmtu, plan)


def test_every_datagram_is_one_packet_with_the_right_crc(trace):
    datagrams = tshark.run(trace.path, "-Y", "udp && !icmp && !icmpv6", "-T", "fields", "-e", "udp.length")
    assert [each.size + 8 for each in trace.packets] == [int(length) for length in datagrams.split()]
    assert all(each.icrc_ok for each in trace.packets)
    assert {":" in each.source[0] for each in having(RETH, trace.sent)} == {trace.family == "ipv6"}


def test_tshark_finds_what_scapy_does(trace):
    tshark.assert_agrees_with_scapy(tshark.decode(trace.path, "-Y", "!icmp && !icmpv6"), trace.packets)


def test_reserved_bits_and_pads_are_zero(trace):
    for each in trace.packets:
        for layer in each.packet.iterpayloads():
            assert not any(value for name, value in layer.fields.items() if "reserved" in name), each.packet
        if BTH in each.packet:
            assert each.packet.padding == bytes(-len(payload(each.packet)) % 4)


def test_setup_packets_state_their_addresses_as_sent(trace):
    def plain(text):
        address = ipaddress.ip_address(text)
        return str(getattr(address, "ipv4_mapped", None) or address)

    for each in having(Setup, trace.packets):
        setup = each.packet
        assert (plain(setup.source_address), setup.source_port) == each.source
        assert (plain(setup.destination_address), setup.destination_port) == each.destination
        if setup.type == 7 and setup[Ping].payload_size:
            assert each.size - setup[Ping].payload_size in (36, 40)  # with or without an immediate
    sent, received = (
        {each.packet.sprintf("%type%") for each in having(Setup, side)}
        for side in (trace.sent, trace.received)
    )
    assert sent >= {"HELLO", "CONNECT", "PING"}
    assert received >= {"COOKIE", "ACCEPT", "PONG"}
    assert (trace.accept.dqp, trace.accept.destination_tag) == (trace.connect.sqp, trace.connect.source_tag)
    # A retried ping is also answered at the port that it came from.
    others = [
        each for each in trace.received if Setup not in each.packet or each.packet.sprintf("%type%") != "PONG"
    ]
    assert {each.destination[1] for each in others} == {trace.connect.reply_port}


def test_psns_run_on_from_the_offer(trace):
    assert sorted(trace.copies) == list(range(len(trace.copies)))
    assert {packet.dqp for packet in trace.writes} == {trace.accept.sqp}


def test_messages_are_cut_as_specified(trace):
    assert {packet.opcode for packet in trace.writes} == set(range(FIRST, ONLY_IMMEDIATE + 1))
    for message in trace.messages:
        opcodes, sizes = [packet.opcode for packet in message], [len(payload(packet)) for packet in message]
        if len(message) == 1:
            assert opcodes[0] in (ONLY, ONLY_IMMEDIATE)
            assert sizes[0] <= trace.pmtu
        else:
            assert opcodes[:-1] == [FIRST] + [MIDDLE] * (len(message) - 2)
            assert opcodes[-1] in (LAST, LAST_IMMEDIATE)
            assert set(sizes[:-1]) == {trace.pmtu}
            assert 1 <= sizes[-1] <= trace.pmtu
        first = message[0][RETH]
        assert [(packet.va, packet.r_key, packet.dmalen) for packet in message] == [
            (first.va + index * trace.pmtu, first.r_key, sum(sizes)) for index in range(len(message))
        ]


def test_message_numbers_count_from_one(trace):
    assert [message[0][METH].msn for message in trace.messages] == list(range(1, len(trace.messages) + 1))
    notifying = [message for message in trace.messages if ImmDt in message[-1]]
    for count, message in enumerate(notifying, 1):
        assert {packet.rqmsn for packet in message} == {count}


def test_the_wire_carries_what_was_written(trace):
    seen = [
        (message[0].va, b"".join(map(payload, message)), getattr(message[-1], "immediate", None))
        for message in trace.messages
        if message[0].r_key >= FIRST_REGION_KEY
    ]
    assert seen == [*trace.plan, (0, b"refused", None)]


def test_only_resends_set_rtx_and_they_repeat_the_packet(trace):
    assert any(len(copies) > 1 for copies in trace.copies.values())
    for copies in trace.copies.values():
        assert [each.packet.rtx for each in copies] == [0] + [1] * (len(copies) - 1)
        assert len({(each.packet.opcode, bytes(each.packet.payload)) for each in copies}) == 1


def test_data_is_sprayed_and_each_path_keeps_its_flow_label(trace):
    data = having(RETH, trace.sent)
    paths = {(each.source, each.flow_label) for each in data}
    assert len(paths) == len({source for source, _ in paths}) >= 8
    if trace.family == "ipv6":
        assert len({label for _, label in paths} - {0}) >= 8


def test_sacks_echo_the_packet_that_caused_them(trace):
    sacks = [each.packet for each in having(SETH, trace.received) if not each.packet.pr]
    assert any(sack.rtx for sack in sacks)
    for sack in sacks:
        causes = trace.copies.get(trace.number(sack[SETH].ack_psn), [])
        assert (sack.entropy, sack.rtx) in [(entropy(each), each.packet.rtx) for each in causes]
        assert sack.psn == sack.cack_psn


def test_sacks_account_for_what_was_sent(trace):
    sizes = (trace.copies[number][0].size + 8 + 40 for number in sorted(trace.copies))
    nominal = list(itertools.accumulate(sizes, initial=0))
    sacks = [each.packet for each in having(SETH, trace.received)]
    assert {sack.ooo_count > 0 for sack in sacks} == {False, True}
    for sack in sacks:
        assert (sack.dqp, sack.spdcid, sack.dpdcid) == (
            trace.connect.sqp,
            trace.connect.sqp & 0xFFFF,
            trace.accept.sqp & 0xFFFF,
        )
        cumulative = trace.number(sack.cack_psn)
        above = {number for number in map(trace.number, sack[SETH].sacked_psns) if number > cumulative}
        assert above <= trace.copies.keys() - {cumulative + 1}
        assert len(above) <= sack[CCState].ooo_count
        if sack.ooo_count == 0:
            assert sack.rcvd_bytes == -(-nominal[cumulative + 1] // 256)


def test_probe_replies_echo_their_probe(trace):
    probes = having(PETH, trace.sent)
    replies = [each.packet[SETH] for each in having(SETH, trace.received) if each.packet.pr]
    assert replies
    assert {(reply.probe_id, reply.entropy) for reply in replies} <= {
        (each.packet.probe_id, entropy(each)) for each in probes
    }
    assert {(each.packet.spdcid, each.packet.dpdcid) for each in probes} == {
        (trace.connect.sqp & 0xFFFF, trace.accept.sqp & 0xFFFF)
    }


def test_acks_name_the_last_whole_message_and_the_nak_the_refused_one(trace):
    answers = defaultdict(list)
    for each in having(AETH, trace.received):
        answers[each.packet.syndrome].append(each.packet)
    assert answers.keys() == {0x1F, 0x62}
    for ack in answers[0x1F]:
        placed = trace.writes[: trace.number(ack.psn) + 1]
        assert ack.msn == sum(packet.opcode >= LAST for packet in placed)
    assert {nak.psn for nak in answers[0x62]} == {trace.writes[-1].psn}


def test_real_gso_bursts_are_taken_apart(tmp_path):
    need_root()
    path, data = tmp_path / "run.pcap", noise(100_001)
    with (
        Lab.unshaped(mtu=1500) as lab,
        lab.hosts[0].capture(path),
        connected(lab, "ipv4", encrypt=False) as (_, connection),
    ):
        connection.write(data, connection.region("target", timeout=TIMEOUT)).wait(TIMEOUT)
    packets = list(read_capture(path))
    assert max(len(each.frame) for each in packets) > 3000
    assert all(each.icrc_ok or (each.sealed and Setup in each.packet) for each in packets)
    pieces = {
        each.packet.va: payload(each.packet)
        for each in having(RETH, packets)
        if each.packet.r_key >= FIRST_REGION_KEY
    }
    assert b"".join(pieces[va] for va in sorted(pieces)) == data
    tshark.assert_agrees_with_scapy(tshark.decode(path, "-Y", "!icmp"), packets)


def test_real_sealed_bursts_are_taken_apart_and_no_counter_repeats(tmp_path):
    need_root()
    path = tmp_path / "run.pcap"
    with (
        Lab.unshaped(mtu=1500) as lab,
        lab.hosts[0].capture(path) as capture,
        connected(lab, "ipv4") as (_, connection),
    ):
        connection.write(noise(100_001), connection.region("target", timeout=TIMEOUT)).wait(TIMEOUT)
    packets = list(read_capture(path))
    assert capture.missed == 0 and max(len(each.frame) for each in packets) > 3000
    assert {each.packet.sprintf("%type%") for each in packets if not each.sealed} <= {
        "HELLO",
        "COOKIE",
        "CONNECT",
        "ACCEPT",
        "RESET",
    }
    sent = [each for each in packets if each.sealed and each.destination[1] == PORT]
    assert max(each.size for each in sent) == 1408 + 60
    assert sum(each.size == 1408 + 56 for each in sent) >= 100_001 // 1408
    counters = {each.packet[Sealed].counter for each in sent}
    assert len(counters) == len(sent) and min(counters) == 0
    tshark.assert_agrees_with_scapy(tshark.decode(path, "-Y", "!icmp"), packets)
