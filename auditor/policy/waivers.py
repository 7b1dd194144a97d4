"""Decides which waivers hold on the day of the audit, and words the waiver that a finding needs."""

from math import ceil, copysign, floor, log10
from typing import TypeVar

from auditor.policy.waived_values import SUBGROUP_PREFIX, WaivedValue, is_share, values_to_cover
from auditor.record import MIN_TESTED, Finding, Outcome, Record
from auditor.record.base import id_as_spelt
from auditor.record.policy import Waiver, WaiverState

# The decimals that the report prints, since a waiver's numbers may be copied from it.
DECIMALS = {"rate_gap": 3, "rate_ratio": 2, "rank_gap": 1, "odds_ratio": 2}
LOWER_IS_WORSE = ("rate_ratio", "ratio", "value")
MEASURE_NAMES = {
    "rate_gap": "gap in decision rates",
    "rate_ratio": "ratio of decision rates",
    "rank_gap": "rank gap",
    "odds_ratio": "odds ratio",
    "effect": "difference",
    "ratio": "ratio to the best-off group",
    "gap": "gap to the best-off group",
    "value": "value",
    "multiple": "multiple of the overall rate",
}

AnyRecord = TypeVar("AnyRecord", bound=Record)


def apply_waivers(record: AnyRecord) -> AnyRecord:
    """Return a copy of the record with the state of each of its policy's waivers filled in."""
    if not record.policy.waivers:
        return record
    by_id, states = findings_by_id(record), []
    for waiver in record.policy.waivers:
        row = by_id.get(waiver.finding)
        state, note = _state(waiver, row, record)
        result = {"finding": row.id if row else waiver.finding, "state": state, "note": note}
        states.append(WaiverState.model_validate(dict(waiver) | result))
    return record.model_copy(update={"waivers": states})


def findings_by_id(record: Record) -> dict[str, Finding | Outcome]:
    """Return the findings by id, and also by the ids that earlier releases gave them."""
    rows: list[Finding | Outcome] = [*record.outcomes, *record.deciding]
    return {key: row for row in rows for key in (id_as_spelt(*row.question), row.id)}


def _state(waiver: Waiver, row: Finding | Outcome | None, record: Record) -> tuple[str, str]:
    """Return a waiver's state, and the sentence that explains it."""
    if row is None:
        return "unmatched", "It matches no finding of this audit."
    if row.verdict in ("clear", None):
        return "unneeded", "The finding does not count against the model, so remove the waiver."
    if record.created.date() > waiver.expires:
        return "expired", f"Reopened: the waiver expired on {waiver.expires}."
    if not _has_figures(row):
        return "unmatched", "The finding’s figures are withheld or missing, so it cannot be waived."
    accepted = _accepted_values(waiver, row)
    if mistake := _mistake_in(accepted, row):
        line = worst_line(row, record)
        return "exceeded", f"Reopened: {mistake}. To accept it as it stands, write: {line}"
    for item in values_to_cover(row, record.policy):
        if excess := _excess(item, accepted, row):
            return "exceeded", f"Reopened: {excess}. To accept that, run “auditor accept” again."
    return "waived", f"Waived by {waiver.approver} until {waiver.expires}."


def worst_values(row: Finding | Outcome, record: Record, margin: bool = False) -> dict[str, float]:
    """Return the `worst` of a waiver that accepts the finding as it stands, or {} if none can.

    With `margin`, it also accepts what chance could add in another sample.
    """
    if not _has_figures(row):
        return {}
    worst: dict[str, float] = {}
    for item in values_to_cover(row, record.policy):
        value, scale = item.with_margin if margin else item.value, 10 ** _decimals(row, item)
        covered = worst.get(item.name, abs(worst.get(item.measure, 0)))
        # Rounding is towards the worse side, so that the line covers the exact value.
        if item.measure in LOWER_IS_WORSE:
            rounded, is_worse = floor(value * scale) / scale, value < covered
        else:
            rounded = copysign(ceil(abs(value) * scale) / scale, value)
            is_worse = value > covered
        if not item.of_subgroup or (is_worse and not item.inside_limit):
            worst[item.name] = float(f"{rounded:zg}")
    return worst


def measured_values(row: Finding | Outcome, record: Record) -> dict[str, float]:
    """Return `worst_values`, with the finding's own figures rounded as the report rounds them."""
    return worst_values(row, record) | {
        item.name: round(item.value, _decimals(row, item))
        for item in values_to_cover(row, record.policy)
        if not item.of_subgroup
    }


def worst_line(row: Finding | Outcome, record: Record) -> str:
    """Return `worst_values` as a line of a config file."""
    entries = ", ".join(f"{name} = {value:g}" for name, value in worst_values(row, record).items())
    return f"worst = {{ {entries} }}"


