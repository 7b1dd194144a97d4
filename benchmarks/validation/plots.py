"""The figure of docs/validation.md."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from results import Result

BLUE, RED, GREY = "#00659b", "#b33c12", "#55606b"
MARKERS = "osD^"


def draw(results: Sequence[Result], path: Path) -> None:
    """Save the three panels: false alarms, planted bias and power."""
    plots = {result.name: result.plot for result in results}
    figure = Figure((11, 3.7), layout="constrained")
    axes = figure.subplots(1, 3)
    for panel, each in zip((_alarms, _planted, _power), axes, strict=True):
        panel(each, plots)
        each.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _alarms(axes: Axes, plots: dict[str, dict]) -> None:
    rows = {}
    for model in ("ResNet-18", "ViT-Tiny"):
        rows[f"This tool, flagged, {model}"] = f"Random labels, {model}: flagged"
        rows[f"This tool's TCAV, {model}"] = f"Random labels, {model}: any significant"
        for test in ("The paper's", "tensorflow/tcav's"):
            rows[f"{test}, {model}"] = f"{test} t-test, 10 runs, {model}: any significant"
    rates = [plots[name]["rate"] for name in rows.values()]
    bars = axes.barh(list(rows), rates, color=[BLUE, BLUE, RED, RED] * 2)
    axes.bar_label(bars, [f"{rate:.1%}" for rate in rates], padding=4)
    axes.axvline(0.05, color=GREY, linestyle=":")
    axes.set(title="False alarms on random labels", xlabel="Audits with one", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()


def _planted(axes: Axes, plots: dict[str, dict]) -> None:
    for name, colour, marker in (("gender", BLUE, "o"), ("skin tone", RED, "s")):
        plot = plots[f"Planted {name}: rank correlation with the true gap"]
        for layer, style in (("output", "-"), ("layer2", "--")):
            line = (plot["truth"], plot["effects"][layer], marker + style)
            axes.plot(*line, color=colour, markersize=4, label=f"{name}, {layer}")
    axes.axline((0, 0), slope=1, color=GREY, linestyle=":")
    axes.set(title="Planted bias", xlabel="True gap, on other people", ylabel="Audited effect")
    axes.legend(frameon=False, fontsize=9)


def _power(axes: Axes, plots: dict[str, dict]) -> None:
    [plot] = (each for each in plots.values() if "power" in each)
    gaps, power = np.abs(plot["gaps"]), np.array(plot["power"])
    order = gaps.argsort()
    for size, curve, marker in zip(plot["sizes"], power.T, MARKERS, strict=True):
        axes.plot(gaps[order], curve[order], marker=marker, markersize=4, label=f"{size} a group")
    axes.set(title="Power", xlabel="True gap in log-odds", ylabel="Flagged")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, fontsize=9)
