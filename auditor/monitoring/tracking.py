"""Turning the rows of a record into the tracked findings that comparisons work on."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import inf

from auditor.monitoring import format_1
from auditor.monitoring.measures import (
    CONCEPT_ALPHA,
    OUTPUT,
    StandardErrors,
    TrackedFinding,
    reading_key,
    severity,
    subgroup_name,
)
from auditor.policy.limits import Limits, RateLimits
from auditor.record import MIN_TESTED, Finding, Outcome, Record, Subgroup
from auditor.record.base import Interval, Measure
from auditor.record.changes import Question, Reading, Unit
from auditor.record.tcav import Measures
from auditor.report.formats import RATES, SMALL_RATES
from auditor.stats.mover import difference_margin
from auditor.stats.replicates import replicates_of_difference
from auditor.tasks import recorded_task

# A measure, with its unit, value, interval and limit. The last three may each be missing.
MeasureRow = tuple[Measure, Unit, float | None, Interval | None, float | None]
# The reciprocal of a lower ratio is too skewed for its standard errors to mean much.
MIN_INVERTED_RATIO = 0.5


def track_findings(record: Record, output_only: bool = False) -> dict[str, TrackedFinding]:
    """Return a record's findings by id. Outcomes with no limit are included, with no verdict."""
    continuous = recorded_task(record.model).continuous
    findings = [
        *_track_concepts(record, continuous, output_only),
        *_track_outcomes(record, continuous),
    ]
    return {finding.question.id: finding for finding in findings}


def _track_concepts(
    record: Record, continuous: bool, output_only: bool
) -> Iterator[TrackedFinding]:
    rows_by_id: dict[str, list[Finding]] = defaultdict(list)
    for row in record.method.deciding(record.tcav):
        if row.layer == OUTPUT or not output_only:
            rows_by_id[row.id].insert(0, row)  # so that the output comes first
    for rows in rows_by_id.values():
        if record.rule == "decisions":
            limits = Limits.of(record.policy, continuous, rows[0].paired)
            yield _track_concept(rows[0], limits, continuous, record.replicates.get(rows[0].id, {}))
        else:
            yield format_1.track_by_layer(rows, record.policy.tolerance, continuous)


def _track_concept(
    row: Finding, limits: Limits, continuous: bool, codes: dict[Measure, str]
) -> TrackedFinding:
    readings, errors, flagged_keys, lowest_ratios = {}, {}, [], {}
    for part in (row, *row.subgroups):
        df = min(part.subjects_group, part.subjects_versus) - 1
        for reading in _concept_readings(part, row.judged, limits, continuous):
            key = reading_key(reading.measure, reading.where)
            readings[key] = reading
            code = codes.get(reading.measure, "") if part is row else ""
            errors[key] = StandardErrors.of(reading.value, reading.ci, CONCEPT_ALPHA, df, code)
            if row.verdict == "flagged" and reading.measure in part.flagged_by:
                flagged_keys.append(key)
            if reading.measure == "rate_gap":
                lowest_ratios[key] = part.rate_ratio_low or 0
    return TrackedFinding(
        question=Question.of(row),
        verdict=row.verdict,
        limits=_limits_by_name(limits, continuous),
        readings=readings,
        errors=errors,
        flagged_keys=flagged_keys,
        rate_limits=None if continuous else limits.rates,
        lowest_ratios=lowest_ratios,
        judged=row.judged,
        subgroup_gaps=row.subgroup_gaps,
    )


def _limits_by_name(limits: Limits, continuous: bool) -> dict[str, float]:
    by_name = {"effect": limits.tolerance} if limits.tolerance_binds else {}
    if continuous:
        return by_name
    return by_name | {
        "rate_gap": limits.rates.gap,
        "rank_gap": limits.rank_gap,
        "rate_ratio": limits.rates.ratio,
        "severe_ratio": limits.rates.severe_ratio,
        "negligible_gap": limits.rates.negligible_gap,
    }


def _concept_readings(
    part: Measures, judged: str | None, limits: Limits, continuous: bool
) -> list[Reading]:
    """Return a reading for each measure that a finding, or one of its subgroups, has."""
    where = subgroup_name(part) if isinstance(part, Subgroup) else None
    mean_rate = ((part.rate_group or 0) + (part.rate_versus or 0)) / 2
    max_rate_gap = limits.rates.gaps_at(_judged_rate(mean_rate, judged))[1]
    max_effect = limits.tolerance if limits.tolerance_binds else None
    measures: list[MeasureRow] = [
        ("rate_gap", "share", part.rate_gap, part.rate_ci, max_rate_gap),
        ("rank_gap", "rank", part.rank_gap, part.rank_ci, limits.rank_gap),
        ("effect", "units" if continuous else "log-odds", part.effect, part.ci, max_effect),
    ]
    return [
        Reading(measure=name, layer=OUTPUT, where=where, unit=unit, value=value, ci=ci, limit=limit)
        for name, unit, value, ci, limit in measures
        if value is not None and ci
    ]


def _judged_rate(rate: float, judged: str | None) -> float:
    """Return the rate of the side of the decision that is judged, or else of the rarer side."""
    if judged == "given":
        return rate
    if judged == "withheld":
        return 1 - rate
    return min(rate, 1 - rate)


def _track_outcomes(record: Record, continuous: bool) -> Iterator[TrackedFinding]:
    tables: dict[tuple[str, str, str | None], dict[str, Outcome]] = defaultdict(dict)
    for row in record.outcomes:
        tables[row.attribute, row.metric, row.target][row.group] = row
    rate_limits = Limits.of(record.policy, continuous).rates
    for table in tables.values():
        tested = sorted(filter(_is_tested, table.values()), key=lambda row: row.gap or 0)
        for row in table.values():
            yield _track_outcome(row, tested, record, rate_limits)


