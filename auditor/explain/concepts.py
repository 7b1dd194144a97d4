"""What else does the model rely on? Named and discovered concepts are measured in every example."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from auditor.explain import proxies
from auditor.explain.context import ExplainContext
from auditor.explain.discovery import MIN_ACCURACY, Discovery, patch_jpegs
from auditor.explain.features import LayerFeatures
from auditor.explain.naming import name_concept
from auditor.explain.questions import ExplainQuestion
from auditor.explain.record import DiscoveredConcept, NamedConcept
from auditor.explain.sample import ExplainSample
from auditor.explain.splits import Split
from auditor.report.formats import plain_name
from auditor.stats.contrasts import Floats
from auditor.surrogates.inference import Bools
from auditor.text import YES_OR_NO, name_key

DUPLICATE_CORRELATION = 0.9


@dataclass(frozen=True)
class MeasuredConcept:
    """A named or a discovered concept, with its value in each of the sample's examples."""

    name: str
    values: Floats
    """A higher value means more of the concept."""
    is_area: bool
    """Whether the values are shares of the image, as a discovered concept's are."""
    follows_group: bool
    """Whether it tells some protected group from the rest. No image is ever ranked on it then."""


@dataclass(frozen=True)
class ConceptSet:
    """The record's entries for all the concepts, and the values of those that can be detected."""

    named: list[NamedConcept]
    discovered: list[DiscoveredConcept]
    measured: list[MeasuredConcept]
    """The named concepts come first."""

    @property
    def distinct(self) -> list[MeasuredConcept]:
        """The concepts that vary and repeat no earlier one, so rules prefer the user's names."""
        kept: list[MeasuredConcept] = []
        for concept in self.measured:
            if concept.values.std() > 0 and all(
                abs(np.corrcoef(concept.values, earlier.values)[0, 1]) < DUPLICATE_CORRELATION
                for earlier in kept
            ):
                kept.append(concept)
        return kept


def measure_concepts(
    context: ExplainContext,
    questions: Sequence[ExplainQuestion],
    discovery: Discovery | None,
    features: LayerFeatures,
) -> ConceptSet:
    """Detect the named concepts, and test and name the discovered ones.

    The discovered concepts' typical patches go to the annex.
    """
    named, responses = _detect_named(context.sample, features)
    areas = features.areas.astype(np.float64)
    follows = _follow_groups(context.sample, np.column_stack([areas, *responses.values()])).tolist()
    discovered_follow, named_follow = follows[: areas.shape[1]], follows[areas.shape[1] :]
    measured = [
        MeasuredConcept(name, values, is_area=False, follows_group=follows_group)
        for (name, values), follows_group in zip(responses.items(), named_follow, strict=True)
    ]
    if not discovery:
        return ConceptSet(named, [], measured)
    unnamed, discovered = proxies.assess_concepts(context, questions, discovery, features), []
    for k in sorted(range(len(unnamed)), key=lambda k: _priority(unnamed[k])):
        name = name_concept(unnamed[k], taken=[concept.name for concept in measured])
        follows_group = discovered_follow[k] or any(link.linked for link in unnamed[k].links)
        discovered.append(unnamed[k].model_copy(update={"name": name}))
        measured.append(
            MeasuredConcept(name, areas[:, k], is_area=True, follows_group=follows_group)
        )
        # A face that was shown beside a cue that follows a group would be labelled with that group.
        context.annex.patches[name] = patch_jpegs(
            context, discovery.fit, discovery.typical[k], hide_rest=follows_group
        )
    return ConceptSet(named, discovered, measured)


def concept_name(attribute: str, group: str) -> str:
    """Name a group of a pack, as in "hair: red". A group such as "yes" adds nothing to the name."""
    redundant = name_key(group) == name_key(attribute) or YES_OR_NO.get(name_key(group))
    return plain_name(attribute) if redundant else f"{plain_name(attribute)}: {plain_name(group)}"


def _priority(concept: DiscoveredConcept) -> tuple[bool, bool, float]:
    """Sort proxies first, then other concepts that the model relies on, each by their effect."""
    relied_on = [reliance for reliance in concept.reliance if reliance.relied_on]
    effects = [abs(reliance.effect.value) for reliance in relied_on or concept.reliance]
    return not concept.proxy_for, not relied_on, -max(effects, default=0)


def _detect_named(
    sample: ExplainSample, features: LayerFeatures
) -> tuple[list[NamedConcept], dict[str, Floats]]:
    """Fit a detector for each named concept, and also return the accurate ones' responses."""
    named, responses = [], {}
    for pack in sample.concept_packs:
        for sides in sample.contrasts_of(pack):
            name, accuracy = concept_name(sides.attribute, sides.group), None
            if sides.testable:
                response, held = _detector_response(sides.fit, features), sides.held
                accuracy = balanced_accuracy_score(held.side, response[held.indices] > 0)
                if accuracy >= MIN_ACCURACY:
                    responses[name] = response
            named.append(NamedConcept(name=name, accuracy=accuracy, used=name in responses))
    return named, responses


def _detector_response(fit: Split, features: LayerFeatures) -> Floats:
    """Return the better of two linear detectors' responses to every example.

    Channel means suit a concept that can be anywhere, and the sketch one that has a fixed place.
    """
    candidates = []
    for inputs in (features.channels.astype(np.float64), features.sketch.astype(np.float64)):
        ridge = RidgeClassifierCV(np.logspace(-1, 5, 13), class_weight="balanced")
        detector = make_pipeline(StandardScaler(), ridge).fit(inputs[fit.indices], fit.side)
        candidates.append((ridge.best_score_, detector.decision_function(inputs)))
    _, response = max(candidates, key=lambda candidate: candidate[0])
    return response


def _follow_groups(sample: ExplainSample, values: Floats) -> Bools:
    """Return whether each column of `values` may follow a protected group.

    No significance test is made, since doubt is reason enough not to rank people on a concept.
    If an attribute has too few people to tell, every concept is taken to follow it.
    """
    follows = np.zeros(values.shape[1], bool)
    for groups in sample.protected_groups():
        testable = [split for split in groups if split.contrast.testable]
        if not testable:
            follows[:] = True
        for split in testable:
            follows |= np.abs(proxies.aucs(split, values) - 0.5) >= proxies.MIN_LINK
    return follows
