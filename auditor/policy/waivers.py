"""Which of the policy's waivers hold, on the day of the audit."""

from collections.abc import Iterator
from math import ceil, copysign, exp, floor, log10
from typing import NamedTuple, TypeVar

from auditor.policy.limits import Limits, standard_error
from auditor.record import MIN_TESTED, Finding, Outcome, Record, Subgroup
from auditor.record.base import Measure, id_as_spelt
from auditor.record.policy import Waiver, WaiverState
from auditor.record.tcav import Measures
from auditor.stats.lost import widest_mean_gap, widest_rank_gap

# The decimals that the report prints, since that is where a waiver's numbers are copied from.
DECIMALS = {"rate_gap": 3, "rate_ratio": 2, "rank_gap": 1, "odds_ratio": 2}
SUBGROUP = "subgroup_"
LOWER_IS_WORSE = ("rate_ratio", "ratio", "value")
LOST = ", if those who are lost or unknown went against it"

AnyRecord = TypeVar("AnyRecord", bound=Record)


class Held(NamedTuple):
    """A value that a waiver must cover, unless it is inside its limit."""

    name: str
    value: float
    inside: bool
    at_worst: bool = False
    """Whether it allows for people who were lost."""


def applied(record: AnyRecord) -> AnyRecord:
    if not record.policy.waivers:
        return record
    every: list[Finding | Outcome] = [*record.outcomes, *record.deciding]
    rows, states = {key: row for row in every for key in (id_as_spelt(*row.question), row.id)}, []
    for waiver in record.policy.waivers:
        row = rows.get(waiver.finding)
        if row is None:
            state, note = "unmatched", "It matches no finding of this audit."
        elif row.verdict in ("clear", None):
            state, note = "unneeded", "Nothing is held against the finding, so the waiver can go."
        elif record.created.date() > waiver.expires:
            state, note = "expired", f"Reopened: the waiver expired on {waiver.expires}."
        elif not _has_figures(row):
            state, note = "unmatched", "The finding has no figures to limit, so nothing is waived."
        elif excess := _excess(waiver, row, record):
            state, note = "exceeded", f"Reopened: {excess}"
        else:
            state, note = "waived", f"Waived by {waiver.approver} until {waiver.expires}."
        found = {"finding": row.id if row else waiver.finding, "state": state, "note": note}
        states.append(WaiverState.model_validate(dict(waiver) | found))
    return record.model_copy(update={"waivers": states})


def _has_figures(row: Finding | Outcome) -> bool:
    if isinstance(row, Finding) or row.ci is None:
        return row.ci is not None
    compared = row.min_ratio is not None or row.max_gap is not None
    return row.subjects >= MIN_TESTED and (row.gap is not None or not compared)


def accepting(row: Finding | Outcome, record: Record) -> str:
    """The `worst` line of a waiver that would accept the finding as it stands."""
    worst: dict[str, float] = {}
    for name, value, inside, _ in _held(row, record):
        step, own = 10 ** _decimals(row, name, value), name.removeprefix(SUBGROUP)
        covered = worst.get(name, abs(worst.get(own, 0)))
        if own in LOWER_IS_WORSE:
            if name == own or (not inside and value < covered):
                worst[name] = floor(value * step) / step
        elif name == own or (not inside and value > covered):
            worst[name] = copysign(ceil(abs(value) * step) / step, value)
    return f"worst = {{ {', '.join(f'{name} = {value:zg}' for name, value in worst.items())} }}"


def advice(row: Finding | Outcome, record: Record) -> str:
    if not _has_figures(row):
        return "It cannot be waived while its figures are withheld."
    wider = any(each.at_worst for each in _held(row, record))
    allowing = ", which allows for those who are lost or unknown" if wider else ""
    return f"A waiver would need {accepting(row, record)}{allowing}."


def _is_share(row: Outcome) -> bool:
    return row.metric not in ("mae", "mean_error", "calibration", "auc")


def _decimals(row: Finding | Outcome, name: str, value: float) -> int:
    if isinstance(row, Outcome) and (_is_share(row) or name == "ratio"):
        return 3
    three_figures = 2 - floor(log10(abs(value) or 1))
    return DECIMALS.get(name.removeprefix(SUBGROUP), three_figures)


def _excess(waiver: Waiver, row: Finding | Outcome, record: Record) -> str | None:
    """How the finding goes beyond what was accepted, if it does."""
    if isinstance(waiver.worst, dict):
        accepted = {str(name): value for name, value in waiver.worst.items()}
    elif isinstance(row, Outcome):
        # Always the first limit, or a number could change its meaning between audits.
        first = "ratio" if row.min_ratio else "value" if row.max_gap is None else "gap"
        accepted = {first: waiver.worst}
    else:
        accepted = {"effect": waiver.worst}
    beyond = (_beyond(each, accepted, row) for each in _held(row, record))
    reason = _misread(accepted, row) or next(filter(None, beyond), None)
    return reason and f"{reason}. To accept it as it stands: {accepting(row, record)}"


