"""Tests a surrogate, and each of its rules, on held-out people."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.record import MIN_TESTED
from auditor.record.rules import Rule, Surrogate
from auditor.stats.contrasts import Ints
from auditor.stats.corrections import bonferroni
from auditor.stats.counts import fisher_exact_p, mcnemar_p
from auditor.surrogates import inference, rules
from auditor.surrogates.inference import Bools
from auditor.surrogates.learners import FittedSurrogate
from auditor.surrogates.rules import Feature

SURROGATES = 5  # tested for each class: the tree, RuleFit, the set, the forest and the local tree


@dataclass(frozen=True)
class SurrogateData:
    """What surrogates are fitted to and tested on. Each array has a row for each person."""

    features: Sequence[Feature]
    levels: Ints
    selected: Bools
    """Whether the audited model selects the person."""
    held: Bools

    @property
    def fitting(self) -> tuple[Ints, Bools]:
        return self.levels[~self.held], self.selected[~self.held]

    @property
    def held_out(self) -> tuple[Ints, Bools]:
        return self.levels[self.held], self.selected[self.held]


@dataclass(frozen=True)
class SurrogateTester:
    """Tests a surrogate against the baseline, and then each of its rules."""

    alpha: float
    classes: int
    """The number of classes that get surrogates. All their tests are corrected together."""

    def evaluate(
        self, surrogate: FittedSurrogate, data: SurrogateData, is_tree: bool = False
    ) -> Surrogate:
        levels, y = data.held_out
        # The baseline is the held-out people's majority, so a lucky split cannot beat it.
        agrees, baseline = surrogate.predict(levels) == y, y == (y.mean() > 0.5)
        p = bonferroni(mcnemar_p(agrees, baseline), SURROGATES * self.classes)
        confirmed = self._confirmed_rules(surrogate, data, is_tree) if p <= self.alpha else []
        return Surrogate(
            people=len(y),
            fidelity=inference.share(agrees),
            baseline=baseline.mean(),
            p_adjusted=p,
            beats_baseline=p <= self.alpha,
            rules=confirmed,
            unconfirmed=len(surrogate.rules) - len(confirmed),
        )

    def _confirmed_rules(
        self, surrogate: FittedSurrogate, data: SurrogateData, is_tree: bool
    ) -> list[Rule]:
        """Return the rules that hold on held-out people."""
        (levels, y), confirmed = data.held_out, {}
        tests = len(surrogate.rules) * SURROGATES * self.classes
        for i, (box, selects) in enumerate(surrogate.rules):
            covered = rules.covers(box, levels)
            p = bonferroni(fisher_exact_p(covered, y == selects), tests)
            if p <= self.alpha and covered.sum() >= MIN_TESTED:
                confirmed[i] = covered, p
        results = []
        for i, (covered, p) in confirmed.items():
            box, selects = surrogate.rules[i]
            opposite = [
                surrogate.rules[j][0] for j in confirmed if surrogate.rules[j][1] != selects
            ]
            counterfactual = rules.counterfactual(box, opposite if is_tree else [])
            results.append(
                Rule(
                    conditions=rules.conditions(box, data.features),
                    selects=selects,
                    people=covered.sum(),
                    precision=inference.share(y[covered] == selects),
                    p_adjusted=p,
                    weight=None if surrogate.weights is None else surrogate.weights[i],
                    counterfactual=rules.conditions(counterfactual, data.features),
                )
            )
        if surrogate.weights is None:  # weighted rules are already in the order of their weights
            results.sort(key=lambda rule: -rule.people)
        return results
