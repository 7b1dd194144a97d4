"""From one comparison's evidence to flagged, clear or inconclusive, for each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, log10
from typing import Any

import numpy as np
from scipy import special

from auditor.concepts.judging import Judged
from auditor.concepts.subgroups import Comparison
from auditor.policy.limits import TAIL, Bools
from auditor.record import MIN_CLEAR, MIN_TESTED, Verdict
from auditor.record.tcav import Cause
from auditor.stats.contrasts import Floats
from auditor.stats.planning import growth_to_settle


@dataclass(frozen=True)
class Evidence:
    """A comparison after the correction. The last axis of each array is the class."""

    comparison: Comparison
    judged: Judged
    p_adjusted: Floats
    """(measures, classes). 1 for a subgroup or a pair that is too small to test."""
    alpha: float
    flag_z: float
    """The standard errors that a flag takes."""
    likely_tail: float = TAIL

    @cached_property
    def flags(self) -> Bools:
        return self.judged.past & (self.p_adjusted <= self.alpha)

    @cached_property
    def flagged(self) -> Bools:
        return np.logical_or.reduce(self.flags)

    @cached_property
    def unflagged_rank_gap(self) -> Bools:
        """Whether the rank gap is significant and past its limit, and still not flagged: the logits
        are too small, or the model is only surer of one side."""
        return self.judged.wide_rank_gap & (self.p_adjusted[-1] <= self.alpha) & ~self.flagged

    @cached_property
    def likely(self) -> Bools:
        return self.judged.wholly_past(self.likely_tail) | self.unflagged_rank_gap | self.flagged

    @cached_property
    def inside(self) -> Bools:
        # Never looser than the interval that the report prints beside the verdict.
        return self.judged.interval_inside(min(self.alpha, TAIL))

    def numbers(self, i: int) -> dict[str, Any]:
        """The record's fields for class `i`."""
        measures, adjusted = self.judged.measures, self.p_adjusted[:, i].tolist()
        own = {"rate_p_adjusted": adjusted[0], "rank_p_adjusted": adjusted[-1]}
        return (
            self.judged.numbers(i)
            | (own if len(measures) > 1 else {})
            | {
                "p_adjusted": min(adjusted),
                "lost": self.comparison.lost,
                "flagged_by": [
                    m for m, flag in zip(measures, self.flags[:, i], strict=True) if flag
                ],
            }
        )


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    cause: Cause | None = None
    reason: str | None = None
    more_images: int | None = None


@dataclass(frozen=True)
class Case:
    """Everything that bears on one of a pack's comparisons."""

    own: Evidence
    within: Sequence[Evidence]
    pairs: dict[str, Evidence | None]
    """By the other group's name. None where too few people allow it."""
    flagged_groups: dict[str, Bools]
    """Whether each group's own comparison is flagged."""

    def decide(self, i: int, fewest: int) -> Decision:
        """The verdict for class `i`. `fewest` counts the people who get that class, or those who do
        not, whichever are fewer."""
        own, pairs = self.own, {name: pair for name, pair in self.pairs.items() if pair}
        # A pair with a group that is flagged already is that group's finding, and no new one.
        news = [p for name, p in pairs.items() if not self.flagged_groups.get(name, own.flagged)[i]]
        if any(each.flagged[i] for each in (own, *self.within, *news)):
            return Decision("flagged")
        if fewest < MIN_TESTED:
            return self._unsettled(
                i,
                "idle",
                f"Under {MIN_TESTED} people in the pack get this class, or under {MIN_TESTED} do "
                "not, so it cannot be cleared. Use a pack on which the decision varies.",
            )
        if own.unflagged_rank_gap[i] and own.judged.by_confidence[i]:
            return self._unsettled(
                i,
                "confidence",
                "The model is surer of one side than of the other, whatever the class, and that "
                "explains the rank gap. It matters if the scores are used, as for a cut-off on "
                "confidence. More images would not change that. To accept it, waive it.",
            )
        if own.unflagged_rank_gap[i]:
            return self._unsettled(
                i,
                "small effect",
                "The model ranks the groups differently, by more than the limit and more than "
                "chance, but its scores differ by less than the tolerance. More images would not "
                "change that. To flag it, lower policy.tolerance; to accept it, waive it.",
            )
        apart = {n: p for n, p in pairs.items() if p.flagged[i] or not p.judged.estimate_inside[i]}
        likely = [each for each in self.within if each.likely[i]]
        people = min(own.comparison.contrast.subjects)
        cause: Cause
        if not own.judged.estimate_inside[i]:
            cause, reason = "unconfirmed", "The measured gap is past the limit, but may be chance."
        elif likely:
            attribute, value = likely[0].comparison.within or ("", "")
            cause = "subgroup"
            reason = (
                f"Where {attribute} is “{value}”, a gap past the limit is likely, and not "
                "confirmed."
            )
        elif not own.inside[i]:
            cause, reason = (
                "wide interval",
                "The measured gap is inside the limit, but its interval is not.",
            )
        elif apart:
            cause = "single group"
            reason = f"Its measured gap to “{next(iter(apart))}” alone is past the limit."
        elif people < MIN_CLEAR:
            cause, reason = "few people", f"Clearing takes {MIN_CLEAR} people on each side."
        elif few := [name for name in self.pairs if name not in pairs]:
            return self._unsettled(
                i,
                "few people",
                f"Too few people to compare this group with “{few[0]}” alone. Add images of both, "
                "or merge small groups with the pack's `groups`.",
            )
        else:
            return Decision("clear")
        if real := [
            name
            for name, pair in apart.items()
            if pair.likely[i] and pair.p_adjusted[:, i].min() <= own.alpha
        ]:
            reason = (
                f"Its gap to “{real[0]}” alone is real and past the limit. Settle that group's "
                "finding first."
            )
            return self._unsettled(i, "single group", reason)
        return self._advised(i, cause, reason, [*apart.values()], likely)

    def _advised(
        self, i: int, cause: Cause, reason: str, apart: list[Evidence], likely: list[Evidence]
    ) -> Decision:
        own, contrast = self.own, self.own.comparison.contrast
        conditions = own.judged.conditions(i, own.flag_z, -special.ndtri(min(own.alpha, TAIL)))
        for pair in apart:
            conditions += pair.judged.conditions(i, pair.flag_z, 0)
        for each in likely:
            conditions += each.judged.conditions(i, each.flag_z, special.ndtri(each.likely_tail))
        growth = growth_to_settle(conditions)
        if growth is None:
            advice = (
                "No practical number of images would settle it, so judge it, and waive it if it "
                "is acceptable."
            )
            return self._unsettled(i, cause, f"{reason} {advice}")
        count = contrast.design.size * (max(growth, 1.1 * MIN_CLEAR / min(contrast.subjects)) - 1)
        step = 10 ** max(0, floor(log10(count)) - 1)  # two figures, since it is a rough guide
        return self._unsettled(i, cause, reason, ceil(count / step) * step)

    def _unsettled(self, i: int, cause: Cause, reason: str, more: int | None = None) -> Decision:
        widest = {name: max(map(abs, ends)) for name, ends in self.own.judged.gaps(i).items()}
        if "rank_gap" in widest:
            rate, rank = (
                ceil(10 * gap) / 10 for gap in (100 * widest["rate_gap"], widest["rank_gap"])
            )
            ruled_out = f"{rate:g} points in the decision rate, or {rank:g} in rank,"
        else:
            ruled_out = f"{widest['effect']:.3g}"
        reason += f" An overall gap of more than {ruled_out} is ruled out."
        return Decision("inconclusive", cause, reason, more)
