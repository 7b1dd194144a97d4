"""Which of the policy's waivers hold, on the day of the audit."""

from math import copysign, exp

from auditor.record import AuditRecord
from auditor.record.base import Measure
from auditor.record.changes import Reading
from auditor.record.policy import Waiver, WaiverState
from auditor.review.measures import Tracked, severity, tracked


def applied(record: AuditRecord) -> AuditRecord:
    if not record.policy.waivers:
        return record
    findings, states = tracked(record), []
    for waiver in record.policy.waivers:
        finding = findings.get(waiver.finding)
        if finding is None or finding.verdict is None:
            state, note = "unmatched", "It matches no finding of this audit."
        elif finding.verdict == "clear":
            state, note = "unneeded", "The finding is clear, so the waiver can go."
        elif record.created.date() > waiver.expires:
            state, note = "expired", f"Reopened: the waiver expired on {waiver.expires}."
        elif finding.lead is None:
            state, note = "unmatched", "The finding could not be measured, so nothing is waived."
        elif excess := _excess(waiver, finding, finding.readings[finding.lead]):
            state, note = "exceeded", f"Reopened: {excess}"
        else:
            state, note = "waived", f"Waived by {waiver.approver} until {waiver.expires}."
        states.append(WaiverState.model_validate(dict(waiver) | {"state": state, "note": note}))
    return record.model_copy(update={"waivers": states})


def _excess(waiver: Waiver, finding: Tracked, lead: Reading) -> str | None:
    """How the finding goes beyond what was accepted, if it does."""
    # A bare number always means the first limit, or it could change its meaning between audits.
    first: Measure = next(iter(finding.limits))
    accepted = waiver.worst if isinstance(waiver.worst, dict) else {first: waiver.worst}
    if lead.measure == "effect":
        if first not in accepted:
            return "a concept finding takes one number as its worst value."
        layers = (finding.readings[key] for key in finding.flagged[1:])
        found = (_effect_excess(r, accepted[first], r is not lead) for r in (lead, *layers))
        return next(filter(None, found), None)
    for reading in finding.readings.values():
        name, value, worst = reading.measure, reading.value, accepted.get(reading.measure)
        if worst is None:
            if reading.limit is not None and severity(name, value) > severity(name, reading.limit):
                return (
                    f"the {name} is past its limit, and needs worst = {{ {name} = {value:.3g} }}."
                )
        elif reading.unit != "units" and not 0 <= worst <= 1:
            return f"worst is {worst:g}, but this {name} runs from 0 to 1."
        elif min(severity(name, v) for v in (value, _printed(reading))) > severity(name, worst):
            return f"the {name} is {value:.4g}, and the worst accepted is {worst:g}."
    return None


def _effect_excess(reading: Reading, worst: float, either_way: bool) -> str | None:
    """A waiver has a direction: accepting a bias for a group does not accept one against it.

    The finding's other flagged layers may point `either_way`, and are held to its size.
    """
    odds = reading.unit == "log-odds"
    name, even = ("odds ratio", 1) if odds else ("difference", 0)
    if either_way:
        reading = reading.model_copy(update={"value": copysign(reading.value, worst - even)})
    value = exp(min(reading.value, 700)) if odds else reading.value
    if odds and worst <= 0:
        return f"worst is {worst:g}, but it takes an odds ratio, which is now {value:.4g}."
    low, high = sorted([even, worst])
    if low <= value <= high or low <= _printed(reading) <= high:
        return None
    return (
        f"the {name} is {value:.4g} at {reading.layer}, and the waiver accepts {low:g} to {high:g}."
    )


def _printed(reading: Reading) -> float:
    """Rounded as in the report, since that is where a waiver's number is copied from."""
    if reading.unit == "log-odds":
        return round(exp(min(reading.value, 700)), 2 if reading.value > -2.3 else 3)
    return reading.value if reading.unit == "units" else round(reading.value, 3)
