"""Where did the model learn this? Training examples are ranked by their influence on each gap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from auditor.config import DataConfig
from auditor.config.explain import TrainingConfig
from auditor.data.examples import Example, examples_of
from auditor.data.image_sets import OVER_LIMIT, ImageSet
from auditor.data.loading import load_data
from auditor.data.ordering import draw_order, natural_sort_key
from auditor.data.screening import screen
from auditor.errors import InputError
from auditor.explain import inference
from auditor.explain.annex import InfluentialExamples
from auditor.explain.context import ExplainContext
from auditor.explain.inference import Bools
from auditor.explain.influence import LastLayer
from auditor.explain.labels import TrueLabels
from auditor.explain.questions import ExplainQuestion
from auditor.explain.record import Influence, LabelShare
from auditor.explain.splits import all_indices
from auditor.models.base import DifferentiableModel
from auditor.models.layers import Layer
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats, Ints
from auditor.stats.corrections import bonferroni

TOP_SHARE = 0.05  # the share of the training examples that count as the most influential
FEWEST_LABELLED = 100
MOST_TRAINABLE_CLASSES = 32
MOST_LABEL_SHARES, IMAGES_SHOWN = 6, 16


class TrainingSet:
    """The training examples. Labels are checked at once, but no photo is read until ranking."""

    def __init__(self, config: TrainingConfig, labels: TrueLabels, seed: int) -> None:
        self.labels = labels
        self.images: ImageSet = load_data(DataConfig(**config.model_dump(exclude={"limit"})))
        self.images.name, rows = "training", self.images.rows
        self.images.exclude(rows.label == "", "no label")
        self.labelled = len(self.images.used)
        if self.labelled < FEWEST_LABELLED:
            raise InputError(
                f"{config.path} has {self.labelled} labelled images, and at least "
                f'{FEWEST_LABELLED} are needed. Give a table with a "label" column, or set '
                "explain.training.label, or give a folder with a subfolder for each class."
            )
        try:
            labels.read(rows.label, 0)
        except InputError as error:
            raise InputError(
                f"The training images' labels cannot be read. {error} Say what each value means "
                "with explain.training.labels."
            ) from None
        order = draw_order(self.images.used.file, seed, "training").sort_values()
        self.images.exclude(order > order.iloc[: config.limit].max(), OVER_LIMIT)


class LastLayerValues(NamedTuple):
    """The last layer's inputs and outputs, with a row for each example."""

    features: Floats
    logits: Floats

    def take(self, rows: Ints) -> "LastLayerValues":
        return LastLayerValues(self.features[rows], self.logits[rows])


def find_last_layer(model: DifferentiableModel, x: Tensor) -> Layer | None:
    """Return the linear layer, or 1 x 1 convolution, whose outputs on `x` are the logits."""
    for layer in reversed(list(model.layers.values())):
        is_linear = isinstance(layer.module, nn.Linear | nn.Conv2d)
        if not is_linear or np.prod(layer.shape) != model.task.width:
            continue
        result = model.forward(x, [layer])
        fan_in = layer.module.get_parameter("weight")[0].numel()
        gives_logits = torch.allclose(result.activations[0], result.logits, atol=1e-5)
        if gives_logits and _capture_inputs(model, layer, x)["features"].shape[1] == fan_in:
            return layer
    return None


def measure_influence(
    context: ExplainContext,
    questions: Sequence[ExplainQuestion],
    training: TrainingSet,
    layer: Layer,
) -> list[Influence]:
    """Find and test the most influential examples for each finding, and list them in the annex.

    A finding is left out if the labels say nothing of its class.
    """
    task, images = context.model.task, training.images
    screen([], images, context.progress)
    rows = images.used.sort_values("sha256")
    trained_on = _read_last_layer(context, layer, examples_of(rows))
    indices = all_indices(split for q in questions for split in (q.sides.fit, q.sides.held))
    in_sample = _read_last_layer(context, layer, context.sample.examples_at(indices))
    results = []
    for question in questions:
        target, sides = question.decision.index, question.sides
        truth = training.labels.read(rows.label, target)
        if np.isnan(truth).any():
            continue
        fit_rows, held_rows = (np.searchsorted(indices, s.indices) for s in (sides.fit, sides.held))
        fit, held = in_sample.take(fit_rows), in_sample.take(held_rows)
        scores = question.decision.score(torch.from_numpy(in_sample.logits)).numpy()
        fit_logits = torch.from_numpy(fit.logits)
        columns = task.trainable_columns(fit_logits, target, MOST_TRAINABLE_CLASSES)
        last_layer = LastLayer(task, columns, *trained_on, truth)

        weights = sides.fit.contrast.example_weights()
        sign = np.sign(weights @ scores[fit_rows])
        top = _top_examples(-sign * last_layer.influence_on_gap(*fit, weights, target))
        result = _test_dropping(
            question, last_layer, top, held, scores[held_rows], sign, context.alpha, len(questions)
        )
        if result.confirmed:
            _add_to_annex(context, question.finding.id, rows[top])
            if not task.continuous:
                shares = _label_shares(images, rows, top, sides.attribute)
                result = result.model_copy(update={"cells": shares})
        results.append(result)
    return results


