"""Words the outcome checks of a record."""

from auditor.nouns import Noun
from auditor.policy import waivers
from auditor.record import Outcome, Record, Verdict
from auditor.record.base import Interval
from auditor.report import formats, phrases, verification
from auditor.report.findings import NO_ACTION, FindingSummary, attach_waivers, worst_first
from auditor.report.formats import METRICS, count_inputs, input_noun
from auditor.report.rules import rule_of
from auditor.tasks import recorded_task

RIGHT, WRONG = "Where {cls} is the right answer, ", "Where {cls} is the wrong answer, "
SENTENCES = {
    "selection_rate": "The model {gives}",
    "scoring_rate": "The model gives a score above the median to {shares}",
    "low_scoring_rate": "The model gives a score below the median to {shares}",
    "decision_rate": "The model {gives}",
    "withheld_rate": "The model withholds {cls} from {shares}",
    "tpr": RIGHT + "the model gives it to {shares}",
    "recall": RIGHT + "the model gives it to {shares}",
    "fnr": RIGHT + "the model fails to give it to {shares}",
    "fpr": WRONG + "the model still gives it to {shares}",
    "error_rate": "For the same mix of true classes, the model is wrong for {shares}",
    "precision": "When the model answers {cls}, it is right for {shares}",
    "accuracy": "The model is right for {shares}",
    "mean_error": "On average, the model’s output minus the true value is {values}",
    "mae": "On average, the model is off by {values}",
}


def summarise_outcomes(record: Record) -> list[FindingSummary]:
    """Summarise each outcome that has a verdict, worst first."""
    rows = {(row.attribute, row.group, row.metric, row.target): row for row in record.outcomes}
    findings = []
    for row in record.outcomes:
        if row.verdict is None:
            continue
        other_group = row.versus if row.verdict == "flagged" else row.best_group
        versus = rows.get((row.attribute, other_group or "", row.metric, row.target))
        finding = _summarise(row, row.verdict, None if versus is row else versus, record)
        if row.verdict == "flagged" and rule_of(record).suggests_waivers:
            finding.advice += f" {waivers.advice(row, record)}"
        findings.append(finding)
    attach_waivers(findings, record)
    return worst_first(findings)


def _summarise(
    row: Outcome, verdict: Verdict, versus: Outcome | None, record: Record
) -> FindingSummary:
    """Summarise one outcome. `versus` is the row of the group that it is compared with."""
    if record.verification:
        return verification.summarise(row, verdict, record)
    if row.value is None or row.ci is None:
        state = "has no value to show"
        if row.withheld and verdict != "inconclusive":
            state = "is past its limit" if verdict == "flagged" else "is inside its limit"
        who = phrases.people(record, row.attribute, row.group)
        sentence = f"The {_metric_name(row)} for {who} {state}."
        return FindingSummary(row.id, verdict, row.attribute, sentence, "", row.reason, 0, row)
    noun = input_noun(record)
    sentence = _sentence(row, versus, record)
    against_limits, weight = _against_limits(row, versus, record)
    detail = _basis(row, row.ci, record) + against_limits
    advice = _advice(row, noun)
    return FindingSummary(
        row.id, verdict, row.attribute, sentence, detail, advice, weight, row, versus_row=versus
    )


def _metric_name(row: Outcome) -> str:
    name = METRICS.get(row.metric, row.metric)
    return f"{name} of “{row.target}”" if row.target else name


