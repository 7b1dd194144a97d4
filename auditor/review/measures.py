"""A record's findings in one form: numbers with standard errors, and the limits on them."""

from collections import defaultdict
from dataclasses import dataclass
from math import hypot, inf

from scipy import special

from auditor.record import MIN_TESTED, AuditRecord, Finding, Outcome, Verdict, overall
from auditor.record.base import Interval, Measure
from auditor.record.changes import Question, Reading, Unit
from auditor.report.formats import RATES

OUTPUT = "output"


def severity(measure: Measure, value: float) -> float:
    """On a scale where more is worse."""
    return abs(value) if measure == "effect" else value if measure == "gap" else -value


@dataclass(frozen=True)
class Noise:
    """Standard errors below and above an estimate. They differ for a rate near 0 or 1."""

    down: float
    up: float
    df: float
    rivals: int = 1
    """The groups that the best-off was picked from."""

    @classmethod
    def of(cls, value: float, ci: Interval, alpha: float, df: float) -> "Noise":
        quantile = special.stdtrit(df, 1 - alpha / 2)
        return cls((value - ci[0]) / quantile, (ci[1] - value) / quantile, df)


@dataclass(frozen=True)
class Tracked:
    """One finding. Its readings are keyed by layer, or by measure for an outcome."""

    question: Question
    verdict: Verdict | None
    limits: dict[Measure, float]
    readings: dict[str, Reading]
    """Empty where it was not tested."""
    noise: dict[str, Noise]
    flagged: list[str]
    """The readings behind a flag, with the most telling first."""
    rival: Question | None = None
    """For an outcome, that of the group which it is held against."""

    @property
    def lead(self) -> str | None:
        """The reading that reports tell it by."""
        limited = (key for key, reading in self.readings.items() if reading.limit is not None)
        return next(iter([*self.flagged, *limited]), None)

    def inside(self, key: str, limits: dict[Measure, float]) -> bool:
        """Whether a reading's whole interval is inside these limits."""
        name, ci = self.readings[key].measure, self.readings[key].ci
        return name not in limits or all(
            severity(name, end) <= severity(name, limits[name]) for end in ci
        )


def looser(old: dict[Measure, float], new: dict[Measure, float]) -> list[Measure]:
    """The measures whose limit has been relaxed or dropped."""
    return [m for m in old if m not in new or severity(m, new[m]) > severity(m, old[m])]


def tracked(record: AuditRecord, output_only: bool = False) -> dict[str, Tracked]:
    """By id. Outcomes that only describe are included, with no verdict."""
    layers: dict[str, list[Finding]] = defaultdict(list)
    for finding in record.method.deciding(record.tcav):
        if finding.layer == OUTPUT or not output_only:
            layers[finding.id].insert(0, finding)  # the output first
    tables: dict[tuple[str, str, str | None], dict[str, Outcome]] = defaultdict(dict)
    for row in record.outcomes:
        tables[row.attribute, row.metric, row.target][row.group] = row
    found = [_concept(rows, record) for rows in layers.values()]
    for table in tables.values():
        large = [row for row in table.values() if row.ci and row.subjects >= MIN_TESTED]
        large.sort(key=lambda row: row.gap or 0)
        found += [_outcome(row, large, record.policy.alpha) for row in table.values()]
    return {each.question.id: each for each in found}


def _concept(rows: list[Finding], record: AuditRecord) -> Tracked:
    first, tolerance = rows[0], record.policy.tolerance
    unit: Unit = "units" if record.model.task == "regression" else "log-odds"
    readings, noise = {}, {}
    for row in rows:
        if row.effect is not None and row.ci:
            readings[row.layer] = Reading(
                measure="effect",
                layer=row.layer,
                unit=unit,
                value=row.effect,
                ci=row.ci,
                limit=tolerance,
            )
            df = min(row.subjects_group, row.subjects_versus) - 1
            noise[row.layer] = Noise.of(row.effect, row.ci, 0.05, df)
    return Tracked(
        Question.of(first),
        overall(row.verdict for row in rows),
        {"effect": tolerance},
        readings,
        noise,
        [row.layer for row in rows if row.verdict == "flagged"],
    )


def _outcome(row: Outcome, large: list[Outcome], alpha: float) -> Tracked:
    """`large` has the table's tested groups, best off first."""
    unit: Unit = "share" if row.metric in RATES else "units"
    measures: list[tuple[Measure, Unit, float | None, Interval | None, float | None]] = [
        ("ratio", "ratio", row.ratio, row.ratio_ci, row.min_ratio),
        ("gap", unit, row.gap, row.gap_ci, row.max_gap),
        ("value", unit, row.value, row.ci, row.minimum),
    ]
    noise = _outcome_noise(row, large, alpha) if row.ci and row.subjects >= MIN_TESTED else {}
    readings: dict[str, Reading] = {
        name: Reading(measure=name, layer=None, unit=unit, value=value, ci=ci, limit=limit)
        for name, unit, value, ci, limit in measures
        if name in noise and value is not None and ci
    }
    past = [
        key
        for key, r in readings.items()
        if r.limit is not None and severity(r.measure, r.value) > severity(r.measure, r.limit)
    ]
    rival = row.versus if row.verdict == "flagged" else row.best_group
    return Tracked(
        Question.of(row),
        row.verdict,
        {name: limit for name, *_, limit in measures if limit is not None},
        readings,
        noise,
        past if row.verdict == "flagged" else [],
        next((Question.of(other) for other in large if other.group == rival), None),
    )


def _outcome_noise(row: Outcome, large: list[Outcome], alpha: float) -> dict[str, Noise]:
    """From the two groups' own intervals. The ratio's also allows for groups too small to test,
    and would hide any change wherever there is one."""

    def own(each: Outcome) -> tuple[float, Noise]:
        assert each.value is not None
        assert each.ci
        df = inf if each.metric in (*RATES, "auc") else each.subjects - 1
        return each.value, Noise.of(each.value, each.ci, alpha, df)

    noise = {"value": own(row)[1]}
    # The best-off group's own standing is as uncertain as its lead over the next.
    if rival := next((other for other in large if other is not row), None):
        (a, low), (b, high) = sorted([own(row), own(rival)], key=lambda pair: pair[0])
        shared = min(low.df, high.df), len(large) - 1
        noise["gap"] = Noise(hypot(low.up, high.down), hypot(low.down, high.up), *shared)
        if b > 0:
            down, up = hypot(low.down, a / b * high.up), hypot(low.up, a / b * high.down)
            noise["ratio"] = Noise(down / b, up / b, *shared)
    return noise
