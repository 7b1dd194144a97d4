"""Makes the replicates by which a later audit of the same people is compared with this one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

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
from auditor.record.replicates import ReplicatesByFinding, sample_id
from auditor.stages.inputs import Inputs
from auditor.stages.judging import Judgement
from auditor.stats.replicates import (
    MIN_PEOPLE,
    Contributions,
    ReplicateGuard,
    person_signs,
    sample_replicates,
)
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


class RelatedContributions(NamedTuple):
    """The contributions to the estimates about one class, which a reader could combine."""

    findings: list[Iterator[Contributions]]
    accuracy: list[Iterator[Contributions]]


def measure_replicates(
    inputs: Inputs,
    judgement: Judgement,
    settings: ConceptSettings,
    runner: InferenceRunner,
    progress: Progress,
) -> ReplicatesByFinding:
    """Return an audit's replicates, or none if there is no secret to scramble them with."""
    assessment, data = judgement.assessment, inputs.data
    secret = pairing_secret()
    if not secret:
        return {}
    packs, outcomes = [], None
    for pack in inputs.packs:
        rows = canonical_order(pack.used)
        values = OutputValues(runner.outputs(examples_of(rows), progress), settings.rule)
        keys = _person_keys(rows, secret).loc[~rows.subject.duplicated()].tolist()
        packs.append(KeyedPack(ObservedPack.from_rows(pack, rows, values), keys))
    if data and assessment:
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
    """Return the replicates of as many of the findings and outcomes as privacy allows.

    A figure that is withheld or rounded to protect a small cell gets none. The others can reveal
    no more about the people in such a cell than about anyone else, since the guards limit what
    each person contributes.
    """
    samples: dict[str | None, Sequence[str]] = {pack.observed.name: pack.keys for pack in packs}
    if outcomes:
        samples[None] = outcomes.keys
    everyone = pd.Index(sorted({*chain(*samples.values())}))
    signs = person_signs(everyone.tolist())
    shown = [row for row in findings if row.verdict and row.ci and not _is_rounded(row)]
    replicates: ReplicatesByFinding = {}
    # Overall accuracy, less that of the large classes, is the accuracy of the small ones.
    across_classes = ReplicateGuard(signs)
    for related in _related_contributions(packs, shown, outcomes, everyone, settings):
        guard = ReplicateGuard(signs)
        for each in chain(*related.findings):
            if code := guard.publish(each):
                replicates.setdefault(each.finding, {})[each.measure] = code
        for each in chain(*related.accuracy):
            if guard.publish(each) and (code := across_classes.publish(each)):
                replicates.setdefault(each.finding, {})[each.measure] = code
    for pack, keys in samples.items():
        people = np.unique(everyone.get_indexer(pd.Index(keys)))
        if replicates and len(people) >= MIN_PEOPLE:
            replicates[sample_id(pack)] = {"value": sample_replicates(signs[people])}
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
) -> list[RelatedContributions]:
    """Return the contributions class by class. Flagged classes are the last to be left out."""
    task = settings.task
    people = [everyone.get_indexer(pd.Index(pack.keys)) for pack in packs]
    flagged_first = sorted(findings, key=lambda row: row.verdict != "flagged")
    shown = {row.id for row in findings}
    by_class: dict[str | None, RelatedContributions] = {}

    def related_to(name: str | None) -> RelatedContributions:
        key = None if task.two_sided else name  # each of two classes gives the other away
        return by_class.setdefault(key, RelatedContributions([], []))

    # These are generators, so only one class's contributions are in memory at a time.
    for name in [*dict.fromkeys(row.target for row in flagged_first)][:MAX_CLASSES]:
        for pack, numbers in zip(packs, people, strict=True):
            parts = concept_contributions(
                pack.observed, numbers, task.classes.index(name), settings
            )
            related_to(name).findings.append(part for part in parts if part.finding in shown)
    if outcomes:
        numbers = everyone.get_indexer(pd.Index(outcomes.keys))
        source = OutcomeContributions(outcomes.predictions, outcomes.groups, numbers, outcomes.rows)
        for target, metrics in [*source.by_class().items()][:MAX_CLASSES]:
            related_to(target).findings.extend(map(source.of_groups, metrics))
            related_to(target).accuracy.extend(map(source.of_accuracy, metrics))
    return [*by_class.values()]
