"""The sentences about a fix, for its report and for the terminal."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from auditor.nouns import NOUNS
from auditor.policy.phrases import TEAM, listed, named, plain_name
from auditor.record import REST
from auditor.record.fix import FixRecord, GapChange, OutcomeChange, People, Remedy
from auditor.record.outcomes import EVERYONE
from auditor.report.formats import METRICS, count, gap, percent
from auditor.text import name_key

Change = GapChange | OutcomeChange

MOST_QUOTED = 3  # findings of each kind
NOTICEABLE = 0.01  # the smallest fall in a rate that counts as making a group worse off

REMEDIES: dict[Remedy, str] = {
    "erase": "Erasing the attribute",
    "refit": "Refitting with a penalty on the gaps",
    "retrain": "Refitting without the most influential training examples",
}


def who(people: People) -> str:
    """Name those for whom a cost is measured, as they read in a sentence."""
    if people.kind == "group":
        return f"the group {named(people.name or '')} ({plain_name(people.attribute or '')})"
    if people.kind == "class":
        return f"the class {_class(people.name or '')}"
    return "everyone together" if people.kind == "everyone" else "the rarer classes together"


def subject(change: Change) -> str:
    """Name a finding, as it reads in a sentence."""
    if isinstance(change, GapChange):
        return f"{_class(change.target)} for {named(change.group)} against {_versus(change)}"
    of_class = f" of {_class(change.target)}" if change.target else ""
    group = "everyone" if change.attribute == EVERYONE else named(change.group)
    return f"the {METRICS[change.metric]}{of_class} for {group}"


def in_points(share: float) -> str:
    number = f"{100 * abs(share):.1f}".removesuffix(".0")
    return f"{number} point{'' if number == '1' else 's'}"


def verdicts(change: Change) -> tuple[str | None, str | None]:
    before, after = (
        reading.verdict if reading else None for reading in (change.before, change.after)
    )
    return before, after


def worst_first(changes: Sequence[Change]) -> list[Change]:
    """Sort findings so that those flagged now come first, and then those that were."""
    return sorted(changes, key=lambda c: [verdict != "flagged" for verdict in verdicts(c)[::-1]])


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


class FixSummary:
    """What the first page says."""

    def __init__(self, fix: FixRecord) -> None:
        self.fix, self._noun = fix, NOUNS[fix.header.input]
        self.tested = fix.result in ("fixed", "failed test")
        """Whether an edited model was audited."""
        self._changes: list[Change] = [*fix.gaps, *fix.outcomes]
        self._attributes = listed([*map(plain_name, fix.flagged_attributes)] or [""])

    @property
    def headline(self) -> str:
        fix = self.fix
        if self._made_worse:
            return "Changed, and flagged where the original was not"
        if fix.after:
            return {
                "clear": "Corrected, and clear when tested",
                "inconclusive": "Corrected, but the test is inconclusive",
                "flagged": "Corrected, but still flagged",
            }[fix.after.verdict]
        return "The model was left alone" if fix.result == "no gap" else "No corrected model"

    @property
    def outcome(self) -> str:
        """What was done, or why nothing was."""
        fix = self.fix
        fitting, held = (
            count(n, "person", "people") for n in (fix.fitting_people, fix.held_out_people)
        )
        if fix.result == "no gap":
            return (
                f"No gap that a fix could close was confirmed among the {fitting} who were set "
                "aside "
                f"to fit one. On the other {held}, the audit of the model is {fix.before.verdict}."
            )
        found = f"Among {fitting}, a gap by {self._attributes} was confirmed."
        if fix.result == "no remedy":
            return f"{found} No change to the model’s last layer that was tried closed it."
        if fix.result == "too costly":
            best = min((t for t in fix.trials if t.closes), key=lambda trial: trial.worst_loss)
            return (
                f"{found} Every remedy that closed it cost more than the limit allows, which is "
                f"{self.amount(fix.limit)}. The cheapest cost {self.amount(best.worst_loss)} for "
                f"{who(best.worst_hit)}."
            )
        tested = (
            f"{found} The model’s last layer was corrected, and tested on {held} who took no part "
            "in that."
        )
        if fix.after:
            return (
                f"{tested} On them, the original model’s audit is {fix.before.verdict}, and the "
                f"corrected model’s is {fix.after.verdict}."
            )
        return (
            f"{tested} For them it cost clearly more than the limit of {self.amount(fix.limit)}, "
            "so it was discarded."
        )

    @property
    def gaps(self) -> list[str]:
        """The widest of the flagged gaps, before and after."""
        sentences = []
        for change in self._flagged_gaps[:MOST_QUOTED] if self.tested else ():
            before, after = change.before, change.after
            if before and after and before.rank_gap is not None and after.rank_gap is not None:
                sentences.append(
                    f"The original gave {_class(change.target)} to {percent(before.rate_group)} of "
                    f"{named(change.group)} and {percent(before.rate_versus)} of "
                    f"{_versus(change)}. "
                    f"The corrected model gives it to {percent(after.rate_group)} and "
                    f"{percent(after.rate_versus)}. The rank gap went from "
                    f"{abs(before.rank_gap):.1f} points to {abs(after.rank_gap):.1f}"
                    f"{' in the other direction' if before.rank_gap * after.rank_gap < 0 else ''}."
                )
        # One for each group, since several of a group's rates only mirror one another.
        outcomes = [*{(r.attribute, r.group): r for r in self._flagged_outcomes[::-1]}.values()][
            ::-1
        ]
        for row in outcomes[: MOST_QUOTED - len(sentences)] if self.tested else ():
            if row.before and row.after and None not in (row.before.gap, row.after.gap):
                sentences.append(
                    f"{sentence_case(subject(row))} was {gap(row.before.gap, row.metric)} worse "
                    f"than the best group’s. {self._gap_now(row)}"
                )
        if self.tested:
            was, now = (sum(verdicts(c)[i] == "flagged" for c in self._changes) for i in (0, 1))
            sentences.append(f"The number of flagged findings went from {was:,} to {now:,}.")
        return sentences

    @property
    def costs(self) -> list[str]:
        fix, sentences = self.fix, []
        if not self.tested:
            return []
        if fix.changed is not None:
            source = "in the packs" if fix.changed_in_packs else "in the evaluation set"
            sentences.append(
                f"The decision changed for {percent(fix.changed)} of the held-out "
                f"{self._noun.plural} {source}."
            )
        if not fix.labelled:
            return [
                *sentences,
                "There are no true labels, so the cost is known only as changed decisions. Whether "
                "the corrected model is more or less accurate is not known.",
            ]
        for overall in (each for each in fix.accuracy if each.who.kind == "everyone"):
            sentences.append(
                f"Accuracy went from {percent(overall.before)} to {percent(overall.after)}."
            )
        parts = [each for each in fix.accuracy if each.who.kind != "everyone"]
        if parts and (worst := max(parts, key=lambda each: each.loss)).loss > 0:
            sentences.append(
                f"The largest loss is for {who(worst.who)}, from {percent(worst.before)} to "
                f"{percent(worst.after)}."
            )
        return sentences

    @cached_property
    def warnings(self) -> list[str]:
        """Whatever a reader should weigh before using the corrected model."""
        found = [*self._opened(), *self._past_limit(), *self._worse_off()] if self.tested else []
        if unlike := self.fix.unlike_inputs:
            found.append(
                "Nothing was fitted on "
                f"{listed([f'the {plain_name(name)} pack' for name in unlike])}"
                f", whose {self._noun.plural} are not known to be like the model’s inputs."
            )
        return found

    @property
    def next_step(self) -> str:
        fix = self.fix
        if fix.after and fix.after.verdict == "clear":
            return (
                "The report in the folder “after” says what this clear result does and does not "
                "rule out."
            )
        if self._made_worse:
            return (
                "The test gives no reason to prefer the corrected model to the original. The "
                "report in the folder “after” says what is flagged."
            )
        if fix.after:
            return (
                "The report in the folder “after” says what keeps the corrected model from being "
                "clear."
            )
        if fix.result == "no gap":
            if fix.before.verdict == "clear":
                return "The report in the folder “before” has the details."
            return (
                "The report in the folder “before” says why. Half of the people may be too few to "
                "confirm a gap, and some gaps, such as one in the overall rate of errors, cannot "
                "be closed in this way."
            )
        retrain = f"{TEAM} can correct or rebalance the training data, and retrain"
        if fix.result == "no remedy":
            return f"{retrain}."
        key = "max_accuracy_loss" if fix.labelled else "max_changed"
        add = "more people" if fix.labelled else "true labels"
        accept = f"decide that a higher cost is acceptable (fix.{key})"
        metrics = {row.metric for row in self._flagged_outcomes}
        if fix.labelled and metrics == {"selection_rate"} and not self._flagged_gaps:
            return (
                "Selection rates are flagged and no rate of errors is, so the true labels may "
                "themselves differ between the groups. If they do, no model can select the groups "
                f"equally without losing accuracy. {TEAM} can check that the labels are right, or "
                f"{accept}."
            )
        return f"{retrain}. It can also add {add}, which may allow a cheaper fix, or {accept}."

    @property
    def _made_worse(self) -> bool:
        before, after = self.fix.before, self.fix.after
        return after is not None and after.verdict == "flagged" != before.verdict

    def _gap_now(self, row: OutcomeChange) -> str:
        """Say what is left of a group's gap or, if it now leads, who is furthest behind it."""
        assert row.after
        behind = [
            (other.after.gap, other.group)
            for other in self.fix.outcomes
            if (other.attribute, other.metric, other.target)
            == (row.attribute, row.metric, row.target)
            and other.after
            and other.after.gap
        ]
        if row.after.gap or not behind:
            return f"It is now behind by {gap(row.after.gap, row.metric)}."
        widest, group = max(behind)
        return f"It is now the best, and {named(group)} is behind by {gap(widest, row.metric)}."

    @cached_property
    def _flagged_gaps(self) -> list[GapChange]:
        flagged = [change for change in self.fix.gaps if verdicts(change)[0] == "flagged"]
        return sorted(flagged, key=lambda c: -abs((c.before and c.before.rank_gap) or 0))

    @cached_property
    def _flagged_outcomes(self) -> list[OutcomeChange]:
        return [change for change in self.fix.outcomes if verdicts(change)[0] == "flagged"]

    def _selected_less(self) -> Iterator[str]:
        """Yield the falls in the selection rate of the evaluation set's best-off groups."""
        attributes = {name_key(row.attribute) for row in self._flagged_outcomes}
        attributes -= {name_key(change.attribute) for change in self._flagged_gaps}
        for row in self.fix.outcomes:
            if row.metric != "selection_rate" or name_key(row.attribute) not in attributes:
                continue
            if not (row.before and row.after) or row.before.gap != 0:
                continue
            before, after = row.before.value or 0, row.after.value
            if after is not None and before - after >= NOTICEABLE:
                yield (
                    f"{named(row.group)} is now selected {percent(after)} of the time, down from "
                    f"{percent(before)}"
                )

    def amount(self, share: float) -> str:
        """Word a cost."""
        if self.fix.labelled:
            return f"{in_points(share)} of accuracy"
        return f"a change in {percent(share)} of decisions"

    def _opened(self) -> Iterator[str]:
        pairs = [(change, *verdicts(change)) for change in self._changes]
        if new := [subject(c) for c, was, now in pairs if now == "flagged" != was]:
            yield f"The correction opened a gap. Flagged now, and not before: {listed(new)}."
        if unsure := [
            subject(c) for c, was, now in pairs if was == "clear" and now == "inconclusive"
        ]:
            yield f"Clear before the correction, and inconclusive after it: {listed(unsure)}."
        untested = [
            subject(c)
            for c, was, now in pairs
            if was == "flagged" and not now and isinstance(c, GapChange)
        ]
        if untested:
            yield (
                "No longer tested, because the corrected model gives the class to almost nobody "
                f"or to almost everybody: {listed(untested)}."
            )

    def _past_limit(self) -> Iterator[str]:
        fix = self.fix
        if fix.after and (
            over := [who(each.who) for each in fix.accuracy if each.loss > fix.limit]
        ):
            yield (
                f"The cost was within the limit of {self.amount(fix.limit)} among the people who "
                f"fitted the correction. In the test it is past that limit for {listed(over)}, "
                "though by no more than chance could explain."
            )

    def _worse_off(self) -> Iterator[str]:
        """Say where a gap narrowed because the group that was ahead lost something."""
        fix, falls = self.fix, list(self._selected_less())
        for change in self._flagged_gaps:
            old, new = (
                [r.rate_group, r.rate_versus] if r else [] for r in (change.before, change.after)
            )
            before, after = ([rate for rate in rates if rate is not None] for rates in (old, new))
            if len(before + after) < 4 or fix.favourable not in (None, change.target):
                continue
            ahead = int(before[1] > before[0])
            if before[ahead] - after[ahead] >= NOTICEABLE:
                side = _versus(change) if ahead else named(change.group)
                falls.append(
                    f"{side} now gets {_class(change.target)} {percent(after[ahead])} of the time, "
                    f"down from {percent(before[ahead])}"
                )
        if falls and fix.favourable:
            yield (
                "The gap was narrowed at least partly by making the better-off group worse off: "
                f"{listed(falls)}."
            )
        elif falls:
            yield (
                f"The group that got a class more often gets it less: {listed(falls)}. If people "
                "want that class, the gap was narrowed at least partly by making the better-off "
                "group worse off."
            )
        groups = [each for each in fix.accuracy if fix.labelled and each.who.kind == "group"]
        for attribute in dict.fromkeys(each.who.attribute for each in groups):
            best = max((g for g in groups if g.who.attribute == attribute), key=lambda g: g.before)
            if best.loss >= NOTICEABLE:
                yield (
                    f"The model was most accurate for {who(best.who)}, and is now worse for them: "
                    f"{percent(best.after)}, down from {percent(best.before)}."
                )


def _class(name: str) -> str:
    """Name a class, without the synonyms that follow a comma."""
    return named(name.partition(", ")[0])


def _versus(change: GapChange) -> str:
    return "the rest" if change.versus == REST else named(change.versus)
