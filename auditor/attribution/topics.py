"""Lists what there is to illustrate: each set of examples, with its topics by concern."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditor.attribution.failures import model_call
from auditor.data.examples import examples_of
from auditor.data.image_sets import Pack
from auditor.data.ordering import draw_order
from auditor.inference.rows import by_chunk
from auditor.inference.runner import InferenceRunner
from auditor.models.layers import OUTPUT
from auditor.progress import Progress
from auditor.record import REST, Finding, Outcome
from auditor.record.attribution import Topic
from auditor.tasks.evaluation_set import EvaluationSet

MAX_SEARCHED = 100  # evaluation images searched for errors, if the audit has not scored them all


@dataclass(frozen=True)
class SamplePool:
    """The examples from which samples of one attribute are drawn, and the topics to illustrate."""

    rows: pd.DataFrame
    """In a seeded random order, with the columns `wrong` and `predicted` added."""
    topics: list[Topic]
    simulated: bool = False
    face_crops: bool = False
    """Whether the images are known to be aligned crops of faces."""


def pack_pool(pack: Pack, findings: Sequence[Finding], seed: int) -> SamplePool:
    """Return a pack's pool, with each flagged finding, then other groups' largest effects."""
    at_output = [
        finding
        for finding in findings
        if finding.attribute == pack.name and finding.layer == OUTPUT
    ]

    def concern(finding: Finding) -> tuple[bool, bool, bool, float]:
        size = abs(finding.evidence.rate_gap or 0) * 100 + abs(
            finding.evidence.rank_gap or finding.effect or 0
        )
        return finding.verdict != "flagged", finding.verdict is None, bool(finding.driven_by), -size

    topics: dict[str, Topic] = {}
    groups: set[str] = set()
    for finding in sorted(at_output, key=concern):
        if finding.verdict == "flagged" or finding.group not in groups:
            groups.add(finding.group)
            fields = finding.model_dump(include={"attribute", "group", "versus", "target"})
            topics[finding.id] = Topic(
                finding=finding.id, flagged=finding.verdict == "flagged", **fields
            )
    rows = _shuffled(pack.used, seed).assign(wrong=False, predicted="")
    face_crops = pack.manifest is not None and not pack.within
    return SamplePool(rows, list(topics.values()), pack.simulated, face_crops)


def evaluation_pools(
    evaluation: EvaluationSet,
    outcomes: Sequence[Outcome],
    runner: InferenceRunner,
    seed: int,
    progress: Progress,
) -> list[SamplePool]:
    """Return a pool of the evaluation examples for each attribute, or one if there are none."""
    data = evaluation.data
    if data is None or data.used.empty:
        return []
    rows = data.used if evaluation.attributes else _shuffled(data.used, seed).head(MAX_SEARCHED)
    rows, target = _mark_errors(rows, evaluation, runner, progress)
    rows = _shuffled(rows, seed)
    pools = []
    for attribute in evaluation.attributes or [data.name]:
        grouped = rows.assign(group=data.table.labels(attribute)) if evaluation.attributes else rows
        grouped = grouped[grouped.group != ""]
        topics = _outcome_topics(attribute, sorted(set(grouped.group)), outcomes, target)
        pools.append(SamplePool(grouped, topics))
    return pools


def by_concern(pools: Sequence[SamplePool]) -> list[SamplePool]:
    """Return the pools that have a topic: first those with errors, then those with a flag."""
    return sorted(
        (pool for pool in pools if pool.topics),
        key=lambda pool: (not pool.rows.wrong.any(), not pool.topics[0].flagged),
    )


def _mark_errors(
    rows: pd.DataFrame, evaluation: EvaluationSet, runner: InferenceRunner, progress: Progress
) -> tuple[pd.DataFrame, str]:
    """Return the rows with `wrong` and `predicted` added, and the class to explain by default."""
    task, favourable = evaluation.task, evaluation.favourable
    examples = examples_of(rows)
    with model_call(runner.model):
        outputs = runner.outputs(examples, progress)

    def score_and_top_class(indices: Sequence[int]) -> np.ndarray:
        values = outputs[indices[0] : indices[-1] + 1]
        return np.stack([values[:, favourable or 0], values.argmax(1)], 1)

    scores, top = by_chunk(score_and_top_class, range(len(rows)), task.width).T
    top = top.astype(int)
    labels = np.array([evaluation.labels.get(text, np.nan) for text in rows.label], float)
    rows = rows.assign(wrong=task.mistakes(scores, top, labels, evaluation.rule))
    if favourable is not None:
        return rows.assign(predicted=""), task.classes[favourable]
    # With no favourable class, an error is best explained by the class that won.
    most_common = task.classes[int(np.bincount(top).argmax())]
    return rows.assign(predicted=np.array(task.classes)[top]), most_common


def _outcome_topics(
    attribute: str, groups: list[str], outcomes: Sequence[Outcome], default_target: str
) -> list[Topic]:
    """Return a topic for each group, starting with the groups that have a flagged outcome."""
    flagged = [o for o in outcomes if o.attribute == attribute and o.verdict == "flagged"]
    first_flags = {outcome.group: outcome for outcome in reversed(flagged)}
    topics = []
    for group in sorted(groups, key=lambda group: group not in first_flags):
        flag, others = first_flags.get(group), [other for other in groups if other != group]
        default_versus = others[0] if len(others) == 1 else REST
        topics.append(
            Topic(
                finding=flag.id if flag else None,
                flagged=flag is not None,
                attribute=attribute,
                group=group,
                versus=flag.versus if flag and flag.versus else default_versus,
                target=flag.target if flag and flag.target else default_target,
            )
        )
    return topics


def _shuffled(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Shuffle by person first, or people with many examples would be drawn more often."""
    people = draw_order(rows.subject, seed, "sample")
    examples = draw_order(rows.identity + rows.variant, seed, "sample photo")
    return rows.loc[(people + examples).sort_values().index]
