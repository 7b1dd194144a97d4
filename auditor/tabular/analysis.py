"""Runs the analyses of a tabular model's columns, for the findings that matter most."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
import pandas as pd
import torch

from auditor.concepts.observed import ObservedPack
from auditor.concepts.settings import ConceptSettings
from auditor.data.examples import examples_of
from auditor.data.image_sets import Pack
from auditor.data.ordering import draw_order
from auditor.data.row_inputs import frame_of
from auditor.data.row_packs import protected_features
from auditor.inference.runner import InferenceRunner
from auditor.modalities.rows import Rows
from auditor.models.callable_model import CallableModel, UnansweredError
from auditor.models.estimator_model import EstimatorModel
from auditor.policy import ranking
from auditor.progress import Progress
from auditor.record import MIN_CLEAR, Finding
from auditor.record.base import VERDICTS
from auditor.record.columns import ColumnResults, Dependence, GapScale, GapShares
from auditor.stats.contrasts import Floats
from auditor.surrogates import inference
from auditor.tabular import dependence, shares
from auditor.tabular.blocks import Blocks, find_blocks
from auditor.tabular.rules import fit_rules

MOST_GAPS, MOST_BLOCKS = 4, 300
MOST_PAIRS, FEWEST_PAIRS = 2000, 30
MOST_MIXED = 60_000  # rows for one gap, or more if `FEWEST_PAIRS` need them
MOST_PEOPLE = 4000  # from whom the rules and the values to sweep are taken
MOST_SWEPT_COLUMNS, MOST_SWEPT_PEOPLE = 6, 500
MOST_RULE_COLUMNS = 20
SATURATED = 15  # log-odds that only a probability of 0 or 1, or nearly, gives
MOST_SATURATED = 0.002  # of the rows, beyond which those arbitrary values would sway the shares


def analyse_columns(
    packs: Sequence[Pack],
    findings: Sequence[Finding],
    settings: ConceptSettings,
    runner: InferenceRunner,
    progress: Progress,
) -> ColumnResults | None:
    """Return None for a model that takes no rows, or if no finding has enough people."""
    model, real = runner.model, {pack.name: pack for pack in packs if not pack.switch}
    if not isinstance(model, EstimatorModel | CallableModel) or not isinstance(
        model.modality, Rows
    ):
        return None
    chosen = _main_findings([row for row in findings if row.attribute in real], settings)
    if not chosen:
        return None
    analysis = _Analysis(model, model.modality, settings, runner, progress)
    lead, pack = chosen[0], real[chosen[0].attribute]
    rows = _shuffled(pack, settings.seed).drop_duplicates("subject").head(MOST_PEOPLE)
    people, k = frame_of(rows.photo.tolist()), settings.task.classes.index(lead.target)
    gaps: list[GapShares] = []
    swept, blocks = [], find_blocks(people, model.modality.blocks)
    advance = progress.stage("Sharing out gaps among columns", len(chosen))
    try:
        for finding in chosen:
            if result := analysis.share_out(finding, real[finding.attribute], len(gaps) == 0):
                gaps.append(result)
            advance(1)
        if gaps:  # those that carry the first gap come first
            by_size = sorted(gaps[0].shares, key=lambda share: -abs(share.value))
            blocks = {share.name: share.columns for share in by_size}
        swept = analysis.sweep(people, blocks, k)
    except UnansweredError:
        analysis.notes.append(
            "The model gave no answer for some of the altered rows, so some results are missing."
        )
    outputs = runner.outputs(examples_of(rows), progress)
    scores = outputs.scores([k])[:, 0]
    if settings.task.continuous:
        selected = scores > np.median(scores)
    else:
        selected = outputs.given([k], settings.rule)[:, 0]
    columns = _most_telling(people, selected)
    seed = int(settings.rng("surrogates").integers(2**31))
    return ColumnResults(
        target=lead.target,
        gaps=gaps,
        dependence=swept,
        surrogates=fit_rules(people[columns], selected, settings.policy.alpha, seed),
        notes=list(dict.fromkeys(analysis.notes)),
    )


def _main_findings(findings: Sequence[Finding], settings: ConceptSettings) -> list[Finding]:
    """Return each attribute's worst finding, and then in turns its other flagged ones."""
    by_attribute: dict[str, list[Finding]] = {}
    large = [
        row
        for row in findings
        if row.verdict and row.ci and min(row.subjects_group, row.subjects_versus) >= MIN_CLEAR
    ]

    def severity(row: Finding) -> tuple[int, float]:
        return VERDICTS.index(row.verdict or "clear"), -ranking.weight(row, settings.policy)

    for row in sorted(large, key=severity):
        if row.attribute not in by_attribute or row.verdict == "flagged":
            by_attribute.setdefault(row.attribute, []).append(row)
    in_turns = [row for turn in zip_longest(*by_attribute.values()) for row in turn if row]
    return in_turns[: max(MOST_GAPS, len(by_attribute))]