def _sentence(row: Outcome, versus: Outcome | None, record: Record) -> str:
    """Give the group's value, and the value or the minimum that it is compared with."""
    overview, has_classes = record.outcome_overview, not recorded_task(record.model).continuous
    favourable = overview.favourable if overview and has_classes else None
    template = SENTENCES.get(row.metric, "The {metric} is {values}")
    if favourable is None and row.metric == "selection_rate":
        template = "The output reaches the threshold for {shares}"
    sides = [
        (formats.metric_value(r.value, r.metric), phrases.people(record, r.attribute, r.group))
        for r in ([row, versus] if versus and not versus.withheld else [row])
    ]
    shares = " and ".join(f"{value} of {who}" for value, who in sides)
    answer = f"“{row.target or favourable}”"
    sentence = template.format(
        metric=_metric_name(row),
        cls=answer,
        shares=shares,
        gives=phrases.gives(record, answer, shares),
        values=" and ".join(f"{value} for {who}" for value, who in sides),
    )
    if versus and versus.withheld:
        other = phrases.people(record, versus.attribute, versus.group)
        return f"{sentence}. The figure for {other} is withheld, to protect a few people’s results."
    if not versus and row.minimum is not None:
        return f"{sentence}, against a minimum of {formats.metric_value(row.minimum, row.metric)}."
    return f"{sentence}."


def _basis(row: Outcome, interval: Interval, record: Record) -> str:
    """Give the counts behind a value, and its interval."""
    metric = f"{_metric_name(row)} for {phrases.people(record, row.attribute, row.group)}"
    kind = "" if record.model.predictions_only else "evaluation"
    counts = count_inputs(row.n, input_noun(record), kind)
    if row.count is not None:
        counts = f"{row.count:,} of {counts}"
    level = f"{100 * (1 - record.policy.alpha):.4f}".rstrip("0").rstrip(".")
    low, high = (formats.metric_value(end, row.metric) for end in interval)
    return f"{metric[0].upper()}{metric[1:]}: {counts}; {level}% interval {low} to {high}."


def _against_limits(row: Outcome, versus: Outcome | None, record: Record) -> tuple[str, float]:
    """Describe the outcome against each of its limits, and return its largest multiple of one."""
    text, weight = "", 0.0
    if row.min_ratio is not None and row.ratio is not None and row.ratio_ci:
        ratio, low, high = map(formats.ratio, (row.ratio, *row.ratio_ci))
        proviso = ", unless the gap is slight" if row.rate_limits else ""
        text += (
            f" Of this figure and the best-off group’s, the lower is {ratio} of the higher "
            f"(interval {low} to {high}). Under {row.min_ratio:g} is past the limit{proviso}."
        )
        weight = (1 - row.ratio) / max(1 - row.min_ratio, 0.01)
    if row.max_gap is not None and row.gap is not None and row.gap_ci:
        gap, low, high, limit = (
            formats.gap(value, row.metric) for value in (row.gap, *row.gap_ci, row.max_gap)
        )
        text += (
            f" The gap to the best-off group is {gap} (interval {low} to {high}), and the limit "
            f"is {limit}."
        )
        weight = max(weight, row.gap / max(row.max_gap, 1e-9))
    if text and versus and row.best_group not in (None, row.group, versus.group):
        # The sentence quotes the group that is most surely ahead, which can be another one.
        best = phrases.people(record, row.attribute, row.best_group or "")
        text += f" The best off are {best}, and not those quoted above."
    if row.minimum is not None and row.value is not None and row.value < row.minimum:
        if versus:  # otherwise the sentence already gives the minimum
            text += f" It is below the minimum of {formats.metric_value(row.minimum, row.metric)}."
        weight = max(weight, (1 - row.value) / (1 - row.minimum))
    return text, weight


def _advice(row: Outcome, noun: Noun) -> str:
    if row.verdict == "clear":
        return NO_ACTION
    if row.verdict == "flagged":
        return "Find and correct the cause: check this group’s labels and data, and any threshold."
    advice = row.reason
    if row.gap_ci and (row.min_ratio is not None or row.max_gap is not None):
        widest = formats.gap(row.gap_ci[1], row.metric)
        advice += f" A gap of more than {widest} to any group shown is ruled out."
    if row.cause not in ("labels differ", "class mix", "blocked"):  # whose reasons name a step
        advice += f" More evaluation {noun.plural}, fully labelled, would help."
    return advice
