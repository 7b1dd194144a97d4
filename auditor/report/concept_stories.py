"""Concept findings in plain words."""

from collections import defaultdict

from auditor.policy import waivers
from auditor.policy.limits import Limits
from auditor.record import REST, Finding, Record, Subgroup, overall
from auditor.record.base import Interval
from auditor.report.formats import Scale, count, listing, percent, points
from auditor.report.stories import NO_ACTION, FindingSummary, with_waivers
from auditor.tasks import recorded_task

BY_RANK = ("small effect", "confidence", "idle")  # causes whose sentence gives the rank gap


def concept_stories(record: Record, scale: Scale) -> list[FindingSummary]:
    layers: dict[str, list[Finding]] = defaultdict(list)
    for finding in record.method.deciding(record.tcav):
        layers[finding.id].append(finding)
    simulated = {pack.name for pack in record.packs if pack.simulated}
    stories = [
        _by_decisions(rows[0], record, scale, rows[0].attribute in simulated)
        if rows[0].rank_gap is not None
        else _by_effect(rows, record, scale, rows[0].attribute in simulated)
        for rows in layers.values()
    ]
    if record.method.screen:
        unused = {target.name for target in record.method.targets if not target.predicted}
        for story in stories:
            story.remote |= story.lead.target in unused
    return with_waivers(stories, record)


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


def _by_decisions(row: Finding, record: Record, scale: Scale, simulated: bool) -> FindingSummary:
    part, target = row.evidence, f"“{scale.name(row.target)}”"
    limits = Limits.of(record.policy, recorded_task(record.model).continuous, part.paired)
    group, versus = _sides(row, simulated)
    rates, rank = [part.rate_group or 0, part.rate_versus or 0], part.rank_gap or 0
    withheld = told_as_withheld(row)
    rates = [1 - rate if withheld else rate for rate in rates]
    gap, sign = rates[0] - rates[1], -100 if withheld else 100
    decides = f"withholds {target} from" if withheld else f"gives {target} to"
    decisions = f"{decides} {percent(rates[0])} of {group} and {percent(rates[1])} of {versus}"
    by_rate = abs(gap) / max(limits.rates.gaps_at(sum(rates) / 2)[1], 1e-9)
    by_rank = abs(rank) / limits.rank_gap
    rank_in_doubt = row.cause in ("unconfirmed", "wide interval") and by_rank > by_rate
    if part.flagged_by == ["rank_gap"] or rank_in_doubt or row.cause in BY_RANK:
        amount = f"{abs(rank):.1f} percentile points {'higher' if rank > 0 else 'lower'}"
        sentence = f"model ranks {group} {amount} than {versus} for {target}."
        detail = f"Interval {_range(part.rank_ci)}; limit {limits.rank_gap:g}. It {decisions}."
    else:
        sentence = f"model {decisions}."
        detail = f"A gap of {points(100 * gap)} points ({_range(part.rate_ci, sign)}). "
        detail += f"Rank gap {points(rank)} ({_range(part.rank_ci)})."
    if limits.tolerance_binds and part.ci:
        detail += " Odds ratio {} ({} to {}).".format(*map(scale.size, (part.effect, *part.ci)))
    people = count(part.subjects_group, "person", "people")
    detail += f" {people}." if part.paired else f" {people} against {part.subjects_versus:,}."
    if part is not row:
        whole = f"{percent(row.rate_group)} against {percent(row.rate_versus)}"
        detail += f" Over the whole pack it is given to {whole}"
        detail += ", which is flagged too." if row.flagged_by else "."
    elif row.changed:
        detail += f" The decision changes for {percent(row.changed)} of them."
    detail += _other_subgroups(row)
    advice = _advice(row, row)
    if row.verdict == "flagged" or row.cause in ("small effect", "confidence"):
        advice += f" {waivers.advice(row, record)}"
    # A gap in decisions comes before a gap in rank alone, and a lead before any other doubt.
    weight = max(by_rate, by_rank)
    weight += 10 * ("rate_gap" in part.flagged_by) + 100 * (row.cause == "lead")
    verdict = row.verdict or "inconclusive"
    return FindingSummary(
        row.id, verdict, row.attribute, _opening(row, sentence), detail, advice, weight, row
    )


def told_as_withheld(row: Finding) -> bool:
    """Where most people get a class, the telling ratio is that of those who do not."""
    part = row.evidence
    low, high = sorted([part.rate_group or 0, part.rate_versus or 0])
    return row.judged == "withheld" or (row.judged == "both" and low > 0.5 and low > 0.8 * high)


def _other_subgroups(row: Finding) -> str:
    flagged = [each for each in row.subgroups if each.flagged_by and each is not row.evidence]
    if not (within := [each.within for each in flagged if each.within]):
        return ""
    more = f", and in {count(len(within) - 1, 'more subgroup')}" if within[1:] else ""
    return " It is also flagged where {} is “{}”{}.".format(*within[0], more)


def _range(interval: Interval | None, factor: float = 1) -> str:
    return " to ".join(map(points, sorted(factor * end for end in interval or ())))


def _by_effect(
    rows: list[Finding], record: Record, scale: Scale, simulated: bool
) -> FindingSummary:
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
        return FindingSummary(
            lead.id, verdict, lead.attribute, sentence, detail, lead.reason or "", 0, lead
        )

    change = scale.change(part.effect)
    subject = f"odds of {target} are" if scale.odds else f"output {target} is"
    comparison = f"{change} for {group} {'as' if change.endswith('high') else 'than'} for {versus}"
    if lead is not output:
        sentence = f"As seen inside the model, at {lead.layer}, the {subject} {comparison}."
    else:
        sentence = _opening(lead, f"model’s {subject} {comparison}.")
    whole = "Mean" if part is lead else "Over the whole pack, mean"
    detail = (
        f"{'Odds ratio' if scale.odds else 'Difference'} {scale.size(part.effect)}, 95% interval "
        f"{scale.size(part.ci[0])} to {scale.size(part.ci[1])}; tolerance {scale.limits}. "
        f"{whole} {'probability' if scale.odds else 'output'} {scale.mean(lead.mean_group)} "
        f"against {scale.mean(lead.mean_versus)}, on {lead.n_group:,} and {lead.n_versus:,} images."
    )
    if lead is not output:
        detail += f" At the output it is {scale.size(output.effect)}, which is {output.verdict}."
    elif len(rows) > 1:
        detail += f" {verdict.capitalize()} at {listing([row.layer for row in shared])}."
    detail += _other_subgroups(lead)
    weight, advice = abs(part.effect) / scale.tolerance, _advice(lead, output)
    if verdict == "flagged" and record.rule == "decisions":
        advice += f" {waivers.advice(lead, record)}"
    return FindingSummary(
        lead.id,
        verdict,
        lead.attribute,
        sentence,
        detail,
        advice,
        weight,
        lead,
        remote=lead is not output,
    )


def _advice(lead: Finding, output: Finding) -> str:
    if lead.verdict == "clear":
        return NO_ACTION
    if lead.verdict == "inconclusive":
        more = (
            f" About {lead.more_images:,} more images would settle it." if lead.more_images else ""
        )
        return f"{lead.reason}{more}"
    if lead is not output:
        return "Treat it as a lead: check whether it shows in decisions on real cases."
    return "Decide whether the intended use justifies it. If not, correct the data or the model."