def _misread(accepted: dict[str, float], row: Finding | Outcome) -> str | None:
    if isinstance(row, Outcome):
        shares = ("ratio", "gap", "value") if _is_share(row) else ("ratio",)
        wrong = [name for name in shares if not 0 <= accepted.get(name, 0) <= 1]
        return next(
            (f"worst is {accepted[n]:g}, but this {n} runs from 0 to 1" for n in wrong), None
        )
    if row.rank_gap is not None and accepted.keys() <= {"effect", "odds_ratio"}:
        return "an odds ratio changes with the scale of the logits, so it waives nothing"
    if any(abs(accepted.get(name, 0)) > 1 for name in ("rate_gap", "subgroup_rate_gap")):
        return "rate_gap is a share, such as 0.12 for 12 points"
    return None


def _beyond(held: Held, accepted: dict[str, float], row: Finding | Outcome) -> str | None:
    name, own, value = held.name, held.name.removeprefix(SUBGROUP), held.value
    worst = accepted.get(name, accepted.get(own))
    allowing = LOST if held.at_worst else ""
    if held.inside or (worst is None and own == "rate_ratio"):
        return None
    if worst is None:
        return f"its {name} is past the limit{allowing}, and the waiver gives none"
    # Accepting a bias for a group does not accept one against it. Subgroups may go either way.
    even = 1 if own in (*LOWER_IS_WORSE, "odds_ratio") else 0
    low, high = sorted([even, abs(worst) if name.startswith(SUBGROUP) else worst])
    shown = round(value, _decimals(row, name, value))
    if low <= value <= high or low <= shown <= high:
        return None
    return f"its {name} is {shown:g}{allowing}, and the worst accepted is {worst:g}"


def _held(row: Finding | Outcome, record: Record) -> Iterator[Held]:
    """The values that a waiver of this finding must cover.

    Some subgroups look worse than the whole by chance, so each counts only for the end of its
    interval that is nearest to zero. The subgroup that reports quote counts for its estimate.
    """
    if isinstance(row, Outcome):
        yield from _outcome_held(row)
        return
    yield from _concept_held(row, record, measured=True)
    for part in row.subgroups:
        for each in _concept_held(part, record, measured=part is row.evidence):
            if each.name != "odds_ratio":
                yield each._replace(name=SUBGROUP + each.name, value=abs(each.value))


def _concept_held(part: Measures, record: Record, measured: bool) -> Iterator[Held]:
    def size(measure: Measure) -> float:
        return getattr(part, measure) if measured else part.least(measure)

    limits = Limits.of(record.policy, continuous=part.rate_gap is None, paired=part.paired)
    lost = measured and any(part.lost)
    if part.rate_gap is None or part.rank_gap is None:
        effect = size("effect")
        if lost and part.ci:
            se, people = standard_error(*part.ci), (part.subjects_group, part.subjects_versus)
            effect = copysign(float(widest_mean_gap(effect, se, people, part.lost)), effect)
        yield Held("effect", effect, abs(effect) < limits.tolerance, lost)
        return
    rate, rank = size("rate_gap"), size("rank_gap")
    if lost:
        # Everyone lost from the side that is ahead got the class, and nobody from the other did.
        a, b = part.lost
        rate = (part.rate_group or 0) * (1 - a) - (part.rate_versus or 0) * (1 - b)
        rate += a if part.rate_gap >= 0 else -b
        widest = widest_rank_gap(rank, part.lost, not isinstance(part, Subgroup))
        rank = copysign(float(widest), rank)
    ratio = 1 if part.rate_ratio is None else part.rate_ratio
    if not measured and part.rate_gap:
        ratio = 1 - (1 - ratio) * abs(rate / part.rate_gap)  # the ratio that goes with that gap
    inside = bool(limits.rates.inside(ratio, abs(rate))) and "rate_gap" not in part.flagged_by
    yield Held("rate_gap", rate, inside, lost)
    yield Held("rate_ratio", ratio, inside)
    yield Held("rank_gap", rank, abs(rank) < limits.rank_gap, lost)
    if limits.tolerance_binds:
        effect = size("effect")
        yield Held("odds_ratio", exp(min(effect, 700)), abs(effect) < limits.tolerance)


def _outcome_held(row: Outcome) -> Iterator[Held]:
    """Each measure that has a limit, at the worst filling of what is lost or unknown."""
    if row.ratio is not None and row.min_ratio is not None:
        ratio = min(row.ratio, *(row.ratio_bounds or [1]))
        yield Held("ratio", ratio, ratio >= row.min_ratio, ratio < row.ratio)
    # Against a group with no errors every ratio is 0, so an error rate's gap must be given too.
    max_gap = 0 if row.rate_limits and row.metric != "selection_rate" else row.max_gap
    if row.gap is not None and max_gap is not None:
        gap = max(row.gap, *(row.gap_bounds or [0]))
        yield Held("gap", gap, gap <= max_gap, gap > row.gap)
    if row.value is not None and row.minimum is not None:
        yield Held("value", row.value, row.value >= row.minimum)
