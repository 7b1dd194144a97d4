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
    low: float
    high: float
    start: float
    end: float
    ticks: list[tuple[float, str]]

    def __call__(self, value: float) -> float:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start), 1)


def effect_axis(findings: Sequence[Finding], scale: Scale) -> Axis:
    """Centred on no effect, and wide enough for every interval and the tolerance."""
    ends = [abs(end) for finding in findings for end in finding.ci or ()]
    reach = 1.05 * max([1.5 * scale.tolerance, *ends])
    if scale.odds:
        reach = min(reach, 1.05 * math.log(ODDS_TICKS[-1]))
        top = max(
            (t for t in ODDS_TICKS if math.log(t) <= reach), default=round(math.exp(reach), 3)
        )
        sides = [(-math.log(top), f"{1 / top:.2g}"), (0, "1"), (math.log(top), f"{top:,}")]
    else:
        top = float(f"{reach * 0.7:.1g}")
        sides = [(-top, figures(-top)), (0, "0"), (top, figures(top))]
    return Axis(-reach, reach, 14, 226, sides)


def rank_axis(findings: Sequence[Finding], limit: float) -> Axis:
    """Centred on no gap, and wide enough for every interval and the limit."""
    reach = 1.05 * max([1.5 * limit, *(abs(end) for f in findings for end in f.rank_ci or ())])
    top = max(step for step in (0.5, 1, 2, 5, 10, 20, 30, 50) if step <= reach)
    return Axis(-reach, reach, 14, 226, [(-top, f"{MINUS}{top:g}"), (0, "0"), (top, f"+{top:g}")])


RATIO_AXIS = Axis(0, 1, 14, 124, [(0, "0"), (0.5, "0.5"), (1, "1")])


def shade(effect: float | None, tolerance: float) -> str:
    """White at no effect, and the full colour from four tolerances."""
    strength = min(abs(effect or 0) / (4 * tolerance), 1)
    colour = RAISES if (effect or 0) > 0 else LOWERS
    return "#" + "".join(f"{round(255 + (c - 255) * strength):02x}" for c in colour)


@dataclass(frozen=True)
class Sweep:
    x: Axis
    y: Axis
    lines: dict[str, str]
    """An SVG path for each measure that has values."""


def sweep(points: Sequence[SweepPoint], probabilities: bool) -> Sweep | None:
    low, high = (0, 1) if probabilities else (points[0].threshold, points[-1].threshold)
    if low == high:
        return None
    quarters = [low + (high - low) * i / 4 for i in range(5)]
    x = Axis(low, high, 34, 386, [(value, figures(value)) for value in quarters])
    y = Axis(0, 1, 112, 8, [(value, f"{value:g}") for value in (0, 0.5, 1)])
    lines = {}
    for measure in ("lowest_ratio", "demographic_parity", "equalised_odds"):
        steps, pen = [], "M"
        for point in points:
            value = getattr(point, measure)
            if value is not None:
                steps.append(f"{pen}{x(point.threshold)} {y(value)}")
            pen = "M" if value is None else "L"  # an undefined value leaves a gap
        if steps:
            lines[measure] = "".join(steps)
    return Sweep(x, y, lines)


@dataclass(frozen=True)
class Timeline:
    x: Axis
    y: Axis
    band: tuple[float, float] | None
    """The acceptable values, from low to high."""


def timeline(trend: Trend, runs: Sequence[PastRun]) -> Timeline:
    """Runs are evenly spaced. The values' axis holds every interval, the limit and parity."""
    reading, limit = trend.latest, trend.latest.limit
    even = {"ratio": 1, "value": None}.get(reading.measure, 0)
    band = None
    if limit is not None:
        one_sided = {"gap": (0, limit), "ratio": (limit, 1), "value": (limit, 1)}
        band = one_sided.get(reading.measure, (-limit, limit))
    values = [*(end for point in trend.points for end in point.ci), *(band or ())]
    low, high = min(values), max(values)
    pad = (high - low) * 0.06 or 0.1
    y = Axis(low - pad, high + pad, 84, 6, [])
    # The limits first, then whichever other labels have room.
    for value in [*(v for v in band or () if v != even), *([even] * (even is not None)), high, low]:
        if value is not None and all(abs(y(value) - y(other)) > 8 for other, _ in y.ticks):
            y.ticks.append((value, changes.shown_as(value, reading)))
    last = len(runs) - 1
    places = sorted({0, last // 2, last}) if last > 3 else sorted({0, last})
    dates = [(float(i), f"{runs[i].created.day} {runs[i].created:%b %Y}") for i in places]
    return Timeline(Axis(-0.5, last + 0.5, 34, 246, dates), y, band)
