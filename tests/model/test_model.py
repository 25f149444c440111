"""Random programs against a model of the promises in docs/api.md.

Every run tries the same programs. This tries others, 50 times as many, and shrinks any that fails:

    MRC_MODEL_SEED=7 MRC_MODEL_SCALE=50 pytest tests/model/test_model.py --timeout=0

A failure prints its steps, which are methods of `Program`. The last test shows how to replay them.
"""

import os
import sys

import pytest
import uvloop
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.model.endings import ENDINGS, end
from tests.model.program import BLOCKS, Loopback, Lossy, Program
from tests.model.promises import EAGER, LARGEST, REGION
from tests.model.styles import Asyncio, Blocking

SEED = int(os.environ.get("MRC_MODEL_SEED", 0))
SCALE = int(os.environ.get("MRC_MODEL_SCALE", 1))

tags = st.sampled_from([0, 0, 0, 1, 2**64 - 1])
sizes = st.sampled_from([4, 0, 100, 9000, EAGER, EAGER + 1, LARGEST])
offsets = st.sampled_from([0, 2, 8999, REGION - LARGEST])
targets = st.sampled_from(["own", 0, 0, 2])
blocks = {
    "pairs": st.lists(st.tuples(*[st.integers(0, BLOCKS - 1)] * 2), min_size=1, max_size=12),
    "size": st.sampled_from([16, 5000, REGION // BLOCKS]),
}
indices = st.integers(0, 3)


def steps(style):
    """Each step's arguments. None depends on an outcome, so that timing never changes the program."""
    ways = st.sampled_from(style.WAYS) | st.just("patient")
    return {
        "turn_to": {"lane": st.sampled_from([0, 0, 1, 2, 2, 3])},
        "write": {"offset": offsets, "size": sizes, "notify": st.booleans()},
        "write_blocks": {**blocks, "notify": st.booleans()},
        "read": {"offset": offsets, "size": sizes, "into": targets},
        "read_blocks": blocks,
        "send": {"tag": tags, "size": sizes},
        "wait_work": {"index": indices, "way": ways},
        "drop_work": {"index": indices},
        "withdraw": {"index": indices},
        "notification": {"way": ways},
        "settle": {},
        "replace_region": {},
        "recv": {"tag": tags, "into": st.none() | targets},
        "poll": {"tag": tags, "into": st.none() | targets, "way": ways},
        "recv_too_small": {"tag": tags},
        "wait_receive": {"index": indices, "way": ways},
        "ask_done": {"index": indices},
        "cancel": {"index": indices},
        "drop_receive": {"index": indices},
    }


# Hypothesis picks among rules evenly, so the steps that feed the others are more than one rule.
WEIGHTS = {"send": 4, "recv": 3, "poll": 3, "write": 2, "wait_receive": 2}


def as_rule(name, arguments):
    def step(self, **values):
        getattr(self.program, name)(**values)

    step.__name__ = name
    return rule(**arguments)(step)


def explore(style, network, programs):
    class Machine(RuleBasedStateMachine):
        program = None

        @initialize(
            how=st.sampled_from(ENDINGS), receiver=st.booleans(), asks=st.booleans(), polls=st.booleans()
        )
        def will_end(self, **ending):
            self.ending = ending
            self.program = Program(style(), network).__enter__()

        def teardown(self):
            if self.program:
                try:
                    if not sys.exception():
                        end(self.program, **self.ending)
                finally:
                    self.program.close()

    for name, arguments in steps(style).items():
        for copy in range(WEIGHTS.get(name, 1)):
            setattr(Machine, f"{name}_{copy}", as_rule(name, arguments))
    run_state_machine_as_test(
        seed(SEED)(Machine),
        settings=settings(
            max_examples=programs * SCALE,
            stateful_step_count=40,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
            phases=[Phase.generate, Phase.shrink] if SCALE > 1 else [Phase.generate],
        ),
    )


class Uvloop(Asyncio):
    def __init__(self):
        super().__init__(uvloop.new_event_loop)


@pytest.mark.parametrize("style", [Blocking, Asyncio])
def test_on_loopback(style):
    explore(style, Loopback(), programs=60)


@pytest.mark.parametrize("style", [Blocking, Uvloop])
def test_with_packet_loss(style, make_lab):
    network = Lossy(make_lab(planes=2, rate=None), 0.05)
    explore(style, network, programs=30)
    assert network.dropped > 0


@pytest.mark.parametrize("style", [Blocking, Asyncio])
def test_closing_with_a_send_that_nobody_receives(style):
    """It takes `peer_timeout`, which is too slow for random programs."""
    with Program(style(), Loopback(), peer_timeout=1) as program:
        program.send(tag=0, size=LARGEST)
        program.write(offset=0, size=LARGEST, notify=True)
        end(program, "strand")
        assert [work.failed for work in program.lane.work] == [True, False]
