"""Words what the audit covered, on whose examples, and what it did not assess."""

import textwrap
from collections.abc import Iterable, Iterator

from auditor.nouns import IMAGE
from auditor.record import MIN_TESTED, Outcome, Record
from auditor.record.inputs import ImageSummary, PackSummary
from auditor.record.outcomes import OutcomeOverview
from auditor.report import columns, own_photos, terms
from auditor.report.formats import Scale, count, count_inputs, input_noun, listing, plain_name
from auditor.report.rules import rule_of
from auditor.tasks import recorded_task
from auditor.tasks.recorded import SCORING_RATES

MOST_NAMES = 4  # in any one list of attributes, packs or classes


def covered(record: Record, scale: Scale) -> Iterator[str]:
    """Yield one line for each thing that the audit checked, saying on whose examples."""
    if edited := [pack for pack in record.packs if pack.edits]:
        yield own_photos.covered(edited, record)
    if record.data and record.outcome_overview:
        yield _outcomes_covered(record, record.data, record.outcome_overview)
    if record.packs:
        by_source: dict[tuple[bool, bool], list[PackSummary]] = {}
        for own_texts in (True, False):
            if packs := [p for p in record.packs if p.terms and p.terms.own_texts == own_texts]:
                yield terms.covered(packs)
        if packs := [pack for pack in record.packs if pack.from_data and not pack.switch]:
            names = _names(pack.name for pack in packs)
            yield f"Its {_compared(record)} were compared by {names} on the evaluation rows."
        if packs := [pack for pack in record.packs if pack.switch]:
            yield columns.covered(packs)
        for pack in (
            p for p in record.packs if not (p.edits or p.terms or p.from_data or p.switch)
        ):
            by_source.setdefault((pack.version is not None, pack.simulated), []).append(pack)
        for packs in by_source.values():
            yield f"{_packs_covered(record, packs)} {_likeness(record, packs)}"
        yield f"The {_compared(record)} compared were those for {_classes_tested(record, scale)}."
    if record.reproduction:
        inputs = count_inputs(record.reproduction.images, input_noun(record))
        results = "decisions" if record.reproduction.decisions else "scores"
        yield f"The model’s {results} were checked against the live product’s, on {inputs}."


def _outcomes_covered(record: Record, data: ImageSummary, overview: OutcomeOverview) -> str:
    noun, has_classes = input_noun(record), not recorded_task(record.model).continuous
    attributes = _names(summary.attribute for summary in overview.summaries)
    inputs = count_inputs(_used(data), noun, "evaluation")
    if not attributes and (accuracy := _accuracy_rows(record)):
        inputs = count_inputs(accuracy[0].n, noun, "labelled evaluation")
    checked = (
        f"The model’s results were compared by {attributes}"
        if attributes
        else "Accuracy was measured"
    )
    line = f"{checked} on {inputs}, which its owner supplied to stand for its real inputs."
    if record.model.predictions_only:
        rows = count_inputs(_used(data), noun)
        line = f"{checked} on {rows} of predictions that its owner supplied. No model was run."
    if origin := record.declared.data_origin:
        line += f" Their declared origin is “{textwrap.shorten(origin, 80, placeholder='…')}”."
    if overview.skill and has_classes:
        right = f"{overview.skill.value:.0%}"
        line += f" On these, the model is right {right} of the time, if each answer counts equally."
    if record.model.predictions_only and not record.policy.favourable:
        line += " Nobody declared which result is favourable, and none was assumed."
    elif record.model.predictions_only and not has_classes:
        line += f" A {record.policy.favourable} is favourable for the person concerned."
    elif overview.favourable and overview.summaries and has_classes:
        declared = record.policy.favourable is not None
        verb = "is" if declared else "was not declared, and is taken to be"
        whom = "the person pictured" if noun == IMAGE else "the person concerned"
        line += f" The favourable answer for {whom} {verb} “{overview.favourable}”."
    return line


def _compared(record: Record) -> str:
    calls = record.model.calls
    return "decisions" if calls and calls.returns == "decisions" else "scores"


