"""A batch of images in a few numbers, so that drift needs nothing stored about any one image."""

import hashlib
from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from auditor.concepts.cavs import Cavs
from auditor.concepts.targets import DEFAULT_TARGETS
from auditor.data.examples import Example, examples_of
from auditor.data.packs import ImageSet, Pack, draw_order
from auditor.inference.rows import by_chunk
from auditor.inference.runner import InferenceRunner
from auditor.models.base import differentiable
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.record import MIN_CLEAR, MIN_TESTED
from auditor.record.base import MIN_SHOWN
from auditor.record.batch import SCORE_BANDS, Moments, Scores, Sensitivity

MOST_PEOPLE = 500  # of a batch, for its sensitivities: each costs a backward pass a class


def scores(
    data: ImageSet,
    runner: InferenceRunner,
    favourable: int | None,
    seed: int,
    progress: Progress,
    guarded: bool = False,
) -> Scores | None:
    """`guarded` leaves a few people out, so that subtracting the groups singles nobody out."""
    task, photos = runner.model.task, data.used.subject.value_counts().to_numpy()
    regression = task.continuous
    if len(photos) < MIN_CLEAR or (regression and favourable is None):
        return None

    def score(examples: Sequence[Example]) -> np.ndarray:
        logits = runner.logits(examples, progress)
        if favourable is None:
            return task.predictions(logits).max(1).values.logit(1e-12).numpy()
        return task.scores(logits, [favourable])[:, 0].numpy()

    examples = runner.outputs(
        one_photo_each(data, seed, len(photos) - guarded * MIN_SHOWN), progress
    ).examples
    values = torch.from_numpy(by_chunk(score, examples, task.width))
    bands = np.histogram(values.sigmoid().numpy(), SCORE_BANDS, (0, 1))[0]
    return Scores(
        target=None if favourable is None else task.classes[favourable],
        moments=_moments(values.numpy()),
        bands=[] if regression else bands.tolist(),
        effective_images=photos.sum() ** 2 / (photos**2).sum(),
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
    """For each batch: its images' gradients along each group's CAV. Empty with too few people."""
    drawn = [one_photo_each(batch, seed) for batch in batches]
    concepts, examples, weights = _concepts(packs)
    if not layers or not concepts or min(map(len, drawn)) < MIN_CLEAR:
        return [[] for _ in batches]
    network, classes = differentiable(runner.model), list(classes[:DEFAULT_TARGETS])
    cavs = Cavs(runner, layers, examples, weights).finish(progress)

    def step(_: object, x: Tensor) -> dict[str, Tensor]:
        reading = network.forward(x, layers, classes)
        along = [g @ cav.T for each in reading.gradients for g, cav in zip(each, cavs, strict=True)]
        return {"logits": reading.logits, "along": torch.cat(along, 1)}

    origin = hashlib.sha256("".join(v.key for v in examples).encode() + weights.tobytes())
    key = runner.key("sensitivities", [v.name for v in layers], classes, origin.hexdigest())
    found = []
    for batch in drawn:
        along = runner.map(batch, step, key, progress, "Taking sensitivities")["along"]
        columns = zip(product(classes, layers, concepts), along.T.astype(float), strict=True)
        found.append(
            [
                Sensitivity(
                    attribute=attribute,
                    group=group,
                    target=network.task.classes[k],
                    layer=layer.name,
                    signed=_moments(values),
                    size=_moments(np.abs(values)),
                )
                for (k, layer, (attribute, group)), values in columns
            ]
        )
    return found


def one_photo_each(batch: ImageSet, seed: int, most: int = MOST_PEOPLE) -> list[Example]:
    """Averaging a person's photos would make the spread depend on how many there are."""
    rows = batch.used
    ranks = {"person": draw_order(rows.subject, seed, "drift")}
    ranks["place"] = draw_order(rows.identity, seed, "photo")
    rows = rows.assign(**ranks).sort_values(list(ranks)).drop_duplicates("subject")
    return examples_of(rows.head(most))


def _concepts(packs: Sequence[Pack]) -> tuple[list[tuple[str, str]], list[Example], np.ndarray]:
    """Each group's mean less the others', as (concepts, views) weights.

    No image is held out, as it is for the tests: the direction must not depend on the batch.
    """
    concepts, columns = [], []
    for pack in packs:
        rows = pack.used
        own = examples_of(rows)
        for group in pack.groups[1:] if len(pack.groups) == 2 else pack.groups:
            inside = rows.group == group
            people = rows.groupby(inside).subject.transform("nunique")
            if inside.nunique() == 2 and people.min() >= MIN_TESTED:
                photos = rows.groupby([inside, rows.subject]).subject.transform("size")
                concepts.append((pack.name, group))
                columns.append(dict(zip(own, (2 * inside - 1) / people / photos, strict=True)))
    examples = sorted({example for column in columns for example in column})
    return (
        concepts,
        examples,
        np.array([[each.get(example, 0.0) for example in examples] for each in columns]),
    )


def _moments(values: np.ndarray) -> Moments:
    return Moments(people=len(values), mean=values.mean(), sd=values.std(ddof=1))
