"""Drift between two batches of images, from what their records keep of each."""

from collections.abc import Collection, Iterator, Sequence
from math import sqrt
from typing import Any

from auditor.monitoring.differences import Difference, between, between_shares
from auditor.monitoring.measures import Noise
from auditor.record.batch import Moments, Scores, Sensitivity
from auditor.record.changes import Drift, Shift
from auditor.report.audit_record import AuditRecord
from auditor.stats.corrections import holm
from auditor.text import CROSS


def drift_between(old: AuditRecord, new: AuditRecord, changed: Collection[str]) -> Drift:
    if not old.data or not new.data:
        return Drift(shifts=[], not_assessed=["Drift: it needs evaluation images in both audits."])
    alpha, missing = new.policy.alpha, []
    shifts = list(_mix(old, new, alpha))
    if not shifts:
        missing.append("Group mix and unknown share: no column of groups is in both audits.")
    if not old.scores or not new.scores:
        missing.append("Scores: one of the records has no summary of them.")
    elif (old.scores.target, len(old.scores.bands)) != (new.scores.target, len(new.scores.bands)):
        missing.append("Scores: they are for different classes.")
    else:
        shifts += _scores(old.scores, new.scores, alpha)
    if "model" in changed or "packs" in changed:
        missing.append(
            "Concept sensitivities: the model or the packs changed too. The drift command runs "
            "one model on both batches."
        )
    elif found := sensitivity_shifts(old.sensitivities, new.sensitivities, alpha):
        shifts += found
    else:
        missing.append(
            "Concept sensitivities: only reviews and the drift command measure them, and "
            "they need a pack and a hidden layer."
        )
    return corrected(shifts, alpha, missing)


def corrected(shifts: Sequence[Shift], alpha: float, not_assessed: Sequence[str] = ()) -> Drift:
    adjusted = holm([shift.p for shift in shifts])
    return Drift(
        shifts=[
            shift.model_copy(update={"p_adjusted": p, "shifted": bool(p <= alpha)})
            for shift, p in zip(shifts, adjusted, strict=True)
        ],
        not_assessed=list(not_assessed),
    )


def sensitivity_shifts(
    old: Sequence[Sensitivity], new: Sequence[Sensitivity], alpha: float
) -> list[Shift]:
    def named(row: Sensitivity) -> str:
        return f"{row.attribute}: {row.group}, on “{row.target}” at {row.layer}"

    earlier = {named(row): row for row in old}
    return [
        _means("concept sensitivity", f"{named(row)} ({what})", before, after, alpha)
        for row in new
        if (was := earlier.get(named(row)))
        for what, before, after in (("mean", was.signed, row.signed), ("size", was.size, row.size))
    ]


def _mix(old: AuditRecord, new: AuditRecord, alpha: float) -> Iterator[Shift]:
    earlier, later = (
        {s.attribute: s for s in r.outcome_overview.summaries} if r.outcome_overview else {}
        for r in (old, new)
    )
    worth = _worth(old), _worth(new)

    def shares(kind: str, subject: str, parts: list[int], wholes: list[int]) -> Iterator[Shift]:
        if all(wholes):
            a, b = (part / whole for part, whole in zip(parts, wholes, strict=True))
            difference = between_shares(a, wholes[0] * worth[0], b, wholes[1] * worth[1], alpha)
            yield _shift(kind, subject, "share", a, b, difference)

    for name in (name for name in later if name in earlier and CROSS not in name):
        both = earlier[name], later[name]
        known = [sum(each.sizes.values()) for each in both]
        for group in both[1].sizes | both[0].sizes:
            sizes = [each.sizes.get(group, 0) for each in both]
            yield from shares("group mix", f"{name}: {group}", sizes, known)
        everyone = [n + each.unknown for n, each in zip(known, both, strict=True)]
        yield from shares("unknown share", name, [each.unknown for each in both], everyone)


def _worth(record: AuditRecord) -> float:
    """What one photo counts for, since a person may have several."""
    assert record.data
    images = sum(group.used for group in record.data.groups)
    people = sum(group.subjects for group in record.data.groups)
    return (record.scores.effective_images if record.scores else people) / max(images, 1)


def _scores(old: Scores, new: Scores, alpha: float) -> Iterator[Shift]:
    target = f"“{new.target}”" if new.target else "the top class"
    what = f"Mean log-odds of {target}" if new.bands else f"Mean of {target}"
    yield _means("scores", what, old.moments, new.moments, alpha)
    m, n, width = old.moments.people, new.moments.people, 1 / max(len(new.bands), 1)
    for i, (a, b) in enumerate(zip(old.bands, new.bands, strict=True)):
        subject = f"People with {i * width:.0%} to {(i + 1) * width:.0%} for {target}"
        difference = between_shares(a / m, m, b / n, n, alpha)
        yield _shift("scores", subject, "share", a / m, b / n, difference)


def _means(kind: str, subject: str, old: Moments, new: Moments, alpha: float) -> Shift:
    # A small batch that drew no large value looks steadier than it is, so neither is taken to
    # vary less than the two do together.
    pooled = (old.people * old.sd**2 + new.people * new.sd**2) / (old.people + new.people)
    was, now = (
        Noise(se, se, each.people - 1)
        for each in (old, new)
        for se in [sqrt(max(each.sd**2, pooled) / each.people)]
    )
    difference = between(old.mean, was, new.mean, now, alpha)
    return _shift(kind, subject, "units", old.mean, new.mean, difference)


def _shift(
    kind: Any, subject: str, unit: Any, before: float, after: float, difference: Difference
) -> Shift:
    return Shift(
        kind=kind,
        subject=subject,
        unit=unit,
        before=before,
        after=after,
        ci=difference.ci,
        p=difference.p,
    )
