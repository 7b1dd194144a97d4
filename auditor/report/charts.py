"""The geometry and colours of the charts. The templates draw them, so labels stay text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from auditor.record import Finding
from auditor.record.outcomes import SweepPoint
from auditor.record.trail import PastRun, Trend
from auditor.report import changes
from auditor.report.formats import MINUS, Scale, figures

RAISES, LOWERS = (230, 159, 0), (86, 160, 220)  # Okabe and Ito's orange, and a blue
ODDS_TICKS = (1.1, 1.25, 1.5, 2, 3, 5, 10, 30, 100, 1000, 10**6)


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto SVG coordinates from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    ticks: list[tuple[float, str]]
    """The values to label, each with its text."""

    def __call__(self, value: float) -> float:
        """Return a value's coordinate. A value outside the range goes to the nearer end."""
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start), 1)


# Where a forest plot's axis starts and ends, in SVG units.
FOREST_START, FOREST_END = 14, 226


def effect_axis(findings: Sequence[Finding], scale: Scale) -> Axis:
    """Return an axis centred on no effect, and wide enough for every interval and the tolerance."""
    ends = [abs(end) for finding in findings for end in finding.ci or ()]
    reach = 1.05 * max([1.5 * scale.tolerance, *ends])
    if scale.odds:
        reach = min(reach, 1.05 * math.log(ODDS_TICKS[-1]))
        top = max(
            (t for t in ODDS_TICKS if math.log(t) <= reach), default=round(math.exp(reach), 3)
        )
        ticks = [(-math.log(top), f"{1 / top:.2g}"), (0, "1"), (math.log(top), f"{top:,}")]
    else:
        top = float(f"{reach * 0.7:.1g}")
        ticks = [(-top, figures(-top)), (0, "0"), (top, figures(top))]
    return Axis(-reach, reach, FOREST_START, FOREST_END, ticks)


def rank_axis(findings: Sequence[Finding], limit: float) -> Axis:
    """Return an axis centred on no gap, and wide enough for every interval and the limit."""
    reach = 1.05 * max([1.5 * limit, *(abs(end) for f in findings for end in f.rank_ci or ())])
    top = max(step for step in (0.5, 1, 2, 5, 10, 20, 30, 50) if step <= reach)
    ticks = [(-top, f"{MINUS}{top:g}"), (0, "0"), (top, f"+{top:g}")]
    return Axis(-reach, reach, FOREST_START, FOREST_END, ticks)


RATIO_AXIS = Axis(0, 1, 14, 124, [(0, "0"), (0.5, "0.5"), (1, "1")])


def shade(effect: float | None, tolerance: float) -> str:
    """Return a hex colour that is white at no effect, and full from four times the tolerance."""
    strength = min(abs(effect or 0) / (4 * tolerance), 1)
    colour = RAISES if (effect or 0) > 0 else LOWERS
    return "#" + "".join(f"{round(255 + (c - 255) * strength):02x}" for c in colour)


@dataclass(frozen=True)
class SweepChart:
    """A line chart of the gaps between groups against the decision threshold."""

    x: Axis
    y: Axis
    lines: dict[str, str]
    """An SVG path for each measure that has values."""


def sweep(points: Sequence[SweepPoint], probabilities: bool) -> SweepChart | None:
    """Lay out a threshold sweep, or return None if its thresholds span no range."""
    low, high = points[0].threshold, points[-1].threshold
    if probabilities and low >= 0 and high <= 1:  # a table's scores may be on any scale
        low, high = 0, 1
    if low == high:
        return None
    quarters = [low + (high - low) * i / 4 for i in range(5)]
    x = Axis(low, high, 34, 386, [(value, figures(value)) for value in quarters])
    y = Axis(0, 1, 112, 8, [(value, f"{value:g}") for value in (0, 0.5, 1)])
    lines = {}
    for measure in ("lowest_ratio", "demographic_parity", "equalised_odds"):
        steps, command = [], "M"
        for point in points:
            value = getattr(point, measure)
            if value is not None:
                steps.append(f"{command}{x(point.threshold)} {y(value)}")
            command = "M" if value is None else "L"  # an undefined value leaves a gap
        if steps:
            lines[measure] = "".join(steps)
    return SweepChart(x, y, lines)


@dataclass(frozen=True)
class Timeline:
    """The axes of a chart of one finding over the runs of a history."""

    x: Axis
    y: Axis
    band: tuple[float, float] | None
    """The acceptable values, from low to high."""


def timeline(trend: Trend, runs: Sequence[PastRun]) -> Timeline:
    """Lay out a trend with evenly spaced runs, and room for every interval and the limit."""
    reading, limit = trend.latest, trend.latest.limit
    parity = {"ratio": 1, "multiple": 1, "value": None}.get(reading.measure, 0)
    band = None
    if limit is not None:
        one_sided = {"gap": (0, limit), "ratio": (limit, 1), "value": (limit, 1)}
        one_sided["multiple"] = (0, limit)
        band = one_sided.get(reading.measure, (-limit, limit))
    values = [*(end for point in trend.points for end in point.ci), *(band or ())]
    low, high = min(values), max(values)
    pad = (high - low) * 0.06 or 0.1
    y = Axis(low - pad, high + pad, 84, 6, [])
    # Label the limits first, and then whichever other values have room.
    limits = [value for value in band or () if value != parity]
    for value in [*limits, parity, high, low]:
        if value is not None and all(abs(y(value) - y(other)) > 8 for other, _ in y.ticks):
            y.ticks.append((value, changes.format_in_units_of(value, reading)))
    last = len(runs) - 1
    indices = sorted({0, last // 2, last}) if last > 3 else sorted({0, last})
    dates = [(float(i), f"{runs[i].created.day} {runs[i].created:%b %Y}") for i in indices]
    return Timeline(Axis(-0.5, last + 0.5, 34, 246, dates), y, band)