def _capture_inputs(model: DifferentiableModel, layer: Layer, x: Tensor) -> dict[str, Tensor]:
    """Run the model, and return its logits and the features that go into `layer`."""
    inputs: list[Tensor] = []
    with layer.module.register_forward_pre_hook(lambda _, args: inputs.append(args[0].clone())):
        logits = model.predict(x)
    return {"logits": logits, "features": inputs[layer.call - 1].flatten(1)[: len(x)].float()}


def _read_last_layer(
    context: ExplainContext, layer: Layer, examples: Sequence[Example]
) -> LastLayerValues:
    def step(_: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        return _capture_inputs(context.model, layer, x)

    arrays = context.map("Reading the last layer", examples, step, layer.name)
    logits = context.runner.logits(examples, context.progress)
    return LastLayerValues(arrays["features"].astype(np.float64), logits.numpy())


def _top_examples(narrowing: Floats) -> Bools:
    """Mark the training examples whose removal would narrow the gap most."""
    count = max(round(TOP_SHARE * len(narrowing)), MIN_TESTED)
    return np.isin(np.arange(len(narrowing)), np.argsort(-narrowing, kind="stable")[:count])


def _test_dropping(
    question: ExplainQuestion,
    last_layer: LastLayer,
    top: Bools,
    held: LastLayerValues,
    held_scores: Floats,
    sign: float,
    alpha: float,
    tests: int,
) -> Influence:
    """Test whether dropping `top` narrows the held-out gap more than dropping as many at random.

    `sign` is that of the gap in the fitting split.
    """
    contrast, target = question.sides.held.contrast, question.decision.index
    without_top, without_random = (
        last_layer.influence_on_scores(*held, dropped, target)
        for dropped in (top.astype(float), np.full(len(top), top.mean()))
    )
    gap = inference.gap(contrast, held_scores)[0]
    advantage, p = inference.gap(contrast, without_top - without_random)
    p_adjusted = bonferroni(p, tests)
    # Any gap can be pushed either way, so there has to be one to narrow.
    gap_is_shown = min(np.multiply(gap.ci, sign)) > 0
    return Influence(
        finding=question.finding.id,
        images=len(top),
        top=top.sum(),
        gap=gap,
        without_top=inference.gap(contrast, without_top)[0],
        without_random=inference.gap(contrast, without_random)[0],
        p_adjusted=p_adjusted,
        confirmed=p_adjusted <= alpha and advantage.value * sign < 0 and gap_is_shown,
        cells=[],
    )


def _add_to_annex(context: ExplainContext, finding_id: str, rows: pd.DataFrame) -> None:
    # The rows are in the order of their hashes, which ranks nobody.
    jpegs = context.jpegs(examples_of(rows[:IMAGES_SHOWN]))
    files = sorted(rows.file, key=natural_sort_key)
    context.annex.influential.append(InfluentialExamples(finding_id, files, jpegs))


def _label_shares(
    images: ImageSet, rows: pd.DataFrame, top: Bools, attribute: str
) -> list[LabelShare]:
    """Return the commonest labels among the top examples, by group if the table gives one."""
    column = images.table.find(attribute)
    rows = rows.assign(group=images.table.labels(column)[rows.index] if column else "")
    overall = rows.groupby(["label", "group"]).size()
    among_top = rows[top].groupby(["label", "group"]).subject.agg(["size", "nunique"])
    shown = among_top[among_top["nunique"] >= MIN_TESTED]["size"].nlargest(MOST_LABEL_SHARES)
    return [
        LabelShare(
            label=label,
            group=group or None,
            top=count / top.sum(),
            overall=overall[label, group] / len(rows),
        )
        for (label, group), count in shown.items()
    ]
