"""Decide from a finding's evidence whether it is flagged, clear or inconclusive, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from math import ceil
from typing import Any

import numpy as np
from scipy import special

from auditor.concepts.judging import LimitCheck
from auditor.concepts.settings import NO_RANK_LIMIT
from auditor.concepts.subgroups import GroupComparison
from auditor.nouns import TEXT, Noun
from auditor.policy.limits import TAIL, Bools
from auditor.policy.phrases import TEAM, named, subgroup_name
from auditor.record import MIN_CLEAR, MIN_TESTED, Verdict
from auditor.record.tcav import Cause
from auditor.stats.contrasts import Floats
from auditor.stats.crossed import CrossedContrast
from auditor.stats.planning import growth_to_settle, round_up


@dataclass(frozen=True)
class Evidence:
    """A comparison with its corrected p-values. The last axis of each array is the class."""

    comparison: GroupComparison
    check: LimitCheck
    p_adjusted: Floats
    """(measures, classes). They are 1 for a subgroup or a pair that is too small to test."""
    alpha: float
    flag_z: float
    """The number of standard errors that a flag takes."""
    likely_tail: float = TAIL
    """The tail probability of the interval that must be past a limit for a gap to be likely."""

    @cached_property
    def flags(self) -> Bools:
        """Whether each measure is both past its limit and significant, as (measures, classes)."""
        return self.check.past_limit & (self.p_adjusted <= self.alpha)

    @cached_property
    def flagged(self) -> Bools:
        return np.logical_or.reduce(self.flags)

    @cached_property
    def unflagged_rank_gap(self) -> Bools:
        """Whether the rank gap is significant and past its limit, and still not flagged.

        That happens when the logits are too small, or the model is only surer of one side.
        """
        return self.check.rank_gap_past & (self.p_adjusted[-1] <= self.alpha) & ~self.flagged

    @cached_property
    def gap_likely(self) -> Bools:
        """Whether a gap past a limit is likely, even if the corrected test does not confirm it."""
        return self.check.interval_past(self.likely_tail) | self.unflagged_rank_gap | self.flagged

    @property
    def clear_tail(self) -> float:
        """The tail of the interval that clears. It is never looser than the one that is printed."""
        return min(self.alpha, TAIL)

    @cached_property
    def inside(self) -> Bools:
        """Whether every interval is inside its limit, as in a test of equivalence."""
        return self.check.interval_inside(self.clear_tail)

    def record_fields(self, i: int) -> dict[str, Any]:
        """Return the estimates and p-values of class `i`, under the record's field names."""
        measures, adjusted = self.check.measures, self.p_adjusted[:, i].tolist()
        fields = self.check.record_fields(i)
        if len(measures) > 1:
            fields |= {"rate_p_adjusted": adjusted[0], "rank_p_adjusted": adjusted[-1]}
        return fields | {
            "p_adjusted": min(adjusted),
            "lost": self.comparison.lost,
            "flagged_by": list(compress(measures, self.flags[:, i])),
        }


@dataclass(frozen=True)
class ReasonedVerdict:
    """A verdict and, if it is inconclusive, its explanation. The names are those of `Finding`."""

    verdict: Verdict
    cause: Cause | None = None
    reason: str | None = None
    more_images: int | None = None
    near_limit: bool = False


