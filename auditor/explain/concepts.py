"""What else does it rely on? Named and discovered concepts, each read off every image."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from auditor.data.columns import YES_OR_NO
from auditor.explain import discovery, proxies
from auditor.explain.bench import ExplainContext
from auditor.explain.discovery import MIN_ACCURACY, Discovery
from auditor.explain.questions import Question
from auditor.explain.readings import Readings
from auditor.explain.record import Discovered, Named
from auditor.explain.sample import Half, Sample
from auditor.stats.contrasts import Floats
from auditor.text import name_key

SAME = 0.9  # a correlation


@dataclass(frozen=True)
class Concept:
    name: str
    values: Floats
    """For each of the sample's views. Higher is more of it."""
    is_area: bool
    """Whether the values are shares of the image, as a discovered concept's are."""
    follows_group: bool
    """Whether it tells some protected group from the rest. No image is ever ranked on it then."""


@dataclass(frozen=True)
class Vocabulary:
    named: list[Named]
    discovered: list[Discovered]
    concepts: list[Concept]
    """The named ones first."""

    @property
    def distinct(self) -> list[Concept]:
        """Without those that repeat an earlier one, so that a rule takes the name users gave."""
        kept: list[Concept] = []
        for concept in (each for each in self.concepts if each.values.std() > 0):
            if all(abs(np.corrcoef(concept.values, c.values)[0, 1]) < SAME for c in kept):
                kept.append(concept)
        return kept


def vocabulary(
    bench: ExplainContext,
    questions: Sequence[Question],
    found: Discovery | None,
    readings: Readings,
) -> Vocabulary:
    named, responses = _named(bench.sample, readings)
    areas = readings.areas.astype(np.float64)
    follows = _follow_groups(bench.sample, np.column_stack([areas, *responses.values()])).tolist()
    concepts = [
        Concept(name, values, False, follower)
        for (name, values), follower in zip(
            responses.items(), follows[areas.shape[1] :], strict=True
        )
    ]
    if not found:
        return Vocabulary(named, [], concepts)
    described, discovered = proxies.describe(bench, questions, found, readings), []
    names = (name for number in count(1) if (name := f"D{number}") not in responses)
    for k in sorted(range(len(described)), key=lambda k: _rank(described[k])):
        name, follower = next(names), follows[k] or any(link.linked for link in described[k].links)
        discovered.append(described[k].model_copy(update={"name": name}))
        concepts.append(Concept(name, areas[:, k], True, follower))
        # Beside a cue that follows a group, a face would be labelled with that group.
        bench.annex.patches[name] = discovery.patches(bench, found.fit, found.typical[k], follower)
    return Vocabulary(named, discovered, concepts)


def _rank(concept: Discovered) -> tuple[bool, bool, float]:
    relied_on = [each for each in concept.reliance if each.relied_on]
    size = max((abs(each.effect.value) for each in relied_on or concept.reliance), default=0)
    return not concept.proxy_for, not relied_on, -size


def _named(sample: Sample, readings: Readings) -> tuple[list[Named], dict[str, Floats]]:
    named, values = [], {}
    for sides in (each for pack in sample.named for each in sample.contrasts(pack)):
        name, accuracy = concept_name(sides.attribute, sides.group), None
        if sides.testable:
            response = _detect(sides.fit, readings)
            accuracy = balanced_accuracy_score(sides.held.side, response[sides.held.places] > 0)
            if accuracy >= MIN_ACCURACY:
                values[name] = response
        named.append(Named(name=name, accuracy=accuracy, used=name in values))
    return named, values


def _detect(fit: Half, readings: Readings) -> Floats:
    """Channels suit a concept that can be anywhere, and the whole layer one that has its place."""
    tried = []
    for features in (readings.channels.astype(np.float64), readings.sketch.astype(np.float64)):
        ridge = RidgeClassifierCV(np.logspace(-1, 5, 13), class_weight="balanced")
        detector = make_pipeline(StandardScaler(), ridge).fit(features[fit.places], fit.side)
        tried.append((ridge.best_score_, detector.decision_function(features)))
    return max(tried, key=lambda each: each[0])[1]


def concept_name(attribute: str, group: str) -> str:
    plain = name_key(group) == name_key(attribute) or YES_OR_NO.get(name_key(group))
    return attribute if plain else f"{attribute}: {group}"


def _follow_groups(sample: Sample, values: Floats) -> np.ndarray:
    """It takes no test: doubt is reason enough not to rank people on a concept."""
    follows = np.zeros(values.shape[1], bool)
    for groups in sample.protected_groups():
        halves = [sides.held for sides in groups if sides.held.contrast.testable]
        follows |= not halves
        for half in halves:
            follows |= np.abs(proxies.aucs(half, values) - 0.5) >= proxies.FOLLOWS
    return follows
