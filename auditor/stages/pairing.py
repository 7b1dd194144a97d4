"""Makes the replicates by which a later audit of the same people is compared with this one."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from auditor.concepts.contributions import concept_contributions
from auditor.concepts.observed import ObservedPack, OutputValues, canonical_order
from auditor.concepts.settings import ConceptSettings
from auditor.data.examples import examples_of
from auditor.inference.runner import InferenceRunner
from auditor.progress import Progress
from auditor.record import Finding
from auditor.record.replicates import ReplicatesByFinding
from auditor.stages.inputs import Inputs
from auditor.stages.judging import Judgement
from auditor.stages.replicates import MAX_CLASSES, KeyedOutcomes, ReplicateBuilder
from auditor.store.secret import pairing_secret


@dataclass(frozen=True)
class KeyedPack:
    """A pack's observations, with the key of each of its people."""

    observed: ObservedPack
    keys: Sequence[str]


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
    builder = ReplicateBuilder(samples, settings.task.two_sided)
    people = [builder.numbers(pack.keys) for pack in packs]
    shown = [row for row in findings if row.verdict and row.ci and not _is_rounded(row)]
    shown_ids = {row.id for row in shown}
    flagged_first = sorted(shown, key=lambda row: row.verdict != "flagged")
    for name in [*dict.fromkeys(row.target for row in flagged_first)][:MAX_CLASSES]:
        k = settings.task.classes.index(name)
        for pack, numbers in zip(packs, people, strict=True):
            parts = concept_contributions(pack.observed, numbers, k, settings)
            builder.related_to(name).findings.append(p for p in parts if p.finding in shown_ids)
    if outcomes:
        builder.add_outcomes(outcomes)
    return builder.publish()


def _is_rounded(finding: Finding) -> bool:
    """Return whether a finding's counts are withheld to hide a few people."""
    return finding.rate_group is not None and finding.count_group is None
