"""The one sentence with which each section answers its question."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.explain.record import (
    Counterfactual,
    DecisionSummary,
    DiscoveredConcept,
    ExplainedFinding,
    Influence,
    Intervention,
    LayerSeparation,
    RuleCondition,
    Ruleset,
)
from auditor.record import MIN_TESTED, REST
from auditor.report.formats import Scale, count, listing, number, percent, points

MOST_CONDITIONS = 3  # a second rule is quoted only if the two have no more than this

# The answers of sections that are skipped.
NO_PACK = "This needs a concept pack: add one under [[packs]], such as the evaluation table itself."
FEW_PEOPLE = (
    f"This needs {2 * MIN_TESTED} people on each side of a finding, half of them to hold out."
)
NO_LAYER = "This needs a hidden layer that the scores depend on: name one as explain.layer."
NO_LAYOUT = (
    "Finding concepts needs a layer that keeps the image’s layout: name one as explain.layer."
)
NO_CONCEPTS = (
    "This needs a concept that the layer detects reliably, and none was found: name some under "
    "[[explain.concepts]], or try another explain.layer."
)
NO_VARIETY = f"This needs {MIN_TESTED} people with each decision, and nearly all get the same."
NO_TRAINING = "This needs the labelled training images: give --training, or [explain.training]."
NO_LAST_LAYER = "This needs a model whose scores come straight from one last linear layer."
NO_LABELS = "This needs training labels for this output: make it policy.favourable."


def _sides(contrast: ExplainedFinding | LayerSeparation) -> str:
    other = "the rest" if contrast.versus == REST else f"“{contrast.versus}”"
    where = " where {} is “{}”".format(*contrast.within) if contrast.within else ""
    return f"“{contrast.group}” and {other}{where}"


def _all_of(conditions: Sequence[RuleCondition]) -> str:
    return " and ".join(condition.text for condition in conditions)


def _rough_share(share: float) -> str:
    if share >= 0.95:
        return "all"
    return f"about {share:.0%}" if share >= 0.01 else "under 1%"


@dataclass(frozen=True)
class Answers:
    """Words each section's answer. Of several findings, it describes the one that shows most."""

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

    def name(self, target: str) -> str:
        """Return a class's short name, in quotation marks."""
        return f"“{self.scale.name(target)}”"

    def outcome(self, target: str, selects: bool) -> str:
        """Describe a decision, in words that can follow "the model"."""
        if self.decisions[target].kind == "stand-in":
            return f"scores {self.name(target)} in the {'higher' if selects else 'lower'} half"
        return f"{'gives' if selects else 'withholds'} {self.name(target)}"

    def counterfactuals(self, results: Sequence[Counterfactual]) -> str:
        result = max(
            results, key=lambda r: ((r.own_decisions or r.cav.share).value, r.cav.share.value)
        )
        finding, flips = self.findings[result.finding], result.cav.share
        name = self.name(finding.target)
        move = f"moving an image across the gap between {_sides(finding)}"
        if self.decisions[finding.target].kind == "stand-in":
            return self._stand_in_flips(result, finding.target, move)
        share, random = percent(flips.value), percent(result.random.share.value)
        if not flips.value:
            return f"Not for these people: {move} flips none of {result.people:,} {name} decisions."
        sure = finding.verdict == "flagged" and result.beats_random
        versus = "against" if result.beats_random else "which is not clearly more than the"
        return (
            f"{'Yes:' if sure else 'In this sample,'} {move} flips {share} "
            f"of {name} decisions, {versus} {random} for a random move as long."
        )

    def _stand_in_flips(self, result: Counterfactual, target: str, move: str) -> str:
        name, real_flips = self.name(target), result.own_decisions
        effect = f"takes {percent(result.cav.share.value)} of people past the median score for"
        if real_flips is None:
            return f"No threshold is set, but {move} {effect} {name}."
        if not real_flips.value:
            rarely = (self.decisions[target].own_share or 0) < 0.5
            return (
                f"No, since the model {'rarely' if rarely else 'nearly always'} gives these "
                f"images {name} either way, but {move} {effect} it."
            )
        return (
            f"A few would: {move} flips {percent(real_flips.value)} of decisions, "
            f"and {effect} {name}."
        )

    def layers(self, results: Sequence[LayerSeparation], layers: Sequence[str], chosen: str) -> str:
        result = next((r for r in results if r.separable), None)
        if result is None:
            return (
                f"No layer could be shown to tell {_sides(results[0])} apart on these people, so "
                f"the direction used here, at {chosen}, may be mostly noise."
            )
        # Among layers whose AUCs print the same, name the chosen one, or else the deepest.
        aucs = {name: round(auc, 2) for name, auc in zip(layers, result.auc, strict=True)}
        best = max([chosen, *layers[::-1]], key=aucs.__getitem__)
        used = "there" if best == chosen else f"at {chosen} (AUC {number(aucs[chosen])})"
        return (
            f"The model tells {_sides(result)} apart best at {best} (AUC {number(aucs[best])}), "
            f"and the other sections work {used}."
        )

    def concepts(self, discovered: Sequence[DiscoveredConcept]) -> str:
        used = [concept for concept in discovered if any(r.relied_on for r in concept.reliance)]
        if not discovered:
            return "No part of the images recurs in a way that this layer detects reliably."
        among = count(len(discovered), "discovered concept")
        if not used:
            return f"Out of {among}, none could be shown to matter to the model, or to be a proxy."
        opening = f"The model relies on {len(used)} of {among}"
        proxies = [concept for concept in used if concept.proxy_for]
        if not proxies:
            names = listing([concept.name for concept in used], 4)
            return f"{opening} ({names}), and none was shown to be a proxy for a group."
        finding = self.findings[proxies[0].proxy_for[0]]
        proxy_names = [concept.name for concept in proxies if finding.id in concept.proxy_for]
        verb = "is a proxy that tells" if len(proxy_names) == 1 else "are proxies that tell"
        return f"{opening}, of which {listing(proxy_names, 4)} {verb} {_sides(finding)} apart."

    def rules(self, results: Sequence[Ruleset]) -> str:
        shown = [
            (result, surrogate, kind)
            for result in sorted(results, key=lambda r: r.tree.baseline - r.tree.fidelity.value)
            for surrogate, kind in (
                (result.tree, f"a tree of depth {result.depth}"),
                (result.decision_set, "a decision set"),
                (result.rulefit, "a set of weighted rules"),
            )
            if surrogate.rules
        ]
        if not shown:
            return (
                "No rule was found: none over these concepts predicts the model’s decisions "
                "clearly better than always giving the commoner one."
            )
        result, surrogate, kind = shown[0]
        rule, *others = sorted(surrogate.rules, key=lambda r: (not r.selects, r.p_adjusted))
        when = _all_of(rule.conditions)
        if others and others[0].selects == rule.selects:
            second = others[0]
            if len(rule.conditions) + len(second.conditions) <= MOST_CONDITIONS:
                when += f", or when {_all_of(second.conditions)}"
        return (
            f"The model mostly {self.outcome(result.target, rule.selects)} when "
            f"{when}, by {kind} that matches "
            f"{percent(surrogate.fidelity.value)} of held-out decisions against a baseline of "
            f"{percent(surrogate.baseline)}."
        )

    def interventions(self, results: Sequence[Intervention], layer: str) -> str:
        result = next((r for r in results if r.outcome == "narrows"), results[0])
        finding, gap = self.findings[result.finding], result.gap
        verb = "does not clearly change" if result.outcome == "unclear" else result.outcome
        sizes = f"{self.scale.size(gap.before.value)} to {self.scale.size(gap.after.value)}"
        if self.scale.odds:
            sizes = f"an odds ratio of {sizes}"
        if rank := result.rank_gap:
            sizes = f"{points(rank.before.value)} to {points(rank.after.value)} points of rank"
        cost = f"{percent(result.unchanged.value)} of the model’s answers stay the same"
        if quality := result.quality:
            show = percent if result.metric == "accuracy" else self.scale.mean
            metric = "accuracy" if result.metric == "accuracy" else "the mean absolute error"
            cost = f"{metric} goes from {show(quality.before.value)} to {show(quality.after.value)}"
        return (
            f"Removing the direction between {_sides(finding)} at {layer} {verb} the gap in "
            f"{self.name(finding.target)}, from {sizes}, "
            f"while {cost}."
        )

    def influence(self, results: Sequence[Influence]) -> str:
        result = next((r for r in results if r.confirmed), None)
        if result is None:
            return "No set of training images could be shown to hold up a gap on held-out people."
        finding = self.findings[result.finding]
        size = _rough_share(-result.without_top.value / result.gap.value)
        sentence = (
            f"Dropping {result.top:,} of {count(result.images, 'training image')} is estimated to "
            f"close {size} of the gap between {_sides(finding)} in {self.name(finding.target)}"
        )
        cells = [
            f"“{cell.group}” images labelled “{cell.label}”"
            if cell.group
            else f"images labelled “{cell.label}”"
            for cell in result.cells[:2]
        ]
        if sum(cell.top for cell in result.cells[:2]) > 0.5 and any(c.group for c in result.cells):
            sentence += f", and most of them are {' or '.join(cells)}"
        return f"{sentence}."
