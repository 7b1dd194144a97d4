"""Comparisons, reviews and waivers in words, for the reports, the summaries and the terminal."""

import datetime
from typing import get_args

from auditor.record import REST, Record, Verdict
from auditor.record.changes import Change, Comparison, Question, Reading, Shift, Status, Unit
from auditor.record.policy import Waiver
from auditor.record.trail import Review
from auditor.report.formats import DASH, METRICS, Scale, figures, listing, percent, points, ratio

STATUS_NAMES: dict[Status, str] = {status: status for status in get_args(Status)}
STATUS_NAMES["unlike"] = "not comparable"
MEASURE_NAMES = {
    "rate_gap": "gap in decision rates",
    "rank_gap": "rank gap",
    "ratio": "ratio to best",
    "gap": "gap to best",
    "value": "value",
}
MAX_NAMED_FINDINGS = 2  # the summary of a review names this many, and only counts the rest
ODDS = Scale(0, True, {})


def day(moment: datetime.date) -> str:
    """Return a date in the form "2 January 2031"."""
    return f"{moment.day} {moment:%B %Y}"


def title(question: Question) -> str:
    """Return a phrase that says what a finding is about."""
    target = question.target and f"“{question.target.partition(', ')[0]}”"
    if question.metric:
        return f"{question.group}: {METRICS[question.metric]}" + (f" of {target}" if target else "")
    versus = "the rest" if question.versus == REST else question.versus
    return f"{question.group} against {versus}, for {target}"


def full_title(question: Question) -> str:
    """Return a finding's title with its attribute."""
    return f"{title(question)} ({question.attribute})"


def measure_name(reading: Reading) -> str:
    """Return what a reading measures, with its subgroup or hidden layer if it has one."""
    effect_name = "odds ratio" if reading.unit == "log-odds" else "difference"
    name = MEASURE_NAMES.get(reading.measure, effect_name)
    if reading.where or reading.measure != "effect":
        return f"{name} {reading.where or ''}".strip()
    return name if reading.layer == "output" else f"{name} at {reading.layer}"


def title_with_measure(change: Change) -> str:
    reading = change.after or change.before
    return title(change.question) + (f" ({measure_name(reading)})" if reading else "")


def format_value(number: float, unit: Unit) -> str:
    formatter = {
        "log-odds": ODDS.size,
        "ratio": ratio,
        "share": percent,
        "rank": points,
        "units": figures,
    }[unit]
    return formatter(number)


def format_reading(reading: Reading | None) -> str:
    """Return a reading's value as text, or a dash if there is no reading."""
    return format_in_units_of(reading.value, reading) if reading else DASH


def format_in_units_of(number: float, reading: Reading) -> str:
    """Return any number as text, in the units of `reading`."""
    if reading.measure == "rate_gap":
        return points(100 * number)
    return format_value(number, reading.unit)


def format_difference(change: Change | Shift) -> tuple[str, str]:
    """Return the difference between before and after, and its interval, as text."""
    unit: Unit
    if isinstance(change, Shift):
        difference, unit = change.after - change.before, change.unit
    elif change.difference is not None and change.after:
        difference, unit = change.difference, change.after.unit
    else:
        return DASH, ""
    low, high = (_format_signed(end, unit) for end in change.ci or ())
    suffix = " points" if unit in ("share", "rank") else ""
    return _format_signed(difference, unit) + suffix, f"({low} to {high})"


def _format_signed(difference: float, unit: Unit) -> str:
    """Return a difference with its sign, or as a factor if it is between two log-odds."""
    if unit == "log-odds":
        return f"×{ODDS.size(difference)}"
    if unit == "units":
        return figures(difference, signed=True)
    text = {
        "ratio": f"{difference:+z.3f}",
        "share": f"{100 * difference:+z.1f}",
        "rank": f"{difference:+z.1f}",
    }[unit]
    return text.replace("-", "\N{MINUS SIGN}")


