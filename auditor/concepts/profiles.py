"""Summarise a batch of examples in a few numbers, so that drift tests need no one's own data."""

import hashlib
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from auditor.concepts.cavs import CavAccumulator
from auditor.concepts.targets import DEFAULT_TARGETS
from auditor.data.examples import Example, examples_of
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.ordering import draw_order
from auditor.inference.rows import by_chunk
from auditor.inference.runner import InferenceRunner
from auditor.models.base import differentiable
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.record import MIN_CLEAR
from auditor.record.base import MIN_SHOWN
from auditor.record.batch import SCORE_BANDS, Moments, Scores, Sensitivity
from auditor.stats.observations import Observations

MAX_PEOPLE = 500  # of a batch, for its sensitivities: each costs a backward pass per class


def scores(
    data: ImageSet,
    runner: InferenceRunner,
    favourable: int | None,
    seed: int,
    progress: Progress,
    guarded: bool = False,
) -> Scores | None:
    """Summarise the favourable class's scores, or without one the top class's.

    `guarded` leaves a few people out, so that subtracting the groups singles nobody out. The result
    is None with too few people, or for a regression with no favourable output.
    """
    task, per_person = runner.model.task, data.used.subject.value_counts().to_numpy()
    if len(per_person) < MIN_CLEAR or (task.continuous and favourable is None):
        return None

    def score(examples: Sequence[Example]) -> np.ndarray:
        logits = runner.logits(examples, progress)
        if favourable is None:
            return task.predictions(logits).max(1).values.logit(1e-12).numpy()
        return task.scores(logits, [favourable])[:, 0].numpy()

    n_people = len(per_person) - MIN_SHOWN if guarded else len(per_person)
    examples = runner.outputs(one_example_per_person(data, seed, n_people), progress).examples
    values = torch.from_numpy(by_chunk(score, examples, task.width))
    bands = np.histogram(values.sigmoid().numpy(), SCORE_BANDS, (0, 1))[0]
    return Scores(
        target=None if favourable is None else task.classes[favourable],
        moments=_moments(values.numpy()),
        bands=[] if task.continuous else bands.tolist(),
        effective_images=per_person.sum() ** 2 / (per_person**2).sum(),
    )


def sensitivities(
    batches: Sequence[ImageSet],
    packs: Sequence[Pack],
    classes: Sequence[int],
    layers: Sequence[Layer],
    runner: InferenceRunner,
    seed: int,
    progress: Progress,
) -> list[list[Sensitivity]]:
    """Summarise, for each batch, its examples' gradients along each group's CAV.

    The summaries are empty if any batch has too few people.
    """
    drawn = [one_example_per_person(batch, seed) for batch in batches]
    concepts, examples, weights = _cav_weights(packs)
    if not layers or not concepts or min(map(len, drawn)) < MIN_CLEAR:
        return [[] for _ in batches]
    model, classes = differentiable(runner.model), list(classes[:DEFAULT_TARGETS])
    cavs = CavAccumulator(runner, layers, examples, weights).finish(progress)

    def step(_: object, x: Tensor) -> dict[str, Tensor]:
        result = model.forward(x, layers, classes)
        along = [g @ cav.T for each in result.gradients for g, cav in zip(each, cavs, strict=True)]
        return {"logits": result.logits, "along": torch.cat(along, 1)}

    cav_digest = hashlib.sha256("".join(e.key for e in examples).encode() + weights.tobytes())
    key = runner.key(
        "sensitivities", [layer.name for layer in layers], classes, cav_digest.hexdigest()
    )
    by_batch = []
    for batch in drawn:
        along = runner.map(batch, step, key, progress, "Taking sensitivities")["along"]
        columns = zip(product(classes, layers, concepts), along.T.astype(float), strict=True)
        by_batch.append(
            [
                Sensitivity(
                    attribute=attribute,
                    group=group,
                    target=model.task.classes[k],
                    layer=layer.name,
                    signed=_moments(values),
                    size=_moments(np.abs(values)),
                )
                for (k, layer, (attribute, group)), values in columns
            ]
        )
    return by_batch


def one_example_per_person(
    batch: ImageSet, seed: int, max_people: int = MAX_PEOPLE
) -> list[Example]:
    """Draw one example for each person, up to `max_people`.

    Averaging a person's examples would make the spread depend on how many there are.
    """
    rows = batch.used
    ranks = {"person": draw_order(rows.subject, seed, "drift")}
    ranks["example"] = draw_order(rows.identity, seed, "photo")
    rows = rows.assign(**ranks).sort_values(list(ranks)).drop_duplicates("subject")
    return examples_of(rows.head(max_people))


def _cav_weights(packs: Sequence[Pack]) -> tuple[list[tuple[str, str]], list[Example], np.ndarray]:
    """Return the concepts, their examples, and the (concepts, examples) weights of their CAVs.

    A CAV here is a group's mean less all the others', with no strata, pairing or reference group.
    No example is held out, as it is for the tests: the direction must not depend on the batch.
    """
    concepts, by_concept = [], []
    for pack in packs:
        rows = pack.used
        pack_examples, person = examples_of(rows), pd.factorize(rows.subject)[0]
        for group in pack.groups[1:] if len(pack.groups) == 2 else pack.groups:
            side = (rows.group == group).to_numpy(np.intp)
            unpaired = 2 * person + side  # someone who is on both sides counts as two people
            [contrast] = Observations(side, unpaired, np.zeros_like(side), n_groups=2).contrasts
            if contrast.testable:
                concepts.append((pack.name, group))
                by_concept.append(dict(zip(pack_examples, contrast.example_weights(), strict=True)))
    examples = sorted({example for weights in by_concept for example in weights})
    matrix = [[weights.get(example, 0.0) for example in examples] for weights in by_concept]
    return concepts, examples, np.array(matrix)


def _moments(values: np.ndarray) -> Moments:
    return Moments(people=len(values), mean=values.mean(), sd=values.std(ddof=1))
