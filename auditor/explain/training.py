"""Where did it learn this? The training images with the most influence on each gap."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from auditor.config import AuditConfig, DataConfig
from auditor.data.examples import Example, examples_of
from auditor.data.packs import OVER_LIMIT, ImageSet, draw_order, load_data, natural
from auditor.data.screening import screen
from auditor.errors import InputError
from auditor.explain import inference
from auditor.explain.bench import ExplainContext
from auditor.explain.influence import LastLayer
from auditor.explain.questions import Question, truths
from auditor.explain.record import Cell, Influence, Influential
from auditor.models.base import DifferentiableModel
from auditor.models.layers import Layer
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats
from auditor.tasks.base import Task

TOP = 0.05  # of the images
FEWEST = 100  # labelled images
FREE_CLASSES = 32
MOST_CELLS, SHOWN = 6, 16


class Training:
    """The labels are read and checked at once. No photo is, until the images are ranked."""

    def __init__(self, config: AuditConfig, task: Task) -> None:
        settings = config.explain.training
        assert settings
        self.config = config
        self.images: ImageSet = load_data(DataConfig(**settings.model_dump(exclude={"limit"})))
        self.images.name, rows = "training", self.images.rows
        self.images.exclude(rows.label == "", "no label")
        self.listed = len(self.images.used)
        if self.listed < FEWEST:
            raise InputError(
                f"{settings.path} has {self.listed} labelled images, and influence needs {FEWEST}. "
                'Give a table with a "label" column, or set explain.training.label, or give a '
                "folder with one subfolder a class."
            )
        try:
            truths(rows.label, task, config, 0, training=True)
        except InputError as error:
            raise InputError(
                f"The training images' labels cannot be read. {error} Say what each value means "
                "with explain.training.labels."
            ) from None
        order = draw_order(self.images.used.file, config.run.seed, "training").sort_values()
        self.images.exclude(order > order.iloc[: settings.limit].max(), OVER_LIMIT)


def last_layer(network: DifferentiableModel, x: Tensor) -> Layer | None:
    """The linear layer, or 1 x 1 convolution, whose outputs are the model's logits."""
    linear = [v for v in network.layers.values() if isinstance(v.module, nn.Linear | nn.Conv2d)]
    for layer in (v for v in linear[::-1] if np.prod(v.shape) == network.task.width):
        reading = network.forward(x, [layer])
        fan_in = layer.module.get_parameter("weight")[0].numel()
        same = torch.allclose(reading.activations[0], reading.logits, atol=1e-5)
        if same and _features(network, layer, x)["features"].shape[1] == fan_in:
            return layer
    return None


def _features(network: DifferentiableModel, layer: Layer, x: Tensor) -> dict[str, Tensor]:
    seen: list[Tensor] = []
    with layer.module.register_forward_pre_hook(lambda _, args: seen.append(args[0].clone())):
        logits = network.predict(x)
    return {"logits": logits, "features": seen[layer.call - 1].flatten(1)[: len(x)].float()}


def influences(
    bench: ExplainContext, questions: Sequence[Question], training: Training, layer: Layer
) -> list[Influence]:
    """A finding is left out if the labels say nothing of its class."""
    task, images = bench.network.task, training.images
    screen([], images, bench.progress)

    def read(examples: Sequence[Example]) -> tuple[Floats, Floats]:
        stage = "Reading the last layer"
        found = bench.sweep(
            stage, examples, lambda _, x: _features(bench.network, layer, x), layer.name
        )
        return found["features"].astype(np.float64), bench.runner.logits(
            examples, bench.progress
        ).numpy()

    rows = images.used.sort_values("sha256")
    trained, results = read(examples_of(rows)), []
    places = np.unique(
        [p for q in questions for h in (q.sides.fit, q.sides.held) for p in h.places]
    )
    features, logits = read(bench.sample.examples_at(places))
    for question in questions:
        target, fit, held = question.decision.index, question.sides.fit, question.sides.held
        truth = truths(rows.label, task, training.config, target, training=True)
        if np.isnan(truth).any():
            continue
        fitting, testing = (np.searchsorted(places, half.places) for half in (fit, held))
        free = task.trainable_columns(torch.from_numpy(logits[fitting]), target, FREE_CLASSES)
        last = LastLayer(task, free, *trained, truth)
        scores, weights = (
            question.decision.score(torch.from_numpy(logits)).numpy(),
            fit.contrast.image_weights(),
        )
        sign = np.sign(weights @ scores[fitting])
        narrowing = -sign * last.on_gap(features[fitting], logits[fitting], weights, target)
        count = max(round(TOP * len(rows)), MIN_TESTED)
        top = np.isin(np.arange(len(rows)), np.argsort(-narrowing, kind="stable")[:count])
        without_top, without_random = (
            last.on_scores(features[testing], logits[testing], dropped, target)
            for dropped in np.array([top, np.full(len(rows), top.mean())])
        )
        gap = inference.gap(held.contrast, scores[testing])[0]
        better, p = inference.gap(held.contrast, without_top - without_random)
        p = inference.bonferroni(p, len(questions))
        # Any gap can be pushed either way, so there has to be one to narrow.
        confirmed = p <= bench.alpha and better.value * sign < 0 < min(np.multiply(gap.ci, sign))
        results.append(
            Influence(
                finding=question.finding.id,
                images=len(rows),
                top=count,
                gap=gap,
                without_top=inference.gap(held.contrast, without_top)[0],
                without_random=inference.gap(held.contrast, without_random)[0],
                p_adjusted=p,
                confirmed=confirmed,
                cells=_cells(images, rows, top, question, task) if confirmed else [],
            )
        )
        if confirmed:
            chosen = rows[top]  # in the order of their hashes, which ranks nobody
            jpegs = bench.jpegs(examples_of(chosen[:SHOWN]))
            bench.annex.influential.append(
                Influential(question.finding.id, sorted(chosen.file, key=natural), jpegs)
            )
    return results


def _cells(
    images: ImageSet, rows: pd.DataFrame, top: np.ndarray, question: Question, task: Task
) -> list[Cell]:
    """The commonest labels among the top images, by group where the table gives one."""
    if task.continuous:
        return []
    column = images.table.find(question.sides.attribute)
    kinds = rows.assign(group=images.table.labels(column)[rows.index] if column else "", top=top)
    everyone = kinds.groupby(["label", "group"]).size()
    among_top = kinds[kinds.top].groupby(["label", "group"]).subject.agg(["size", "nunique"])
    shown = among_top[among_top["nunique"] >= MIN_TESTED]["size"].nlargest(MOST_CELLS)
    return [
        Cell(
            label=label,
            group=group or None,
            top=n / top.sum(),
            overall=everyone[label, group] / len(rows),
        )
        for (label, group), n in shown.items()
    ]
