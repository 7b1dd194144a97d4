"""Comparisons, reviews and waivers in words, for the reports, the summaries and the terminal."""

import datetime
from typing import get_args

from auditor.record import REST, Record, Verdict
from auditor.record.changes import Change, Comparison, Question, Reading, Shift, Status, Unit
from auditor.record.policy import Waiver
from auditor.record.trail import Review
from auditor.report.formats import DASH, METRICS, Scale, figures, listing, percent, points, ratio

STATUSES: dict[Status, str] = {status: status for status in get_args(Status)}
STATUSES["unlike"] = "not comparable"
MEASURES = {
    "rate_gap": "gap in decision rates",
    "rank_gap": "rank gap",
    "ratio": "ratio to best",
    "gap": "gap to best",
    "value": "value",
}
NAMED = 2  # findings that a line names; it counts the rest
ODDS = Scale(0, True, {})


def day(moment: datetime.date) -> str:
    return f"{moment.day} {moment:%B %Y}"


def title(question: Question) -> str:
    target = question.target and f"“{question.target.partition(', ')[0]}”"
    if question.metric:
        return f"{question.group}: {METRICS[question.metric]}" + (f" of {target}" if target else "")
    versus = "the rest" if question.versus == REST else question.versus
    return f"{question.group} against {versus}, for {target}"


def measure(reading: Reading) -> str:
    name = MEASURES.get(
        reading.measure, "odds ratio" if reading.unit == "log-odds" else "difference"
    )
    if reading.where or reading.measure != "effect":
        return f"{name} {reading.where or ''}".strip()
    return name if reading.layer == "output" else f"{name} at {reading.layer}"


def label(change: Change) -> str:
    """The finding, and what its numbers are."""
    reading = change.after or change.before
    return title(change.question) + (f" ({measure(reading)})" if reading else "")


def value(number: float, unit: Unit) -> str:
    show = {
        "log-odds": ODDS.size,
        "ratio": ratio,
        "share": percent,
        "rank": points,
        "units": figures,
    }[unit]
    return show(number)


def step(number: float, unit: Unit) -> str:
    """A difference. That of two log-odds reads as a factor."""
    if unit == "log-odds":
        return f"×{ODDS.size(number)}"
    text = {
        "ratio": f"{number:+z.3f}",
        "share": f"{100 * number:+z.1f}",
        "rank": f"{number:+z.1f}",
    }.get(unit)
    return text.replace("-", "\N{MINUS SIGN}") if text else figures(number, signed=True)


def shown(reading: Reading | None) -> str:
    return shown_as(reading.value, reading) if reading else DASH


def shown_as(number: float, reading: Reading) -> str:
    return points(100 * number) if reading.measure == "rate_gap" else value(number, reading.unit)


def difference(change: Change | Shift) -> tuple[str, str]:
    """The difference and its interval."""
    unit: Unit
    if isinstance(change, Shift):
        size, unit = change.after - change.before, change.unit
    elif change.difference is not None and change.after:
        size, unit = change.difference, change.after.unit
    else:
        return DASH, ""
    low, high = (step(end, unit) for end in change.ci or ())
    return step(size, unit) + " points" * (unit in ("share", "rank")), f"({low} to {high})"


def movement(change: Change) -> str:
    if change.difference is not None and change.after:
        size, interval = difference(change)
        return (
            f"The {measure(change.after)} went from {shown(change.before)} to "
            f"{shown(change.after)}, a change of {size} {interval}."
        )
    if reading := change.after or change.before:
        return f"The {measure(reading)} {'is' if change.after else 'was'} {shown(reading)}."
    return ""


def tally(comparison: Comparison) -> str:
    counts = comparison.counts
    parts = [f"{counts[status]:,} {name}" for status, name in STATUSES.items() if counts[status]]
    return ", ".join(parts) or "none"


def headline(comparison: Comparison) -> str:
    failing = [change.status for change in comparison.findings if change.fails]
    if failing:
        return ", ".join(f"{failing.count(s):,} {s}" for s in ("new", "worse") if s in failing)
    if all(change.difference is None for change in comparison.findings):
        return "Not comparable"
    if comparison.counts["new"] or comparison.counts["worse"]:
        return "Worse only within waivers"
    return "Nothing new or worse"


def inputs(comparison: Comparison) -> str:
    changed: list[str] = [*comparison.changed]
    return f"The {listing(changed)} changed." if changed else "No input changed."


def drift(comparison: Comparison) -> str:
    kinds = comparison.drift.kinds
    return f"Drift in {listing(kinds)}." if kinds else ""


def worst(waiver: Waiver) -> str:
    if isinstance(waiver.worst, dict):
        return ", ".join(f"{name} {number:g}" for name, number in waiver.worst.items())
    return f"{waiver.worst:g}"


def waivers(record: Record | Comparison) -> list[str]:
    """What the waivers do to the run, in a line for each state."""
    states = {
        "waived": "waived, and not failing the run",
        "expired": "reopened, as the waiver has expired",
        "exceeded": "reopened, as it is beyond what the waiver accepts",
        "unmatched": "named by a waiver, but not measured in this audit, or withheld",
    }
    return [
        f"{listing(ids, 4)}: {words}."
        for state, words in states.items()
        if (ids := [waiver.finding for waiver in record.waivers if waiver.state == state])
    ]


def outcome(status: Verdict, verdict: Verdict, open_flags: int) -> str:
    """A run's status, in words that cannot pass for the audit's own verdict."""
    if status == "flagged" and not open_flags:
        return "worse"
    return "passed with waivers" if status == "clear" != verdict else status


def since(review: Review, whole: bool = False) -> list[tuple[str, str]]:
    """What a reader must know of the history, as a label and a line each.

    Unless it is to be `whole`, only the first damage and notices are told.
    """
    lines = []
    if review.baseline_damaged:
        lines.append(
            ("Baseline", "The approved one is damaged, so a slow decline could be missed.")
        )
    elif not review.baseline:
        lines.append(("Baseline", "None is approved yet, so a slow decline could be missed."))
    named: set[str] = set()
    for against, comparison in review.comparisons.items():
        text = f"{day(comparison.old.created)}. Findings: {tally(comparison)}. "
        text += f"{inputs(comparison)} {drift(comparison)}"
        lines.append((f"Since {against}", text.strip()))
        news = [c for c in comparison.findings if c.fails and c.question.id not in named]
        for change in news[: max(NAMED - len(named), 0)]:
            named.add(change.question.id)
            lines.append(
                (change.status.capitalize(), f"{title(change.question)}. {movement(change)}")
            )
    if review.unchanged:
        text = (
            "Neither the model nor the data changed since the last run, so this is no new evidence."
        )
        lines.append(("Unchanged", text))
    elif not review.last:
        lines.append(("Last run", "There is none to compare with."))
    for label, texts, most in (("Damaged", review.damaged, 1), ("Note", review.notices, 2)):
        told = texts if whole else texts[:most]
        lines += [(label, text) for text in told]
        if more := len(texts) - len(told):
            lines[-1] = label, f"{told[-1]} Section 7 of the report has {more:,} more."
    return lines
