"""Where did the model learn this? Training examples are ranked by their influence on each gap."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from auditor.attribution.influence import MOST_TRAINABLE_CLASSES, LastLayer, most_influential
from auditor.data.examples import examples_of
from auditor.data.image_sets import ImageSet
from auditor.data.ordering import natural_sort_key
from auditor.data.screening import screen
from auditor.explain.annex import InfluentialExamples
from auditor.explain.context import ExplainContext
from auditor.explain.questions import ExplainQuestion
from auditor.explain.record import Influence, LabelShare
from auditor.explain.splits import all_indices
from auditor.inference.last_layer import LastLayerValues, read_last_layer
from auditor.models.layers import Layer
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats
from auditor.stats.corrections import bonferroni
from auditor.surrogates import inference
from auditor.surrogates.inference import Bools
from auditor.tasks.training_set import TrainingSet

MOST_LABEL_SHARES, IMAGES_SHOWN = 6, 16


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
    trained_on = read_last_layer(context.runner, layer, examples_of(rows), context.progress)
    indices = all_indices(split for q in questions for split in (q.sides.fit, q.sides.held))
    examples = context.sample.examples_at(indices)
    in_sample = read_last_layer(context.runner, layer, examples, context.progress)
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
        top = most_influential(-sign * last_layer.influence_on_gap(*fit, weights, target))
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
    listed = sorted(zip(rows.file, rows.label, strict=True), key=lambda r: natural_sort_key(r[0]))
    files, labels = map(list, zip(*listed, strict=True))
    context.annex.influential.append(InfluentialExamples(finding_id, files, jpegs, labels))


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
