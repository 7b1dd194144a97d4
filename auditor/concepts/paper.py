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

from auditor.concepts.hidden import Measured
from auditor.concepts.passes import MAX_GRADIENT_BYTES
from auditor.concepts.plan import Plan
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

SET_SIZE = 50  # images of a concept, and of each random set
POOL = 500  # images that the random sets are drawn from
MAX_STEPS = 20_000  # a narrow layer with large activations might never converge
CONTROLS = 20  # random sets that are put through the protocol as if they were concepts


@dataclass(frozen=True)
class Scorer:
    gram: NDArray[np.float32]
    """(hidden layers, images, images): the dot products of the activations."""
    products: NDArray[np.float32]
    """(images, hidden layers, gradients)."""
    columns: list[Ints]

    def weights(self, layer: int, positive: Ints, negative: Ints) -> tuple[Ints, Floats]:
        """A linear SVM's CAV, as some images and the weight of each one's activation."""
        images = np.concatenate([positive, negative])
        labels = np.arange(len(images)) < len(positive)
        balance = {True: len(images) / 2 / len(positive), False: len(images) / 2 / len(negative)}
        svm = SVC(kernel="precomputed", class_weight=balance, max_iter=MAX_STEPS)
        svm.fit(self.gram[layer][np.ix_(images, images)], labels)
        return images[svm.support_], svm.dual_coef_[0]

    def __call__(self, positive: Ints, negative: Ints) -> Floats:
        """(classes, hidden layers): the TCAV scores."""
        scores = np.empty((len(self.columns), len(self.gram)))
        for layer in range(len(self.gram)):
            images, weights = self.weights(layer, positive, negative)
            rises = weights @ self.products[images, layer] > 0
            scores[:, layer] = [rises[each].mean() for each in self.columns]
        return scores


def protocol(
    packs: Sequence[Measured],
    examples: Sequence[Example],
    classes: Sequence[str],
    layers: Sequence[Layer],
    runner: InferenceRunner,
    plan: Plan,
    runs: int,
    progress: Progress,
) -> PaperProtocol | None:
    """None where no pack has two groups that are large enough."""
    ranks = [hashlib.sha256(f"{plan.seed}{v.key}".encode()).digest() for v in examples]
    drawn = {each.pack.name: groups for each in packs if (groups := _draw(each, ranks))}
    if not drawn:
        return None
    used = np.unique(
        np.concatenate([each for groups in drawn.values() for each in groups.values()])
    )
    gram = _gram([examples[i] for i in used], layers, runner, progress)
    score = Scorer(gram, packs[0].products[used], packs[0].columns)
    concepts = sum(map(len, drawn.values()))
    tests = concepts * len(classes) * len(layers)
    advance = progress.stage("The paper's protocol", concepts + len(drawn) * (CONTROLS + 1))
    results, alarms = [], []
    with (
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for name, groups in drawn.items():
            rng = plan.rng(name)
            members = {group: np.searchsorted(used, places) for group, places in groups.items()}
            pool = np.concatenate([*members.values()])
            # Random sets are drawn from at least twice their number of images, so that they vary.
            size = min(SET_SIZE, (len(pool) - max(map(len, members.values()))) // 2)
            own = {group: images[:size] for group, images in members.items()}
            chance = np.concatenate(
                [_runs(score, rng.choice(pool, size, False), pool, 1, rng) for _ in range(runs)]
            )
            advance(1)
            for group, images in own.items():
                scores = _runs(score, images, np.setdiff1d(pool, members[group]), runs, rng)
                p, p_random = _t_tests(scores, chance, tests)
                relative = score(images, np.concatenate([v for g, v in own.items() if g != group]))
                results += [
                    PaperResult(
                        attribute=name,
                        group=group,
                        target=classes[k],
                        layer=layers[layer].name,
                        images=len(images),
                        score=scores.mean(0)[k, layer],
                        sd=scores.std(0, ddof=1)[k, layer],
                        relative_score=relative.item(k, layer),
                        p_adjusted=p.item(k, layer),
                        p_adjusted_random=p_random.item(k, layer),
                    )
                    for k, layer in np.ndindex(p.shape)
                ]
                advance(1)
            for _ in range(CONTROLS):
                scores = _runs(score, rng.choice(pool, size, False), pool, runs, rng)
                alarms.append(np.reshape(_t_tests(scores, chance, tests), (2, -1)))
                advance(1)
    false = np.concatenate(alarms, 1) <= plan.policy.alpha
    return PaperProtocol(
        runs=runs,
        results=results,
        control_tests=false.shape[1],
        false_alarms=false[0].sum(),
        false_alarms_random=false[1].sum(),
    )


def _draw(measured: Measured, ranks: list[bytes]) -> dict[str, Ints]:
    """The places of each group's images among the first of a seeded order, topped up if few."""
    pack, places = measured.pack, measured.places
    order = np.array(sorted(range(len(places)), key=lambda i: ranks[places[i]]), int)
    group, subject = (labels[order] for labels in pack.comparisons.labels[:2])
    large = [g for g in pack.comparisons.groups if len({*subject[group == g]}) >= MIN_TESTED]
    if len(large) < 2:
        return {}
    counts = np.bincount(group[:POOL], minlength=len(pack.groups)).clip(min=2 * SET_SIZE)
    return {pack.groups[g]: places[order][group == g][: counts[g]] for g in large}


def _runs(score: Scorer, concept: Ints, pool: Ints, runs: int, rng: np.random.Generator) -> Floats:
    """(runs, classes, hidden layers): the same concept images against a new random set a run."""
    others = np.setdiff1d(pool, concept)
    return np.array([score(concept, rng.choice(others, len(concept), False)) for _ in range(runs)])


def _t_tests(scores: Floats, chance: Floats, tests: int) -> list[Floats]:
    """Two-sided, with Bonferroni's correction: against 0.5, and against random CAVs' scores."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # equal scores
        found = stats.ttest_1samp(scores, 0.5), stats.ttest_ind(scores, chance)
    return [np.minimum(np.nan_to_num(each.pvalue, nan=1) * tests, 1) for each in found]


def _gram(
    examples: Sequence[Example],
    layers: Sequence[Layer],
    runner: InferenceRunner,
    progress: Progress,
) -> NDArray[np.float32]:
    key = runner.whole_key(examples, progress, "gram", [layer.name for layer in layers])
    if data := next(runner.cache.read(key), None):
        return safetensors.numpy.load(data)["gram"]
    widths = [prod(layer.shape) for layer in layers]
    if (size := 4 * len(examples) * sum(widths)) > MAX_GRADIENT_BYTES:
        raise InputError(
            f"The paper's protocol would hold {size / 1e9:.1f} GB of activations, over the limit "
            f"of {MAX_GRADIENT_BYTES / 1e9:.0f} GB. Use later layers, or fewer."
        )
    network, done = differentiable(runner.model), 0
    activations = [torch.empty(len(examples), width) for width in widths]
    advance = progress.stage("Activations for the paper's protocol", len(examples))
    for run, reading in feed(network, examples, lambda _, x: network.forward(x, layers)):
        for whole, part in zip(activations, reading.activations, strict=True):
            whole[done : done + len(run)] = part
        done += len(run)
        advance(len(run))
    # Centring moves no CAV, and keeps float32's digits for the differences.
    centred = (whole.sub_(whole.mean(0)) for whole in activations)
    gram = np.array([(a @ a.T).numpy() for a in centred])
    runner.cache.write(key, safetensors.numpy.save({"gram": gram}))
    return gram
