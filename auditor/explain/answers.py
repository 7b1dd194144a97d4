"""The sentences with which each section answers its question.

Words such as "narrows" come from the same numbers that the sentence quotes. The sentences that
the first page uses have no p-value and no layer's name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from auditor.explain.record import (
    BeforeAfter,
    Counterfactual,
    DecisionSummary,
    DiscoveredConcept,
    ExplainedFinding,
    ExplanationRecord,
    GroupLink,
    Influence,
    Intervention,
    LayerSeparation,
    Ruleset,
)
from auditor.record import MIN_TESTED, REST
from auditor.record.rules import Measure
from auditor.report.formats import Scale, count, figures, listing, number, percent, plain_name
from auditor.tasks import recorded_task

MOST_PROXIES = 2  # that an answer describes

# The answers of sections that are skipped.
NO_PACK = (
    "This needs a concept pack, which is a set of images labelled by group. Add one to the config "
    "under [[packs]]. The table of evaluation images can serve as one."
)
FEW_PEOPLE = (
    f"This needs at least {2 * MIN_TESTED} people in each of the two groups that a finding "
    "compares. Add more people to the concept pack."
)
NO_LAYER = "This needs a hidden layer that the model’s scores depend on. Choose one with --layer."
NO_LAYOUT = (
    "This needs a layer that keeps track of where things are in the image. Choose one, such as a "
    "convolutional layer, with --layer."
)
NO_CONCEPTS = (
    "This needs a concept that can be detected reliably, and none was found. List some in the "
    "config under [[explain.concepts]], or choose another layer with --layer."
)
NO_VARIETY = (
    f"This needs at least {MIN_TESTED} people with each decision, but the model decides the same "
    "way for nearly everyone. Add more people to the concept pack."
)
NO_TRAINING = (
    "This needs the labelled images that the model was trained on. Give them with --training."
)
NO_LAST_LAYER = (
    "This needs a model whose scores come straight from one last linear layer, and no such layer "
    "was found."
)
NO_LABELS = (
    "This needs training labels for the output that is explained. If the labels are for that "
    "output, name it as policy.favourable in the config."
)

EDIT_EFFECTS = {
    "narrows": "The edit narrows the gap in the model’s scores.",
    "widens": "The edit widens the gap in the model’s scores, so it is not a fix.",
    "reverses": "The edit reverses the gap in the model’s scores, so it is not a fix.",
    "shifts": (
        "The edit moves one group’s scores against the other’s. But these people showed no clear "
        "gap before the edit, so it cannot be said to close one."
    ),
    "unclear": "The edit was not shown to change the gap in the model’s scores.",
}

Compared = ExplainedFinding | LayerSeparation | GroupLink


def side(compared: Compared, own: bool) -> str:
    """Name the images of the group, or else those that they are compared with."""
    if isinstance(compared, ExplainedFinding) and compared.edited_sides:
        return compared.edited_sides[0 if own else 1]
    if not own and compared.versus == REST:
        return "the other groups’ images"
    return f"“{plain_name(compared.group if own else compared.versus)}” images"


def _sides(compared: Compared) -> str:
    where = " where {} is “{}”".format(*map(plain_name, compared.within)) if compared.within else ""
    return f"{side(compared, True)} and {side(compared, False)}{where}"


def _key(compared: Compared) -> tuple[object, ...]:
    return compared.attribute, compared.group, compared.versus, compared.within


def same_sides(first: Compared, second: Compared) -> bool:
    return _key(first) == _key(second)


def _may_be_zero(measure: Measure) -> bool:
    return measure.ci[0] <= 0 <= measure.ci[1]


def _chance_note(values: BeforeAfter) -> str:
    changed = values.before.value != values.after.value
    return ", a change that may be chance" if changed and _may_be_zero(values.change) else ""


def _percentage_points(share: float) -> str:
    return f"{100 * share:.1f} percentage points"


def _places(rank: float) -> str:
    return f"{rank:.1f} places out of 100"


def _share_closed(result: Influence) -> str:
    share = -result.without_top.value / result.gap.value
    if share > 1.05:
        return "close, and might reverse,"
    if share >= 0.95:
        return "close about all of"
    return f"close about {share:.0%} of" if share >= 0.01 else "close little or none of"


@dataclass(frozen=True)
class Answers:
    """Words the results. A section's own answer is about the first finding, which is the worst."""

    findings: dict[str, ExplainedFinding]
    decisions: dict[str, DecisionSummary]
    scale: Scale

    @classmethod
    def of(
        cls,
        findings: Sequence[ExplainedFinding],
        decisions: Sequence[DecisionSummary],
        scale: Scale,
    ) -> "Answers":
        return cls({f.id: f for f in findings}, {d.target: d for d in decisions}, scale)

    @classmethod
    def of_record(cls, explanation: ExplanationRecord) -> "Answers":
        scale = Scale(
            tolerance=0,  # an explanation never quotes it
            odds=not recorded_task(explanation.model).continuous,
            short_names=explanation.short_names,
        )
        return cls.of(explanation.findings, explanation.decisions, scale)

    def name(self, target: str) -> str:
        """Return a class's short name, in quotation marks."""
        return f"“{self.scale.name(target)}”"

    def stands_in(self, target: str) -> bool:
        """Return whether the halves of the scores stand in for the model's own decision."""
        return self.decisions[target].kind == "stand-in"

    def outcome(self, target: str, selects: bool) -> str:
        """Describe a decision, in words that can follow "the model"."""
        if self.stands_in(target):
            return f"scores {self.name(target)} in the {'higher' if selects else 'lower'} half"
        return f"{'gives' if selects else 'does not give'} {self.name(target)}"

    def counterfactual(self, result: Counterfactual) -> str:
        """Say how many decisions change when people are moved to the other side."""
        finding, flips = self.findings[result.finding], result.cav.share.value
        name, people = self.name(finding.target), count(result.people, "person", "people")
        sentences = [
            "The auditor simulated swapping the groups, by shifting what the model sees in each "
            f"image by the average difference between {_sides(finding)}."
        ]
        decided = result.own_decisions if self.stands_in(finding.target) else result.cav.share
        if decided:
            share = percent(decided.value) if decided.value else "none"
            sentences.append(f"That changes the decision on {name} for {share} of {people}.")
        else:
            sentences.append(f"No decision can be counted, since {name} has no threshold.")
        if flips:
            if self.stands_in(finding.target):
                sentences.append(
                    f"The shift moves {percent(flips)} of the people between the lower and the "
                    "higher half of the scores."
                )
            random = (
                f"A random shift of the same size does so for {percent(result.random.share.value)}"
            )
            sentences.append(
                f"{random}, which is clearly fewer."
                if result.beats_random
                else f"{random}, so this alone does not show that the group is the cause."
            )
        return " ".join(sentences)

    def layers(self, result: LayerSeparation, layers: Sequence[str], chosen: str) -> str:
        """Say which layer tells a finding's sides apart best."""
        sides = _sides(next((f for f in self.findings.values() if same_sides(f, result)), result))
        if not result.separable:
            return (
                f"No layer was shown to distinguish {sides}. What the other sections "
                f"find for these groups, at the layer {chosen}, may therefore be mostly noise."
            )
        aucs = {name: number(auc) for name, auc in zip(layers, result.auc, strict=True)}
        highest = number(max(result.auc))
        best = [name for name in layers if aucs[name] == highest]
        where = f"best at the {'layer' if len(best) == 1 else 'layers'} {listing(best, 4)}"
        if len(best) == len(layers):
            where = "at every layer that was tested"
        return (
            f"The model distinguishes {sides} {where} (AUC {highest}). The other "
            f"sections use the layer {chosen} (AUC {aucs[chosen]})."
        )

    def concepts(self, discovered: Sequence[DiscoveredConcept]) -> str:
        """Say which discovered concepts the model relies on, and which of them are proxies."""
        if not discovered:
            return (
                "The auditor found no recurring part of the images that it could detect reliably."
            )
        found = f"The auditor found {count(len(discovered), 'recurring part')} of the images"
        used = [concept for concept in discovered if any(r.relied_on for r in concept.reliance)]
        if not used:
            return f"{found}, and none was shown to matter to the model."
        names = listing([f"the “{concept.name}”" for concept in used], 4)
        proxies = sum(bool(concept.proxy_for) for concept in used)
        which = f"Of these, {proxies} also {'differs' if proxies == 1 else 'differ'}"
        if not proxies:
            which = f"{'It was not' if len(used) == 1 else 'None of these was'} shown to differ"
        elif len(used) == 1:
            which = "It also differs"
        return (
            f"{found}, and the model was shown to rely on {len(used)}: {names}. "
            f"{which} between the groups compared, as a proxy for a group does."
        )

    def proxies(
        self, finding: ExplainedFinding, discovered: Sequence[DiscoveredConcept], gap: Measure
    ) -> str:
        """Say which parts of the images may lie behind a finding, whose gap in scores is `gap`."""
        proxies = [concept for concept in discovered if finding.id in concept.proxy_for]
        if not proxies:
            return (
                "No one part of the images was shown both to differ between these groups and to "
                "matter to the model. The search can miss things such as shape and expression."
            )
        sentences = [self._proxy(finding, concept, gap) for concept in proxies[:MOST_PROXIES]]
        if len(proxies) > MOST_PROXIES:
            sentences.append(f"The report lists {len(proxies) - MOST_PROXIES} more in section 3.")
        caution = "Such a part may simply be a visible trait of the group; the annex shows it."
        return " ".join([*sentences, caution])

    def _proxy(self, finding: ExplainedFinding, concept: DiscoveredConcept, gap: Measure) -> str:
        raises = next(r for r in concept.reliance if r.target == finding.target).effect.value > 0
        in_group = next(link for link in concept.links if same_sides(link, finding)).auc > 0.5
        # A proxy can favour the side that scores lower, and is then no source of the gap.
        opposes = not _may_be_zero(gap) and (raises == in_group) != (gap.value > 0)
        return (
            f"One part of the images, the “{concept.name}”, {'raises' if raises else 'lowers'} the "
            f"score for {self.name(finding.target)}, and {side(finding, in_group)} have more of it"
            f"{', which works against the gap and so does not explain it' if opposes else ''}."
        )

    def rules(self, result: Ruleset) -> str:
        """Quote the best-supported rule for one class."""
        surrogates = (result.tree, result.decision_set, result.rulefit)
        surrogate = next((each for each in surrogates if each.rules), None)
        if surrogate is None:
            return (
                f"No rule was found for {self.name(result.target)}: none of those that the auditor "
                "tried was confirmed on the held-out people."
            )
        rule = min(surrogate.rules, key=lambda r: (not r.selects, r.p_adjusted))
        when = " and ".join(condition.text for condition in rule.conditions)
        return (
            f"When {when}, the model {self.outcome(result.target, rule.selects)} in "
            f"{percent(rule.precision.value)} of cases. The set of rules that this comes from "
            f"agrees with the model for {percent(surrogate.fidelity.value)} of held-out people, "
            f"against {percent(surrogate.baseline)} for always guessing the more common decision."
        )

    def intervention(self, result: Intervention) -> str:
        """Say what the trial edit does to a finding's gap, and what it costs."""
        finding = self.findings[result.finding]
        return (
            "As a trial, the auditor edited the model to ignore the average difference between "
            f"{_sides(finding)}. {self.edit_effect(result)} {self._edit_cost(result)}"
        )

    def edit_effect(self, result: Intervention) -> str:
        """Say what the trial edit does to the gap: in decisions, where the model makes any."""
        finding = self.findings[result.finding]
        name, effect = self.name(finding.target), EDIT_EFFECTS[result.outcome]
        show: Callable[[float], str]
        if not self.stands_in(finding.target):
            gap, subject, show = result.rate_gap, f"the share given {name}", _percentage_points
        elif result.rank_gap:
            gap, subject, show = result.rank_gap, f"the average rank for {name}", _places
        else:
            gap, subject, show = result.gap, f"the average of {name}", figures
        before, after = (
            "the same for both sides"
            if show(abs(value)) == show(0)
            else f"{show(abs(value))} higher for {side(finding, value > 0)}"
            for value in (gap.before.value, gap.after.value)
        )
        # The outcome is judged on scores, and the gap in decisions can move the other way.
        contrary = result.outcome == "narrows" and abs(gap.after.value) >= abs(gap.before.value)
        return (
            f"{effect} {'However, among' if contrary else 'Among'} the "
            f"{count(result.people, 'person', 'people')} tested, {subject} was {before} before "
            f"the edit, and is {after} after it{_chance_note(gap)}."
        )

    def _edit_cost(self, result: Intervention) -> str:
        if not (quality := result.quality):
            return "The edit’s effect on the model’s accuracy was not measured."
        metric, show = "Accuracy", percent
        if result.metric == "mae":
            metric, show = "The average error", self.scale.mean
        before, after = show(quality.before.value), show(quality.after.value)
        if before == after:
            return f"{metric} stays at {before}."
        return f"{metric} goes from {before} to {after}{_chance_note(quality)}."

    def influence(self, result: Influence) -> str:
        """Say which training images a finding's gap was traced to, if any."""
        finding = self.findings[result.finding]
        gap = f"the gap in scores for {self.name(finding.target)} between {_sides(finding)}"
        if not result.confirmed:
            return f"The auditor could not trace {gap} to particular training images."
        sentence = (
            f"The auditor estimates that retraining without {result.top:,} of the "
            f"{count(result.images, 'training image')} examined would "
            f"{_share_closed(result)} {gap}."
        )
        cells = result.cells[:1] if result.cells and result.cells[0].top > 0.9 else result.cells[:2]
        if sum(cell.top for cell in cells) <= 0.5 or not all(cell.group for cell in cells):
            return sentence
        kinds = [
            f"“{plain_name(c.group or '')}” images labelled “{plain_name(c.label)}”" for c in cells
        ]
        return f"{sentence} Most of those {result.top:,} are {' or '.join(kinds)}."

    @staticmethod
    def influence_reading(result: Influence, alpha: float) -> str:
        """Say whether the gap would narrow, and why not if the p-value is low all the same."""
        if result.confirmed:
            return "Yes"
        if result.p_adjusted > alpha:
            return "Not shown"
        if _may_be_zero(result.gap):
            return "It moves the scores, but there is no clear gap to narrow"
        return "It moves the scores, but was not shown to narrow the gap"