def _is_tested(row: Outcome) -> bool:
    return row.ci is not None and row.subjects >= MIN_TESTED


def _track_outcome(
    row: Outcome, tested: list[Outcome], record: Record, rate_limits: RateLimits
) -> TrackedFinding:
    """Track one group's outcome. `tested` has its table's tested groups, the best off first."""
    unit: Unit = "share" if row.metric in RATES else "units"
    unit = "small rate" if row.metric in SMALL_RATES else unit
    # Against a group with no errors every ratio is 0, so an error rate's gap is followed too.
    max_gap = rate_limits.gap if row.rate_limits and row.metric != "selection_rate" else row.max_gap
    measures: list[MeasureRow] = [
        ("ratio", "ratio", row.ratio, row.ratio_ci, row.min_ratio),
        ("gap", unit, row.gap, row.gap_ci, max_gap),
        ("value", unit, row.value, row.ci, row.minimum),
        ("multiple", "multiple", row.multiple, row.multiple_ci, row.max_multiple),
    ]
    rival = next((other for other in tested if other is not row), None)
    errors = _outcome_errors(row, rival, len(tested) - 1, record) if _is_tested(row) else {}
    readings: dict[str, Reading] = {
        name: Reading(measure=name, layer=None, unit=unit, value=value, ci=ci, limit=limit)
        for name, unit, value, ci, limit in measures
        if name in errors and value is not None and ci
    }
    past_limit = [
        name
        for name, reading in readings.items()
        if reading.limit is not None
        and severity(name, reading.value) > severity(name, reading.limit)
    ]
    flagged = row.verdict == "flagged"
    reference = row.versus if flagged else row.best_group
    return TrackedFinding(
        question=Question.of(row),
        verdict=row.verdict,
        limits={name: limit for name, *_, limit in measures if limit is not None},
        readings=readings,
        errors=errors,
        flagged_keys=past_limit if flagged else [],
        reference=next((Question.of(other) for other in tested if other.group == reference), None),
        rival=rival.group if rival else None,
        leads=_leads(readings, errors, rival) if rival and row.gap == 0 else {},
        rate_limits=rate_limits if row.rate_limits else None,
        lowest_ratios=dict.fromkeys(("ratio", "gap"), row.ratio_ci[0] if row.ratio_ci else 0),
    )


def _leads(
    readings: dict[str, Reading], errors: dict[str, StandardErrors], rival: Outcome
) -> dict[str, tuple[Reading, StandardErrors]]:
    """Return the best-off group's lead, by turning its rival's gap and ratio the other way."""
    leads = {}
    if "gap" in readings and rival.gap is not None and rival.gap_ci:
        se, (low, high) = errors["gap"], rival.gap_ci
        reading = readings["gap"].model_copy(update={"value": -rival.gap, "ci": (-high, -low)})
        leads["gap"] = reading, replace(se, down=se.up, up=se.down)
    ratio, (low, high) = rival.ratio or 0, rival.ratio_ci or (0, 0)
    if "ratio" in readings and ratio >= MIN_INVERTED_RATIO and low > 0:
        se, ci = errors["ratio"], (1 / high, 1 / low)
        reading = readings["ratio"].model_copy(update={"value": 1 / ratio, "ci": ci})
        leads["ratio"] = reading, replace(se, down=se.up / ratio**2, up=se.down / ratio**2)
    return leads


def _outcome_errors(
    row: Outcome, best_other: Outcome | None, rivals: int, record: Record
) -> dict[str, StandardErrors]:
    """Return the standard errors of a group's value, and of its gap and ratio to the best other.

    They come from the two groups' own intervals. The recorded interval of the ratio also allows
    for groups too small to test, and so would hide any change wherever there is such a group.
    """

    def estimate(outcome: Outcome) -> tuple[float, StandardErrors]:
        assert outcome.value is not None
        assert outcome.ci
        df = inf if outcome.metric in (*RATES, "auc") else outcome.subjects - 1
        alpha, code = record.policy.alpha, record.replicates.get(outcome.id, {}).get("value", "")
        return outcome.value, StandardErrors.of(outcome.value, outcome.ci, alpha, df, code)

    own, own_se = estimate(row)
    errors = {"value": own_se}
    if row.multiple is not None and row.multiple_ci:
        alpha = record.policy.alpha
        errors["multiple"] = StandardErrors.of(row.multiple, row.multiple_ci, alpha, own_se.df)
    # The best-off group's own standing is as uncertain as its lead over the next.
    if best_other is None:
        return errors
    other, other_se = estimate(best_other)
    (low, low_se), (high, high_se) = sorted([(own, own_se), (other, other_se)], key=lambda e: e[0])

    # Always this group minus the other, so that they keep their sign if the two change places.
    def replicates(own_weight: float, other_weight: float) -> tuple[float, ...]:
        return replicates_of_difference(
            own_se.replicates,
            own_weight * own_se.mean,
            other_se.replicates,
            other_weight * other_se.mean,
        )

    df = min(low_se.df, high_se.df)
    down, up = _difference_se(low_se.up, high_se.down), _difference_se(low_se.down, high_se.up)
    errors["gap"] = StandardErrors(down, up, df, rivals, replicates(1, 1))
    if high > 0:
        ratio = low / high
        down, up = (
            _difference_se(low_se.down, ratio * high_se.up),
            _difference_se(low_se.up, ratio * high_se.down),
        )
        errors["ratio"] = StandardErrors(down / high, up / high, df, rivals, replicates(other, own))
    return errors


def _difference_se(down: float, up: float) -> float:
    return float(difference_margin(down, up))