def advice(row: Finding | Outcome, record: Record) -> str:
    """Return the sentence that tells a reader how the finding could be waived."""
    if not worst_values(row, record):
        return "It cannot be waived while its figures are withheld."
    return f"To accept it for a time, run “auditor accept” with the id {row.id}."


def measure_name(key: str) -> str:
    """Return the words for a key of a waiver's `worst`."""
    name = MEASURE_NAMES[key.removeprefix(SUBGROUP_PREFIX)]
    return f"{name} in a subgroup" if key.startswith(SUBGROUP_PREFIX) else name


def format_waived(key: str, value: float, share: bool) -> str:
    """Return one value of a waiver's `worst` in the units that reports use.

    `share` says whether the finding is an outcome that is measured as a share.
    """
    if key.endswith(("rate_gap", "rank_gap")):
        text = f"{100 * value if key.endswith('rate_gap') else value:+z.1f} points"
    elif share and key in ("gap", "value"):
        text = f"{100 * value:z.1f}{' points' if key == 'gap' else '%'}"
    else:
        text = f"{value:g}"
    return text.replace("-", "\N{MINUS SIGN}") if value < 0 else text


def _has_figures(row: Finding | Outcome) -> bool:
    """Return whether the record shows the values that a waiver would have to limit."""
    if row.ci is None:
        return False
    if isinstance(row, Finding):
        return True
    if row.max_multiple:
        return row.multiple is not None
    compared = row.min_ratio is not None or row.max_gap is not None
    return row.subjects >= MIN_TESTED and (row.gap is not None or not compared)


def _decimals(row: Finding | Outcome, item: WaivedValue) -> int:
    """Return the number of decimals to which the report prints this value."""
    if item.name == "multiple":
        return 2
    if isinstance(row, Outcome) and (is_share(row) or item.name == "ratio"):
        return 3
    three_figures = 2 - floor(log10(abs(item.value) or 1))
    return DECIMALS.get(item.measure, three_figures)


def _accepted_values(waiver: Waiver, row: Finding | Outcome) -> dict[str, float]:
    """Return the waiver's `worst` as a table, working out what a single number refers to."""
    if isinstance(waiver.worst, dict):
        return {str(name): value for name, value in waiver.worst.items()}
    if isinstance(row, Finding):
        return {"effect": waiver.worst}
    # Always the first limit, or a number could change its meaning between audits.
    if row.max_multiple:
        return {"multiple": waiver.worst}
    if row.min_ratio:
        return {"ratio": waiver.worst}
    return {"value" if row.max_gap is None else "gap": waiver.worst}


def _mistake_in(accepted: dict[str, float], row: Finding | Outcome) -> str | None:
    """Describe an accepted value that is in the wrong unit or of the wrong measure, if any is."""
    if isinstance(row, Outcome):
        for name in ("ratio", "gap", "value") if is_share(row) else ("ratio",):
            if not 0 <= accepted.get(name, 0) <= 1:
                return f"worst is {accepted[name]:g}, but this {name} runs from 0 to 1"
        return None
    if row.rank_gap is not None and accepted.keys() <= {"effect", "odds_ratio"}:
        return "the waiver gives only an odds ratio, which does not limit the gap in decisions"
    if any(abs(accepted.get(name, 0)) > 1 for name in ("rate_gap", "subgroup_rate_gap")):
        return "rate_gap is a share, such as 0.12 for 12 points"
    return None


def _excess(item: WaivedValue, accepted: dict[str, float], row: Finding | Outcome) -> str | None:
    """Describe how one value is worse than was accepted, or return None if it is not."""
    worst = accepted.get(item.name, accepted.get(item.measure))
    if item.inside_limit or (worst is None and item.measure == "rate_ratio"):
        return None
    name = measure_name(item.name)
    allowing = ", assuming the worst about people lost or unknown" if item.allows_for_lost else ""
    if worst is None:
        return f"its {name} is past the limit{allowing}, and the waiver does not cover that"
    # Accepting a bias for a group does not accept one against it. Subgroups may go either way.
    parity = 1 if item.measure in (*LOWER_IS_WORSE, "odds_ratio") else 0
    low, high = sorted([parity, abs(worst) if item.of_subgroup else worst])
    printed = round(item.value, _decimals(row, item))
    if low <= item.value <= high or low <= printed <= high:
        return None
    share = isinstance(row, Outcome) and is_share(row)
    now, limit = (format_waived(item.name, value, share) for value in (printed, worst))
    if item.measure not in LOWER_IS_WORSE and (printed - parity) * (low + high - 2 * parity) < 0:
        return f"its {name} is {now}{allowing}, the opposite way from the {limit} that was accepted"
    return f"its {name} is {now}{allowing}, and the worst accepted is {limit}"
