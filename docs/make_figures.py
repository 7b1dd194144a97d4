"""Draws the two diagrams of docs/concepts.md. Usage: python docs/make_figures.py

They are illustrations, drawn from made-up numbers.
"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

DOCS = Path(__file__).parent
BLUE, RED, GREEN, AMBER, GREY, INK = (
    "#00659b",
    "#b33c12",
    "#1d7044",
    "#8a6100",
    "#55606b",
    "#16191d",
)
RANK_LIMIT = 7  # the default of policy.max_rank_gap

Point = NDArray[np.float64]


def arrow(axes: Axes, start: Point, end: Point, colour: str, width: float) -> None:
    style = {"arrowstyle": "-|>", "color": colour, "linewidth": width, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (end[0], end[1]), (start[0], start[1]), arrowprops=style)


def tcav() -> Figure:
    """A CAV in a layer of two features, and gradients that do and do not point along it."""
    rng = np.random.default_rng(1)
    group_a, group_b = (rng.normal((x, 0), (0.5, 0.75), (60, 2)) for x in (-1.5, 1.5))
    start, end = group_a.mean(0), group_b.mean(0)
    along = np.arctan2(end[1] - start[1], end[0] - start[0])
    targets = np.array([[-2.4, 0.5], [-1.3, 0.9], [-0.2, 0.5], [0.8, 0.9], [1.9, 0.5]])
    jitter = np.array([0.12, -0.1, 0.0, 0.1, -0.12])

    figure = Figure((11, 3.9), layout="constrained")
    panels = figure.subplots(1, 3)
    titles = (
        "1. The CAV joins the two groups' means",
        "2a. The score rises along the CAV",
        "2b. The score ignores the CAV",
    )
    for axes, title in zip(panels, titles, strict=True):
        opacity = 0.6 if axes is panels[0] else 0.15
        axes.scatter(*group_a.T, s=16, color=BLUE, alpha=opacity, linewidths=0)
        axes.scatter(*group_b.T, s=16, color=RED, alpha=opacity, linewidths=0, marker="s")
        arrow(axes, start, end, INK, 2.5)
        axes.text(0, -0.55, "CAV", ha="center", weight="bold", color=INK)
        axes.set(title=title, xlim=(-3.2, 3.2), ylim=(-2.4, 2.8), xticks=[], yticks=[])
        axes.set_aspect("equal")

    panels[0].text(-1.5, 2.25, "Group A", color=BLUE, ha="center", weight="bold")
    panels[0].text(1.5, 2.25, "Group B", color=RED, ha="center", weight="bold")
    panels[0].set_xlabel("Each point is one image's activations\nat a hidden layer")
    cases = (
        (0.7, "Gradient · CAV is positive:\nthe model uses the difference"),
        (
            np.pi / 2,
            "Gradient · CAV is about zero: the layer\nholds the difference, but it is unused",
        ),
    )
    for axes, (angle, caption) in zip(panels[1:], cases, strict=True):
        for target, turn in zip(targets, along + angle + jitter, strict=True):
            arrow(axes, target, target + 1.1 * np.array([np.cos(turn), np.sin(turn)]), GREEN, 1.6)
        axes.scatter(*targets.T, s=22, color=GREEN)
        axes.text(0, 2.25, "Gradients of the class's score", color=GREEN, ha="center")
        axes.set_xlabel(caption)
    return figure


def verdicts() -> Figure:
    """Rank gaps with their confidence intervals, against the limit."""
    rows = (
        ("Flagged", RED, 15, 5, "Significant, and the estimate is past the limit"),
        ("Flagged", RED, 8.5, 4, "The same, though the true gap may be inside"),
        ("Inconclusive", AMBER, 9, 12, "Past the limit, but it may be chance"),
        ("Inconclusive", AMBER, 2, 8, "Inside the limit, but its interval is not"),
        ("Clear", GREEN, 3.5, 2.2, "A real gap, but shown to be small"),
        ("Clear", GREEN, -0.5, 4, "The whole interval is inside the limit"),
    )
    figure = Figure((11, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axvspan(-RANK_LIMIT, RANK_LIMIT, color=GREY, alpha=0.13, linewidth=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.text(0, -0.85, "Inside the limit", ha="center", color=GREY)
    for y, (_, colour, estimate, margin, reason) in enumerate(rows):
        axes.errorbar(estimate, y, xerr=margin, fmt="o", color=colour, capsize=4, linewidth=2)
        axes.text(1.01, y, reason, va="center", transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(rows)), [row[0] for row in rows], weight="bold")
    for label, row in zip(axes.get_yticklabels(), rows, strict=True):
        label.set_color(row[1])
    axes.set(xlim=(-10, 22), ylim=(len(rows) - 0.4, -0.7), xticks=[-7, 0, 7, 14, 21])
    axes.set_xlabel("Rank gap in percentile points: the estimate and its 95% confidence interval")
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return figure


if __name__ == "__main__":
    tcav().savefig(DOCS / "tcav.png", dpi=110)
    verdicts().savefig(DOCS / "verdicts.png", dpi=110)
