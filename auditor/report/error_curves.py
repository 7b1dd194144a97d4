"""Lays out the plot of each group's error rates as the threshold moves."""

from dataclasses import dataclass
from math import ceil, floor, log10

from auditor.record import Record
from auditor.record.verification import AttributeDetails
from auditor.report.formats import small_rate

LEFT, RIGHT, TOP, BOTTOM = 52, 290, 8, 128
COLOURS = ("#1c2733", "#b33c12", "#00659b", "#8a6d00", "#7a3e9d")
DASHES = ("none", "6 3", "1.5 2.5", "8 2 2 2")
Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Line:
    group: str
    points: str
    colour: str
    dashes: str
    mark: tuple[float, float] | None
    """Where the group is at the threshold in use."""


@dataclass(frozen=True)
class Plot:
    is_det: bool
    """Whether it sets one error rate against the other. If not, it sets the FMR by threshold."""
    x_ticks: Ticks
    y_ticks: Ticks
    lines: list[Line]


@dataclass(frozen=True)
class _Scale:
    """Places values on an axis. A scale of rates is logarithmic, with 0 at its start."""

    low: float
    high: float
    start: float
    end: float
    of_rates: bool

    @classmethod
    def of(cls, values: list[float], start: float, end: float, of_rates: bool) -> "_Scale":
        if not of_rates:
            return cls(min(values), max(values), start, end, False)
        powers = [log10(value) for value in values if value] or [0]
        return cls(floor(min(powers)) - 1, ceil(max(powers)), start, end, True)

    def __call__(self, value: float) -> float:
        if self.of_rates:
            value = log10(value) if value else self.low
        share = (value - self.low) / (self.high - self.low or 1)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> Ticks:
        if not self.of_rates:
            values = (self.low + (self.high - self.low) * i / 4 for i in range(5))
            return [(self(value), f"{value:.3g}") for value in values]
        rates = [0, *(10.0**power for power in range(int(self.low) + 1, int(self.high) + 1))]
        return [(self(rate), small_rate(rate).replace(".0%", "%")) for rate in rates]


def plot(record: Record, details: AttributeDetails) -> Plot | None:
    """Return DET curves or, without mated pairs, the FMR by threshold. None without curves."""
    assert record.verification
    if not details.curves or len(details.thresholds) < 2:
        return None
    is_det = all(curve.fnmr for curve in details.curves)
    rates = {
        (r.group, r.metric): r.value for r in record.outcomes if r.attribute == details.attribute
    }
    series = []
    for curve in details.curves:
        fmr, fnmr = rates[curve.group, "fmr"] or 0, rates.get((curve.group, "fnmr")) or 0
        if is_det and curve.fnmr:
            series.append(([fmr, *curve.fmr], [fnmr, *curve.fnmr]))
        else:
            series.append(([record.verification.threshold, *details.thresholds], [fmr, *curve.fmr]))
    x = _Scale.of([value for xs, _ in series for value in xs], LEFT, RIGHT, is_det)
    y = _Scale.of([value for _, ys in series for value in ys], BOTTOM, TOP, True)
    lines = [
        Line(
            curve.group,
            " ".join(f"{x(a)},{y(b)}" for a, b in zip(xs[1:], ys[1:], strict=True)),
            COLOURS[i % len(COLOURS)],
            DASHES[i % len(DASHES)],
            (x(xs[0]), y(ys[0])),
        )
        for i, (curve, (xs, ys)) in enumerate(zip(details.curves, series, strict=True))
    ]
    return Plot(is_det, x.ticks, y.ticks, lines)
