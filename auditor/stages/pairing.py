"""Makes the replicates by which a later audit of the same people is compared with this one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from auditor.concepts.contributions import concept_contributions
from auditor.concepts.observed import ObservedPack, OutputValues, canonical_order
from auditor.concepts.settings import ConceptSettings
from auditor.data.examples import examples_of
from auditor.inference.runner import InferenceRunner
from auditor.outcomes.contributions import OutcomeContributions
from auditor.progress import Progress
from auditor.record import Finding, Outcome
from auditor.record.replicates import ReplicatesByFinding
from auditor.stages.inputs import Inputs
from auditor.stages.judging import Judgement
from auditor.stats.replicates import Contributions, ReplicateGuard, person_signs
from auditor.store.secret import pairing_secret
from auditor.tasks.predictions import Predictions

MAX_CLASSES = 50  # that get replicates, so that a model with thousands costs little more


@dataclass(frozen=True)
class KeyedPack:
    """A pack's observations, with the key of each of its people."""

    observed: ObservedPack
    keys: Sequence[str]


@dataclass(frozen=True)
class KeyedOutcomes:
    """What the outcomes were measured on, with the key of the person in each example."""

    predictions: Predictions
    groups: dict[str, np.ndarray]
    keys: Sequence[str]
    rows: Sequence[Outcome]


def measure_replicates(
    inputs: Inputs,
    judgement: Judgement,
    settings: ConceptSettings,
    runner: InferenceRunner,
    progress: Progress,
    *,
    shares_people: bool,
) -> ReplicatesByFinding:
    """Return an audit's replicates. People among whom small cells are protected get none."""
    assessment, data = judgement.assessment, inputs.data
    secret = pairing_secret()
    if not secret or (assessment and assessment.small_cells and shares_people):
        return {}
    packs, outcomes = [], None
    for pack in inputs.packs:
        rows = canonical_order(pack.used)
        values = OutputValues(runner.outputs(examples_of(rows), progress), settings.rule)
        keys = _person_keys(rows, secret).loc[~rows.subject.duplicated()].tolist()
        packs.append(KeyedPack(ObservedPack.from_rows(pack, rows, values), keys))
    if data and assessment and not assessment.small_cells:
        rows, arguments = inputs.outcomes.measured(runner, progress)
        keys = _person_keys(rows, secret).tolist()
        outcomes = KeyedOutcomes(
            arguments["predictions"], arguments["groups"], keys, judgement.outcomes
        )
    return replicates_of(packs, judgement.findings, outcomes, settings)


def _person_keys(rows: pd.DataFrame, secret: str) -> pd.Series:
    """Return a key for each row's person: the secret, and the first hash of their examples.

    Unlike an id from the table, it cannot stand for someone else in another audit. Without the
    secret, a reader who holds the examples could work out the signs, and so each person's result.
    """
    ordered = rows.sort_values("identity").drop_duplicates("subject")
    return secret + rows.subject.map(ordered.set_index("subject").identity)


def replicates_of(
    packs: Sequence[KeyedPack],
    findings: Sequence[Finding],
    outcomes: KeyedOutcomes | None,
    settings: ConceptSettings,
) -> ReplicatesByFinding:
    """Return the replicates of as many of the findings and outcomes as privacy allows."""
    everyone = pd.Index(
        sorted({*chain(*(p.keys for p in packs), outcomes.keys if outcomes else ())})
    )
    signs = person_signs(everyone.tolist())
    shown = [row for row in findings if row.verdict and row.ci and not _is_rounded(row)]
    wanted = {row.id for row in shown} | {row.id for row in (outcomes.rows if outcomes else ())}
    replicates: ReplicatesByFinding = {}
    for related in _related_contributions(packs, shown, outcomes, everyone, settings):
        guard = ReplicateGuard(signs)
        for each in related:
            if each.finding in wanted and (code := guard.publish(each)):
                replicates.setdefault(each.finding, {})[each.measure] = code
    return replicates


def _is_rounded(finding: Finding) -> bool:
    """Return whether a finding's counts are withheld to hide a few people."""
    return finding.rate_group is not None and finding.count_group is None


def _related_contributions(
    packs: Sequence[KeyedPack],
    findings: Sequence[Finding],
    outcomes: KeyedOutcomes | None,
    everyone: pd.Index,
    settings: ConceptSettings,
) -> Iterator[Iterable[Contributions]]:
    """Yield the contributions class by class. Flagged classes are the last to be left out."""
    task = settings.task
    people = [everyone.get_indexer(pd.Index(pack.keys)) for pack in packs]
    flagged_first = sorted(findings, key=lambda row: row.verdict != "flagged")
    # These are generators, so a class that is left out costs nothing.
    by_class: dict[str | None, list[Iterator[Contributions]]] = {
        name: [
            concept_contributions(pack.observed, numbers, task.classes.index(name), settings)
            for pack, numbers in zip(packs, people, strict=True)
        ]
        for name in [*dict.fromkeys(row.target for row in flagged_first)][:MAX_CLASSES]
    }
    if outcomes:
        numbers = everyone.get_indexer(pd.Index(outcomes.keys))
        source = OutcomeContributions(outcomes.predictions, outcomes.groups, numbers, outcomes.rows)
        for name, metrics in [*source.by_class().items()][:MAX_CLASSES]:
            by_class.setdefault(name, []).extend(map(source.of, metrics))
    related = [chain(*parts) for parts in by_class.values()]
    # Each of two classes gives the other away.
    yield from [chain(*related)] if task.two_sided else related
