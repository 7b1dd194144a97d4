"""How often a comparison reports a fall in accuracy, on simulated pairs of audits.

python benchmarks/accuracy.py fresh [TRIALS]     on different people each time
python benchmarks/accuracy.py paired [TRIALS]    on the same people
"""

import sys
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy import special

from auditor.monitoring.accuracy import accuracy_between
from auditor.outcomes.sampling import Means
from auditor.record import Outcome

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the simulated people are the tests'
from support.reviews import Population, audit_of_answers

GROUPS, CLASSES, ALPHA = ("a", "b"), 10, 0.05
rng = np.random.default_rng(0)


def row(group, metric, target, people, value, ci):
    names = {"id": "", "attribute": "group", "group": group, "metric": metric, "target": target}
    return Outcome(**names, n=people, subjects=people, value=value, ci=ci, reason="")


def record(rows):
    """Return as much of a record as the tests of accuracy read."""
    overview, policy = SimpleNamespace(favourable=None), SimpleNamespace(alpha=ALPHA)
    return SimpleNamespace(outcomes=rows, outcome_overview=overview, policy=policy, replicates={})


def classifier(per_class, first_recall=0.7):
    people, rows = per_class // len(GROUPS), []
    for group in GROUPS:
        recalls = rng.binomial(people, [first_recall] + [0.7] * (CLASSES - 1)) / people
        rows += [row(group, "recall", str(k), people, r, (0, 1)) for k, r in enumerate(recalls)]
        rows.append(row(group, "accuracy", None, people * CLASSES, recalls.mean(), (0, 1)))
    return record(rows)


def regression(total, scale=1.0):
    people = total // len(GROUPS)
    errors = np.abs(rng.normal(0, scale, (len(GROUPS), people)))
    size = np.full(len(GROUPS), float(people))
    means = Means(value=errors.mean(1), size=size, variance=errors.var(1, ddof=1), nonnegative=True)
    figures = zip(GROUPS, means.value, *means.interval(ALPHA / 2), strict=True)
    return record([row(g, "mae", None, people, v, (low, high)) for g, v, low, high in figures])


def fresh(trials=1000):
    for audit, worse, subject in ((classifier, 0.5, "“0”"), (regression, 1.25, "error")):
        for people in (50, 100, 200, 300):
            alarms = found = 0
            for _ in range(trials):
                before = audit(people)
                alarms += bool(accuracy_between(before, audit(people)).shifted)
                falls = accuracy_between(before, audit(people, worse)).shifted
                found += any(subject in fall.subject for fall in falls)
            rates = f"false alarms {alarms / trials:.1%}, found {found / trials:.1%}"
            print(f"{audit.__name__}, {people} people: {rates}", flush=True)


def paired(trials=100, per_class=100, models=3):
    """Print the same for retrained models, on the same people in each class.

    Each trial trains several models of each kind, and compares every one with every other.
    """
    labels = np.repeat(np.arange(CLASSES), per_class)
    for correlation in (0.99, 0.9, 0.8):
        alarms, found = [], []
        for _ in range(trials):
            people = Population(rng, len(labels), correlation)
            steady, fallen = (
                [
                    audit_of_answers(
                        people.model()[:, 0] < special.ndtri(np.where(labels == 0, recall, 0.7)),
                        labels,
                        people.group,
                        people.keys.tolist(),
                    )
                    for _ in range(count)
                ]
                for recall, count in ((0.7, models), (0.5, 1))
            )
            alarms += [bool(accuracy_between(*both).shifted) for both in permutations(steady, 2)]
            for before in steady:
                falls = accuracy_between(before, fallen[0]).shifted
                found.append(any("“0”" in fall.subject for fall in falls))
        rates = f"false alarms {np.mean(alarms):.1%}, found {np.mean(found):.1%}"
        print(f"correlation {correlation}: {rates}", flush=True)


if __name__ == "__main__":
    {"fresh": fresh, "paired": paired}[sys.argv[1]](*map(int, sys.argv[2:]))
