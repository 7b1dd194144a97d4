"""The TCAV paper's own protocol, for comparison with published work. It never sets a verdict.

A linear classifier's CAV is a weighted sum of the activations that it was fitted on. So their dot
products are enough to fit it, and the pass's products give its sensitivities.
"""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import safetensors.numpy
import sklearn
import torch
from numpy.typing import NDArray
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from auditor.concepts.hidden import PackProducts
from auditor.concepts.passes import MAX_GRADIENT_BYTES
from auditor.concepts.settings import ConceptSettings
from auditor.data.examples import Example
from auditor.errors import InputError
from auditor.inference.batches import feed
from auditor.inference.runner import InferenceRunner
from auditor.models.base import differentiable
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.record import MIN_TESTED
from auditor.record.tcav import PaperProtocol, PaperResult
from auditor.stats.contrasts import Floats, Ints
from auditor.stats.corrections import bonferroni

SET_SIZE = 50  # examples of a concept, and of each random set
POOL_SIZE = 500  # examples that the random sets are drawn from
MAX_STEPS = 20_000  # a narrow layer with large activations might never converge
CONTROLS = 20  # random sets that are put through the protocol as if they were concepts


@dataclass(frozen=True)
class SvmScorer:
    """Fits a linear SVM to two sets of examples, and gives the TCAV scores of its CAV."""

    gram: NDArray[np.float32]
    """(hidden layers, examples, examples): the dot products of the activations."""
    products: NDArray[np.float32]
    """(examples, hidden layers, gradients)."""
    class_columns: list[Ints]

    def weights(self, layer: int, positive: Ints, negative: Ints) -> tuple[Ints, Floats]:
        """Return the CAV as its support examples and the weight of each one's activation."""
        examples = np.concatenate([positive, negative])
        labels = np.arange(len(examples)) < len(positive)
        balance = {
            True: len(examples) / 2 / len(positive),
            False: len(examples) / 2 / len(negative),
        }
        svm = SVC(kernel="precomputed", class_weight=balance, max_iter=MAX_STEPS)
        svm.fit(self.gram[layer][np.ix_(examples, examples)], labels)
        return examples[svm.support_], svm.dual_coef_[0]

    def scores(self, positive: Ints, negative: Ints) -> Floats:
        """Return the TCAV scores, as (classes, hidden layers)."""
        scores = np.empty((len(self.class_columns), len(self.gram)))
        for layer in range(len(self.gram)):
            examples, weights = self.weights(layer, positive, negative)
            positive_sensitivity = weights @ self.products[examples, layer] > 0
            scores[:, layer] = [positive_sensitivity[each].mean() for each in self.class_columns]
        return scores


