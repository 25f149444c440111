"""The page's plots, drawn from the recorded curves."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.results import Result
from mrc._util.units import format_size

_COLOURS = {
    "mrc": "#0b62c4",
    "mrc-small-buffer": "#6fb1f0",
    "mptcp": "#d9541e",
    "tcp-cubic": "#d9541e",
    "tcp-bbr": "#8a8a8a",
}


def _lines(axes: Axes, result: Result, marker: str = "") -> None:
    for name, outcome in result.outcomes.items():
        if points := outcome.curves.get("goodput"):
            x, y = zip(*points, strict=True)
            axes.plot(x, [rate / 1e9 for rate in y], label=name, color=_COLOURS.get(name), marker=marker)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _failover(results: Mapping[str, Result]) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    titles = {
        "failover-dialled": "The dialled plane goes silent",
        "failover-other": "Another plane goes silent",
    }
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        axes.axvspan(0, results[name].seconds, color="0.92", label="plane silent")
        _lines(axes, results[name])
        axes.set(title=title, xlabel="Seconds since the failure")
    panels[0].set(ylabel="Goodput, Gb/s", ylim=(0, 1.05 * max(axes.dataLim.y1 for axes in panels)))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _sizes(results: Mapping[str, Result]) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.subplots()
    _lines(axes, results["sizes"], marker="o")
    sizes = sorted(
        {x for each in results["sizes"].outcomes.values() for x, _ in each.curves.get("goodput", [])}
    )
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.set_xticks(sizes, [format_size(size).replace(".00", "").replace(".0", "") for size in sizes])
    axes.set(title="Unshaped link, MTU 9000", xlabel="Size of a write", ylabel="Goodput, Gb/s")
    axes.legend(frameon=False)
    return figure


def draw_all(results: Mapping[str, Result], folder: Path) -> None:
    """Draw each plot whose cases have curves. The same results give the same bytes."""
    plots = {"failover": (_failover, ["failover-dialled", "failover-other"]), "sizes": (_sizes, ["sizes"])}
    drawn = {
        name for name, result in results.items() if any(each.curves for each in result.outcomes.values())
    }
    for name, (draw, needed) in plots.items():
        if drawn.issuperset(needed):
            with matplotlib.rc_context({"svg.hashsalt": "mrc", "svg.fonttype": "none"}):
                draw(results).savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})
