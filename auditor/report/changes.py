"""Comparisons, reviews and waivers in words, for the reports, the summaries and the terminal."""

import datetime
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from typing import get_args

from auditor.policy import waivers
from auditor.policy.phrases import named
from auditor.record import REST, Finding, Outcome, Record, Verdict
from auditor.record.changes import Change, Comparison, Question, Reading, Shift, Status, Unit
from auditor.record.outcomes import EVERYONE
from auditor.record.policy import Waiver
from auditor.record.trail import Review
from auditor.report.formats import (
    DASH,
    METRICS,
    RATES,
    Scale,
    count,
    figures,
    label,
    listing,
    multiple,
    percent,
    plain_name,
    points,
    ratio,
    small_rate,
)

STATUS_NAMES: dict[Status, str] = {status: status for status in get_args(Status)}
STATUS_NAMES |= {
    "new": "newly flagged",
    "vanished": "no longer measured",
    "unlike": "not comparable",
    "added": "newly measured",
}
MOVED = "changed"  # in place of "steady", where a gap has moved but could have grown or shrunk
SHIFT_NAMES = {
    "group mix": "the mix of groups",
    "unknown share": "the share of people whose group is unknown",
    "scores": "the model’s scores",
    "concept sensitivity": "the model’s sensitivity to the groups’ features",
}
# How many findings a headline names before it only counts the rest: on page one, and elsewhere.
FEW_NAMES, MANY_NAMES = 3, 10
NOTABLE_FALL = 0.1  # a measured fall in accuracy of this size is mentioned even if it may be chance
ODDS = Scale(0, True, {})

Line = tuple[str, str]
"""A label, and the sentences that follow it."""


def day(moment: datetime.date) -> str:
    """Return a date in the form "2 January 2031"."""
    return f"{moment.day} {moment:%B %Y}"


def _target_name(question: Question) -> str | None:
    """Return a finding's class in quotes, without any synonyms that follow its name."""
    return question.target and named(question.target.partition(", ")[0])


def title(question: Question) -> str:
    """Return a phrase that says what a finding is about."""
    target = _target_name(question)
    group = label(question.group)
    if question.metric:
        return f"{group}: {METRICS[question.metric]}" + (f" of {target}" if target else "")
    versus = "the rest" if question.versus == REST else plain_name(question.versus or "")
    return f"{group} against {versus}, for {target}"


def full_title(question: Question) -> str:
    """Return a finding's name inside a sentence, such as "“police” for White (race)"."""
    subject = target = _target_name(question)
    if question.metric:
        subject = f"the {METRICS[question.metric]}" + (f" of {target}" if target else "")
    if question.attribute == EVERYONE:
        return f"{subject} for everyone"
    versus = (
        "" if question.versus in (None, REST) else f" against {plain_name(question.versus or '')}"
    )
    return f"{subject} for {plain_name(question.group)}{versus} ({plain_name(question.attribute)})"


def name_findings(changes: Sequence[Change], most: int = FEW_NAMES) -> str:
    """Name the first few findings, and count the rest."""
    names = [full_title(c.question) + (", which is waived" if c.waived else "") for c in changes]
    return "; ".join(names[:most]) + (f"; and {len(names) - most:,} more" if names[most:] else "")


def measure_name(reading: Reading) -> str:
    """Return what a reading measures, with its subgroup or hidden layer if it has one."""
    name = waivers.measure_name("odds_ratio" if reading.unit == "log-odds" else reading.measure)
    if reading.where:
        return f"{name} {plain_name(reading.where)}"
    return name if reading.layer in (None, "output") else f"{name} in the layer {reading.layer}"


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
        "small rate": small_rate,
        "multiple": multiple,
    }[unit]
    return formatter(number)