def run_paper_protocol(
    packs: Sequence[PackProducts],
    examples: Sequence[Example],
    classes: Sequence[str],
    layers: Sequence[Layer],
    runner: InferenceRunner,
    settings: ConceptSettings,
    runs: int,
    progress: Progress,
) -> PaperProtocol | None:
    """Run the protocol on every pack that has two large groups, or return None if none has."""
    sort_keys = [hashlib.sha256(f"{settings.seed}{e.key}".encode()).digest() for e in examples]
    drawn = {each.pack.name: groups for each in packs if (groups := _draw_groups(each, sort_keys))}
    if not drawn:
        return None
    all_groups = [indices for groups in drawn.values() for indices in groups.values()]
    used = np.unique(np.concatenate(all_groups))
    gram = _gram_matrices([examples[i] for i in used], layers, runner, progress)
    scorer = SvmScorer(gram, packs[0].products[used], packs[0].class_columns)
    n_tests = len(all_groups) * len(classes) * len(layers)
    advance = progress.stage(
        "Running the TCAV paper's protocol", len(all_groups) + len(drawn) * (CONTROLS + 1)
    )
    results, control_p = [], []
    with (
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for name, groups in drawn.items():
            by_group = {group: np.searchsorted(used, indices) for group, indices in groups.items()}
            experiment = _Experiment(scorer, by_group, runs, n_tests, settings.rng(name))
            advance(1)
            for group in groups:
                results += experiment.test_group(name, group, classes, layers)
                advance(1)
            for _ in range(CONTROLS):
                control_p.append(experiment.test_random_set())
                advance(1)
    false_alarms = np.concatenate(control_p, 1) <= settings.policy.alpha
    return PaperProtocol(
        runs=runs,
        results=results,
        control_tests=false_alarms.shape[1],
        false_alarms=false_alarms[0].sum(),
        false_alarms_random=false_alarms[1].sum(),
    )


class _Experiment:
    """The protocol on one pack. `by_group` has each group's rows of the scorer's arrays."""

    def __init__(
        self,
        scorer: SvmScorer,
        by_group: dict[str, Ints],
        runs: int,
        n_tests: int,
        rng: np.random.Generator,
    ) -> None:
        self.scorer, self.by_group, self.rng = scorer, by_group, rng
        self.runs, self.n_tests = runs, n_tests
        self.pool = np.concatenate([*by_group.values()])
        # Random sets are drawn from at least twice their number of examples, so that they vary.
        self.set_size = min(SET_SIZE, (len(self.pool) - max(map(len, by_group.values()))) // 2)
        self.random_scores = np.concatenate(
            [self._scores(self._random_set(), self.pool, 1) for _ in range(runs)]
        )

    def test_group(
        self, attribute: str, group: str, classes: Sequence[str], layers: Sequence[Layer]
    ) -> list[PaperResult]:
        """Return one group's result for each class and layer."""
        concept = self.by_group[group][: self.set_size]
        scores = self._scores(concept, np.setdiff1d(self.pool, self.by_group[group]), self.runs)
        p, p_random = self._t_tests(scores)
        others = [rows[: self.set_size] for name, rows in self.by_group.items() if name != group]
        relative = self.scorer.scores(concept, np.concatenate(others))
        return [
            PaperResult(
                attribute=attribute,
                group=group,
                target=classes[k],
                layer=layers[layer].name,
                images=len(concept),
                score=scores.mean(0)[k, layer],
                sd=scores.std(0, ddof=1)[k, layer],
                relative_score=relative.item(k, layer),
                p_adjusted=p.item(k, layer),
                p_adjusted_random=p_random.item(k, layer),
            )
            for k, layer in np.ndindex(p.shape)
        ]

    def test_random_set(self) -> Floats:
        """Return both t-tests' p-values for a random set in place of a concept, as (2, tests)."""
        scores = self._scores(self._random_set(), self.pool, self.runs)
        return np.reshape(self._t_tests(scores), (2, -1))

    def _random_set(self) -> Ints:
        return self.rng.choice(self.pool, self.set_size, replace=False)

    def _scores(self, concept: Ints, pool: Ints, runs: int) -> Floats:
        """Score a concept against a new random set in each run, as (runs, classes, layers)."""
        others = np.setdiff1d(pool, concept)
        negatives = (self.rng.choice(others, len(concept), replace=False) for _ in range(runs))
        return np.array([self.scorer.scores(concept, negative) for negative in negatives])

    def _t_tests(self, scores: Floats) -> list[Floats]:
        """Return two-sided, Bonferroni-corrected p-values: against 0.5, and against random CAVs."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # equal scores
            tests = stats.ttest_1samp(scores, 0.5), stats.ttest_ind(scores, self.random_scores)
        return [bonferroni(np.nan_to_num(test.pvalue, nan=1), self.n_tests) for test in tests]


def _draw_groups(measured: PackProducts, sort_keys: list[bytes]) -> dict[str, Ints]:
    """Return each group's examples among the first of a seeded order, topped up if they are few.

    The result is empty unless two groups have enough people.
    """
    names, observations = measured.pack.groups, measured.pack.observations
    indices = measured.indices
    order = np.array(sorted(range(len(indices)), key=lambda i: sort_keys[indices[i]]), int)
    group, person = observations.group[order], observations.person[order]
    large = [g for g in observations.groups if len({*person[group == g]}) >= MIN_TESTED]
    if len(large) < 2:
        return {}
    counts = np.bincount(group[:POOL_SIZE], minlength=len(names)).clip(min=2 * SET_SIZE)
    return {names[g]: indices[order][group == g][: counts[g]] for g in large}


def _gram_matrices(
    examples: Sequence[Example],
    layers: Sequence[Layer],
    runner: InferenceRunner,
    progress: Progress,
) -> NDArray[np.float32]:
    """Return the dot products of the centred activations, as (layers, examples, examples)."""
    key = runner.whole_key(examples, progress, "gram", [layer.name for layer in layers])
    if data := next(runner.cache.read(key), None):
        return safetensors.numpy.load(data)["gram"]
    widths = [prod(layer.shape) for layer in layers]
    if (size := 4 * len(examples) * sum(widths)) > MAX_GRADIENT_BYTES:
        raise InputError(
            f"tcav.paper_runs would hold {size / 1e9:.1f} GB of activations, over the limit "
            f"of {MAX_GRADIENT_BYTES / 1e9:.0f} GB. Use later layers, or fewer."
        )
    model, done = differentiable(runner.model), 0
    activations = [torch.empty(len(examples), width) for width in widths]
    advance = progress.stage("Activations for the TCAV paper's protocol", len(examples))
    for batch, result in feed(model, examples, lambda _, x: model.forward(x, layers)):
        for all_rows, part in zip(activations, result.activations, strict=True):
            all_rows[done : done + len(batch)] = part
        done += len(batch)
        advance(len(batch))
    # Centring moves no CAV, and keeps float32's digits for the differences.
    centred = (all_rows.sub_(all_rows.mean(0)) for all_rows in activations)
    gram = np.array([(a @ a.T).numpy() for a in centred])
    runner.cache.write(key, safetensors.numpy.save({"gram": gram}))
    return gram
