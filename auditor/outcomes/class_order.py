"""Detects a model whose classes are listed in the wrong order."""

import numpy as np

from auditor.nouns import Noun
from auditor.policy import blockers
from auditor.record import MIN_TESTED, Blocker
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions

MOST_LISTED = 20  # classes, in advice on their order


def check_class_order(predictions: Predictions, examples: PerExample, noun: Noun) -> Blocker | None:
    """Return a blocker if outputs mostly go to another class's examples, and not their own."""
    if not predictions.exclusive:
        return None
    known = examples.scored & ~np.isnan(examples.label)
    labels, decisions = examples.label[known].astype(int), predictions.decided(examples)[known]
    names, size = predictions.classes, len(predictions.classes)
    labelled = np.bincount(labels, minlength=size)
    predicted = np.bincount(decisions, minlength=size)
    correct = np.bincount(labels[labels == decisions], minlength=size)

    # From here, arrays have an entry for each cell of the confusion matrix that is not empty.
    cells, counts = np.unique(labels * size + decisions, return_counts=True)
    label, output = np.divmod(cells, size)
    majority = (2 * counts > labelled[label]) & (2 * counts > predicted[output])
    output_misses_own_class = 2 * correct[output] <= labelled[output]
    swapped = (
        (label != output) & majority & (counts >= 3 * correct[label]) & output_misses_own_class
    )
    # One class with many examples shows it. So do many classes with a few examples each.
    one_large_class = (swapped & (counts >= MIN_TESTED)).any()
    widespread = counts[swapped & (counts >= 3)].sum() >= max(2 * MIN_TESTED, len(labels) / 4)
    if not (one_large_class or widespread):
        return None

    order = np.arange(size)
    order[output[swapped]] = label[swapped]
    suggested = [names[k] for k in order] if len(set(order)) == size <= MOST_LISTED else None
    clearest = np.flatnonzero(swapped)[counts[swapped].argmax()]
    return blockers.class_order(names[output[clearest]], names[label[clearest]], suggested, noun)
