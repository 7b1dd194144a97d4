"""The table's columns of served scores and decisions, and which images differ from them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from auditor.config import DataConfig
from auditor.data import numbers
from auditor.data.columns import YES_OR_NO, mapped
from auditor.data.packs import ImageSet
from auditor.errors import InputError
from auditor.served.results import TOP, Results, ScoreColumn
from auditor.tasks.evaluation_set import EvaluationSet
from auditor.text import name_key

# An output may be off by this share of the outputs' standard deviation, and a classifier's by at
# most this much in log-odds. Half precision is well inside both.
TOLERANCE, MOST_LOG_ODDS = 0.1, 0.25
MOST_OF_ALL = 0.01  # the share of all images that may differ
FEWEST, FEWEST_OF_GROUP = 20, 10  # images with a served result
HOW_TO_STATE = (
    'Under [data], say what each value means, with decisions = { "VALUE" = "CLASS" }. The class '
    '"unknown" sets a value aside.'
)


class Served:
    """The served model's results, from the table of evaluation images."""

    def __init__(self, data: ImageSet, config: DataConfig, evaluation: EvaluationSet) -> None:
        self.task, self.rule, self._table = evaluation.task, evaluation.rule, data.table
        self.data = data
        self._reader, self.decision = evaluation.reader, config.decision
        by_class = config.score if isinstance(config.score, dict) else {}
        self.scores = [self._score(name, (self.task.index(k),)) for k, name in by_class.items()]
        if isinstance(config.score, str):
            self.scores.append(self._score(config.score, self._targets(config.score)))
        self.decisions = pd.Series(np.nan, data.rows.index)
        """Each image's class, or 1 and 0 for whether it got `yes_class`."""
        self.by_class, self.yes_class = self.task.exclusive, self.rule.favourable
        self.tags: dict[int, pd.Series] = {}
        """For each label of a multi-label model, 1 and 0 for whether each image got it."""
        if config.decision:
            self._read_decisions(config.decision, config.decisions)
        favourable = [k for k in (self.rule.favourable, self.yes_class) if k is not None]
        scored = (k for column in self.scores for k in column.targets)
        self.classes = list({*scored, *favourable, *self.tags, TOP})

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.scores] + [self.decision or ""] * bool(self.decision)

    def known(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows that have something to compare with."""
        return rows[np.any([each[rows.index].notna() for each in self._values], 0)]

    def check_coverage(self, rows: pd.DataFrame) -> None:
        """A few rows, or one group's alone, would prove nothing."""
        for name, values in zip(self.columns, self._values, strict=False):
            given = values[rows.index].notna()
            groups = given.groupby(rows.group).agg(["sum", "size"])
            short = groups.index[groups["sum"] < (groups["size"] // 2).clip(upper=FEWEST_OF_GROUP)]
            if given.sum() < min(FEWEST, len(rows)) or len(short):
                where = f', and too few of them in the group "{short[0]}"' if len(short) else ""
                raise InputError(
                    f'The column "{name}" has a value for {given.sum():,} of {len(rows):,} photos'
                    f"{where}. The check takes {FEWEST}, with {FEWEST_OF_GROUP} in each group. "
                    "Fill it in, or remove it from [data]."
                )

    @property
    def _values(self) -> list[pd.Series]:
        return [*(column.values for column in self.scores), self.decisions]

    def _targets(self, column: str) -> tuple[int, ...]:
        task, favourable = self.task, self.rule.favourable
        if (named := replace(self._reader, column=column).named_class) is not None:
            return (named,)
        if favourable is None and not task.exclusive:
            example = f'{{ "{task.classes[0]}" = "{column}" }}'
            raise InputError(f"Say which output data.score is for, as in score = {example}.")
        return (*([] if favourable is None else [favourable]), *[TOP] * task.exclusive)

    def _score(self, name: str, targets: tuple[int, ...]) -> ScoreColumn:
        texts = self._table.labels(name)
        parsed = numbers.parse(set(texts) - {""}, f'The column "{name}"', self._table.decimal_comma)
        values = texts.map(parsed).astype(float)
        if parsed and {*parsed.values()} <= {0, 1}:
            raise InputError(
                f'"{name}" has only 0 and 1. Give it as data.decision, not as a score.'
            )
        # A fine scale may be cut off, and not rounded. On a coarse one that would prove too little.
        step = _step(values)
        return ScoreColumn(name, targets, values, step if step < values.std() / 5 else step / 2)

    def _read_decisions(self, name: str, mapping: dict[str, str]) -> None:
        task, favourable, reader = (
            self.task,
            self.rule.favourable,
            replace(self._reader, column=name),
        )
        own = {k: k for k in task.classes if not k.isdecimal()}  # a class may be named "unknown"
        texts = mapped(self._table, name, own | mapping)
        distinct = sorted(set(texts) - {""})
        if len(distinct) == 1 and (texts == "").any():
            raise InputError(
                f'The column "{name}" has only "{distinct[0]}" and blanks, which would prove '
                "nothing. If a blank is the other decision, write that out."
            )
        answers = reader.are_answers(distinct)
        if task.continuous and (self.rule.threshold is None or not answers):
            raise InputError(
                "A regression's data.decision is yes or no, and needs policy.threshold."
            )
        named = reader.named_class if not (task.continuous or task.two_sided) else None
        if favourable is None and named is None and answers and not task.exclusive:
            raise InputError("Set policy.favourable to the output that data.decision is about.")
        indices = task.exclusive and all(text.isdecimal() for text in distinct)
        stated = task.two_sided and reader.stated_yes_class is not None
        try:
            if task.lists_classes(reader, distinct):
                tags = reader.tags(distinct)
                for k in range(len(task.classes)):
                    self.tags[k] = texts.map({text: k in own for text, own in tags.items()})
                self.decisions = self.tags[favourable or 0].astype(float)
            elif answers and named is not None:
                self.by_class, self.yes_class = False, named
                self.decisions = texts.map(
                    {t: YES_OR_NO[name_key(t)] ^ reader.negates(named) for t in distinct}
                )
            elif answers and indices and task.two_sided and favourable == 0 and not stated:
                raise InputError(f'A 1 in the column "{name}" could mean either class.')
            elif answers and not stated and favourable is not None:
                self.by_class = False  # a yes is the favourable outcome
                self.decisions = texts.map({text: YES_OR_NO[name_key(text)] for text in distinct})
            else:
                self.decisions = texts.map(task.read_labels(reader, distinct)).astype(float)
        except InputError as error:
            raise InputError(f"{error} {HOW_TO_STATE}") from None

    def tolerance(self, results: Results, target: int) -> float:
        spread = TOLERANCE * float(results.scores[target].std())
        return max(spread if self.task.continuous else min(spread, MOST_LOG_ODDS), 1e-6)

    def score_errors(self, results: Results, rows: pd.Index) -> np.ndarray:
        """For each image, its largest distance from a served score, in tolerances."""
        continuous, errors = self.task.continuous, [np.zeros(len(rows))]
        for column in self.scores:
            readings = (
                column.distances(results, k, rows, continuous) / self.tolerance(results, k)
                for k in column.targets
            )
            errors.append(min(readings, key=lambda each: each.clip(max=1e6).mean()))
        return np.max(errors, 0)

    def decisions_differ(self, results: Results, rows: pd.Index) -> np.ndarray:
        """For each image, whether its decision differs. One on the very edge may go either way."""
        served = self.decisions[rows].to_numpy(float)
        known, k = ~np.isnan(served), self.yes_class
        if self.tags:
            wrong = [
                self.crosses_threshold(results, k, given[rows].to_numpy(float))
                for k, given in self.tags.items()
            ]
            return known & np.any(wrong, 0)
        if k is None or self._by_top_class:
            ours = results.top if self.by_class else results.top == k
            return known & (ours != served) & (results.margin > self.tolerance(results, TOP))
        return known & self.crosses_threshold(results, k, served == k if self.by_class else served)

    @property
    def _by_top_class(self) -> bool:
        thresholded = self.rule.threshold is not None and self.yes_class == self.rule.favourable
        return self.task.by_top_class and not thresholded

    def decision_differences(self, results: Results, rows: pd.Index) -> pd.Series:
        """For each image: 1 if only the served model gives it `yes_class`, and -1 if only the
        audited one does, however near the threshold it is. NaN where that is unknown."""
        served, k = self.decisions[rows].astype(float), self.yes_class
        if k is None:
            return served * np.nan
        ours = results.top == k if self._by_top_class else results.scores[k] >= self._cut
        return (served == k if self.by_class else served).astype(float).where(served.notna()) - ours

    @property
    def _cut(self) -> float:
        return self.task.score_at(self.rule.threshold)

    def crosses_threshold(self, results: Results, k: int, served: np.ndarray) -> np.ndarray:
        """Whether each image is clearly on the other side of class `k`'s threshold than served."""
        edge = np.abs(results.scores[k] - self._cut) <= self.tolerance(results, k) / 2
        return ((results.scores[k] >= self._cut) != served) & ~edge

    def differing(self, results: Results, rows: pd.Index) -> np.ndarray:
        """Whether each image's score or decision differs from the served one."""
        return (self.score_errors(results, rows) > 1) | self.decisions_differ(results, rows)


def _step(values: pd.Series) -> float:
    """The coarsest grid that the values lie on: so many decimals, or that of half precision."""
    known = values.dropna().to_numpy()
    steps = sorted([2.0**-8, 2.0**-11, *(10.0**-places for places in range(7))], reverse=True)
    on_grid = (s for s in steps if np.allclose(known, (known / s).round() * s, 1e-7, 1e-12))
    return next(on_grid, 1e-7)
