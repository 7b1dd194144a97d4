"""Detects a model whose classes are listed in the wrong order."""

from collections.abc import Iterator

import numpy as np

from auditor.policy import blockers
from auditor.record import MIN_TESTED, Blocker
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions

MOST_LISTED = 20  # classes, in advice on their order


def check(predictions: Predictions, photos: PerExample) -> Iterator[Blocker]:
    """Whether outputs mostly go to another class's images, and seldom to their own."""
    if not predictions.exclusive:
        return
    known = photos.scored & ~np.isnan(photos.label)
    true, given = photos.label[known].astype(int), predictions.decided(photos)[known]
    names, size = predictions.classes, len(predictions.classes)
    labelled, predicted = (np.bincount(each, minlength=size) for each in (true, given))
    right = np.bincount(true[true == given], minlength=size)
    pairs, counts = np.unique(true * size + given, return_counts=True)
    meant, output = np.divmod(pairs, size)
    most = (2 * counts > labelled[meant]) & (2 * counts > predicted[output])
    vacant = 2 * right[output] <= labelled[output]
    moved = (meant != output) & most & (counts >= 3 * right[meant]) & vacant
    # One class with many photos shows it. So do many classes with a few photos each.
    several = moved & (counts >= 3)
    widespread = counts[several].sum() >= max(2 * MIN_TESTED, len(true) / 4)
    if not (widespread or (moved & (counts >= MIN_TESTED)).any()):
        return
    order = np.arange(size)
    order[output[moved]] = meant[moved]
    fitting = [names[k] for k in order] if len(set(order)) == size <= MOST_LISTED else None
    i = np.flatnonzero(moved)[counts[moved].argmax()]
    yield blockers.class_order(names[output[i]], names[meant[i]], fitting)
