"""What else does it rely on? Named and discovered concepts, each read off every image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from auditor.explain import discovery, proxies
from auditor.explain.bench import Bench
from auditor.explain.discovery import MIN_ACCURACY, Discovery
from auditor.explain.questions import Question
from auditor.explain.readings import Readings
from auditor.explain.record import Discovered, Named
from auditor.explain.sample import Sample
from auditor.tcav.contrasts import Floats
from auditor.text import fold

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
    bench: Bench, questions: Sequence[Question], found: Discovery | None, readings: Readings
) -> Vocabulary:
    named, values = _named(bench.sample, readings)
    described = proxies.describe(bench, questions, found, readings) if found else []
    discovered = []
    for number, k in enumerate(sorted(range(len(described)), key=lambda k: _rank(described[k])), 1):
        assert found
        name = f"D{number}"
        while name in values:  # a named concept has it
            name += "*"
        discovered.append(described[k].model_copy(update={"name": name}))
        values[name] = readings.areas[:, k].astype(np.float64)
        bench.annex.patches[name] = discovery.patches(bench, found.fit, found.typical[k])
    linked = {each.name for each in discovered if any(link.linked for link in each.links)}
    follows = _follow_groups(bench.sample, np.array([*values.values()]).T) if values else []
    concepts = [
        Concept(name, column, name in bench.annex.patches, bool(follower) or name in linked)
        for (name, column), follower in zip(values.items(), follows, strict=True)
    ]
    return Vocabulary(named, discovered, concepts)


def _rank(concept: Discovered) -> tuple[bool, bool, float]:
    relied_on = [each for each in concept.reliance if each.relied_on]
    size = max((abs(each.effect.value) for each in relied_on or concept.reliance), default=0)
    return not concept.proxy_for, not relied_on, -size


def _named(sample: Sample, readings: Readings) -> tuple[list[Named], dict[str, Floats]]:
    features = np.hstack([readings.sketch, readings.channels]).astype(np.float64)
    named, values = [], {}
    for sides in (each for pack in sample.named for each in sample.contrasts(pack)):
        name, accuracy = concept_name(sides.attribute, sides.group), None
        if sides.testable:
            ridge = RidgeClassifierCV(np.logspace(1, 5, 9), class_weight="balanced")
            detector = make_pipeline(StandardScaler(), ridge)
            detector.fit(features[sides.fit.places], sides.fit.side)
            response = detector.decision_function(features)
            accuracy = balanced_accuracy_score(sides.held.side, response[sides.held.places] > 0)
            if accuracy >= MIN_ACCURACY:
                values[name] = response
        named.append(Named(name=name, accuracy=accuracy, used=name in values))
    return named, values


def concept_name(attribute: str, group: str) -> str:
    return group if fold(attribute) == fold(group) else f"{attribute}: {group}"


def _follow_groups(sample: Sample, values: Floats) -> np.ndarray:
    """It takes no test: doubt is reason enough not to rank people on a concept."""
    follows = np.zeros(values.shape[1], bool)
    for groups in sample.protected_groups():
        halves = [sides.held for sides in groups if sides.held.contrast.testable]
        follows |= not halves
        for half in halves:
            follows |= np.abs(proxies.aucs(half, values) - 0.5) >= proxies.FOLLOWS
    return follows