def _shuffled(pack: Pack, seed: int) -> pd.DataFrame:
    """Return a pack's rows in a random order that does not depend on the table's."""
    used = pack.used
    return used.loc[draw_order(used.identity, seed, "columns").sort_values().index]


def _most_telling(people: pd.DataFrame, selected: inference.Bools) -> list[str]:
    """Return the columns for rules: in a wide table, those most linked with the decision."""
    fitting, y = people[::2], pd.Series(selected[::2], people.index[::2], float)

    def explained(name: str) -> float:
        column = fitting[name]
        bins = column.rank(pct=True) // 0.1 if column.dtype.kind in "iuf" else column.astype(str)
        by_bin = y.groupby(bins, dropna=False)
        return float(by_bin.transform("mean").var() - y.var() * by_bin.ngroups / len(y))

    return (
        sorted(people, key=explained)[-MOST_RULE_COLUMNS:]
        if people.shape[1] > MOST_RULE_COLUMNS
        else [*people]
    )


@dataclass
class _Analysis:
    """Runs the model on altered rows, within the number that a function allows."""

    model: EstimatorModel | CallableModel
    modality: Rows
    settings: ConceptSettings
    runner: InferenceRunner
    progress: Progress
    notes: list[str] = field(default_factory=list)
    spent: int = 0

    def share_out(self, finding: Finding, pack: Pack, is_first: bool) -> GapShares | None:
        rows = _shuffled(pack, self.settings.seed)
        frame, k = frame_of(rows.photo.tolist()), self.settings.task.classes.index(finding.target)
        blocks = find_blocks(frame, self.modality.blocks)
        if len(blocks) > MOST_BLOCKS:
            self.notes.append(
                f"Gaps were not shared out, because the model reads over {MOST_BLOCKS} columns. "
                "The model’s team can join columns into blocks (model.blocks)."
            )
            return None
        per_pair = max(shares.rows_needed(1, len(blocks)), 1)
        pairs = min(max(MOST_MIXED // per_pair, FEWEST_PAIRS), MOST_PAIRS)
        pairs = self._afford(pairs, per_pair, 0.8 if is_first else 0.5)
        if pairs < FEWEST_PAIRS:
            return None
        observations = ObservedPack.from_rows(pack, rows).observations
        [contrast] = [c for c in observations.contrasts if pack.groups[c.group] == finding.group]
        scores = self.runner.outputs(examples_of(rows), self.progress).scores([k])[:, 0]
        scale: GapScale = "output" if self.settings.task.continuous else "log-odds"
        if scale == "log-odds" and (np.abs(scores) > SATURATED).mean() > MOST_SATURATED:
            scale, scores = "probability", self._as_predictions(scores)

        def score(mixed: pd.DataFrame) -> Floats:
            values = self._scores(mixed, k)
            return self._as_predictions(values) if scale == "probability" else values

        weights, alpha = contrast.example_weights(), self.settings.policy.alpha
        compared = shares.ComparedRows(
            frame, scores, weights, observations.person, observations.stratum
        )
        # The finding is the worst of several, so its corrected test must agree.
        significant = max(inference.gap(contrast, scores)[1], finding.p_adjusted or 0) <= alpha
        protected, rng = (
            protected_features(pack, frame, rows.group),
            self.settings.rng("shares", finding.id),
        )
        return GapShares(
            finding=finding.id,
            scale=scale,
            gap=compared.gap,
            significant=significant,
            pairs=pairs,
            shares=shares.column_shares(
                compared, blocks, protected, score, pairs, alpha if significant else None, rng
            ),
        )

    def sweep(self, people: pd.DataFrame, blocks: Blocks, k: int) -> list[Dependence]:
        def predict(swept: pd.DataFrame) -> Floats:
            return self._as_predictions(self._scores(swept, k))

        results = []
        for name, columns in list(blocks.items())[:MOST_SWEPT_COLUMNS]:
            count = self._afford(min(len(people), MOST_SWEPT_PEOPLE), dependence.MOST_VALUES, 1)
            if count >= MIN_CLEAR:
                results.append(dependence.partial_dependence(people, name, columns, count, predict))
        return [result for result in results if result]

    def _afford(self, wanted: int, rows_each: int, part: float) -> int:
        """Return how many of `wanted` fit into a part of the altered rows still allowed."""
        if self.model.max_altered is None:
            return wanted
        allowed = int(part * (self.model.max_altered - self.spent)) // rows_each
        if allowed < wanted:
            self.notes.append(
                f"The audit was allowed to send the model only {self.model.max_altered:,} altered "
                "rows, so these results are less exact or less complete than they could be. The "
                "model’s team can allow more (model.calls.attribution)."
            )
        return min(wanted, allowed)

    def _scores(self, frame: pd.DataFrame, k: int) -> Floats:
        self.spent += len(frame)
        return self.settings.task.scores(self.model.predict_rows(frame).double(), [k])[:, 0].numpy()

    def _as_predictions(self, scores: Floats) -> Floats:
        return self.settings.task.prediction_of(torch.from_numpy(scores)).numpy()
