"""Sorts and clusters held-out images by the concepts that follow no protected group."""

from collections.abc import Sequence

import numpy as np
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from auditor.explain.concepts import MeasuredConcept
from auditor.explain.context import ExplainContext
from auditor.explain.questions import ExplainQuestion
from auditor.explain.record import Cluster
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats, Ints
from auditor.surrogates import inference

MOST_CONCEPTS, MOST_CLUSTERS, IMAGES_SHOWN = 6, 5, 8
STANDS_OUT = 0.5  # a cluster is high or low in a concept from this many standard deviations


def sort_and_cluster(
    context: ExplainContext, question: ExplainQuestion, concepts: Sequence[MeasuredConcept]
) -> list[Cluster]:
    """Return the clusters of a question's held-out people, and add the pictures to the annex."""
    indices = question.sides.held.one_per_person().example.to_numpy()
    concepts = [concept for concept in concepts if np.ptp(concept.values[indices]) > 0]
    if not concepts:
        return []

    def jpegs(rows: Ints) -> list[bytes]:
        return context.jpegs(context.sample.examples_at(indices[rows]))

    points = stats.zscore(np.array([concept.values[indices] for concept in concepts]).T)
    for concept, column in zip(concepts, points.T, strict=True):
        shown = _least_to_most(column, context.rng(concept.name))
        context.annex.sortings[concept.name] = jpegs(shown)

    selected, clusters = question.decision.selected(context.logits(indices)), []
    for rows in _cluster(points, context.sklearn_seed("sorting")):
        centre = points[rows].mean(0)
        nearest = np.argsort(((points[rows] - centre) ** 2).sum(1), kind="stable")[:IMAGES_SHOWN]
        context.annex.clusters.append(jpegs(rows[np.sort(nearest)]))
        levels = list(zip(concepts, centre, strict=True))
        clusters.append(
            Cluster(
                people=len(rows),
                high=[concept.name for concept, level in levels if level >= STANDS_OUT],
                low=[concept.name for concept, level in levels if level <= -STANDS_OUT],
                selected=inference.share(selected[rows]),
            )
        )
    return clusters


def _least_to_most(values: Floats, rng: np.random.Generator) -> Ints:
    """Pick a few rows, evenly spaced from the lowest value to the highest."""
    shuffled = rng.permutation(len(values))
    # Tied rows count once, or most pictures could be of images that lack the concept.
    order = shuffled[np.unique(values[shuffled], return_index=True)[1]]
    return order[np.linspace(0, len(order) - 1, min(IMAGES_SHOWN, len(order))).round().astype(int)]


def _cluster(points: Floats, seed: int) -> list[Ints]:
    """Return the rows of each cluster, with the largest cluster first.

    Of the k-means clusterings that have no tiny cluster, the one with the best silhouette is used.
    """
    most = min(MOST_CLUSTERS, len(np.unique(points.round(4), axis=0)))
    tried = (KMeans(k, n_init=4, random_state=seed).fit_predict(points) for k in range(2, most + 1))
    usable = [labels for labels in tried if np.bincount(labels).min() >= MIN_TESTED]
    if not usable:
        return []
    best = max(usable, key=lambda labels: silhouette_score(points, labels))
    return sorted((np.flatnonzero(best == k) for k in np.unique(best)), key=len, reverse=True)
