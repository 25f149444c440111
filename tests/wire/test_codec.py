"""The C encoder and decoder against the scapy layers, which were written from the specification alone."""

import random
import subprocess
from pathlib import Path

import pytest

from mrc.dissect import AETH, BTH, EETH, ERTH, METH, NETH, PETH, RETH, SETH, TSETH, CCState, ImmDt
from tests.wire.packets import V4, V6, flip, on_wire

CSRC = Path(__file__).parents[2] / "csrc"
WRITES = range(0xC6, 0xCC)
OPCODES = [*WRITES, 0xD1, 0xD8, 0xD9, 0xDC, 0xDD, 0xDE]

every_opcode = pytest.mark.parametrize("opcode", OPCODES, ids=hex)
both_families = pytest.mark.parametrize("ip", [V4, V6], ids=["ipv4", "ipv6"])


class Codec:
    def __init__(self, program):
        self.program = program

    def run(self, verb, ip, requests):
        mapped = "::ffff:" if ip is V4 else ""
        lines = "".join(f"{verb} {mapped}{ip.src} {mapped}{ip.dst} 49153 4971 {each}\n" for each in requests)
        result = subprocess.run([self.program], input=lines, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stderr
        answers = result.stdout.splitlines()
        assert len(answers) == len(requests)
        return answers

    def encode(self, ip, bursts):
        requests = [
            " | ".join(" ".join(f"{name}={value}" for name, value in fields.items()) for fields in burst)
            for burst in bursts
        ]
        return [bytes.fromhex(answer) for answer in self.run("encode", ip, requests)]

    def decode(self, ip, packets):
        return [
            {
                name: value if name == "payload" else int(value)
                for name, value in (word.split("=") for word in answer.split())
            }
            for answer in self.run("decode", ip, [packet.hex() for packet in packets])
        ]


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    program = tmp_path_factory.mktemp("codec") / "codec"
    flags = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{CSRC}", f"-I{CSRC}/include"]
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    sources = [
        Path(__file__).with_name("codec.c"),
        CSRC / "wire/packet.c",
        CSRC / "wire/icrc.c",
        *CSRC.glob("util/crc32*.c"),
    ]
    subprocess.run(["cc", *flags, *sanitizers, *sources, "-o", program], check=True)
    return Codec(program)


class Case:
    """One random packet, both as `fields` of struct mrc_packet and as scapy `layers`."""

    def __init__(self, opcode, seed, may_stamp=False):
        self.random = random.Random(f"{opcode} {seed}")
        self.seed, self.opcode, self.may_stamp = seed, opcode, may_stamp
        self.fields = {"opcode": opcode}
        self.layers = BTH(opcode=opcode, dqp=self.draw("dqp", 24), psn=self.draw("psn", 24))
        if opcode in WRITES:
            body = self.write()
        else:
            body = {
                0xD1: self.ack,
                0xD8: self.request,
                0xD9: self.response,
                0xDC: self.sack,
                0xDD: self.nack,
                0xDE: self.probe,
            }[opcode]()
        self.layers /= body

    def draw(self, name, bits):
        """Seeds 0 and 1 give all zeros and all ones."""
        self.fields[name] = {0: 0, 1: (1 << bits) - 1}.get(self.seed, self.random.getrandbits(bits))
        return self.fields[name]

    def draw_signed(self, name):
        return (self.draw(name, 16) ^ 0x8000) - 0x8000

    def stamp(self):
        """Timestamps on requests are optional: the C side reads them, and sends none."""
        if not (self.may_stamp and self.draw("stamped", 1)):
            return {}
        self.layers.ts = int(self.opcode in WRITES)
        return {"tx_timestamp": self.draw("timestamp", 16), "tsr": self.draw("private_stamp", 1), "ftype": 1}

    def answer(self):
        """What SACKs and NACKs share. spdcid is always the requester's queue pair."""
        self.layers.rtx = self.draw("retransmit", 1)
        return {"spdcid": self.fields["dqp"] & 0xFFFF, "dpdcid": self.draw("sqp", 16)}

    def write(self):
        self.layers.ackreq, self.layers.rtx = self.draw("ack_request", 1), self.draw("retransmit", 1)
        least = 0 if self.opcode in (0xCA, 0xCB) else 1
        sizes = (
            [256, 512, 1024, 2048, 4096] if self.opcode in (0xC6, 0xC7) else [least, 4096, 1, 2, 3, 4, 1021]
        )
        payload = self.random.randbytes(sizes[self.seed % len(sizes)])
        self.fields |= {"write.payload_size": len(payload), "payload": payload.hex()}
        only = self.opcode in (0xCA, 0xCB)
        dmalen = len(payload) if only else max(self.draw("write.message_size", 32), len(payload) + 4096)
        self.fields["write.message_size"] = dmalen
        body = METH(rqmsn=self.draw("write.rqmsn", 16), msn=self.draw("write.msn", 16))
        if stamp := self.stamp():
            body /= TSETH(**stamp)
        body /= RETH(va=self.draw("write.va", 64), r_key=self.draw("write.key", 32), dmalen=dmalen)
        if self.opcode in (0xC9, 0xCB):
            body /= ImmDt(immediate=self.draw("write.immediate", 32))
        return body / payload

    def ack(self):
        return AETH(syndrome=self.draw("ack.syndrome", 8), msn=self.draw("ack.msn", 24))

    def request(self):
        return ERTH(
            op=self.draw("endpoint.operation", 1),
            port_status_mask=self.draw("endpoint.port_mask", 32),
            **self.stamp(),
        )

    def response(self):
        return EETH(op=self.draw("endpoint.operation", 1), tx_timestamp=self.draw("timestamp", 16))

    def sack(self):
        return SETH(
            m=self.draw("sack.mark", 2),
            pr=self.draw("sack.answers_probe", 1),
            ack_psn_offset=self.draw_signed("sack.trigger_offset"),
            entropy=self.draw("sack.entropy", 32),
            cack_psn=self.fields["psn"],
            mpr=self.draw("sack.mpr", 8),
            sack_offset=self.draw_signed("sack.bitmap_offset"),
            sack_bitmap=self.draw("sack.bitmap", 64),
            **self.answer(),
        ) / CCState(
            tx_timestamp=self.draw("timestamp", 16),
            ooo_count=self.draw("sack.out_of_order", 15),
            restore_cwnd=self.draw("sack.restore_window", 1),
            rcv_cwnd_pen=self.draw("sack.penalty", 7),
            rcvd_bytes=self.draw("sack.received_units", 24),
        )

    def nack(self):
        return NETH(
            nack_reason=self.draw("nack.reason", 8),
            entropy=self.draw("nack.entropy", 32),
            nack_psn=self.fields["psn"],
            tx_timestamp=self.draw("timestamp", 16),
            **self.answer(),
        )

    def probe(self):
        return PETH(
            probe_id=self.draw("probe_id", 16),
            spdcid=self.draw("sqp", 16),
            dpdcid=self.fields["dqp"] & 0xFFFF,
            **self.stamp(),
        )


@both_families
@every_opcode
def test_c_encodes_the_same_bytes(codec, ip, opcode):
    cases = [Case(opcode, seed) for seed in range(14)]
    encoded = codec.encode(ip, [[case.fields] for case in cases])
    assert [each.hex(" ", -4) for each in encoded] == [
        on_wire(case.layers, ip).hex(" ", -4) for case in cases
    ]


@both_families
@every_opcode
def test_c_decodes_the_same_fields(codec, ip, opcode):
    cases = [Case(opcode, seed, may_stamp=True) for seed in range(14)]
    for case, decoded in zip(
        cases, codec.decode(ip, [on_wire(case.layers, ip) for case in cases]), strict=True
    ):
        expected = {"verified": 1, "decoded": 1, **case.fields}
        expected.pop("sqp", None)  # receivers go by dqp alone
        assert {name: decoded.get(name) for name in expected} == expected


@both_families
def test_each_packet_of_a_burst_has_its_own_icrc(codec, ip):
    writes = [Case(0xC6, 2), Case(0xC7, 7), Case(0xC7, 12), Case(0xC9, 6)]
    answers = [Case(0xDC, 2), Case(0xDC, 3), Case(0xD1, 2)]
    encoded = codec.encode(ip, [[case.fields for case in burst] for burst in (writes, answers)])
    assert encoded == [b"".join(on_wire(case.layers, ip) for case in burst) for burst in (writes, answers)]


@both_families
def test_c_notices_damage_to_any_byte_that_the_icrc_covers(codec, ip):
    wire = on_wire(Case(0xCB, 4).layers, ip)
    results = codec.decode(ip, [flip(wire, index) for index in range(len(wire))])
    assert [index for index, result in enumerate(results) if result["verified"]] == [4]


@both_families
def test_c_checks_a_translated_icrc_between_any_addresses(codec, ip):
    layers = Case(0xCB, 4).layers
    layers.p_key = 0x7E41
    wire = on_wire(layers, V6 if ip is V4 else V4, port=1)
    assert [each["verified"] for each in codec.decode(ip, [wire, flip(wire, 30)])] == [1, 0]


def test_c_refuses_packets_that_end_inside_their_headers(codec):
    cut = []
    for opcode in OPCODES:
        case = Case(opcode, 1, may_stamp=True)
        wire = on_wire(case.layers)
        cut += [wire[:size] for size in range(16, len(wire) - case.fields.get("write.payload_size", 0))]
    assert not any(result["decoded"] for result in codec.decode(V4, cut))


def test_c_refuses_every_other_opcode(codec):
    others = [
        bytes([opcode]) + bytes(size) for opcode in range(256) if opcode not in OPCODES for size in (19, 51)
    ]
    assert not any(result["decoded"] for result in codec.decode(V4, others))
