"""Which of the audit's findings to explain, and what a decision means for each one's class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from auditor.config import AuditConfig
from auditor.errors import InputError, nearest
from auditor.explain.inference import Bools
from auditor.explain.record import DecisionRule, Explained
from auditor.explain.sample import Sides
from auditor.models.layers import OUTPUT
from auditor.record import MIN_TESTED, Finding, Subgroup
from auditor.report import formats, stories
from auditor.report.audit_record import AuditRecord
from auditor.report.concept_stories import concept_stories
from auditor.report.formats import Scale
from auditor.report.summary import summarise
from auditor.stats.contrasts import Floats
from auditor.tasks import base
from auditor.tasks.base import Task
from auditor.tasks.evaluation_set import favourable_class, label_reader
from auditor.text import name_key

MAX_FINDINGS, MAX_CONTRASTS, MAX_TARGETS = 6, 4, 3
RARE = 0.05  # a decision made less often than this, or more often than its complement


def choose(
    record: AuditRecord, ids: Sequence[str], target: str | None
) -> list[stories.FindingSummary]:
    """Those named; or else the flagged ones, worst first; or else the strongest."""
    # An idle class has no verdict, and can be explained through a stand-in for its decision.
    idle = {"verdict": "inconclusive", "cause": "idle"}
    rows = [
        row.model_copy(update=idle) if row.layer == OUTPUT and not row.verdict else row
        for row in record.tcav
    ]
    every = concept_stories(record.model_copy(update={"tcav": rows}), Scale.of(record))
    if target is not None:
        audited = list(dict.fromkeys(story.lead.target or "" for story in every))
        if target not in audited:
            raise InputError(
                f'The audit has no finding for the class "{target}". Add it to tcav.targets. '
                f"{nearest(target, audited)}"
            )
        every = [story for story in every if story.lead.target == target]
    if ids:
        known = {name_key(story.id): story for story in every}
        for name in ids:
            if name_key(name) not in known:
                raise InputError(
                    f'"{name}" is no concept finding of this audit. '
                    f"{nearest(name, (story.id for story in every))}"
                )
        wanted = [known[name] for name in dict.fromkeys(map(name_key, ids))]
        if len(_within_limits(wanted)) < len(wanted):
            raise InputError(
                f"One explanation takes up to {MAX_FINDINGS} findings, over {MAX_CONTRASTS} "
                f"contrasts and {MAX_TARGETS} classes. Name fewer."
            )
        return wanted
    if flagged := [story for story in stories.told(every) if story.verdict == "flagged"]:
        return _within_limits(flagged)
    tested = [story for story in every if story.lead.ci]
    # A flagged outcome is explained through the pack for its attribute.
    attributes = summarise(record).attributes
    troubled = {each.pack.name for each in attributes if each.pack and each.verdict == "flagged"}
    judged = {row.id for row in record.deciding}
    return sorted(
        tested, key=lambda s: (s.attribute not in troubled, s.id not in judged, -s.weight)
    )[:1]


def _within_limits(wanted: Sequence[stories.FindingSummary]) -> list[stories.FindingSummary]:
    kept: list[stories.FindingSummary] = []
    for story in wanted:
        leads = [each.lead for each in (*kept, story)]
        contrasts, targets = {(f.attribute, f.group) for f in leads}, {f.target for f in leads}
        if len(contrasts) <= MAX_CONTRASTS and len(targets) <= MAX_TARGETS:
            kept.append(story)
    return kept[:MAX_FINDINGS]


def explained(story: stories.FindingSummary) -> Explained:
    assert isinstance(story.lead, Finding)
    names = story.lead.model_dump(include={"id", "attribute", "group", "versus", "target"})
    if isinstance(part := story.lead.evidence, Subgroup):
        names |= {"versus": part.versus, "within": part.within}
    return Explained(**names, verdict=story.verdict, sentence=story.sentence)


@dataclass(frozen=True)
class Decision:
    """Whether an image gets one class."""

    task: Task
    index: int
    kind: Literal["top class", "threshold", "stand-in"]
    cut: float = 0.0
    """The lowest score that is selected."""
    own: "Decision | None" = None
    """The model's own, where this one stands in for it."""
    note: str = ""
    own_share: float | None = None

    @property
    def target(self) -> str:
        return self.task.classes[self.index]

    def score(self, logits: Tensor) -> Tensor:
        return self.task.scores(logits.double(), [self.index])[:, 0]

    def prediction(self, logits: Tensor) -> Tensor:
        return self.task.prediction_of(self.score(logits))

    def margin(self, logits: Tensor) -> Tensor:
        """Zero or more where the image is selected."""
        if self.kind != "top class":
            return self.score(logits) - self.cut
        rivals = logits.index_fill(1, torch.tensor([self.index], device=logits.device), -torch.inf)
        return (logits[:, self.index] - rivals.amax(1)).double()

    def selected(self, logits: Tensor) -> Bools:
        return self.margin(logits).numpy() >= 0

    def rule(self) -> DecisionRule:
        return DecisionRule(
            target=self.target, kind=self.kind, own_share=self.own_share, sentence=self.note
        )


def decision(task: Task, target: str, config: AuditConfig, logits: Tensor, name: str) -> Decision:
    """The policy's or the model's, unless that barely varies over `logits`."""
    index, own = task.classes.index(target), None
    rule = base.DecisionRule(favourable_class(task, config.policy), config.policy.threshold)
    if (level := task.threshold_for(index, rule)) is not None:
        what = "output" if task.continuous else "probability"
        note = f"An image gets “{name}” when that {what} is at least {level:g}."
        own = Decision(task, index, "threshold", task.score_at(level), note=note)
    elif task.by_top_class:
        own = Decision(task, index, "top class", note=f"An image gets “{name}” as its top class.")
    reason = f"“{name}” is a regression’s output with no threshold in the policy"
    if own:
        chosen = int(own.selected(logits).sum())
        own = replace(own, own_share=chosen / len(logits))
        if min(chosen, len(logits) - chosen) >= max(MIN_TESTED, RARE * len(logits)):
            return own
        reason = (
            f"The model gives “{name}” to {chosen:,} of {formats.count(len(logits), 'image')}, "
            "too one-sided to study"
        )
    note = f"{reason}, so the half who score highest count as selected."
    middle = float(np.median(task.scores(logits, [index]).numpy()))
    return Decision(task, index, "stand-in", middle, own, note, own.own_share if own else None)


@dataclass(frozen=True, eq=False)
class Question:
    finding: Explained
    sides: Sides
    decision: Decision


def truths(
    labels: pd.Series, task: Task, config: AuditConfig, index: int, training: bool = False
) -> Floats:
    """The labels as the audit reads them, with NaN where they say nothing of class `index`."""
    favourable, texts = favourable_class(task, config.policy), sorted(set(labels) - {""})
    settings = config.explain.training if training else config.data
    reader = label_reader(task, favourable if task.exclusive else index, settings, None)
    values = task.read_labels(reader, texts)
    # A number, or a yes, is about one output: the favourable one.
    if not task.exclusive and favourable != index and not task.lists_classes(reader, texts):
        values = {}
    return np.array([values.get(text, np.nan) for text in labels], float)
