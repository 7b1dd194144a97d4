"""The outcome audit from top to bottom."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from auditor.errors import InputError
from auditor.outcomes import checks, class_order
from auditor.outcomes.estimates import Estimate, estimate
from auditor.outcomes.groups import Column, Grouping, encode
from auditor.outcomes.limits import Defaults, Limit, check, listed_limit
from auditor.outcomes.privacy import Privacy, too_few, without_results
from auditor.outcomes.summary import summarise
from auditor.outcomes.verdicts import HIDDEN, LIKELY, Table
from auditor.policy import blockers
from auditor.policy.limits import RateLimits
from auditor.record.outcomes import EVERYONE, Assessment
from auditor.stats.disclosure import SharedSums
from auditor.tasks.metrics import Mean, Metric, Rate
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions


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
    rates: RateLimits | None = None,
    tolerance: float | None = None,
    shared: SharedSums | None = None,
) -> Assessment:
    """Measure and judge every metric in every group. Nothing here is random.

    `groups` gives each photo's group under each attribute, with "" for unknown, and `subjects`
    the person in each photo. A group in `listed` gets its rows even with no photo left.
    """
    columns = check_arguments(
        predictions, groups, subjects, listed or {}, limits, min_accuracy, alpha
    )
    photos = predictions.per_example()
    # Rounding depends on the order of a sum, so put the rows in an order of their own.
    codes = [column.codes for column in columns]
    rows = np.lexsort([subjects, *codes, photos.top, photos.label, photos.score])
    photos = photos.take(rows)
    _, first, person = np.unique(np.asarray(subjects)[rows], return_index=True, return_inverse=True)
    people = first[person]

    measured = predictions.metrics(photos)
    defaults = Defaults(
        rates or RateLimits(), predictions.assumed, tolerance, predictions.two_sided
    )

    groupings = [Grouping(column, rows, people) for column in columns]
    privacy = Privacy(predictions, photos, groupings, people, shared)
    shown: dict[Table, Estimate] = {}

    def table(metric: Metric, grouping: Grouping) -> Table:
        found, attribute = estimate(metric, grouping), grouping.attribute
        # Or the other groups' verdicts would tell whether a lone person is better off.
        found = found.without(few) if (few := too_few(found)).any() else found
        own = (
            Limit(metric.name)
            if attribute == EVERYONE
            else listed_limit(limits, metric.name, attribute)
        )
        minimum = min_accuracy if metric.name == "accuracy" else None
        true_rates = None
        if defaults.either_side(metric.name) and not own:
            if listed_limit(limits, "selection_rate", attribute):
                own = Limit(metric.name)  # the policy says how this decision is judged
            true_rates = _true_rates(predictions, photos, grouping, metric.name)
        errors = None if own else predictions.within_true_classes(metric, photos)
        adjusted = partial(estimate, errors, grouping) if errors else None
        limit = own or defaults(metric.name)
        made = Table(grouping, found, limit, minimum, alpha, photos.scored, true_rates, adjusted)
        discreet = _discreet(found, metric, grouping, photos) if privacy.small_cells else found
        shown[made] = discreet.in_whole_people()
        return made

    by_attribute = [[table(metric, grouping) for metric in measured] for grouping in groupings]
    for metric in predictions.by_class(photos) if groupings else []:
        for own, grouping in zip(by_attribute, groupings, strict=True):
            own.append(table(metric, grouping))
    everyone = Grouping(Column(EVERYONE, [EVERYONE], np.zeros_like(rows)), rows, people)
    tables = [each for own in by_attribute for each in own]
    if not groupings:
        tables += [table(metric, everyone) for metric in _overall(predictions, photos, measured)]
    elif min_accuracy is not None:
        # Groups that are each too small to tell can still be too inaccurate together.
        tables += [table(metric, everyone) for metric in measured if metric.name == "accuracy"]
    family = sum(each.tests for each in tables)
    flag_only = sum(each.tests for each in tables if each.limit.flag_only)
    judged = [each.rows(family, flag_only) for each in tables]
    outcomes = [row for own in judged for row in own]

    found = [*class_order.check(predictions, photos)]
    flagged = {(row.attribute, row.metric) for row in outcomes if row.verdict == "flagged"}
    if doubted := bool(found):
        judged = [blockers.in_doubt(own, found[0]) for own in judged]
    level, rare = alpha / max(family, 1), predictions.rare_classes(photos) if groups else None
    for own, grouping in zip(by_attribute[: len(groups)], groupings, strict=False):
        found += checks.lost_people(predictions, photos, grouping)
        found += checks.rare_classes_together(rare, grouping, defaults.rates)
        for each in own:
            name, attribute = each.estimate.metric, grouping.attribute
            if name == "selection_rate" and (attribute, name) not in flagged:
                found += checks.threshold(predictions, photos, grouping, each.limit, level)
            if (
                name == "mean_error"
                and tolerance is None
                and not listed_limit(limits, name, attribute)
            ):
                found += checks.signed_error([t.estimate for t in own], attribute, level)
        means = [(m, t.limit) for m, t in zip(measured, own, strict=False) if isinstance(m, Mean)]
        found += checks.ungrouped(means, grouping, alpha)
    if likely := [row for row in outcomes if row.reason == LIKELY]:
        found.append(blockers.likely_errors(likely))
    if hidden := [row for row in outcomes if row.reason == HIDDEN]:
        found.append(blockers.unknowns_could_flag(hidden))
    outcomes = []
    withheld = privacy.withheld([(t.estimate, own) for t, own in zip(tables, judged, strict=True)])
    for each, own_rows, groups_hidden in zip(tables, judged, withheld, strict=True):
        if groups_hidden.any() or shown[each] is not each.estimate:
            shown[each] = shown[each].without(groups_hidden)
            own_rows = each.published(own_rows, shown[each], groups_hidden)
        outcomes += own_rows
    favourable, known = predictions.favourable, photos.scored & ~np.isnan(photos.label)
    return Assessment(
        outcomes=outcomes,
        small_cells=privacy.small_cells,
        blockers=found,
        class_order_doubted=doubted,
        favourable=None if favourable is None else predictions.classes[favourable],
        summaries=[
            summarise(predictions, photos, grouping, [shown[each] for each in own], alpha)
            for own, grouping in zip(by_attribute, groupings, strict=True)
        ],
        threshold=predictions.cutoff,
        tests=family,
        skill=predictions.skill(photos.take(known), people[known]),
    )


def _discreet(found: Estimate, metric: Metric, grouping: Grouping, photos: PerExample) -> Estimate:
    """The estimate without the details that depend on the results of people outside each group."""
    if not isinstance(metric, Rate):
        return found
    if found.extremes or metric.name == "precision":
        blind = estimate(without_results(metric, grouping, np.isnan(photos.label)), grouping)
        found = replace(found, extremes=blind.extremes, unlabelled=blind.unlabelled)
    return found if metric.strata is None else found.rounded()


def check_arguments(
    predictions: Predictions,
    groups: Mapping[str, np.ndarray],
    subjects: np.ndarray,
    listed: Mapping[str, Collection[str]],
    limits: Sequence[Limit],
    min_accuracy: float | None,
    alpha: float,
) -> list[Column]:
    """Everything that can be wrong, found without reading the outputs. Returns the groups."""
    if np.shape(subjects) != (predictions.count,):
        raise InputError(f"Each of the {predictions.count} photos needs one subject.")
    if not 0 < alpha <= 0.5:
        raise InputError(f"alpha must be above 0 and at most 0.5, not {alpha}.")
    if min_accuracy is not None and not 0 <= min_accuracy <= 1:
        raise InputError(f"min_accuracy must be from 0 to 1, not {min_accuracy}.")
    names = predictions.metric_names()
    if min_accuracy is not None and "accuracy" not in names:
        raise InputError("min_accuracy needs a classifier and true labels.")
    columns = encode(groups, len(subjects), listed)
    if not names:
        raise InputError("Outcome metrics need true labels, or a favourable outcome to select for.")
    check(limits, names, [column.attribute for column in columns])
    return columns


def _overall(
    predictions: Predictions, photos: PerExample, measured: list[Metric]
) -> Iterator[Metric]:
    """With no groups: how good the model is, overall and by class."""
    yield from (metric for metric in measured if metric.name in ("accuracy", "mae", "mean_error"))
    yield from predictions.recalls(photos)


def _true_rates(
    predictions: Predictions, photos: PerExample, grouping: Grouping, metric: str
) -> np.ndarray | None:
    if (base_rate := predictions.base_rate(photos)) is None:
        return None
    rates = estimate(base_rate, grouping).sample.value
    return rates if metric == "selection_rate" else 1 - rates
