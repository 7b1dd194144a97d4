"""The outcome audit from top to bottom."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from auditor.errors import InputError
from auditor.outcomes.estimates import estimate
from auditor.outcomes.groups import Column, Grouping, encode
from auditor.outcomes.limits import Limit, check, limit_for
from auditor.outcomes.metrics import metrics
from auditor.outcomes.predictions import Photos, Predictions
from auditor.outcomes.summary import summarise
from auditor.outcomes.verdicts import Table
from auditor.record.outcomes import EVERYONE, Assessment

MAX_CLASSES = 50
MAX_RECALL_ROWS = 5_000


@np.errstate(divide="ignore", invalid="ignore")  # NaN stands for undefined, until the record.
def assess(
    predictions: Predictions,
    groups: Mapping[str, np.ndarray],
    subjects: np.ndarray,
    *,
    listed: Mapping[str, Collection[str]] | None = None,
    limits: Sequence[Limit] = (),
    min_accuracy: float | None = None,
    alpha: float = 0.05,
) -> Assessment:
    """Measure and judge every metric in every group. Nothing here is random.

    `groups` gives each photo's group under each attribute, with "" for unknown, and `subjects`
    the person in each photo. A group in `listed` gets its rows even with no photo left.
    """
    _check_arguments(predictions, subjects, min_accuracy, alpha)
    columns = encode(groups, len(subjects), listed or {})
    photos = Photos.of(predictions)
    # Rounding depends on the order of a sum, so put the rows in an order of their own.
    codes = [column.codes for column in columns]
    rows = np.lexsort([subjects, *codes, photos.top, photos.label, photos.score])
    photos = photos.take(rows)
    _, first, person = np.unique(np.asarray(subjects)[rows], return_index=True, return_inverse=True)
    people = first[person]

    recall, left_out = _recall_classes(predictions, photos, columns)
    measured = metrics(predictions, photos, recall)
    if not measured:
        raise InputError("Outcome metrics need true labels, or a favourable outcome to select for.")
    check(limits, [metric.name for metric in measured], [column.attribute for column in columns])

    tables, summaries = [], []
    for column in columns:
        grouping = Grouping(column, rows, people)
        estimates = [estimate(metric, grouping) for metric in measured]
        summaries.append(summarise(predictions, photos, grouping, estimates, alpha))
        for each in estimates:
            limit = limit_for(limits, each.metric, column.attribute)
            minimum = min_accuracy if each.metric == "accuracy" else None
            tables.append(Table(grouping, each, limit, minimum, alpha))
    if min_accuracy is not None:
        # Groups that are each too small to tell can still be too inaccurate together.
        everyone = Grouping(Column(EVERYONE, [EVERYONE], np.zeros_like(rows)), rows, people)
        overall = estimate(next(m for m in measured if m.name == "accuracy"), everyone)
        tables.append(Table(everyone, overall, Limit("accuracy"), min_accuracy, alpha))

    family = sum(table.tests for table in tables)
    return Assessment(
        outcomes=[row for table in tables for row in table.rows(family)],
        favourable=None
        if predictions.favourable is None
        else predictions.classes[predictions.favourable],
        summaries=summaries,
        threshold=predictions.cutoff,
        tests=family,
        classes_left_out=[predictions.classes[index] for index in left_out],
    )


def _check_arguments(
    predictions: Predictions, subjects: np.ndarray, min_accuracy: float | None, alpha: float
) -> None:
    if np.shape(subjects) != (len(predictions.values),):
        raise InputError(f"Each of the {len(predictions.values)} photos needs one subject.")
    if not 0 < alpha <= 0.5:
        raise InputError(f"alpha must be above 0 and at most 0.5, not {alpha}.")
    if min_accuracy is None:
        return
    if not 0 <= min_accuracy <= 1:
        raise InputError(f"min_accuracy must be from 0 to 1, not {min_accuracy}.")
    if predictions.labels is None or predictions.task == "regression":
        raise InputError("min_accuracy needs a classifier and true labels.")


def _recall_classes(
    predictions: Predictions, photos: Photos, columns: list[Column]
) -> tuple[list[int], list[int]]:
    """The commonest classes among the labels, and the rest."""
    if predictions.task != "multiclass":
        return [], []
    known = photos.label[~np.isnan(photos.label)].astype(int)
    classes, counts = np.unique(known, return_counts=True)
    ranked = classes[np.argsort(-counts, kind="stable")].tolist()
    groups = sum(len(column.names) for column in columns)
    kept = min(MAX_CLASSES, MAX_RECALL_ROWS // max(groups, 1))
    return sorted(ranked[:kept]), sorted(ranked[kept:])
