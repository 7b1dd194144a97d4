"""The outcome audit from top to bottom: measure, judge, look for blockers, and publish."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from auditor.errors import InputError
from auditor.nouns import IMAGE, Noun
from auditor.outcomes import checks
from auditor.outcomes.class_order import check_class_order
from auditor.outcomes.estimates import GroupEstimates, estimate
from auditor.outcomes.groups import GroupColumn, Grouping, encode_groups
from auditor.outcomes.limits import DefaultLimits, Limit, check_limits, listed_limit
from auditor.outcomes.privacy import Privacy, hide_unknowns, too_small_to_show
from auditor.outcomes.redaction import redact
from auditor.outcomes.summary import summarise
from auditor.outcomes.verdicts import MetricTable
from auditor.policy import blockers
from auditor.policy.limits import RateLimits
from auditor.record import Blocker
from auditor.record.outcomes import EVERYONE, Assessment, AttributeSummary, Outcome
from auditor.stats.disclosure import SharedSums
from auditor.tasks.metrics import Mean, Metric
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions
from auditor.tasks.recorded import SCORING_RATES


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
    noun: Noun = IMAGE,
) -> Assessment:
    """Measure and judge every metric in every group. Nothing here is random.

    `groups` gives each example's group under each attribute, with "" for unknown, and `subjects`
    the person in each example. A group in `listed` gets its rows even with no example left.
    `rates` and `tolerance` set the default limits, which those in `limits` replace. `shared` has
    the sums over the same examples that the concept tests publish. Reasons and blockers call the
    examples by `noun`.
    """
    columns = check_arguments(
        predictions, groups, subjects, listed or {}, limits, min_accuracy, alpha
    )
    examples, people, groupings = _in_canonical_order(predictions, columns, subjects)
    defaults = DefaultLimits(
        rates or RateLimits(), predictions.assumed, tolerance, predictions.two_sided
    )
    privacy = Privacy(predictions, examples, groupings, people, shared)
    assessor = _Assessor(
        predictions, examples, privacy, limits, defaults, min_accuracy, alpha, noun
    )

    assessor.measure_groups(groupings)
    assessor.measure_everyone(people, has_groups=bool(groupings))
    assessor.judge()
    # An intersection comes last, and is not checked apart from its attributes.
    all_blockers = [
        *assessor.attribute_blockers(groupings[: len(groups)]),
        *assessor.row_blockers(),
    ]
    if wrong_order := check_class_order(predictions, examples, noun):
        all_blockers.insert(0, wrong_order)
        assessor.put_in_doubt(wrong_order)
    assessor.withhold_small_groups()

    favourable, labelled = predictions.favourable, examples.scored & ~np.isnan(examples.label)
    return Assessment(
        outcomes=assessor.rows,
        small_cells=privacy.has_small_cells,
        blockers=all_blockers,
        class_order_doubted=wrong_order is not None,
        favourable=None if favourable is None else predictions.classes[favourable],
        summaries=[assessor.summarise(grouping) for grouping in groupings],
        threshold=predictions.cutoff,
        tests=assessor.test_count,
        skill=predictions.skill(examples.take(labelled), people[labelled]),
    )


def check_arguments(
    predictions: Predictions,
    groups: Mapping[str, np.ndarray],
    subjects: np.ndarray,
    listed: Mapping[str, Collection[str]],
    limits: Sequence[Limit],
    min_accuracy: float | None,
    alpha: float,
) -> list[GroupColumn]:
    """Raise InputError for any fault that shows without reading the outputs. Return the groups."""
    if np.shape(subjects) != (predictions.count,):
        raise InputError(f"Each of the {predictions.count} examples needs one subject.")
    if not 0 < alpha <= 0.5:
        raise InputError(f"alpha must be above 0 and at most 0.5, not {alpha}.")
    if min_accuracy is not None and not 0 <= min_accuracy <= 1:
        raise InputError(f"min_accuracy must be from 0 to 1, not {min_accuracy}.")
    names = predictions.metric_names()
    if min_accuracy is not None and "accuracy" not in names:
        raise InputError("min_accuracy needs a classifier and true labels.")
    columns = encode_groups(groups, len(subjects), listed)
    if not names:
        raise InputError(
            "Outcome metrics need true labels (data.label), or a favourable outcome to select for "
            "(policy.favourable)."
        )
    check_limits(limits, names, [column.attribute for column in columns])
    return columns


def _in_canonical_order(
    predictions: Predictions, columns: list[GroupColumn], subjects: np.ndarray
) -> tuple[PerExample, np.ndarray, list[Grouping]]:
    """Sort the examples by their contents, since rounding depends on the order of a sum.

    Return them, a number for the person in each, and their groups under each attribute.
    """
    examples, codes = predictions.per_example(), [column.codes for column in columns]
    # Narrow integers sort far faster.
    narrow = [each.astype(np.int16) for each in codes]
    order = np.lexsort([subjects, *narrow, examples.top, examples.label, examples.score])
    _, first, person = np.unique(
        np.asarray(subjects)[order], return_index=True, return_inverse=True
    )
    people = first[person]
    return examples.take(order), people, [Grouping(column, order, people) for column in columns]


@dataclass
class _MetricResult:
    """One metric under one attribute, on its way into the record."""

    grouping: Grouping
    table: MetricTable
    published: GroupEstimates
    """What the record may show. Verdicts rest on the table's own estimates, which are exact."""
    rows: list[Outcome]


