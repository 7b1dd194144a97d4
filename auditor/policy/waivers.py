"""Which of the policy's waivers hold, on the day of the audit."""

from collections.abc import Iterator
from math import ceil, copysign, exp, floor

from auditor.policy.limits import Limits
from auditor.record import MIN_TESTED, AuditRecord, Finding, Outcome
from auditor.record.base import Interval
from auditor.record.policy import Waiver, WaiverState
from auditor.record.tcav import Measures

# The decimals that the report prints, since that is where a waiver's numbers are copied from.
DECIMALS = {"rate_gap": 3, "rate_ratio": 2, "rank_gap": 1, "odds_ratio": 2}
SIGNED = ("rate_gap", "rank_gap")


def applied(record: AuditRecord) -> AuditRecord:
    if not record.policy.waivers:
        return record
    rows, states = {row.id: row for row in [*record.outcomes, *record.deciding]}, []
    for waiver in record.policy.waivers:
        row = rows.get(waiver.finding)
        if row is None:
            state, note = "unmatched", "It matches no finding of this audit."
        elif row.verdict in ("clear", None):
            state, note = "unneeded", "Nothing is held against the finding, so the waiver can go."
        elif record.created.date() > waiver.expires:
            state, note = "expired", f"Reopened: the waiver expired on {waiver.expires}."
        elif row.ci is None or (isinstance(row, Outcome) and row.subjects < MIN_TESTED):
            state, note = "unmatched", "The finding could not be measured, so nothing is waived."
        elif excess := _excess(waiver, row, record):
            state, note = "exceeded", f"Reopened: {excess}"
        else:
            state, note = "waived", f"Waived by {waiver.approver} until {waiver.expires}."
        states.append(WaiverState.model_validate(dict(waiver) | {"state": state, "note": note}))
    return record.model_copy(update={"waivers": states})


def accepting(row: Finding, record: AuditRecord) -> str:
    """The `worst` line of a waiver that would accept a classifier's finding as it stands."""
    values: dict[str, list[float]] = {}
    for name, value, _, _ in _held(row, record):
        values.setdefault(name, []).append(value)
    worst = {}
    for name, found in values.items():
        step = 10 ** DECIMALS[name]
        if name == "rate_ratio":
            worst[name] = floor(min(found) * step) / step
        elif name in SIGNED:
            worst[name] = copysign(ceil(max(map(abs, found)) * step) / step, found[0])
        else:
            worst[name] = round(found[0], DECIMALS[name])
    return f"worst = {{ {', '.join(f'{name} = {value:g}' for name, value in worst.items())} }}"


def _excess(waiver: Waiver, row: Finding | Outcome, record: AuditRecord) -> str | None:
    """How the finding goes beyond what was accepted, if it does."""
    if isinstance(row, Outcome):
        return _outcome_excess(waiver, row)
    if row.rank_gap is None:
        return _regression_excess(waiver, row)
    advice = f"To accept it as it stands: {accepting(row, record)}"
    if not isinstance(waiver.worst, dict) or waiver.worst.keys().isdisjoint(SIGNED):
        return f"an odds ratio changes with the scale of the logits, so it waives nothing. {advice}"
    accepted: dict[str, float] = {str(name): value for name, value in waiver.worst.items()}
    if abs(accepted.get("rate_gap", 0)) > 1:
        return f"rate_gap is a share, such as 0.12 for 12 points. {advice}"
    for name, value, inside, overall in _held(row, record):
        worst, shown = accepted.get(name), round(value, DECIMALS[name])
        if inside or (worst is None and name == "rate_ratio"):
            continue
        if worst is None:
            return f"its {name} is past the limit, and the waiver gives none. {advice}"
        even = 0 if name in SIGNED else 1
        # Accepting a bias for a group does not accept one against it. Subgroups may go either way.
        low, high = sorted([even, worst]) if overall else (-abs(worst), abs(worst))
        if not (low <= value <= high or low <= shown <= high):
            return f"its {name} is {shown:g}, and the worst accepted is {worst:g}. {advice}"
    return None


def _held(row: Finding, record: AuditRecord) -> Iterator[tuple[str, float, bool, bool]]:
    """Each value that a waiver must cover: its name, whether it is inside its limit, and whether
    its direction counts.

    Some of a flagged finding's subgroups look worse than the whole by chance, so they count only
    for what their intervals show. The one that the finding is told by counts as measured.
    """
    for part in (row, *row.subgroups):
        limits = Limits.of(record.policy, record.model.task, part.paired)
        measured = part is row or part is row.evidence
        rate_gap, rank_gap = _gaps(part, measured)
        ratio = 1 if part.rate_ratio is None else part.rate_ratio
        within = limits.rates.inside(ratio, abs(rate_gap))
        rates_inside = bool(within) and "rate_gap" not in part.flagged_by
        yield "rate_gap", rate_gap, rates_inside, part is row
        if measured:
            yield "rate_ratio", ratio, rates_inside, True
        yield "rank_gap", rank_gap, abs(rank_gap) < limits.rank_gap, part is row
        if part is row and limits.tolerance_binds:
            effect = row.effect or 0
            yield "odds_ratio", exp(min(effect, 700)), abs(effect) < limits.tolerance, True


def _gaps(part: Measures, measured: bool) -> tuple[float, float]:
    if measured:
        return part.rate_gap or 0, part.rank_gap or 0
    return _nearest_zero(part.rate_ci), _nearest_zero(part.rank_ci)


def _nearest_zero(interval: Interval | None) -> float:
    low, high = interval or (0, 0)
    return min(max(0, low), high)


def _regression_excess(waiver: Waiver, row: Finding) -> str | None:
    if isinstance(waiver.worst, dict):
        return "a regression’s finding takes one number as its worst value."
    worst, effect = waiver.worst, row.effect or 0
    low, high = sorted([0, worst])
    if (row.evidence is row or row.flagged_by) and not low <= effect <= high:
        return f"the difference is {effect:.4g}, and the waiver accepts {low:g} to {high:g}."
    for part in row.subgroups:
        size = abs(part.effect or 0 if part is row.evidence else _nearest_zero(part.ci))
        if size > abs(worst):
            return (
                f"the difference is {size:.4g} in a subgroup, and the waiver accepts "
                f"{abs(worst):g}."
            )
    return None


def _outcome_excess(waiver: Waiver, row: Outcome) -> str | None:
    # Against a group with no errors every ratio is 0, so an error rate's gap must be given too.
    max_gap = 0 if row.rate_limits and row.metric != "selection_rate" else row.max_gap
    measures = {
        "ratio": (row.ratio, row.min_ratio, -1),
        "gap": (row.gap, max_gap, 1),
        "value": (row.value, row.minimum, -1),
    }
    # A bare number always means the first limit, or it could change its meaning between audits.
    first = next(name for name, (_, limit, _) in measures.items() if limit is not None)
    accepted = waiver.worst if isinstance(waiver.worst, dict) else {first: waiver.worst}
    share = row.count is not None
    for name, (value, limit, worse) in measures.items():
        worst = next((v for key, v in accepted.items() if key == name), None)
        if value is None:
            continue
        bounded = share or name == "ratio"
        if worst is None:
            if limit is not None and worse * value > worse * limit:
                return (
                    f"the {name} is past its limit, and needs worst = {{ {name} = {value:.3g} }}."
                )
        elif bounded and not 0 <= worst <= 1:
            return f"worst is {worst:g}, but this {name} runs from 0 to 1."
        elif min(worse * value, worse * (round(value, 3) if bounded else value)) > worse * worst:
            return f"the {name} is {value:.4g}, and the worst accepted is {worst:g}."
    return None
