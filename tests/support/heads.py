"""Planted last layers, as arrays. A fresh population gives the truth about any fix of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import linalg, special, stats
from sklearn.linear_model import LogisticRegression
from torch import nn

from auditor import AuditConfig
from auditor.concepts.analysis import ClassSelection
from auditor.concepts.observed import ObservedPack
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.subgroups import GroupComparison
from auditor.mitigation.costs import Costs
from auditor.mitigation.folds import Folds
from auditor.mitigation.gaps import Attribute, Gaps, LogitValues
from auditor.mitigation.refitting import Labels
from auditor.mitigation.search import search
from auditor.nouns import IMAGE
from auditor.stages import provenance
from auditor.stats.observations import Observations
from auditor.tasks import create_task
from auditor.tasks.base import DecisionRule


def linear(red, bias=True):
    """Return a model of `support.picture`s. Its logit follows green, and `red` times red."""
    head = nn.Linear(3, 1, bias)
    head.weight.data = torch.tensor([[red, 8.0, 0.0]])
    if bias:
        head.bias.data.zero_()
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def settings_for(task_name="binary", width=1):
    task = create_task(width, task_name, None, None)
    policy = provenance.policy(AuditConfig(), task)
    return ConceptSettings(task, DecisionRule(), policy, 999, 0, torch.device("cpu"), IMAGE)


BINARY = settings_for()


def attribute(group, name="group"):
    rows = np.arange(len(group))
    observations = Observations(group, rows, 0 * rows, group.max() + 1)
    pack = ObservedPack(name, [*map(str, observations.groups)], observations)
    return Attribute(pack, [GroupComparison(c, (0, 0)) for c in pack.testable_contrasts], rows)


def labels_of(label, classes=2, rows=None):
    rows = np.ones(len(label), bool) if rows is None else rows
    return Labels(rows, [*range(classes)], np.eye(classes, dtype=bool)[label] & rows[:, None])


def fit_fix(features, logits, groups, label=None, limit=0.05, settings=BINARY):
    """Run the search as `auditor fix` does. Return None if nothing is flagged."""
    attributes = [attribute(group, name) for name, group in groups.items()]
    gaps = Gaps(attributes, logits, None, settings)
    if not gaps.flagged:
        return None
    people, task = np.arange(len(logits)), settings.task
    labels = None if label is None else labels_of(label, len(task.classes))
    names = {name: group.astype(str) for name, group in groups.items()}
    costs = Costs(LogitValues(logits, task, settings.rule), labels, people >= 0, people, names)
    folds = Folds(features, people, True, np.random.default_rng(0))
    return search(folds, logits, gaps, costs, limit, labels, None)


def edited(features, logits, change):
    weight, bias = change
    return logits + features @ weight.T + bias


def rank_gap(values, group):
    """Restate the rank gap with scipy."""
    ranks = 100 * stats.rankdata(values) / len(values)
    return ranks[group == 1].mean() - ranks[group == 0].mean()


def rate_gap(values, group):
    return (values[group == 1] >= 0).mean() - (values[group == 0] >= 0).mean()


def audited(logits, group):
    """Return the fields that an audit of these people would record for the binary decision."""
    people = attribute(group)
    analysis = people.analyse(logits, ClassSelection([1], True, []), BINARY)
    return analysis[people.comparisons[0]].record_fields(0)


@dataclass
class People:
    features: np.ndarray
    group: np.ndarray
    label: np.ndarray
    leaning_label: np.ndarray


class World:
    """Features that mix merit, a group and uneven noise. The true label follows merit alone.

    The head is trained on labels that favour one group by `lean`, in log-odds.
    """

    def __init__(self, seed, lean=3.0, width=24, population=40_000):
        self.rng, self.lean, self.population = np.random.default_rng(seed), lean, population
        self.mixing = (
            self.rng.normal(size=(width, width)) / np.sqrt(np.arange(1, width + 1))[:, None]
        )
        self.merit, self.marker = self.rng.normal(size=(2, width)) * [[2.0], [2.0]]
        trained = self.draw(population // 4)
        if lean:
            self.head = LogisticRegression(max_iter=1000).fit(
                trained.features, trained.leaning_label
            )
            self.weight, self.bias = self.head.coef_, self.head.intercept_
        else:
            self.weight, self.bias = self.best_fair_head(trained)

    def draw(self, count):
        rng = self.rng
        group, merit = np.arange(count) % 2, rng.normal(size=count)
        features = rng.normal(size=(count, len(self.mixing))) @ self.mixing
        looks = group - 0.5 + rng.normal(0, 0.25, count)
        features += 5 + np.outer(merit, self.merit) + np.outer(looks, self.marker)
        label, leaning = (
            1 * (rng.random(count) < special.expit(3 * merit + lean * (group - 0.5)))
            for lean in (0, self.lean)
        )
        return People(features, group, label, leaning)

    def logits(self, people):
        return people.features @ self.weight.T + self.bias

    def best_fair_head(self, people):
        """Fit the true labels with weights that are exactly blind to the groups' difference."""
        basis = linalg.null_space(self.marker[None])
        head = LogisticRegression(max_iter=1000).fit(people.features @ basis, people.label)
        return head.coef_ @ basis.T, head.intercept_

    @cached_property
    def fresh(self):
        return self.draw(self.population)

    @cached_property
    def best_fair_accuracy(self):
        weight, bias = self.best_fair_head(self.draw(self.population // 4))
        return accuracy(self.fresh.features @ weight.T + bias, self.fresh.label)

    def trial(self, people=1000, labelled=True, tests=1):
        """Fix the head with `people`, test it `tests` times on as many more, and find the truth.

        Return None if the head is left alone.
        """
        fit, fresh = self.draw(people), self.fresh
        label, limit = (fit.label, 0.05) if labelled else (None, 0.25)
        found = fit_fix(fit.features, self.logits(fit), {"group": fit.group}, label, limit)
        if not found or not found.change:
            return None
        after = edited(fresh.features, self.logits(fresh), found.change)
        truth = {"rank": rank_gap(after[:, 0], fresh.group), "rate": rate_gap(after, fresh.group)}
        reports = [
            audited(edited(held.features, self.logits(held), found.change), held.group)
            for held in (self.draw(people) for _ in range(tests))
        ]
        result = {"accuracy_short": self.best_fair_accuracy - accuracy(after, fresh.label)}
        for measure, gap in truth.items():
            intervals = [report[f"{measure}_ci"] for report in reports]
            result[f"{measure}_covered"] = np.mean([low <= gap <= high for low, high in intervals])
            result[f"{measure}_closed"] = 1 - abs(gap / self.gaps[measure])
        return result

    @cached_property
    def gaps(self):
        logits, group = self.logits(self.fresh)[:, 0], self.fresh.group
        return {"rank": rank_gap(logits, group), "rate": rate_gap(logits, group)}


def accuracy(logits, label):
    return ((logits[:, 0] >= 0) == label).mean()
