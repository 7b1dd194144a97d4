"""Finds proxies: discovered concepts that the model relies on, and that follow a protected group.

Both are tested on people who had no part in finding the concepts.
"""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.metrics.pairwise import cosine_similarity
from torch.nn import functional

from auditor.concepts import significance
from auditor.explain.context import ExplainContext
from auditor.explain.discovery import Discovery
from auditor.explain.features import LayerFeatures
from auditor.explain.questions import ExplainQuestion, distinct_decisions
from auditor.explain.record import DiscoveredConcept, GroupLink
from auditor.explain.reliance import measure_reliance
from auditor.explain.splits import Split, SplitContrast
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats
from auditor.stats.corrections import bonferroni
from auditor.stats.gaps import EffectEstimates
from auditor.stats.separation import van_elteren
from auditor.surrogates import inference

MIN_LINK = 0.1  # a concept whose AUC is nearer than this to 0.5 cannot stand in for a group
CONFIRMATION_ALPHA = 0.1  # two-sided
PERMUTATIONS = 1_999
MAP_CELLS = 8  # along each side of the map of where a concept lies


def assess_concepts(
    context: ExplainContext,
    questions: Sequence[ExplainQuestion],
    discovery: Discovery,
    features: LayerFeatures,
) -> list[DiscoveredConcept]:
    """Describe and test each concept, in the discovery's order. The caller names them."""
    if not len(discovery.kept):
        return []
    reliance = measure_reliance(context, distinct_decisions(questions), discovery)
    contrasts = [
        sides
        for sides in dict.fromkeys(question.sides for question in questions)
        if context.sample.is_protected(sides.attribute)
    ]
    links = {
        sides: _links(context, sides, discovery, features, len(contrasts)) for sides in contrasts
    }
    concepts = []
    for k, rows in enumerate(discovery.membership):
        masks = discovery.fit.segment_masks[torch.from_numpy(rows)].float()
        cells = functional.adaptive_avg_pool2d(masks.mean(0)[None], MAP_CELLS)[0].double()
        colour = (discovery.fit.colours[rows].mean(0) * 255).round().astype(int)
        relying_classes = {result.target for result in reliance[k] if result.relied_on}
        linked = {sides for sides in contrasts if links[sides][k].linked}
        concepts.append(
            DiscoveredConcept(
                name="",
                colour="#{:02x}{:02x}{:02x}".format(*colour),
                cells=(cells / cells.max()).round(decimals=2).tolist(),
                area=float(masks.mean((1, 2)).median()),
                found_in=float(discovery.regions[:, k].flatten(1).any(1).double().mean()),
                accuracy=discovery.accuracy[k],
                reliance=reliance[k],
                links=[links[sides][k] for sides in contrasts],
                proxy_for=[
                    question.finding.id
                    for question in questions
                    if question.sides in linked and question.decision.target in relying_classes
                ],
            )
        )
    return concepts


def aucs(split: Split, values: np.ndarray) -> Floats:
    """Return how well each column tells the sides apart, within strata.

    `values` has a row for each of the sample's examples.
    """
    contrast = split.contrast
    by_person, compared = contrast.design.unit_means(values, split.indices), contrast.compared
    side, blocks = contrast.side[compared], contrast.design.block[compared]
    return np.array(
        [np.divide(*van_elteren(column, side, blocks)) for column in by_person[compared].T]
    )


def _links(
    context: ExplainContext,
    sides: SplitContrast,
    discovery: Discovery,
    features: LayerFeatures,
    contrasts: int,
) -> list[GroupLink]:
    """Test each concept against one contrast, correcting for this many contrasts in all."""
    areas = features.areas.astype(np.float64)
    p_values = _area_p_values(context, sides.held, areas, contrasts)
    cav = sides.fit.contrast.example_weights() @ features.channels[sides.fit.indices]
    cosines = cosine_similarity(discovery.cavs, cav[None])[:, 0]

    # A detector sees the whole image, so it can follow a group when its concept does not. The
    # segments, judged out of context, must lean the same way.
    areas_out_of_context = np.zeros_like(areas)
    areas_out_of_context[discovery.held.indices] = discovery.areas_out_of_context.T
    rows = sides.held.rows
    segmented = Split(rows[rows.example.isin(discovery.held.indices)].assign(stratum=""))

    links = []
    for k, auc in enumerate(aucs(sides.held, areas)):
        p_adjusted = bonferroni(p_values[k], contrasts)
        linked = (
            p_adjusted <= context.alpha
            and abs(auc - 0.5) >= MIN_LINK
            and _leans(segmented, areas_out_of_context[:, k], auc - 0.5)
        )
        links.append(
            GroupLink(
                **sides.names, cosine=cosines[k], auc=auc, p_adjusted=p_adjusted, linked=linked
            )
        )
    return links


def _area_p_values(context: ExplainContext, held: Split, areas: Floats, contrasts: int) -> Floats:
    """Test whether each concept's area differs between the sides, corrected over the concepts."""
    needed = significance.permutations_needed("max-t", context.alpha, contrasts, 1)
    family = significance.PermutationFamily([held.contrast], areas[held.indices])
    null = significance.permutation_test(family, max(PERMUTATIONS, needed), context.rng("proxies"))
    allowing_for_skew = EffectEstimates.from_estimate(held.contrast.estimate(areas[held.indices])).p
    return null.confirmed_by(allowing_for_skew[None], null.effective_tests).step_down[0]


def _leans(split: Split, values: Floats, direction: float) -> bool:
    """Return whether the sides' gap in `values` is significant, with the sign of `direction`."""
    if min(split.contrast.n_people) < MIN_TESTED // 2:
        return False
    gap, p = inference.gap(split.contrast, values[split.indices])
    return p <= CONFIRMATION_ALPHA and gap.value * direction > 0
