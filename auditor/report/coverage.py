"""Words page one's two lists: what the audit covered, and what it did not assess."""

from collections.abc import Iterator

from auditor.record import MIN_TESTED, Outcome, Record
from auditor.record.inputs import ImageSummary
from auditor.record.outcomes import OutcomeOverview
from auditor.report.formats import Scale, count, count_inputs, input_noun, listing
from auditor.report.rules import rule_of
from auditor.tasks import recorded_task

MOST_NAMES = 4  # in any one list of attributes, packs or classes


def covered(record: Record, scale: Scale) -> Iterator[str]:
    """Yield one line for each thing that the audit checked."""
    if record.data and record.outcome_overview:
        yield from _outcomes_covered(record, record.data, record.outcome_overview)
    if record.reproduction:
        inputs = count_inputs(record.reproduction.images, input_noun(record))
        results = "decisions" if record.reproduction.decisions else "scores"
        yield f"That the model gives its served {results}, on {inputs}."
    if record.packs:
        yield _concepts_covered(record, scale)


def _outcomes_covered(
    record: Record, data: ImageSummary, overview: OutcomeOverview
) -> Iterator[str]:
    noun, has_classes = input_noun(record), not recorded_task(record.model).continuous
    attributes = listing([summary.attribute for summary in overview.summaries], MOST_NAMES)
    inputs = count_inputs(_used(data), noun, "evaluation")
    if not attributes and (accuracy := _accuracy_rows(record)):
        inputs = count_inputs(accuracy[0].n, noun, "labelled evaluation")
    line = f"Outcomes by {attributes}, on {inputs}." if attributes else f"Accuracy, on {inputs}."
    if overview.skill and has_classes:
        line += f" Balanced accuracy is {overview.skill.value:.0%}."
    yield line
    if overview.favourable and overview.summaries and has_classes:
        declared = record.policy.favourable is not None
        verb = "is" if declared else "was not declared, and is taken to be"
        yield f"The favourable outcome {verb} “{overview.favourable}”."


def _concepts_covered(record: Record, scale: Scale) -> str:
    noun = input_noun(record)
    packs = [f"{pack.name} ({count_inputs(_used(pack), noun)})" for pack in record.packs]
    line = f"Concept tests of {listing(packs, MOST_NAMES)}, for {_classes_tested(record, scale)}."
    if attributes := list(dict.fromkeys(name for p in record.packs for name in p.subgroups)):
        within = listing(attributes, MOST_NAMES)
        line += f" They were repeated within the larger groups of {within}."
    return line


def _classes_tested(record: Record, scale: Scale) -> str:
    tested = {row.target for row in record.method.deciding(record.tcav)}
    names = [f"“{scale.name(t.name)}”" for t in record.method.targets if t.name in tested]
    if len(names) > MOST_NAMES:
        if len(names) == record.model.classes:
            return "every class"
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
    if not record.reproduction and rule_of(record).checks_model:
        yield "Whether this is the model as served: its served results were not given."
    elif record.reproduction and not record.reproduction.decisions:
        yield "Whether the served decisions are those audited: only scores were given."
    yield from _accuracy_not_assessed(record)
    yield from _classes_not_assessed(record)
    if compared:
        yield f"Other attributes, and other kinds of {noun.singular}."
    else:
        yield (
            f"Other attributes, other kinds of {noun.singular}, and change since any earlier audit."
        )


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
        yield "Whether accuracy is good enough: with no minimum, equally poor results pass."


def _classes_not_assessed(record: Record) -> Iterator[str]:
    if not record.packs:
        yield "What the model responds to: no concept pack was given."
    elif recorded_task(record.model).two_sided:
        return  # testing either class tests the other
    elif record.method.untested:
        idle = count(len(record.method.untested), "class", "classes")
        yield f"{idle} that the model gives to almost nobody, or to almost everybody."
    elif others := record.model.classes - len(record.method.targets):
        yield f"Concept effects on the model’s {count(others, 'other class', 'other classes')}."


def _accuracy_rows(record: Record) -> list[Outcome]:
    return [row for row in record.outcomes if row.metric in ("accuracy", "mae")]


def _used(examples: ImageSummary) -> int:
    return sum(group.used for group in examples.groups)
