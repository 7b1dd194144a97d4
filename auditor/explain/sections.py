"""Runs each method, and puts its results and its answer into a section of the record."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from auditor.attribution.grids import Grid
from auditor.explain import answers, counterfactuals, sorting, training
from auditor.explain.answers import Answers
from auditor.explain.concepts import ConceptSet, measure_concepts
from auditor.explain.context import ExplainContext
from auditor.explain.discovery import Discovery, discover
from auditor.explain.features import extract_features
from auditor.explain.intervention import measure_interventions
from auditor.explain.layer_choice import LayerChoice
from auditor.explain.partial_forward import PartialForward
from auditor.explain.questions import ExplainQuestion
from auditor.explain.record import (
    Concepts,
    Counterfactuals,
    Influences,
    Interventions,
    Layers,
    Rules,
    Ruleset,
)
from auditor.explain.rulesets import fit_rulesets
from auditor.models.last_layer import find_last_layer
from auditor.tasks.training_set import TrainingSet
from auditor.tasks.true_labels import TrueLabels

TRIAL_EXAMPLES = 6  # the examples that are run to find out how the model is built


@dataclass(frozen=True)
class LayerSections:
    """The five sections that need a hidden layer."""

    counterfactuals: Counterfactuals
    layers: Layers
    concepts: Concepts
    rules: Rules
    interventions: Interventions

    @classmethod
    def skipped(cls, reason: str) -> "LayerSections":
        return cls(
            Counterfactuals(answer=reason, skipped=True),
            Layers(answer=reason, skipped=True),
            Concepts(answer=reason, skipped=True),
            Rules(answer=reason, skipped=True),
            Interventions(answer=reason, skipped=True),
        )


def layer_sections(
    context: ExplainContext,
    questions: Sequence[ExplainQuestion],
    choice: LayerChoice,
    evaluation_labels: TrueLabels,
    wording: Answers,
) -> LayerSections:
    """Run the methods that work at the chosen layer."""
    x, layer = _trial_batch(context), choice.layer
    forward, grid = PartialForward(context.model, layer, x), Grid.of(layer, x.shape[-2:])
    flips = counterfactuals.measure_flips(context, questions, choice.directions, forward)
    discovery = discover(context, list(choice.directions), grid, x.shape[-2:]) if grid else None
    features = extract_features(context, choice, forward, grid, discovery)
    concepts = measure_concepts(context, questions, discovery, features)
    rulesets = fit_rulesets(context, questions, concepts.distinct, features)
    fixes = measure_interventions(context, questions, features.projected_logits, evaluation_labels)
    has_features = bool(concepts.distinct or context.sample.protected_packs)
    return LayerSections(
        Counterfactuals(
            answer=wording.counterfactual(flips[0]),
            steps=counterfactuals.STEPS,
            positions=counterfactuals.POSITIONS,
            results=flips,
        ),
        Layers(
            answer=wording.layers(choice.separations[0], choice.candidates, layer.name),
            layers=choice.candidates,
            chosen=layer.name,
            results=choice.separations,
        ),
        _concepts_section(context, questions[0], discovery, concepts, wording),
        _rules_section(rulesets, has_features, wording),
        Interventions(answer=wording.intervention(fixes[0]), results=fixes),
    )


def influence_section(
    context: ExplainContext,
    questions: Sequence[ExplainQuestion],
    training_set: TrainingSet | None,
    wording: Answers,
) -> Influences:
    """Rank the training examples by their influence, if they were given and the model allows it."""
    if not training_set:
        return Influences(answer=answers.NO_TRAINING, skipped=True)
    layer = find_last_layer(context.model, _trial_batch(context))
    if not layer:
        return Influences(answer=answers.NO_LAST_LAYER, skipped=True)
    results = training.measure_influence(context, questions, training_set, layer)
    return Influences(
        answer=wording.influence(results[0]) if results else answers.NO_LABELS,
        skipped=not results,
        listed=training_set.labelled,
        results=results,
    )


def _trial_batch(context: ExplainContext) -> Tensor:
    return context.load(context.sample.examples[:TRIAL_EXAMPLES])


def _concepts_section(
    context: ExplainContext,
    first_question: ExplainQuestion,
    discovery: Discovery | None,
    concepts: ConceptSet,
    wording: Answers,
) -> Concepts:
    sortable = [concept for concept in concepts.distinct if not concept.follows_group]
    clusters = sorting.sort_and_cluster(context, first_question, sortable[: sorting.MOST_CONCEPTS])
    return Concepts(
        answer=wording.concepts(concepts.discovered) if discovery else answers.NO_LAYOUT,
        skipped=not discovery,
        clusters_tried=len(discovery.detector.centres) if discovery else 0,
        images=(len(discovery.fit.indices), len(discovery.held.indices)) if discovery else (0, 0),
        discovered=concepts.discovered,
        named=concepts.named,
        withheld=[concept.name for concept in concepts.measured if concept.follows_group],
        sorted_by=list(context.annex.sortings),
        clusters=clusters,
    )


def _rules_section(rulesets: list[Ruleset], has_features: bool, wording: Answers) -> Rules:
    if rulesets:
        return Rules(answer=wording.rules(rulesets[0]), results=rulesets)
    return Rules(answer=answers.NO_VARIETY if has_features else answers.NO_CONCEPTS, skipped=True)