def _packs_covered(record: Record, packs: list[PackSummary]) -> str:
    """Say whose examples these packs hold. They are all shipped or not, and simulated or not."""
    noun, names = input_noun(record), _names(pack.name for pack in packs)
    # A simulated pack shows each face once in each of its two tones.
    sizes = [_used(pack) // 2 if pack.simulated else _used(pack) for pack in packs]
    fewest, most = min(sizes), max(sizes)
    size = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    if packs[0].version is None:
        source = f"{size} {noun.plural} that the owner supplied"
    else:
        source = (
            f"{size} close-ups of strangers’ faces from a public collection, not the product’s own"
        )
        source += f" {noun.plural}"
    line = f"The model’s {_compared(record)} were compared by {names} on {source}."
    if packs[0].simulated:
        line += " The skin tones are simulated: each face was recoloured by computer."
    return line


def _likeness(record: Record, packs: list[PackSummary]) -> str:
    """Say how like the model's real inputs these packs are, going by the least alike."""
    measured = [pack.coverage for pack in packs if pack.coverage is not None]
    if len(measured) < len(packs):
        if all(pack.representative for pack in packs if pack.coverage is None):
            return "The owner declares them to be like its real inputs; that was not measured."
        return "Whether they are like the model’s real inputs was not measured."
    share, inputs = int(100 * min(measured)), input_noun(record).plural
    if min(measured) < record.policy.min_coverage:
        return f"They are a poor match: only {share}% of the evaluation {inputs} are like them."
    return f"They are a good match: {share}% of the evaluation {inputs} are like them."


def _names(keys: Iterable[str]) -> str:
    return listing([plain_name(key) for key in keys], MOST_NAMES)


def _classes_tested(record: Record, scale: Scale) -> str:
    tested = {row.target for row in record.method.deciding(record.tcav)}
    names = [f"“{scale.name(t.name)}”" for t in record.method.targets if t.name in tested]
    if len(names) > MOST_NAMES:
        if len(names) == record.model.classes:
            return f"all {len(names):,} of the model’s classes"
        if record.method.untested:
            return f"the {len(names):,} classes that the model gives to {MIN_TESTED} people or more"
    return listing(names, MOST_NAMES) or "no class"


def not_assessed(record: Record, compared: bool) -> Iterator[str]:
    """Yield one line for each thing that the audit left unchecked.

    `compared` says whether the audit was compared with an earlier run.
    """
    overview, noun = record.outcome_overview, input_noun(record)
    if not overview or not overview.summaries:
        yield f"Error rates by group: no evaluation {noun.plural} with groups were given."
    if record.model.predictions_only:
        yield "Whether the table is complete and accurate: that was taken on trust."
        if {row.metric for row in record.outcomes} <= SCORING_RATES.keys():
            yield "Gaps at any cut-off but the median: no decisions or threshold were given."
    elif not record.reproduction and rule_of(record).checks_model:
        yield "Whether the live product uses this very model: the product’s results were not given."
    elif record.reproduction and not record.reproduction.decisions:
        yield "Whether the live product makes the same decisions: only scores were given."
    yield from _accuracy_not_assessed(record)
    yield from _classes_not_assessed(record)
    others = "other populations" if noun.kind == "table" else f"other kinds of {noun.singular}"
    if compared:
        yield f"Other attributes, and {others}."
    else:
        yield f"Other attributes, {others}, and change since any earlier audit."


def _accuracy_not_assessed(record: Record) -> Iterator[str]:
    overview = record.outcome_overview
    if not _accuracy_rows(record):
        yield "Whether the model works: with no true labels, its accuracy is unchecked."
    elif overview and not (overview.skill or overview.small_cells) and rule_of(record).checks_model:
        example = input_noun(record).singular
        yield f"Whether the model beats chance: every {example} has the same true label."
    elif recorded_task(record.model).continuous:
        yield "Whether the errors are small enough: equally large errors pass."
    elif record.policy.min_accuracy is None:
        yield "Whether it is accurate enough: no minimum was set."


def _classes_not_assessed(record: Record) -> Iterator[str]:
    if record.model.predictions_only:
        yield "Why the model decides as it does: that needs the model itself."
    elif not record.packs:
        yield "Whether its scores depend on the group: no concept pack was given to test that."
    elif recorded_task(record.model).two_sided:
        return  # testing either class tests the other
    elif record.method.untested:
        idle = count(len(record.method.untested), "class", "classes")
        yield f"{idle} that the model gives to almost nobody, or to almost everybody."
    elif others := record.model.classes - len(record.method.targets):
        yield f"Gaps in the scores for the model’s {count(others, 'other class', 'other classes')}."


def _accuracy_rows(record: Record) -> list[Outcome]:
    return [row for row in record.outcomes if row.metric in ("accuracy", "mae")]


def _used(examples: ImageSummary) -> int:
    return sum(group.used for group in examples.groups)
