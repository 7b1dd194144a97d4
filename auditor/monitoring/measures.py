"""A record's findings in one form: numbers with standard errors, and the limits on them."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from math import hypot, inf

from scipy import special

from auditor.policy.limits import Limits, RateLimits
from auditor.record import MIN_TESTED, Finding, Outcome, Subgroup, Verdict, overall
from auditor.record.base import Interval, Measure
from auditor.record.changes import Question, Reading, Unit
from auditor.record.tcav import SubgroupGaps
from auditor.report.audit_record import AuditRecord
from auditor.report.formats import RATES
from auditor.tasks import recorded_task

OUTPUT = "output"
WITHIN = "where {} is {}"


def severity(measure: str, value: float) -> float:
    """On a scale where more is worse."""
    return -value if measure.endswith(("ratio", "value")) else abs(value)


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
    """One finding. Its readings are keyed by measure, by subgroup and measure, or by layer."""

    question: Question
    verdict: Verdict | None
    limits: dict[str, float]
    readings: dict[str, Reading]
    """Empty where it was not tested."""
    noise: dict[str, Noise]
    flagged: list[str]
    """The readings behind a flag, with the most telling first."""
    rival: Question | None = None
    """For an outcome, that of the group which it is held against."""
    rates: RateLimits | None = None
    """Where the limits on two rates apply, which take a ratio and a gap together."""
    worst_ratios: dict[str, float] = field(default_factory=dict)
    """For each reading of two rates, the lowest ratio that is not ruled out."""
    judged: str | None = None
    subgroups: list[SubgroupGaps] = field(default_factory=list)

    def with_every_subgroup(self) -> "Tracked":
        """With readings for those that do not stand out too."""
        readings, noise = dict(self.readings), dict(self.noise)
        for each in self.subgroups:
            where = WITHIN.format(*each.within)
            for name, (value, low, high) in each.gaps.items():
                whole = self.readings[OUTPUT if name == "effect" else name]
                own = {"where": where, "value": value, "ci": (low, high)}
                readings.setdefault(key := f"{name} {where}", whole.model_copy(update=own))
                noise.setdefault(key, Noise.of(value, (low, high), 0.05, each.subjects - 1))
        return replace(self, readings=readings, noise=noise)

    @property
    def lead(self) -> str | None:
        """The reading that reports tell it by."""
        limited = (key for key, reading in self.readings.items() if reading.limit is not None)
        return next(iter([*self.flagged, *limited]), None)

    def inside(self, key: str, other: "Tracked") -> bool:
        """Whether a reading's whole interval is inside the limits that `other` was held to."""
        name, ci = self.readings[key].measure, self.readings[key].ci
        if other.rates and key in self.worst_ratios:
            gaps = self.readings.get("gap", self.readings[key]).ci
            return bool(other.rates.inside(self.worst_ratios[key], max(map(abs, gaps))))
        return name not in other.limits or all(
            severity(name, end) <= severity(name, other.limits[name]) for end in ci
        )


def looser(old: dict[str, float], new: dict[str, float]) -> list[str]:
    """The limits that have been relaxed or dropped."""
    return [m for m in old if m not in new or severity(m, new[m]) > severity(m, old[m])]


def subgroup_name(subgroup: Subgroup) -> str:
    if subgroup.within:
        return WITHIN.format(*subgroup.within)
    return f"against {subgroup.versus} alone"


def tracked(record: AuditRecord, output_only: bool = False) -> dict[str, Tracked]:
    """By id. Outcomes that only describe are included, with no verdict."""
    layers: dict[str, list[Finding]] = defaultdict(list)
    for finding in record.method.deciding(record.tcav):
        if finding.layer == OUTPUT or not output_only:
            layers[finding.id].insert(0, finding)  # the output first
    tables: dict[tuple[str, str, str | None], dict[str, Outcome]] = defaultdict(dict)
    for row in record.outcomes:
        tables[row.attribute, row.metric, row.target][row.group] = row
    by_decisions = record.rule == "decisions"
    found = [
        _concept(rows[0], record) if by_decisions else _by_layer(rows, record)
        for rows in layers.values()
    ]
    rates = Limits.of(record.policy, recorded_task(record.model).continuous).rates
    for table in tables.values():
        large = [row for row in table.values() if row.ci and row.subjects >= MIN_TESTED]
        large.sort(key=lambda row: row.gap or 0)
        found += [_outcome(row, large, record.policy.alpha, rates) for row in table.values()]
    return {each.question.id: each for each in found}