def describe_change(change: Change) -> str:
    """Return a sentence with a finding's value before and after, as far as they are known."""
    if change.difference is not None and change.after:
        difference, interval = format_difference(change)
        return (
            f"The {measure_name(change.after)} went from {format_reading(change.before)} to "
            f"{format_reading(change.after)}, a change of {difference} {interval}."
        )
    if reading := change.after or change.before:
        verb = "is" if change.after else "was"
        return f"The {measure_name(reading)} {verb} {format_reading(reading)}."
    return ""


def status_counts(comparison: Comparison) -> str:
    """Return the number of findings with each status, as in "1 new, 5 steady"."""
    counts = comparison.counts
    parts = [
        f"{counts[status]:,} {name}" for status, name in STATUS_NAMES.items() if counts[status]
    ]
    return ", ".join(parts) or "none"


def headline(comparison: Comparison) -> str:
    """Return the result of a comparison in a few words."""
    failing = [change.status for change in comparison.findings if change.fails]
    if failing:
        return ", ".join(f"{failing.count(s):,} {s}" for s in ("new", "worse") if s in failing)
    if all(change.difference is None for change in comparison.findings):
        return "Not comparable"
    if comparison.counts["new"] or comparison.counts["worse"]:
        return "Worse only within waivers"
    return "Nothing new or worse"


def inputs_and_drift(comparison: Comparison) -> str:
    """Return a sentence on which inputs changed, and another on drift if there is any."""
    changed: list[str] = [*comparison.changed]
    inputs = f"The {listing(changed)} changed." if changed else "No input changed."
    kinds = comparison.drift.kinds
    return f"{inputs} Drift in {listing(kinds)}." if kinds else inputs


def worst_accepted(waiver: Waiver) -> list[str]:
    """Return the worst value that a waiver accepts, in a line for each measure."""
    if isinstance(waiver.worst, dict):
        return [f"{name} {number:g}" for name, number in waiver.worst.items()]
    return [f"{waiver.worst:g}"]


def waiver_lines(record: Record | Comparison) -> list[str]:
    """Return what the waivers do to the run, in a line for each state that any is in."""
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


def status_phrase(status: Verdict, verdict: Verdict, open_flags: int) -> str:
    """Return a run's status, in words that cannot be mistaken for the audit's own verdict."""
    if status == "flagged" and not open_flags:
        return "worse"
    if status == "clear" and verdict != "clear":
        return "passed with waivers"
    return status


def history_lines(review: Review, in_full: bool = False) -> list[tuple[str, str]]:
    """Return what a reader must know about the history, as pairs of a label and a line.

    Unless `in_full` is set, only the first damage and the first two notices are given.
    """
    lines = []
    if review.baseline_damaged:
        lines.append(
            ("Baseline", "The approved one is damaged, so a slow decline could be missed.")
        )
    elif not review.baseline:
        lines.append(("Baseline", "None is approved yet, so a slow decline could be missed."))
    lines += _comparison_lines(review)
    if review.unchanged:
        text = (
            "Neither the model nor the data changed since the last run, so this is no new evidence."
        )
        lines.append(("Unchanged", text))
    elif not review.last:
        lines.append(("Last run", "There is none to compare with."))
    for label, texts, limit in (("Damaged", review.damaged, 1), ("Note", review.notices, 2)):
        included = texts if in_full else texts[:limit]
        lines += [(label, text) for text in included]
        if omitted := len(texts) - len(included):
            lines[-1] = label, f"{included[-1]} Section 7 of the report has {omitted:,} more."
    return lines


def _comparison_lines(review: Review) -> list[tuple[str, str]]:
    """Return a line for each comparison, followed by one for each of its first failing findings."""
    lines = []
    named: set[str] = set()
    for against, comparison in review.comparisons.items():
        text = f"{day(comparison.old.created)}. Findings: {status_counts(comparison)}."
        lines.append((f"Since {against}", f"{text} {inputs_and_drift(comparison)}"))
        failing = [c for c in comparison.findings if c.fails and c.question.id not in named]
        for change in failing[: MAX_NAMED_FINDINGS - len(named)]:
            named.add(change.question.id)
            text = f"{title(change.question)}. {describe_change(change)}"
            lines.append((change.status.capitalize(), text))
    return lines