@dataclass(frozen=True)
class GroupEvidence:
    """All the evidence on one group of a pack. Methods take a position among the tested classes."""

    overall: Evidence
    """The group against the baseline or the rest, in the whole pack."""
    within: Sequence[Evidence]
    """The same comparison within each subgroup of another attribute."""
    pairs: dict[str, Evidence | None]
    """The group against each other single group, by name. None where people are too few."""
    flagged_groups: dict[str, Bools]
    """Whether each group's overall comparison is flagged."""
    noun: Noun

    def decide(self, i: int, minority_count: int) -> ReasonedVerdict:
        """Return the verdict for class `i`.

        `minority_count` is the number of people who get the class or do not, whichever is fewer.
        """
        if self._is_flagged(i):
            return ReasonedVerdict("flagged")
        if obstacle := self._obstacle_regardless_of_size(i, minority_count):
            return self._inconclusive(i, *obstacle)
        wide_pairs = {
            name: pair
            for name, pair in self.pairs.items()
            if pair and (pair.flagged[i] or not pair.check.estimate_inside[i])
        }
        likely_within = [subgroup for subgroup in self.within if subgroup.gap_likely[i]]
        doubt = self._doubt(i, [*wide_pairs], likely_within)
        if doubt is None:
            if untested := [name for name, pair in self.pairs.items() if pair is None]:
                reason = (
                    f"The pack has too few people to compare this group with {named(untested[0])} "
                    f"alone, so a gap between the two is not ruled out. {TEAM} should add "
                    f"{self.noun.plural} of both, or merge small groups (the pack’s groups "
                    "setting)."
                )
                return self._inconclusive(i, "few people", reason)
            return ReasonedVerdict("clear")
        for name, pair in wide_pairs.items():
            if pair.gap_likely[i] and pair.p_adjusted[:, i].min() <= self.overall.alpha:
                reason = (
                    f"The gap between this group and {named(name)} alone is past the limit, and "
                    f"unlikely to be chance. {TEAM} should deal with the finding for that group "
                    "first."
                )
                return self._inconclusive(i, "single group", reason)
        cause, reason = doubt
        more = self._examples_to_settle(i, [*wide_pairs.values()], likely_within)
        if more is None:
            reason += (
                f" No practical number of {self.noun.plural} is likely to flag or clear it, so an "
                "approver should decide whether it is acceptable, and record a waiver if it is."
            )
        return replace(self._inconclusive(i, cause, reason, more), near_limit=more is None)

    def _is_flagged(self, i: int) -> bool:
        # A pair with a group that is flagged already is that group's finding, and no new one.
        new_pairs = [
            pair
            for name, pair in self.pairs.items()
            if pair and not self.flagged_groups.get(name, self.overall.flagged)[i]
        ]
        return any(evidence.flagged[i] for evidence in (self.overall, *self.within, *new_pairs))

    def _obstacle_regardless_of_size(self, i: int, minority_count: int) -> tuple[Cause, str] | None:
        """Return a reason against clearing for which no larger sample is advised, if any."""
        if minority_count < MIN_TESTED:
            return "idle", (
                f"Fewer than {MIN_TESTED} people in the pack get this class, or fewer than "
                f"{MIN_TESTED} do not, so it cannot be cleared. {TEAM} should use a pack with "
                "more people of both kinds."
            )
        if not self.overall.unflagged_rank_gap[i]:
            return None
        inputs = self.noun.plural
        if self.overall.check.explained_by_confidence[i]:
            return "confidence", (
                "The model ranks one group above the other for this class, mainly because it is "
                f"less sure of itself on one group’s {inputs}, whatever the class. That matters if "
                "the product uses the scores, for example to set aside unsure cases. More "
                f"{inputs} are unlikely to change this, so an approver should decide whether it is "
                "acceptable, and record a waiver if it is."
            )
        return "small effect", (
            "The model ranks one group above the other by more than the limit, and that is "
            "unlikely to be chance. It is not flagged, because the scores themselves differ only "
            f"a little. More {inputs} are unlikely to change this, so an approver should either "
            "accept it with a waiver, or have smaller differences flagged (policy.tolerance)."
        )

    def _doubt(
        self, i: int, wide_pairs: list[str], likely_within: list[Evidence]
    ) -> tuple[Cause, str] | None:
        """Return the first reason against clearing that a larger sample could remove, if any."""
        overall = self.overall
        if not overall.check.estimate_inside[i]:
            return "unconfirmed", "The measured gap is past the limit, but it may be chance."
        if likely_within:
            within = likely_within[0].comparison.within or ("", "")
            return "subgroup", (
                f"Among {subgroup_name(*within)}, a gap past the limit is likely, but the evidence "
                "is not enough to flag it."
            )
        if not overall.inside[i]:
            return "wide interval", (
                "The measured gap is inside the limit, but the true gap could still be past it."
            )
        if wide_pairs:
            return "single group", (
                f"The measured gap between this group and {named(wide_pairs[0])} alone is past the "
                "limit, but the evidence is not enough to flag it."
            )
        if not overall.comparison.is_large:
            return "few people", (
                "The measured gap is inside the limit, but a finding can be cleared only if each "
                f"group has at least {MIN_CLEAR} people."
            )
        return None

    def _examples_to_settle(
        self, i: int, wide_pairs: list[Evidence], likely_within: list[Evidence]
    ) -> int | None:
        """Return about how many more examples would settle it, or None if no practical number."""
        overall, contrast = self.overall, self.overall.comparison.contrast
        criteria = overall.check.criteria(i, overall.flag_z, -special.ndtri(overall.clear_tail))
        for pair in wide_pairs:
            criteria += pair.check.criteria(i, pair.flag_z, 0)
        for subgroup in likely_within:
            clear_z = special.ndtri(subgroup.likely_tail)
            criteria += subgroup.check.criteria(i, subgroup.flag_z, clear_z)
        growth = growth_to_settle(criteria)
        if growth is None:
            return None
        growth = max(growth, 1.1 * MIN_CLEAR / min(contrast.n_people))
        # A user adds texts with a slot, and the audit fills each with many names.
        is_filled = self.noun == TEXT and isinstance(contrast, CrossedContrast)
        size = max(contrast.n_people) if is_filled else contrast.design.n_examples
        return round_up(size * (growth - 1))

    def _inconclusive(
        self, i: int, cause: Cause, reason: str, more_examples: int | None = None
    ) -> ReasonedVerdict:
        """Return an inconclusive verdict, whose reason also says what the intervals rule out."""
        widest = {name: max(map(abs, ends)) for name, ends in self.overall.check.gaps(i).items()}
        if "rank_gap" in widest:
            points = 100 * widest["rate_gap"], widest["rank_gap"]
            rate, rank = (ceil(10 * gap) / 10 for gap in points)
            ruled_out = f"{rate:g} percentage points in how often the groups get this class"
            if self.overall.check.limits.rank_gap < NO_RANK_LIMIT:
                ruled_out += (
                    f", or of more than {rank:g} places in 100 in how the model ranks them,"
                )
        else:
            ruled_out = f"{widest['effect']:.3g} in the model’s average output"
        reason += f" In the pack as a whole, a gap of more than {ruled_out} is ruled out."
        return ReasonedVerdict("inconclusive", cause, reason, more_examples)