def format_reading(reading: Reading | None) -> str:
    """Return a reading's value as text, or a dash if there is no reading."""
    if not reading:
        return DASH
    if reading.measure == "gap" and reading.unit == "share":
        return waivers.format_waived("gap", reading.value, share=True)
    text = format_in_units_of(reading.value, reading)
    return f"{text} points" if reading.measure in ("rate_gap", "rank_gap") else text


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
        widest = 1 if unit == "share" else inf
    elif change.difference is not None and change.after:
        difference, unit = change.difference, change.after.unit
        highest_ratio = max(change.before.value if change.before else 1, 1)
        widest = {
            "ratio": highest_ratio,
            "share": 2 if change.after.measure == "rate_gap" else 1,
        }.get(unit, inf)
    else:
        return DASH, ""
    # The intervals are approximate, and can reach past the largest change that is possible.
    low, high = (_format_signed(max(-widest, min(end, widest)), unit) for end in change.ci or ())
    suffix = " points" if unit in ("share", "rank", "small rate") else ""
    return _format_signed(difference, unit) + suffix, f"({low} to {high})"


def _format_signed(difference: float, unit: Unit) -> str:
    """Return a difference with its sign, or as a factor if it is between two log-odds."""
    if unit == "log-odds":
        return f"×{ODDS.size(difference)}"
    if unit in ("units", "multiple"):
        return figures(difference, signed=True)
    if unit == "small rate":
        return ("\N{MINUS SIGN}" if difference < 0 else "+") + small_rate(abs(difference))[:-1]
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


def status_name(change: Change) -> str:
    """Return a finding's status in words. Any new flag is "newly flagged", even within chance."""
    if change.moved:
        return MOVED
    return STATUS_NAMES["new" if change.newly_flagged else change.status]


def beyond_chance(change: Change, alpha: float) -> str:
    """Return whether a finding changed by more than chance, in a word, or a dash if untested."""
    if change.p_adjusted is None:
        return DASH
    return "Yes" if change.p_adjusted <= alpha else "No"


def measures_used(comparisons: Iterable[Comparison]) -> set[str]:
    """Return the measures and the units of the comparisons' findings, which a caption explains."""
    readings = [c.after or c.before for each in comparisons for c in each.findings]
    return {name for reading in readings if reading for name in (reading.measure, reading.unit)}


def status_tally(comparison: Comparison) -> Counter[str]:
    """Return the number of findings under each status's name."""
    return Counter(map(status_name, comparison.findings))


def status_counts(comparison: Comparison) -> str:
    """Return the number of findings with each status, as in "1 worse, 5 steady"."""
    tally = status_tally(comparison)
    names = [*STATUS_NAMES.values()]
    names.insert(names.index("continuing"), MOVED)
    parts = {name: f"{tally[name]:,} {name}" for name in names if tally[name]}
    # Otherwise "2 continuing" could stand beside "0 flagged" with nothing to reconcile them.
    continuing = [c for c in comparison.findings if status_name(c) == "continuing"]
    if unflagged := sum(change.verdict_after != "flagged" for change in continuing):
        some = f"{unflagged:,} " if unflagged < len(continuing) else ""
        parts["continuing"] += f" ({some}no longer flagged, but not shown to be fixed)"
    return ", ".join(parts.values()) or "none"


def headline(comparison: Comparison) -> str:
    """Return the result of a comparison in a few words. `headline_lines` names the findings."""
    parts = []
    for name in (STATUS_NAMES["new"], STATUS_NAMES["worse"]):
        if found := [change for change in comparison.findings if status_name(change) == name]:
            waived = sum(change.waived for change in found)
            parts.append(f"{len(found):,} {name}" + (f" ({waived:,} waived)" if waived else ""))
    if moved := sum(change.moved for change in comparison.findings):
        parts.append(f"{moved:,} changed, for better or worse")
    if comparison.accuracy.shifted:
        parts.append("accuracy fell")
    if lost := sum(change.lost for change in comparison.findings):
        parts.append(f"{count(lost, 'earlier flag')} not checked")
    if all(change.difference is None for change in comparison.findings):
        parts.append("findings not comparable" if parts else "not comparable")
    return ", ".join(parts).capitalize() or "Nothing new or worse"


def headline_lines(comparison: Comparison) -> list[Line]:
    """Name what is newly flagged or worse, and any fall in accuracy."""
    return _headline_lines({"the earlier audit": comparison}, MANY_NAMES)


