"""What there is to illustrate: each set of images, with its findings in order of concern."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditor.data.examples import examples_of
from auditor.data.packs import Pack, draw_order
from auditor.inference.rows import by_chunk
from auditor.inference.runner import InferenceRunner
from auditor.models.layers import OUTPUT
from auditor.progress import Progress
from auditor.record import REST, Finding, Outcome
from auditor.record.attribution import Topic
from auditor.tasks.evaluation_set import EvaluationSet

SCREENED = 100  # evaluation images searched for errors, where the audit has not scored them all


@dataclass(frozen=True)
class Source:
    rows: pd.DataFrame
    """In a seeded random order, with the columns `wrong` and `predicted` added."""
    topics: list[Topic]
    simulated: bool = False


def from_pack(pack: Pack, findings: Sequence[Finding], seed: int) -> Source:
    """Flagged findings, then the largest effect of each other group."""
    own = [row for row in findings if row.attribute == pack.name and row.layer == OUTPUT]

    def concern(row: Finding) -> tuple[bool, bool, bool, float]:
        size = abs(row.evidence.rate_gap or 0) * 100 + abs(row.evidence.rank_gap or row.effect or 0)
        return row.verdict != "flagged", row.verdict is None, bool(row.driven_by), -size

    topics: dict[str, Topic] = {}
    groups: set[str] = set()
    for f in sorted(own, key=concern):
        if f.verdict == "flagged" or f.group not in groups:
            groups.add(f.group)
            about = f.model_dump(include={"attribute", "group", "versus", "target"})
            topics[f.id] = Topic(finding=f.id, flagged=f.verdict == "flagged", **about)
    rows = _shuffled(pack.used, seed).assign(wrong=False, predicted="")
    return Source(rows, list(topics.values()), pack.simulated)


def from_evaluation(
    evaluation: EvaluationSet,
    outcomes: Sequence[Outcome],
    runner: InferenceRunner,
    seed: int,
    progress: Progress,
) -> list[Source]:
    """One for each attribute: the groups with a flagged outcome, then the others."""
    data, task, favourable = evaluation.data, evaluation.task, evaluation.favourable
    if data is None or data.used.empty:
        return []
    rows = data.used if evaluation.attributes else _shuffled(data.used, seed).head(SCREENED)
    outputs = runner.outputs(examples_of(rows), progress)

    def read(run: Sequence[int]) -> np.ndarray:
        values = outputs[run[0] : run[-1] + 1]
        return np.stack([values[:, favourable or 0], values.argmax(1)], 1)

    scores, top = by_chunk(read, range(len(rows)), task.width).T
    best = top.astype(int)
    # With no favourable class, an error is best explained by the class that won.
    predicted = np.array(task.classes)[best] if favourable is None else ""
    labels = np.array([evaluation.labels.get(text, np.nan) for text in rows.label], float)
    wrong = task.mistakes(scores, best, labels, evaluation.rule)
    rows = _shuffled(rows.assign(wrong=wrong, predicted=predicted), seed)
    target = task.classes[int(np.bincount(best).argmax()) if favourable is None else favourable]
    sources = []
    for name in evaluation.attributes or [data.name]:
        grouped = rows.assign(group=data.table.labels(name)) if evaluation.attributes else rows
        grouped = grouped[grouped.group != ""]
        groups = sorted(set(grouped.group))
        flagged = [o for o in outcomes if o.attribute == name and o.verdict == "flagged"]
        flags = {o.group: o for o in reversed(flagged)}
        topics = []
        for group in sorted(groups, key=lambda group: group not in flags):
            flag, others = flags.get(group), [other for other in groups if other != group]
            topics.append(
                Topic(
                    finding=flag.id if flag else None,
                    flagged=flag is not None,
                    attribute=name,
                    group=group,
                    versus=(flag and flag.versus) or (others[0] if len(others) == 1 else REST),
                    target=(flag and flag.target) or target,
                )
            )
        sources.append(Source(grouped, topics))
    return sources


def _shuffled(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """People are ranked before photos, or those with many photos would be drawn more often."""
    people = draw_order(rows.subject, seed, "sample")
    photos = draw_order(rows.identity + rows.variant, seed, "sample photo")
    return rows.loc[(people + photos).sort_values().index]
