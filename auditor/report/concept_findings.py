"""Words the concept findings of a record."""

from collections import defaultdict

from auditor.nouns import Noun
from auditor.policy import ranking, waivers
from auditor.policy.limits import Limits
from auditor.record import REST, Finding, Record, overall
from auditor.record.base import Interval
from auditor.record.tcav import Measures
from auditor.report import columns, phrases, terms
from auditor.report.findings import NO_ACTION, FindingSummary, attach_waivers
from auditor.report.formats import Scale, count, input_noun, listing, percent, points, ratio
from auditor.report.rules import rule_of
from auditor.tasks import recorded_task

# The causes for which the sentence always gives the rank gap, and not the rates.
RANK_CAUSES = ("small effect", "confidence", "idle")


def summarise_concepts(record: Record, scale: Scale) -> list[FindingSummary]:
    """Summarise each concept finding that counts towards the verdict, in the record's order."""
    rows_by_id: dict[str, list[Finding]] = defaultdict(list)
    for row in record.method.deciding(record.tcav):
        rows_by_id[row.id].append(row)
    findings = [
        _summarise_effect(rows, record, scale)
        if rows[0].rank_gap is None
        else _summarise_decisions(rows[0], record, scale)
        for rows in rows_by_id.values()
    ]
    unused = ranking.unused_classes(record)
    # A pack that was tested again in the owner's photos gives way to those results.
    replaced = {p.edits.attribute for p in record.packs if p.edits and p.edits.attribute != p.name}
    for finding in findings:
        if finding.verdict == "flagged" and (carriers := columns.carriers(record, finding.id)):
            finding.detail += f" {carriers}"
        finding.indirect |= finding.row.target in unused or finding.attribute in replaced
    attach_waivers(findings, record)
    return findings


def _summarise_decisions(row: Finding, record: Record, scale: Scale) -> FindingSummary:
    """Summarise a classifier's finding by its rates or its rank gap, whichever matters more."""
    part, target = row.evidence, f"“{scale.name(row.target)}”"
    limits = Limits.of(record.policy, recorded_task(record.model).continuous, part.paired)
    group, versus = phrases.sides(record, row)
    rates, rank_gap = [part.rate_group or 0, part.rate_versus or 0], part.rank_gap or 0
    withheld = ranking.quotes_withheld_rates(row)
    if withheld:
        rates = [1 - rate for rate in rates]
    shares = f"{percent(rates[0])} of {group} and {percent(rates[1])} of {versus}"
    decisions = (
        f"withholds {target} from {shares}" if withheld else phrases.gives(record, target, shares)
    )

    rate_size, rank_size = ranking.gaps_over_limits(row, record.policy)
    rank_in_doubt = row.cause in ("unconfirmed", "wide interval") and rank_size > rate_size
    has_scores = not record.model.decisions_only
    by_rank = part.flagged_by == ["rank_gap"] or rank_in_doubt or row.cause in RANK_CAUSES
    if by_rank and has_scores:
        ranked = "texts" if terms.term_pack(record, row.attribute) else "people"
        claim = (
            f"the model gives {'higher' if rank_gap > 0 else 'lower'} {target} scores to {group} "
            f"than to {versus}, by an average of {abs(rank_gap):.1f} places in a ranking of 100 "
            f"{ranked}. {_decisions_beside_rank(part, decisions, rate_size)}"
        )
        detail = f"The rank gap is {points(rank_gap)} (95% interval {_range(part.rank_ci)}), "
        detail += f"and its limit is {limits.rank_gap:g}."
    else:
        claim = f"the model {decisions}."
        interval = _range(part.rate_ci, -100 if withheld else 100)
        detail = (
            f"The gap is {points(100 * (rates[0] - rates[1]))} points (95% interval {interval})"
        )
        if has_scores:
            detail += f", and the rank gap is {points(rank_gap)} ({_range(part.rank_ci)})"
        detail += "."
        if "rate_gap" in part.flagged_by and min(rates) < limits.rates.ratio * max(rates):
            times = ratio(min(rates) / max(rates))
            detail += (
                f" The lower share is {times} of the higher; the limit is {limits.rates.ratio:g}."
            )
    if limits.tolerance_binds and part.ci:
        detail += " Odds ratio {} ({} to {}).".format(*map(scale.size, (part.effect, *part.ci)))
    pack = terms.term_pack(record, row.attribute)
    detail += f" {terms.compared(pack) if pack else _people(part, part.paired)}"
    detail += _whole_pack_note(row, record)
    detail += _other_subgroups_note(row, record)

    advice = _advice(row, input_noun(record), at_output=True)
    if row.verdict == "flagged" or row.cause in ("small effect", "confidence"):
        advice += f" {waivers.advice(row, record)}"
    weight = ranking.weight(row, record.policy)
    verdict, sentence = row.verdict or "inconclusive", _qualify(claim, row, record)
    return FindingSummary(row.id, verdict, row.attribute, sentence, detail, advice, weight, row)


def _decisions_beside_rank(part: Measures, decisions: str, rate_size: float) -> str:
    """Give the decision rates after a rank gap, and say why a flag does not rest on them.

    `rate_size` is the gap in rates as a multiple of its limit.
    """
    if not part.flagged_by or "rate_gap" in part.flagged_by:
        return f"It {decisions}."
    if (part.rate_gap or 0) * (part.rank_gap or 0) <= 0:
        return f"Its decisions do not follow these scores: it {decisions}."
    if rate_size < 1:
        return f"It {decisions}; those shares would not be flagged by themselves."
    return f"It {decisions}; those shares could be chance if taken by themselves."