def _headline_lines(comparisons: Mapping[str, Comparison], most: int) -> list[Line]:
    """Return the headline of several comparisons. Each thing is named by the first that has it."""
    lines: list[Line] = []
    reported: set[str] = set()
    # A slow decline is within chance of the last run, and shows only against the baseline. So the
    # words "small enough to be chance" must never take the place of that firmer result.
    newly_flagged = {
        c.question.id for each in comparisons.values() for c in each.findings if c.status == "new"
    }
    for against, comparison in comparisons.items():
        changes = [
            c
            for c in comparison.findings
            if c.question.id not in reported
            and not (_within_chance(c) and c.question.id in newly_flagged)
        ]
        falls = [s for s in comparison.accuracy.shifted if s.subject not in reported]
        lines += _finding_lines(changes, against, most)
        if falls:
            lines.append(("Accuracy fell", f"Since {against}, {_describe_falls(falls, most)}."))
        newly_flagged |= {c.question.id for c in changes if c.newly_flagged}
        reported |= {c.question.id for c in changes if c.status in ("new", "worse")}
        reported |= {shift.subject for shift in falls}
    reported |= newly_flagged
    for against, comparison in comparisons.items():
        if moved := [c for c in comparison.findings if c.moved and c.question.id not in reported]:
            text = f"Since {against}, for better or worse: {name_findings(moved, most)}."
            lines.append(("Changed", f"{text} Testing more people would show which."))
            reported |= {change.question.id for change in moved}
    if not any(comparison.accuracy.shifted for comparison in comparisons.values()):
        lines += list(_possible_falls(comparisons))[:1]
    return lines


def _within_chance(change: Change) -> bool:
    """Return whether a finding is newly flagged, although its change could be chance."""
    return change.newly_flagged and change.status not in ("new", "worse")


def _finding_lines(changes: Sequence[Change], against: str, most: int) -> Iterator[Line]:
    if new := [c for c in changes if c.status == "new"]:
        yield "Newly flagged", f"Since {against}: {name_findings(new, most)}."
    if doubtful := [c for c in changes if _within_chance(c)]:
        names, each = name_findings(doubtful, most), "Each" if doubtful[1:] else "The"
        yield (
            "Newly flagged",
            f"Since {against}: {names}. {each} change is small enough to be chance.",
        )
    if worse := [c for c in changes if c.status == "worse"]:
        yield "Worse", f"Since {against}, by more than chance: {name_findings(worse, most)}."


def _describe_falls(falls: Sequence[Shift], most: int) -> str:
    """Describe the surest changes for the worse in accuracy, and count the rest."""
    phrases = [
        f"{s.subject} {'fell' if s.after < s.before else 'rose'} from "
        f"{format_value(s.before, s.unit)} to {format_value(s.after, s.unit)}"
        for s in sorted(falls, key=lambda shift: shift.p)[:most]
    ]
    if falls[most:]:
        phrases.append(f"{count(len(falls) - most, 'more measure')} of accuracy fell")
    return listing(phrases, len(phrases))


def _possible_falls(comparisons: Mapping[str, Comparison]) -> Iterator[Line]:
    """Yield a line for each comparison that measured a large fall, which may still be chance."""
    for against, comparison in comparisons.items():
        shares = [shift for shift in comparison.accuracy.shifts if shift.unit == "share"]
        if large := [shift for shift in shares if shift.before - shift.after >= NOTABLE_FALL]:
            fall = _describe_falls([min(large, key=lambda shift: shift.p)], 1)
            yield "Accuracy", f"Since {against}, {fall}. That could be chance."


def part_name(part: str, comparison: Comparison) -> str:
    """Name an input of the audits. A table of predictions does not show which model made it."""
    return "predictions" if part == "model" and comparison.predictions_only else part


def inputs_and_drift(comparison: Comparison) -> str:
    """Return a sentence on which inputs changed, and others on what shifted with them."""
    parts = [f"the {part_name(part, comparison)}" for part in comparison.changed]
    same = f"The {part_name('model', comparison)}, the data and the policy are the same."
    inputs = f"{listing(parts).capitalize()} changed." if parts else same
    return " ".join([inputs, *drift_sentences(comparison)])