def _concept(row: Finding, record: AuditRecord) -> Tracked:
    limits = Limits.of(record.policy, recorded_task(record.model).continuous, row.paired)
    classifier, rates = not recorded_task(record.model).continuous, limits.rates
    named = {"effect": limits.tolerance} if limits.tolerance_binds else {}
    if classifier:
        named |= {"rate_gap": rates.gap, "rank_gap": limits.rank_gap, "rate_ratio": rates.ratio}
        named |= {"severe_ratio": rates.severe_ratio, "negligible_gap": rates.negligible_gap}
    readings, noise, flagged = {}, {}, []
    ratios: dict[str, float] = {}
    for part in (row, *row.subgroups):
        where = subgroup_name(part) if isinstance(part, Subgroup) else None
        mean_rate = ((part.rate_group or 0) + (part.rate_versus or 0)) / 2
        measures: list[tuple[Measure, Unit, float | None, Interval | None, float | None]] = [
            (
                "rate_gap",
                "share",
                part.rate_gap,
                part.rate_ci,
                rates.gaps_at(_judged_rate(row, mean_rate))[1],
            ),
            ("rank_gap", "rank", part.rank_gap, part.rank_ci, limits.rank_gap),
            (
                "effect",
                "log-odds" if classifier else "units",
                part.effect,
                part.ci,
                named.get("effect"),
            ),
        ]
        for name, unit, value, ci, limit in measures:
            if value is None or not ci:
                continue
            key = f"{name} {where}" if where else OUTPUT if name == "effect" else name
            readings[key] = Reading(
                measure=name, layer=OUTPUT, where=where, unit=unit, value=value, ci=ci, limit=limit
            )
            noise[key] = Noise.of(
                value, ci, 0.05, min(part.subjects_group, part.subjects_versus) - 1
            )
            flagged += [key] * (row.verdict == "flagged" and name in part.flagged_by)
            ratios |= {key: part.rate_ratio_low or 0} if name == "rate_gap" else {}
    return Tracked(
        Question.of(row),
        row.verdict,
        named,
        readings,
        noise,
        flagged,
        None,
        rates if classifier else None,
        ratios,
        row.judged,
        row.subgroup_gaps,
    )


def _judged_rate(row: Finding, rate: float) -> float:
    return {"given": rate, "withheld": 1 - rate}.get(row.judged or "", min(rate, 1 - rate))


def _by_layer(rows: list[Finding], record: AuditRecord) -> Tracked:
    """Under the log-odds rule, by which every layer had a verdict."""
    first, tolerance = rows[0], record.policy.tolerance
    unit: Unit = "units" if recorded_task(record.model).continuous else "log-odds"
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


def _outcome(row: Outcome, large: list[Outcome], alpha: float, rates: RateLimits) -> Tracked:
    """`large` has the table's tested groups, best off first."""
    unit: Unit = "share" if row.metric in RATES else "units"
    # Against a group with no errors every ratio is 0, so an error rate's gap is followed too.
    max_gap = rates.gap if row.rate_limits and row.metric != "selection_rate" else row.max_gap
    measures: list[tuple[Measure, Unit, float | None, Interval | None, float | None]] = [
        ("ratio", "ratio", row.ratio, row.ratio_ci, row.min_ratio),
        ("gap", unit, row.gap, row.gap_ci, max_gap),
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
        rates if row.rate_limits else None,
        dict.fromkeys(("ratio", "gap"), row.ratio_ci[0] if row.ratio_ci else 0),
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
