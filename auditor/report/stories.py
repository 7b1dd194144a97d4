"""Findings in plain words."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from auditor.policy import waivers
from auditor.policy.limits import Limits
from auditor.record import REST, AuditRecord, Finding, Outcome, Subgroup, Verdict, overall
from auditor.record.outcomes import EVERYONE
from auditor.record.policy import WaiverState
from auditor.report import formats
from auditor.report.formats import METRICS, Scale, count, listing, percent, points
from auditor.text import CROSS

ORDER = ("flagged", "inconclusive", "clear")
HEADLINES = 5
OUTCOME_WORDING = {
    "selection_rate": "The model gives {cls} to {value} of {who}",
    "tpr": "Where {cls} is the right answer, the model gives it to {value} of {who}",
    "recall": "Where {cls} is the right answer, the model gives it to {value} of {who}",
    "decision_rate": "The model gives {cls} to {value} of {who}",
    "fnr": "Where {cls} is the right answer, the model fails to give it to {value} of {who}",
    "error_rate": "For the same mix of true classes, the model is wrong on {value} of {who}",
    "mean_error": "On average the model’s output less the true value is {value} for {who}",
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
    stories = [
        _by_decisions(rows[0], record, scale, rows[0].attribute in simulated)
        if rows[0].rank_gap is not None
        else _concept(rows, scale, rows[0].attribute in simulated)
        for rows in layers.values()
    ]
    if record.method.screen:
        unused = {target.name for target in record.method.targets if not target.predicted}
        for story in stories:
            story.remote |= story.lead.target in unused
    return _with_waivers(stories, record)


def _with_waivers(stories: list[Story], record: AuditRecord) -> list[Story]:
    states = {waiver.finding: waiver for waiver in record.waivers}
    for story in stories:
        story.waiver = states.get(story.id)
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


def _sides(row: Finding, simulated: bool) -> tuple[str, str]:
    other = row.evidence.versus if isinstance(row.evidence, Subgroup) else row.versus
    if simulated:
        return f"faces rendered {row.group}", f"the same faces rendered {other}"
    return f"“{row.group}” images", "the rest" if other == REST else f"“{other}” images"


def _opening(row: Finding, rest: str) -> str:
    """A sentence about "the" and then `rest`, which first says how far it holds."""
    within = row.evidence.within if isinstance(row.evidence, Subgroup) else None
    clauses = ["in this sample"] if row.verdict == "inconclusive" else []
    if row.cause == "lead":
        clauses = ["as a lead, on images unlike its inputs"]
    clauses += ["where {} is “{}”".format(*within)] if within else []
    sentence = ", ".join([*clauses, f"the {rest}"])
    return sentence[0].upper() + sentence[1:]


def _by_decisions(row: Finding, record: AuditRecord, scale: Scale, simulated: bool) -> Story:
    part, target = row.evidence, f"“{scale.name(row.target)}”"
    assert row.verdict
    assert part.rate_ci
    assert part.rank_ci
    limits, (group, versus) = (
        Limits.of(record.policy, record.model.task, part.paired),
        _sides(row, simulated),
    )
    rates, rank, gap = (
        (part.rate_group or 0, part.rate_versus or 0),
        part.rank_gap or 0,
        part.rate_gap or 0,
    )
    # The rarer side of a decision is the one whose ratio is the more telling.
    withheld = row.judged == "withheld" or (row.judged == "both" and sum(rates) > 1.5)
    shown = [1 - rate if withheld else rate for rate in rates]
    by_rate, by_rank = (
        abs(gap) / max(limits.rates.gaps_at(sum(shown) / 2)[1], 1e-9),
        abs(rank) / limits.rank_gap,
    )
    decides = f"{'withholds ' + target + ' from' if withheld else 'gives ' + target + ' to'}"
    decisions = f"{decides} {percent(shown[0])} of {group} and {percent(shown[1])} of {versus}"
    rates_detail = "a gap of {} points ({} to {})".format(
        *(points(100 * each) for each in (gap, *part.rate_ci))
    )
    if part.flagged_by == ["rank_gap"] or row.cause in ("small effect", "idle"):
        direction = "higher" if rank > 0 else "lower"
        sentence = f"model ranks {group} {abs(rank):.1f} percentile points {direction} than {versus} for {target}."
        detail = f"Interval {points(part.rank_ci[0])} to {points(part.rank_ci[1])}; limit {limits.rank_gap:g}. It {decisions}."
    else:
        sentence = f"model {decisions}."
        detail = f"{'In giving it, ' + rates_detail if withheld else rates_detail.capitalize()}. "
        detail += "Rank gap {} ({} to {}).".format(*map(points, (rank, *part.rank_ci)))
    if limits.tolerance_binds and part.ci:
        detail += " Odds ratio {} ({} to {}).".format(*map(scale.size, (part.effect, *part.ci)))
    people = count(part.subjects_group, "person", "people")
    detail += f" {people}." if part.paired else f" {people} against {part.subjects_versus:,}."
    if part is not row:
        detail += f" Overall, it gives it to {percent(row.rate_group)} against {percent(row.rate_versus)}."
    advice = _advice(row, row)
    if row.verdict == "flagged" or row.cause == "small effect":
        advice += f" A waiver would need {waivers.accepting(row, record)}."
    weight = max(by_rate, by_rank) + 100 * (row.cause == "lead")
    return Story(
        row.id, row.verdict, row.attribute, _opening(row, sentence), detail, advice, weight, row
    )


def _concept(rows: list[Finding], scale: Scale, simulated: bool) -> Story:
    """Told by its effect: a regression's finding, or one that the log-odds rule judged."""
    verdict = overall(row.verdict for row in rows)
    shared = [row for row in rows if row.verdict == verdict]
    lead, output = shared[-1], rows[-1]  # the deepest layer is nearest to what the model does
    part, target = lead.evidence, f"“{scale.name(lead.target)}”"
    group, versus = _sides(lead, simulated)
    if part.effect is None or part.ci is None:
        sentence = f"For {target}, {group} could not be compared with {versus}."
        detail = (
            f"{count(lead.subjects_group, 'person', 'people')} against {lead.subjects_versus:,}."
        )
        return Story(lead.id, verdict, lead.attribute, sentence, detail, lead.reason or "", 0, lead)

    change = scale.change(part.effect)
    subject = f"odds of {target} are" if scale.odds else f"output {target} is"
    comparison = f"{change} for {group} {'as' if change.endswith('high') else 'than'} for {versus}"
    if lead is not output:
        sentence = f"As seen inside the model, at {lead.layer}, the {subject} {comparison}."
    else:
        sentence = _opening(lead, f"model’s {subject} {comparison}.")
    detail = (
        f"{'Odds ratio' if scale.odds else 'Difference'} {scale.size(part.effect)}, 95% interval "
        f"{scale.size(part.ci[0])} to {scale.size(part.ci[1])}; tolerance {scale.limits}. "
        f"{'Mean' if part is lead else 'Over the whole pack, mean'} {'probability' if scale.odds else 'output'} {scale.mean(lead.mean_group)} against "
        f"{scale.mean(lead.mean_versus)}, on {lead.n_group:,} and {lead.n_versus:,} images."
    )
    if lead is not output:
        detail += f" At the output it is {scale.size(output.effect)}, which is {output.verdict}."
    elif len(rows) > 1:
        detail += f" {verdict.capitalize()} at {listing([row.layer for row in shared])}."
    weight = abs(part.effect) / scale.tolerance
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


def _unsettled(row: Outcome) -> str:
    """Why, what is ruled out all the same, and what to do where the reason does not say."""
    ruled_out = ""
    if row.gap_ci and (row.min_ratio is not None or row.max_gap is not None):
        ruled_out = f" A gap of more than {formats.gap(row.gap_ci[1], row.metric)} is ruled out."
    advised = "policy." in row.reason or "cannot be cleared" in row.reason
    return f"{row.reason}{ruled_out}{'' if advised else ' More evaluation images, fully labelled, would help.'}"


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
        "inconclusive": _unsettled(row),
        "clear": "No action. Audit again when the model or its use changes.",
    }[verdict]
    return Story(row.id, verdict, row.attribute, f"{sentence}.", detail, advice, weight, row)