def drift_sentences(comparison: Comparison) -> list[str]:
    """Say what shifted. Scores that move with the model are no sign that the images drifted."""
    kinds, sentences = comparison.drift.kinds, []
    if "model" in comparison.changed and "scores" in kinds:
        kinds.remove("scores")
        cause = (
            "the model or the people change" if comparison.predictions_only else "the model changes"
        )
        sentences.append(f"The scores shifted, as they may whenever {cause}.")
    if kinds:
        shifts = listing([SHIFT_NAMES[kind] for kind in kinds])
        sentences.insert(0, f"The data has drifted, with a shift in {shifts}.")
    return sentences


def waived_questions(source: Record | Comparison) -> dict[str, Question]:
    """Return what each waiver's finding is about, by id, where the finding exists."""
    ids = {waiver.finding for waiver in source.waivers}
    if isinstance(source, Comparison):
        return {c.question.id: c.question for c in source.findings if c.question.id in ids}
    rows: list[Finding | Outcome] = [*source.outcomes, *source.deciding]
    return {row.id: Question.of(row) for row in rows if row.id in ids}


def worst_accepted(waiver: Waiver, question: Question | None) -> list[str]:
    """Return the worst value that a waiver accepts, in a line for each measure."""
    if isinstance(waiver.worst, dict):
        share = question is not None and question.metric in RATES
        return [
            f"{label(waivers.measure_name(key))}: {waivers.format_waived(key, value, share)}"
            for key, value in waiver.worst.items()
        ]
    return [f"{waiver.worst:g}"]


def waiver_lines(record: Record | Comparison) -> list[str]:
    """Return what the waivers do to the run, in a line for each state that any is in."""
    tally = Counter(waiver.state for waiver in record.waivers)
    lines = []
    if waived := tally["waived"]:
        verbs = "is waived, and does" if waived == 1 else "are waived, and do"
        lines.append(f"{count(waived, 'finding')} {verbs} not fail the audit.")
    if expired := tally["expired"]:
        lines.append(f"The waiver has expired for {count(expired, 'finding')}.")
    if exceeded := tally["exceeded"]:
        lines.append(f"The gap is beyond what the waiver accepts for {count(exceeded, 'finding')}.")
    if ids := [waiver.finding for waiver in record.waivers if waiver.state == "unmatched"]:
        lines.append(
            f"There is a waiver for {listing(ids, 4)}, but this audit has no figures for it."
        )
    return lines


def status_phrase(status: Verdict, verdict: Verdict, open_flags: int) -> str:
    """Return a run's status, in words that cannot be mistaken for the audit's own verdict."""
    if status == "flagged" and not open_flags:
        return "worse"
    if status == "clear" and verdict != "clear":
        return "passed with waivers"
    return status


def history_lines(review: Review, in_full: bool = False) -> list[Line]:
    """Return what a reader must know about the history, starting with what is new or worse.

    Unless `in_full` is set, only a few findings, one damage and two notices are given.
    """
    latest_first = dict(reversed(review.comparisons.items()))
    lines = _headline_lines(latest_first, MANY_NAMES if in_full else FEW_NAMES)
    if review.baseline_damaged:
        lines.append(
            ("Baseline", "The approved run is damaged, so a slow decline could be missed.")
        )
    elif not review.baseline:
        text = "No run is approved to compare with yet, so a slow decline could be missed."
        lines.append(("Baseline", text))
    for against, comparison in review.comparisons.items():
        text = f"That was on {day(comparison.old.created)}. Findings: {status_counts(comparison)}."
        if uncounted := sum(change.verdict_after is None for change in comparison.findings):
            text += f" That includes {uncounted:,} with no verdict in this audit."
        lines.append((f"Since {against}", f"{text} {inputs_and_drift(comparison)}"))
    if review.unchanged:
        text = (
            "Neither the model nor the data changed since the last run, so this is no new evidence."
        )
        lines.append(("Unchanged", text))
    elif not review.last:
        lines.append(("Last run", "There is no earlier run to compare with."))
    for name, texts, limit in (("Damaged", review.damaged, 1), ("Note", review.notices, 2)):
        included = texts if in_full else texts[:limit]
        lines += [(name, text) for text in included]
        if omitted := len(texts) - len(included):
            lines[-1] = name, f"{included[-1]} The report lists {omitted:,} more."
    return lines
