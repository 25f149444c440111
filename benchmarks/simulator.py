"""Whether the simulator predicts what real sockets do."""

from collections.abc import Sequence
from functools import partial

from benchmarks import fabric
from benchmarks.case import SHARE, Case, Figure, RunFailed, Sample
from mrc._util.units import parse_rate


def _simulate(seconds: float, loss: float, rates: Sequence[str]) -> Sample:
    from mrc._tools.sim import ENDLESS, Fault, Flow, reference, simulate

    faults = [
        Fault("rate", parse_rate(rate), plane=plane, direction="down") for plane, rate in enumerate(rates)
    ]
    flow = Flow(0, 1, fabric.REFERENCE.size, ENDLESS, fabric.REFERENCE.depth)
    end = fabric.WARM_UP + seconds
    result = simulate(reference(), [flow], [*faults, Fault("loss", loss, at=0)], duration=end)
    if result.close_reasons:
        raise RunFailed(f"the simulated connection ended: {result.close_reasons[0]}")
    rate = float(result.goodputs(fabric.WARM_UP, end)[0])
    return {"share": rate / sum(map(parse_rate, rates)), "resent": result.resent}


def _either(
    contender: str, seconds: float, *, loss: float = 0, rates: Sequence[str] = ("500M",) * 4
) -> Sample:
    if contender == "mrc-simulated":
        return _simulate(seconds, loss, rates)
    return fabric.goodput(contender, seconds, loss=loss, rate=rates)


CASES = [
    Case(
        f"sim-{name}",
        title,
        "simulator",
        measure,
        ("mrc", "mrc-simulated"),
        (Figure("share", "Goodput, share of the planes' sum", SHARE), fabric.resent_figure()),
        seconds=0.7,
    )
    for name, title, measure in [
        ("clean", "no faults", partial(_either)),
        ("lossy", "5% loss", partial(_either, loss=0.05)),
        ("unequal", "planes of 500, 500, 500 and 50 Mb/s", partial(_either, rates=fabric.UNEQUAL)),
    ]
]
