"""The one sentence with which each section answers its question."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.explain.record import (
    Condition,
    Counterfactual,
    DecisionRule,
    Depth,
    Discovered,
    Explained,
    Influence,
    Intervention,
    Link,
    Ruleset,
)
from auditor.record import MIN_TESTED, REST
from auditor.report.formats import Scale, count, listing, number, percent, points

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


def sides(each: Explained | Depth | Link) -> str:
    other = "the rest" if each.versus == REST else f"“{each.versus}”"
    return f"“{each.group}” and {other}" + (
        " where {} is “{}”".format(*each.within) if each.within else ""
    )


def joined(conditions: Sequence[Condition]) -> str:
    return " and ".join(condition.text for condition in conditions)


@dataclass(frozen=True)
class Answers:
    """Where there are several findings, a sentence is about the one that shows the most."""

    findings: dict[str, Explained]
    decisions: dict[str, DecisionRule]
    scale: Scale

    def name(self, target: str) -> str:
        return f"“{self.scale.name(target)}”"

    def outcome(self, target: str, selects: bool) -> str:
        if self.decisions[target].kind == "stand-in":
            return f"scores {self.name(target)} in the {'higher' if selects else 'lower'} half"
        return f"{'gives' if selects else 'withholds'} {self.name(target)}"

    def counterfactuals(self, results: Sequence[Counterfactual]) -> str:
        lead = max(
            results, key=lambda r: ((r.own_decisions or r.cav.share).value, r.cav.share.value)
        )
        finding, flips = self.findings[lead.finding], lead.cav.share
        name, own = self.name(finding.target), lead.own_decisions
        move = f"moving an image across the gap between {sides(finding)}"
        share, random = percent(flips.value), percent(lead.random.share.value)
        if self.decisions[finding.target].kind == "stand-in":
            effect = f"takes {share} of people past the median score for {name}"
            if own is None:
                return f"No threshold is set, but {move} {effect}."
            if not own.value:
                rarely = (self.decisions[finding.target].own_share or 0) < 0.5
                return (
                    f"No, since the model {'rarely' if rarely else 'nearly always'} gives these "
                    f"images {name} either way, but {move} takes {share} of people past the "
                    "median score for it."
                )
            return f"A few would: {move} flips {percent(own.value)} of decisions, and {effect}."
        if not flips.value:
            return f"Not for these people: {move} flips none of {lead.people:,} {name} decisions."
        sure = finding.verdict == "flagged" and lead.beats_random
        versus = "against" if lead.beats_random else "which is not clearly more than the"
        return (
            f"{'Yes:' if sure else 'In this sample,'} {move} flips {share} "
            f"of {name} decisions, {versus} {random} for a random move as long."
        )

    def layers(self, results: Sequence[Depth], layers: Sequence[str], chosen: str) -> str:
        lead = next((each for each in results if each.separable), None)
        if lead is None:
            return (
                f"No layer could be shown to tell {sides(results[0])} apart on these people, so "
                f"the direction used here, at {chosen}, may be mostly noise."
            )
        # Among layers that print the same, the chosen one or else the deepest.
        aucs = {name: round(auc, 2) for name, auc in zip(layers, lead.auc, strict=True)}
        best = max([chosen, *layers[::-1]], key=aucs.__getitem__)
        used = "there" if best == chosen else f"at {chosen} (AUC {number(aucs[chosen])})"
        return (
            f"The model tells {sides(lead)} apart best at {best} (AUC {number(aucs[best])}), and "
            f"the other sections work {used}."
        )

    def concepts(self, found: Sequence[Discovered]) -> str:
        used = [each for each in found if any(r.relied_on for r in each.reliance)]
        if not found:
            return "No part of the images recurs in a way that this layer detects reliably."
        among = count(len(found), "discovered concept")
        if not used:
            return f"Out of {among}, none could be shown to matter to the model, or to be a proxy."
        opening = f"The model relies on {len(used)} of {among}"
        proxies = [each for each in used if each.proxy_for]
        if not proxies:
            names = listing([each.name for each in used], 4)
            return f"{opening} ({names}), and none was shown to be a proxy for a group."
        finding = self.findings[proxies[0].proxy_for[0]]
        proxy_names = [each.name for each in proxies if finding.id in each.proxy_for]
        verb = "is a proxy that tells" if len(proxy_names) == 1 else "are proxies that tell"
        return f"{opening}, of which {listing(proxy_names, 4)} {verb} {sides(finding)} apart."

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
        when = joined(rule.conditions)
        if others and others[0].selects == rule.selects:
            short = len(rule.conditions) + len(others[0].conditions) <= 3
            when += f", or when {joined(others[0].conditions)}" * short
        return (
            f"The model mostly {self.outcome(result.target, rule.selects)} when "
            f"{when}, by {kind} that matches "
            f"{percent(surrogate.fidelity.value)} of held-out decisions against a baseline of "
            f"{percent(surrogate.baseline)}."
        )

    def interventions(self, results: Sequence[Intervention], layer: str) -> str:
        lead = next((each for each in results if each.outcome == "narrows"), results[0])
        finding, gap = self.findings[lead.finding], lead.gap
        verb = "does not clearly change" if lead.outcome == "unclear" else lead.outcome
        sizes = f"{self.scale.size(gap.before.value)} to {self.scale.size(gap.after.value)}"
        sizes = "an odds ratio of " * self.scale.odds + sizes
        if rank := lead.rank_gap:
            sizes = f"{points(rank.before.value)} to {points(rank.after.value)} points of rank"
        cost = f"{percent(lead.unchanged.value)} of the model’s answers stay the same"
        if quality := lead.quality:
            show = percent if lead.metric == "accuracy" else self.scale.mean
            metric = "accuracy" if lead.metric == "accuracy" else "the mean absolute error"
            cost = f"{metric} goes from {show(quality.before.value)} to {show(quality.after.value)}"
        return (
            f"Removing the direction between {sides(finding)} at {layer} {verb} the gap in "
            f"{self.name(finding.target)}, from {sizes}, "
            f"while {cost}."
        )

    def influence(self, results: Sequence[Influence]) -> str:
        lead = next((each for each in results if each.confirmed), None)
        if lead is None:
            return "No set of training images could be shown to hold up a gap on held-out people."
        finding, part = self.findings[lead.finding], -lead.without_top.value / lead.gap.value
        size = "all" if part >= 0.95 else f"about {part:.0%}" if part >= 0.01 else "under 1%"
        sentence = (
            f"Dropping {lead.top:,} of {count(lead.images, 'training image')} is estimated to "
            f"close {size} of the gap between {sides(finding)} in {self.name(finding.target)}"
        )
        cells = [
            f"{f'“{cell.group}” images' if cell.group else 'images'} labelled “{cell.label}”"
            for cell in lead.cells[:2]
        ]
        if sum(cell.top for cell in lead.cells[:2]) > 0.5 and any(c.group for c in lead.cells):
            sentence += f", and most of them are {' or '.join(cells)}"
        return f"{sentence}."