class _Assessor:
    """Holds one assessment's results while `assess` takes them through its steps, in order."""

    def __init__(
        self,
        predictions: Predictions,
        examples: PerExample,
        privacy: Privacy,
        limits: Sequence[Limit],
        defaults: DefaultLimits,
        min_accuracy: float | None,
        alpha: float,
        noun: Noun,
    ) -> None:
        self.predictions, self.examples, self.privacy = predictions, examples, privacy
        self.limits, self.defaults = limits, defaults
        self.min_accuracy, self.alpha, self.noun = min_accuracy, alpha, noun
        self.metrics = predictions.metrics(examples)
        self.results: list[_MetricResult] = []

    @property
    def rows(self) -> list[Outcome]:
        return [row for result in self.results for row in result.rows]

    @property
    def test_count(self) -> int:
        return sum(result.table.test_count for result in self.results)

    def measure_groups(self, groupings: list[Grouping]) -> None:
        """Measure every metric under every attribute."""
        if not groupings:
            return
        by_attribute: list[list[_MetricResult]] = [[] for _ in groupings]
        # There can be thousands of classes, so each one's metrics are built once and let go.
        for metric in chain(self.metrics, self.predictions.by_class(self.examples)):
            for results, grouping in zip(by_attribute, groupings, strict=True):
                results.append(self._measure(metric, grouping))
        self.results += chain.from_iterable(by_attribute)

    def measure_everyone(self, people: np.ndarray, has_groups: bool) -> None:
        """Measure the model overall, if there are no groups or if accuracy has a minimum."""
        metrics: Iterable[Metric]
        if not has_groups:
            overall = [m for m in self.metrics if m.name in ("accuracy", "mae", "mean_error")]
            metrics = chain(overall, self.predictions.recalls(self.examples))
        elif self.min_accuracy is not None:
            # Groups that are each too small to tell can still be too inaccurate together.
            metrics = [metric for metric in self.metrics if metric.name == "accuracy"]
        else:
            return
        column = GroupColumn(EVERYONE, [EVERYONE], np.zeros_like(people))
        everyone = Grouping(column, np.arange(len(people)), people)
        self.results += [self._measure(metric, everyone) for metric in metrics]

    def judge(self) -> None:
        """Give every group its verdict, with all the tests corrected as one family."""
        tables, family_size = [result.table for result in self.results], self.test_count
        flag_only_tests = sum(table.test_count for table in tables if table.limit.flag_only)
        for result in self.results:
            result.rows = result.table.rows(family_size, flag_only_tests)

    def attribute_blockers(self, groupings: list[Grouping]) -> Iterator[Blocker]:
        """Yield whatever stands in the way of a clear under each of these attributes."""
        if not groupings:
            return
        rare = self.predictions.rare_classes(self.examples)
        for grouping in groupings:
            tables = [result.table for result in self._results_of(grouping)]
            yield from checks.check_lost_people(
                self.predictions, self.examples, grouping, self.noun
            )
            yield from checks.check_rare_classes(rare, grouping, self.defaults.rates, self.noun)
            yield from self._missing_setting_blockers(grouping)
            limits = {table.estimates.metric: table.limit for table in tables}
            means = [(m, limits[m.name]) for m in self.metrics if isinstance(m, Mean)]
            yield from checks.check_ungrouped(means, grouping, self.alpha)

    def row_blockers(self) -> Iterator[Blocker]:
        """Yield blockers for the flag-only rows that are inconclusive."""
        rows = self.rows
        if likely := [row for row in rows if row.cause == "likely gap"]:
            yield blockers.likely_errors(likely, self.noun)
        if uncertain := [row for row in rows if row.cause == "unknowns could flag"]:
            yield blockers.unknowns_could_flag(uncertain, self.noun)

    def put_in_doubt(self, blocker: Blocker) -> None:
        """Revise the verdicts in the light of a blocker that undermines them all."""
        for result in self.results:
            result.rows = blockers.doubt_flags(result.rows, blocker)

    def withhold_small_groups(self) -> None:
        """Remove every figure that would reveal a few people's results. Verdicts are kept."""
        tables = [(result.table.estimates, result.rows) for result in self.results]
        masks = self.privacy.groups_to_withhold(tables)
        for result, withheld in zip(self.results, masks, strict=True):
            if withheld.any() or result.published is not result.table.estimates:
                result.published = result.published.without(withheld)
                result.rows = redact(result.table, result.rows, result.published, withheld)

    def summarise(self, grouping: Grouping) -> AttributeSummary:
        published = [result.published for result in self._results_of(grouping)]
        return summarise(self.predictions, self.examples, grouping, published, self.alpha)

    def _results_of(self, grouping: Grouping) -> list[_MetricResult]:
        return [result for result in self.results if result.grouping is grouping]

    def _measure(self, metric: Metric, grouping: Grouping) -> _MetricResult:
        estimates = estimate(metric, grouping)
        # Left in, a tiny group would move the others' verdicts, and so reveal its own result.
        if (too_small := too_small_to_show(estimates)).any():
            estimates = estimates.without(too_small)
        table = self._table(metric, grouping, estimates)
        published = estimates
        if self.privacy.has_small_cells:
            published = hide_unknowns(estimates, metric, grouping, self.examples)
        return _MetricResult(grouping, table, published.in_whole_people(), rows=[])

    def _table(self, metric: Metric, grouping: Grouping, estimates: GroupEstimates) -> MetricTable:
        """Pair the estimates with their limit. True labels can excuse only a default one."""
        name, attribute = metric.name, grouping.attribute
        limit = Limit(name) if attribute == EVERYONE else listed_limit(self.limits, name, attribute)
        base_rates = standardise = None
        if limit is None and self.defaults.judges_either_side(name):
            base_rates = self._base_rates(name, grouping)
            if listed_limit(self.limits, "selection_rate", attribute):
                limit = Limit(name)  # The policy says how this decision is judged.
        if limit is None:
            limit = self.defaults.for_metric(name)
            if errors := self.predictions.within_true_classes(metric, self.examples):
                standardise = partial(estimate, errors, grouping)
        minimum = self.min_accuracy if name == "accuracy" else None
        return MetricTable(
            grouping,
            estimates,
            limit,
            minimum,
            self.alpha,
            self.examples.scored,
            base_rates,
            standardise,
            self.noun,
        )

    def _base_rates(self, metric: str, grouping: Grouping) -> np.ndarray | None:
        """Return each group's share of true labels for the decision that this metric counts."""
        if (base_rate := self.predictions.base_rate(self.examples)) is None:
            return None
        favourable = estimate(base_rate, grouping).value
        return favourable if metric == "selection_rate" else 1 - favourable

    def _missing_setting_blockers(self, grouping: Grouping) -> Iterator[Blocker]:
        """Yield blockers for gaps that a threshold or a tolerance, had one been set, could flag."""
        results, attribute = self._results_of(grouping), grouping.attribute
        level = self.alpha / max(self.test_count, 1)
        for result in results:
            metric, limit = result.table.estimates.metric, result.table.limit
            unflagged = all(row.verdict != "flagged" for row in result.rows)
            if metric in SCORING_RATES and unflagged:
                yield from checks.check_other_cutoffs(
                    self.predictions, self.examples, grouping, SCORING_RATES[metric], limit, level
                )
            elif metric == "selection_rate" and unflagged:
                yield from checks.check_other_thresholds(
                    self.predictions, self.examples, grouping, limit, level, self.noun
                )
            elif (
                metric == "mean_error"
                and self.defaults.tolerance is None
                and not listed_limit(self.limits, metric, attribute)
            ):
                estimates = [other.table.estimates for other in results]
                yield from checks.check_signed_error(estimates, attribute, level)
