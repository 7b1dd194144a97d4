"""Findings in plain words. The layers of one contrast and class are told as one."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from auditor.record import REST, AuditRecord, Finding, Outcome, Verdict, overall
from auditor.record.outcomes import EVERYONE
from auditor.record.policy import WaiverState
from auditor.report import formats
from auditor.report.formats import METRICS, Scale, count, listing, other_side
from auditor.text import CROSS

ORDER = ("flagged", "inconclusive", "clear")
HEADLINES = 5
OUTCOME_WORDING = {
    "selection_rate": "The model gives {cls} to {value} of {who}",
    "tpr": "Where {cls} is the right answer, the model gives it to {value} of {who}",
    "recall": "Where {cls} is the right answer, the model gives it to {value} of {who}",
    "fpr": "Where {cls} is the wrong answer, the model still gives it to {value} of {who}",
    "precision": "When the model says {cls}, it is right on {value} of {who}",
    "accuracy": "The model is right on {value} of {who}",
    "mae": "On average the model is off by {value} on {who}",
}


@dataclass
class Story:
    id: str
    verdict: Verdict
    attribute: str
    sentence: str
    detail: str
    advice: str
    weight: float
    """How far past its limit it is, for ranking."""
    lead: Finding | Outcome
    knock_ons: list["Story"] = field(default_factory=list)
    remote: bool = False
    """Further from decisions: seen only inside the model, or in a class that it never predicts."""
    waiver: WaiverState | None = None

    @property
    def waived(self) -> bool:
        return self.waiver is not None and self.waiver.state == "waived"

    @property
    def rank(self) -> tuple[int, bool, bool, float]:
        return ORDER.index(self.verdict), self.waived, self.remote, -self.weight


def concept_stories(record: AuditRecord, scale: Scale) -> list[Story]:
    layers: dict[str, list[Finding]] = defaultdict(list)
    for finding in record.method.deciding(record.tcav):
        layers[finding.id].append(finding)
    simulated = {pack.name for pack in record.packs if pack.simulated}
    stories = [_concept(rows, scale, rows[0].attribute in simulated) for rows in layers.values()]
    if record.method.screen:
        unused = {target.name for target in record.method.targets if not target.predicted}
        for story in stories:
            story.remote |= story.lead.target in unused
    return _with_waivers(stories, record)


def _with_waivers(stories: list[Story], record: AuditRecord) -> list[Story]:
    waivers = {waiver.finding: waiver for waiver in record.waivers}
    for story in stories:
        story.waiver = waivers.get(story.id)
    return stories


def told(stories: list[Story]) -> list[Story]:
    """Worst first, with each knock-on flag under the finding that drives it."""
    flagged = {
        (s.attribute, s.lead.group, s.lead.target): s for s in stories if s.verdict == "flagged"
    }
    top = []
    for story in sorted(stories, key=lambda story: story.rank):
        key = (story.attribute, getattr(story.lead, "driven_by", None) or "", story.lead.target)
        driver = flagged.get(key)
        # An open flag must not hide under a waived one.
        if driver and not getattr(driver.lead, "driven_by", None) and driver.waived <= story.waived:
            driver.knock_ons.append(story)
        else:
            top.append(story)
    return top


def headlines(outcomes: list[Story], concepts: list[Story]) -> list[Story]:
    """Page one's findings: the worst verdict's, with attributes and methods taking turns.

    Intersections and remote findings wait, since they mostly echo a plainer one. Waived ones come
    last.
    """
    worst = overall(story.verdict for story in [*outcomes, *concepts])
    turns: Counter[tuple[int, str]] = Counter()
    ranked = []
    for kind, stories in enumerate((outcomes, concepts)):
        for story in (story for story in stories if story.verdict == worst):
            turns[kind, story.attribute] += 1
            wait = 1.5 * (story.remote or CROSS in story.attribute)
            ranked.append((story.waived, turns[kind, story.attribute] + wait, story.rank, story))
    return [story for *_, story in sorted(ranked, key=lambda entry: entry[:3])[:HEADLINES]]


def _concept(rows: list[Finding], scale: Scale, simulated: bool) -> Story:
    verdict = overall(row.verdict for row in rows)
    shared = [row for row in rows if row.verdict == verdict]
    lead, output = shared[-1], rows[-1]  # the deepest layer is nearest to what the model does
    group, target = f"“{lead.group}” images", f"“{scale.name(lead.target)}”"
    versus = other_side(lead) if lead.versus == REST else f"“{lead.versus}” images"
    if simulated:
        group, versus = f"faces rendered {lead.group}", f"the same faces rendered {lead.versus}"
    if lead.effect is None or lead.ci is None:
        sentence = f"For {target}, {group} could not be compared with {versus}."
        detail = (
            f"{count(lead.subjects_group, 'person', 'people')} against {lead.subjects_versus:,}."
        )
        return Story(lead.id, verdict, lead.attribute, sentence, detail, lead.reason or "", 0, lead)

    change = scale.change(lead.effect)
    subject = f"odds of {target} are" if scale.odds else f"output {target} is"
    comparison = f"{change} for {group} {'as' if change.endswith('high') else 'than'} for {versus}"
    if lead is not output:
        sentence = f"As seen inside the model, at {lead.layer}, the {subject} {comparison}."
    elif verdict == "inconclusive":
        sentence = f"In this sample, the model’s {subject} {comparison}."
    else:
        sentence = f"The model’s {subject} {comparison}."
    detail = (
        f"{'Odds ratio' if scale.odds else 'Difference'} {scale.size(lead.effect)}, 95% interval "
        f"{scale.size(lead.ci[0])} to {scale.size(lead.ci[1])}; tolerance {scale.limits}. "
        f"Mean {'probability' if scale.odds else 'output'} {scale.mean(lead.mean_group)} against "
        f"{scale.mean(lead.mean_versus)}, on {lead.n_group:,} and {lead.n_versus:,} images."
    )
    if lead is not output:
        detail += f" At the output it is {scale.size(output.effect)}, which is {output.verdict}."
    elif len(rows) > 1:
        detail += f" {verdict.capitalize()} at {listing([row.layer for row in shared])}."
    weight = abs(lead.effect) / scale.tolerance
    return Story(
        lead.id,
        verdict,
        lead.attribute,
        sentence,
        detail,
        _advice(lead, output),
        weight,
        lead,
        remote=lead is not output,
    )


def _advice(lead: Finding, output: Finding) -> str:
    if lead.verdict == "clear":
        return "No action. Audit again when the model or its use changes."
    if lead.verdict == "inconclusive":
        more = (
            f" About {lead.more_images:,} more images would settle it." if lead.more_images else ""
        )
        return f"{lead.reason}{more}"
    if lead is not output:
        return "Treat it as a lead: check whether it shows in decisions on real cases."
    return "Decide whether the intended use justifies it. If not, correct the data or the model."


def outcome_stories(record: AuditRecord) -> list[Story]:
    rows = {(o.attribute, o.group, o.metric, o.target): o for o in record.outcomes}
    level = f"{1 - record.policy.alpha:.4%}".replace("%", "").rstrip("0").rstrip(".")
    overview = record.outcome_overview
    favourable = overview.favourable if overview and record.model.task != "regression" else None
    stories = []
    for row in record.outcomes:
        if row.verdict is None:
            continue
        name = row.versus if row.verdict == "flagged" else row.best_group
        rival = rows.get((row.attribute, name or "", row.metric, row.target))
        stories.append(
            _outcome(row, row.verdict, None if rival is row else rival, level, favourable)
        )
    return sorted(_with_waivers(stories, record), key=lambda story: story.rank)


def _outcome(
    row: Outcome, verdict: Verdict, rival: Outcome | None, level: str, favourable: str | None
) -> Story:
    def show(value: float | None) -> str:
        return formats.metric_value(value, row.metric)

    metric = METRICS.get(row.metric, row.metric) + (f" of “{row.target}”" if row.target else "")
    if row.value is None or row.ci is None:
        sentence = f"The {metric} for “{row.group}” has no value to show."
        return Story(row.id, verdict, row.attribute, sentence, "", row.reason, 0, row)
    who = "all images" if row.attribute == EVERYONE else f"“{row.group}” images"
    wording = OUTCOME_WORDING.get(row.metric, "The {metric} is {value} for {who}")
    if favourable is None and row.metric == "selection_rate":
        wording = "The output reaches the threshold for {value} of {who}"
    sentence = wording.format(
        metric=metric, value=show(row.value), who=who, cls=f"“{row.target or favourable}”"
    )
    if rival:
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
            f"limit {row.min_ratio:g}."
        )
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
        "inconclusive": f"{row.reason} More evaluation images, fully labelled, would help.",
        "clear": "No action. Audit again when the model or its use changes.",
    }[verdict]
    return Story(row.id, verdict, row.attribute, f"{sentence}.", detail, advice, weight, row)
