"""Pictures of simulated runs. Importing this needs matplotlib."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from mrc._tools.sim._paper import Row
from mrc._tools.sim._run import Floats, Result

FORMATS = sorted(FigureCanvasBase.get_supported_filetypes().keys() & {"png", "svg", "pdf"})


def _time_unit(seconds: float) -> tuple[float, str]:
    return (1e6, "µs") if seconds < 2e-3 else (1e3, "ms") if seconds < 2 else (1, "s")


def _panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _goodput(axes: Axes, result: Result, title: str) -> None:
    scale, unit = _time_unit(result.elapsed)
    if len(result.sample_times) > 1:
        rates = np.diff(result.sample_bytes, axis=0) * 8e-9 / np.diff(result.sample_times)[:, None]
        edges = result.sample_times * scale
        if rates.shape[1] > 1:
            low, high = rates.min(axis=1), rates.max(axis=1)
            axes.stairs(high, edges, baseline=low, fill=True, alpha=0.2, label="slowest to fastest")
        axes.stairs(rates.mean(axis=1), edges, baseline=None, color="C0", linewidth=1.5, label="mean")
        if rates.shape[1] > 1:
            axes.legend(frameon=False)
    axes.set(title=title, xlabel=f"virtual time ({unit})", ylabel="goodput per flow (Gb/s)", ylim=(0, None))


def draw_run(path: Path, title: str, result: Result, times: Floats, ideal: float) -> None:
    figure, (spread, timeline) = _panels(2, 2, (5, 3.6))
    figure.suptitle(f"{title} (simulated)")
    scale, unit = _time_unit(result.elapsed)
    shares = np.arange(len(times) + 1) / len(result.flows)
    spread.step(np.sort(np.append(times, 0)) * scale, shares, where="post", label="flows")
    spread.axvline(ideal * scale, color="0.4", linestyle="--", label="ideal for the last")
    spread.set(
        title="Completion times", xlabel=f"virtual time ({unit})", ylabel="share finished", ylim=(0, 1.02)
    )
    spread.legend(frameon=False)
    _goodput(timeline, result, "Goodput")
    figure.savefig(path)


def draw_timelines(path: Path, results: Mapping[str, Result]) -> None:
    figure, panels = _panels(len(results), 4, (4.5, 3))
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        _goodput(axes, result, f"{name} (simulated)")
    figure.savefig(path)


def draw_experiments(path: Path, experiments: Mapping[str, Sequence[Row]]) -> None:
    figure, panels = _panels(len(experiments), 1, (10, 2.3))
    for axes, (title, rows) in zip(panels, experiments.items(), strict=True):
        bars = axes.barh([row.case for row in rows], [100 * row.simulated for row in rows])
        labels = [
            f"{row.simulated:.0%}" + (f"  (paper: {row.published})" if row.published else "") for row in rows
        ]
        axes.bar_label(bars, labels, padding=4)
        axes.invert_yaxis()
        axes.set(title=title, xlabel="simulated, % of ideal", xlim=(0, 205), xticks=range(0, 101, 25))
    figure.savefig(path)
