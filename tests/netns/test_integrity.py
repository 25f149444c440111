"""Every byte arrives, once, whatever the network does to single packets."""

import pytest

from tests.lab.traffic import both_families
from tests.netns.pair import MIB


@both_families
@pytest.mark.parametrize(("mtu", "payload"), [(1500, 1408), (9000, 4096)])
def test_a_gibibyte_arrives_whole_through_loss_duplication_and_corruption(
    make_lab, connect, family, mtu, payload
):
    lab = make_lab(mtu=mtu)
    loss, copies, damage = lab.drop(0.02), lab.duplicate(0.01), lab.corrupt(0.01)
    pair = connect(*lab.hosts, family=family, size=64 * MIB)
    pair.write(times=16)
    sent, received = pair.sender.stats(), pair.receiver.stats()
    payload -= 64 * (mtu == 1500 and family == "ipv6")
    packets = 1024 * MIB // payload
    assert loss.packets > packets * 0.015 and min(copies.packets, damage.packets) > packets * 0.008
    assert 1024 * MIB <= received.bytes_received < 1025 * MIB and sent.payload == payload
    assert received.duplicates > packets * 0.005 and received.corrupt_packets > packets * 0.005
    assert packets * 0.02 < sent.packets_resent < packets * 0.15


@pytest.mark.parametrize("round_trip", [0.002, 0.05])
def test_delay_causes_no_resends(lab, connect, round_trip):
    delay = lab.delay(round_trip / 2)
    pair = connect(*lab.hosts, size=16 * MIB)
    pair.write(times=2)
    stats = pair.sender.stats()
    assert delay.packets > 8000 and all(plane.base_rtt > round_trip * 0.9 for plane in stats.planes)
    assert stats.packets_resent - queue_drops(lab) - delay.overflows < stats.packets_sent * 0.01


def test_planes_of_unequal_delay_all_carry_data_without_false_losses(lab, connect):
    slow = lab.planes[2].delay(0.005)
    pair = connect(*lab.hosts, size=32 * MIB)
    pair.write_until(lambda: slow.packets > 1000)
    stats = pair.sender.stats()
    assert stats.packets_lost - queue_drops(lab) < stats.packets_sent * 0.01


def test_reordering_is_not_taken_for_loss(lab, connect):
    late = lab.reorder(0.1, 0.002)
    pair = connect(*lab.hosts, size=32 * MIB)
    pair.write()  # It may take a few mistakes to learn how late packets can be.
    before, late_before, drops_before = pair.sender.stats(), late.packets, queue_drops(lab)
    pair.write(times=2)
    needless = pair.sender.stats().packets_resent - before.packets_resent - (queue_drops(lab) - drops_before)
    # Taking reordering for loss would resend every late packet. A busy machine makes some later still.
    assert late.packets - late_before > max(1400, needless * 4)


def queue_drops(lab):
    return sum(plane.queue_counters().dropped for plane in lab.planes)
