"""Measures how far a faster precision moves the model's results from those in float32."""

from collections.abc import Sequence

import numpy as np
import torch

from auditor.data.examples import Example
from auditor.inference.batches import feed
from auditor.inference.outputs import Outputs
from auditor.inference.rows import RowStore
from auditor.inference.runner import InferenceRunner
from auditor.progress import Progress
from auditor.record.base import MIN_SHOWN
from auditor.record.inputs import PrecisionCheck
from auditor.tasks.base import DecisionRule

SAMPLE = 256  # examples


def check_precision(
    examples: Sequence[Example], rule: DecisionRule, runner: InferenceRunner, progress: Progress
) -> PrecisionCheck | None:
    """Run a sample again in float32. `examples` are sorted by hash, so the first are random."""
    model, sample = runner.model, examples[:SAMPLE]
    precision, task = model.precision, model.task
    if precision == "float32" or len(sample) < MIN_SHOWN:
        return None
    audited, store = runner.outputs(sample, progress), RowStore(task.width)
    model.set_precision("float32")
    try:
        runs = feed(model, sample, lambda _, x: model.predict(x).cpu())
        store.put(sample, torch.cat([logits for _, logits in runs]).numpy())
    finally:
        model.set_precision(precision)
    exact, classes, changed = Outputs(store, sample, task), range(len(task.classes)), None
    if not task.continuous:
        changed = int((audited.given(classes, rule) != exact.given(classes, rule)).any(1).sum())
    differences = np.abs(audited[:] - exact[:]).max(1)
    return PrecisionCheck(
        examples=len(sample),
        mean_difference=differences.mean(),
        largest_difference=differences.max(),
        changed_decisions=changed,
    )
