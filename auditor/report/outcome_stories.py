"""Outcome checks in plain words."""

from auditor.policy import waivers
from auditor.record import Outcome, Record, Verdict
from auditor.record.outcomes import EVERYONE
from auditor.report import formats
from auditor.report.formats import METRICS, count
from auditor.report.stories import NO_ACTION, FindingSummary, with_waivers
from auditor.tasks import recorded_task

OUTCOME_WORDING = {
    "selection_rate": "The model gives {cls} to {value} of {who}",
    "tpr": "Where {cls} is the right answer, the model gives it to {value} of {who}",
    "recall": "Where {cls} is the right answer, the model gives it to {value} of {who}",
    "decision_rate": "The model gives {cls} to {value} of {who}",
    "withheld_rate": "The model withholds {cls} from {value} of {who}",
    "fnr": "Where {cls} is the right answer, the model fails to give it to {value} of {who}",
    "error_rate": "For the same mix of true classes, the model is wrong on {value} of {who}",
    "mean_error": "On average the model’s output less the true value is {value} for {who}",
    "fpr": "Where {cls} is the wrong answer, the model still gives it to {value} of {who}",
    "precision": "When the model says {cls}, it is right on {value} of {who}",
    "accuracy": "The model is right on {value} of {who}",
    "mae": "On average the model is off by {value} on {who}",
}


def outcome_stories(record: Record) -> list[FindingSummary]:
    rows = {(o.attribute, o.group, o.metric, o.target): o for o in record.outcomes}
    level = f"{1 - record.policy.alpha:.4%}".replace("%", "").rstrip("0").rstrip(".")
    overview = record.outcome_overview
    favourable = (
        overview.favourable if overview and not recorded_task(record.model).continuous else None
    )
    stories = []
    for row in record.outcomes:
        if row.verdict is None:
            continue
        name = row.versus if row.verdict == "flagged" else row.best_group
        rival = rows.get((row.attribute, name or "", row.metric, row.target))
        story = _outcome(row, row.verdict, None if rival is row else rival, level, favourable)
        if row.verdict == "flagged" and record.rule == "decisions":
            story.advice += f" {waivers.advice(row, record)}"
        stories.append(story)
    return sorted(with_waivers(stories, record), key=lambda story: story.rank)


def _unsettled(row: Outcome) -> str:
    """Why, what is ruled out all the same, and what to do where the reason does not say."""
    ruled_out = ""
    if row.gap_ci and (row.min_ratio is not None or row.max_gap is not None):
        most = formats.gap(row.gap_ci[1], row.metric)
        ruled_out = f" A gap of more than {most} to any group shown is ruled out."
    advised = "policy." in row.reason or "cannot be cleared" in row.reason
    advice = "" if advised else " More evaluation images, fully labelled, would help."
    return f"{row.reason}{ruled_out}{advice}"


def _outcome(
    row: Outcome, verdict: Verdict, rival: Outcome | None, level: str, favourable: str | None
) -> FindingSummary:
    def show(value: float | None) -> str:
        return formats.metric_value(value, row.metric)

    metric = METRICS.get(row.metric, row.metric) + (f" of “{row.target}”" if row.target else "")
    if row.value is None or row.ci is None:
        sentence = f"The {metric} for “{row.group}” has no value to show."
        if row.withheld and verdict != "inconclusive":
            side = "past" if verdict == "flagged" else "inside"
            sentence = f"The {metric} for “{row.group}” is {side} its limit."
        return FindingSummary(row.id, verdict, row.attribute, sentence, "", row.reason, 0, row)
    who = "all images" if row.attribute == EVERYONE else f"“{row.group}” images"
    wording = OUTCOME_WORDING.get(row.metric, "The {metric} is {value} for {who}")
    if favourable is None and row.metric == "selection_rate":
        wording = "The output reaches the threshold for {value} of {who}"
    sentence = wording.format(
        metric=metric, value=show(row.value), who=who, cls=f"“{row.target or favourable}”"
    )
    if rival and rival.withheld:
        sentence += f". That of “{rival.group}” is withheld, to protect a few people’s results"
    elif rival:
        sentence += f", against {show(rival.value)} for “{rival.group}”"
    elif row.minimum is not None:
        sentence += f", against a minimum of {show(row.minimum)}"
    basis = (
        count(row.n, "image") if row.count is None else f"{row.count:,} of {count(row.n, 'image')}"
    )
    detail = f"{metric[0].upper()}{metric[1:]}: {basis}; "
    detail += f"{level}% interval {show(row.ci[0])} to {show(row.ci[1])}."
    weight = 0.0
    if row.min_ratio is not None and row.ratio is not None and row.ratio_ci:
        low, high = map(formats.ratio, row.ratio_ci)
        detail += (
            f" Ratio to the best-off group {formats.ratio(row.ratio)}, interval {low} to {high}; "
            f"limit {row.min_ratio:g}"
        )
        detail += ", unless the gap is slight." if row.rate_limits else "."
        weight = (1 - row.ratio) / max(1 - row.min_ratio, 0.01)
    if row.max_gap is not None and row.gap is not None and row.gap_ci:
        gap, low, high, most = (
            formats.gap(v, row.metric) for v in (row.gap, *row.gap_ci, row.max_gap)
        )
        detail += f" Gap to the best-off group {gap}, interval {low} to {high}; limit {most}."
        weight = max(weight, row.gap / max(row.max_gap, 1e-9))
    if row.minimum is not None and row.value < row.minimum:
        detail += f" It is below the minimum of {show(row.minimum)}." * bool(rival)
        weight = max(weight, (1 - row.value) / (1 - row.minimum))
    advice = {
        "flagged": "Find the cause: check the threshold, and this group’s labels and data.",
        "inconclusive": _unsettled(row),
        "clear": NO_ACTION,
    }[verdict]
    return FindingSummary(
        row.id, verdict, row.attribute, f"{sentence}.", detail, advice, weight, row, rival=rival
    )