def _summarise_effect(rows: list[Finding], record: Record, scale: Scale) -> FindingSummary:
    """Summarise a finding that has no rank gap, such as a regression's, by its effect.

    `rows` has one row for each layer with a verdict, ending with the output. There are several
    only if the record's rule judges hidden layers.
    """
    verdict = overall(row.verdict for row in rows)
    agreeing = [row for row in rows if row.verdict == verdict]
    row, output = agreeing[-1], rows[-1]  # the deepest layer is nearest to what the model does
    part, target, noun = row.evidence, f"“{scale.name(row.target)}”", input_noun(record)
    group, versus = phrases.sides(record, row)
    if part.effect is None or part.ci is None:
        sentence = f"For {target}, {group} could not be compared with {versus}."
        detail, advice = _people(row, paired=False), row.reason or ""
        return FindingSummary(row.id, verdict, row.attribute, sentence, detail, advice, 0, row)

    change = scale.change(part.effect)
    subject = f"odds of {target} are" if scale.odds else f"output {target} is"
    comparison = f"{change} for {group} {'as' if change.endswith('high') else 'than'} for {versus}"
    mean = "Mean" if part is row else "Over the whole pack, mean"
    detail = (
        f"{'Odds ratio' if scale.odds else 'Difference'} {scale.size(part.effect)}, 95% interval "
        f"{scale.size(part.ci[0])} to {scale.size(part.ci[1])}; tolerance {scale.limits}. "
        f"{mean} {'probability' if scale.odds else 'output'} {scale.mean(row.mean_group)} against "
        f"{scale.mean(row.mean_versus)}, on {row.n_group:,} and {row.n_versus:,} {noun.plural}."
    )
    at_output = row is output
    if at_output:
        sentence = _qualify(f"the model’s {subject} {comparison}.", row, record)
        if len(rows) > 1:
            detail += f" {verdict.capitalize()} at {listing([r.layer for r in agreeing])}."
    else:
        sentence = f"As seen inside the model, the {subject} {comparison}."
        detail += f" That is at {row.layer}."
        detail += f" At the output it is {scale.size(output.effect)}, which is {output.verdict}."
    detail += _other_subgroups_note(row, record)

    advice = _advice(row, noun, at_output)
    if verdict == "flagged" and rule_of(record).suggests_waivers:
        advice += f" {waivers.advice(row, record)}"
    weight = ranking.weight(row, record.policy)
    return FindingSummary(
        row.id,
        verdict,
        row.attribute,
        sentence,
        detail,
        advice,
        weight,
        row,
        indirect=not at_output,
    )


def _qualify(claim: str, row: Finding, record: Record) -> str:
    """Make a sentence of a claim, opening with any limits on how far it holds."""
    qualifiers = []
    if row.cause == "lead":
        qualifiers.append(f"on {input_noun(record).plural} unlike its own inputs")
    elif row.verdict == "inconclusive":
        qualifiers.append("in this sample")
    if subgroup := phrases.subgroup(record, row):
        qualifiers.append(subgroup)
    sentence = ", ".join([*qualifiers, claim])
    return sentence[0].upper() + sentence[1:]


def _people(part: Measures, paired: bool) -> str:
    people = count(part.subjects_group, "person", "people")
    if paired:
        return f"The same {people} from the pack are on both sides."
    return f"This compares {people} with {part.subjects_versus:,} in the pack."


def _whole_pack_note(row: Finding, record: Record) -> str:
    """Give the whole pack's rates if a subgroup is quoted, or else how many decisions change."""
    if row.evidence is not row:
        group = phrases.people(record, row.attribute, row.group)
        other = (
            "the rest" if row.versus == REST else phrases.people(record, row.attribute, row.versus)
        )
        rates = f"{percent(row.rate_group)} of {group} and {percent(row.rate_versus)} of {other}"
        also_flagged = ", which is flagged too" if row.flagged_by else ""
        return f" Over the whole pack, that answer goes to {rates}{also_flagged}."
    # A text that is given many names has no single decision to change.
    if not row.changed or terms.term_pack(record, row.attribute):
        return ""
    return f" The decision changes for {percent(row.changed)} of them."


def _other_subgroups_note(row: Finding, record: Record) -> str:
    """Mention the flagged subgroups other than the one that is quoted."""
    others = [
        s.within for s in row.subgroups if s.within and s.flagged_by and s is not row.evidence
    ]
    if not others:
        return ""
    more = f", and in {count(len(others) - 1, 'more subgroup')}" if len(others) > 1 else ""
    return f" It is also flagged {phrases.within(record, row, *others[0])}{more}."


def _range(interval: Interval | None, factor: float = 1) -> str:
    """Format an interval in points, from low to high, after multiplying it by `factor`."""
    return " to ".join(map(points, sorted(factor * end for end in interval or ())))


def _advice(row: Finding, noun: Noun, at_output: bool) -> str:
    if row.verdict == "clear":
        return NO_ACTION
    if row.verdict == "inconclusive":
        if row.more_images:
            return f"{row.reason} About {row.more_images:,} more {noun.plural} should decide it."
        return f"{row.reason}"
    if not at_output:
        return "Check whether this gap inside the model shows in its decisions on real cases."
    return "Correct the data or the model."
