"""Images sorted and clustered by the concepts that follow no protected group."""

from collections.abc import Sequence

import numpy as np
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from auditor.explain import inference
from auditor.explain.bench import ExplainContext
from auditor.explain.concepts import Concept
from auditor.explain.questions import Question
from auditor.explain.record import Cluster
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats, Ints

MOST_CONCEPTS, MOST_CLUSTERS, SHOWN = 6, 5, 8
STANDS_OUT = 0.5  # standard deviations


def arrange(
    bench: ExplainContext, question: Question, concepts: Sequence[Concept]
) -> list[Cluster]:
    """The pictures go to the annex."""
    held = question.sides.held
    places = held.one_each(len(held.places)).place.to_numpy()
    concepts = [concept for concept in concepts if np.ptp(concept.values[places]) > 0]
    if not concepts:
        return []

    def pictures(rows: Ints) -> list[bytes]:
        return bench.jpegs(bench.sample.examples_at(places[rows]))

    points = stats.zscore(np.array([concept.values[places] for concept in concepts]).T)
    for concept, column in zip(concepts, points.T, strict=True):
        mixed = bench.rng(concept.name).permutation(len(column))
        order = mixed[np.unique(column[mixed], return_index=True)[1]]  # one without it is enough
        evenly = np.linspace(0, len(order) - 1, min(SHOWN, len(order))).round().astype(int)
        bench.annex.sortings[concept.name] = pictures(order[evenly])

    selected, clusters = question.decision.selected(bench.logits(places)), []
    for rows in _clusters(points, bench.state("sorting")):
        centre = points[rows].mean(0)
        nearest = np.argsort(((points[rows] - centre) ** 2).sum(1), kind="stable")[:SHOWN]
        bench.annex.clusters.append(pictures(rows[np.sort(nearest)]))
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


def _clusters(points: Floats, seed: int) -> list[Ints]:
    """The k-means clustering with the best silhouette, among those with no tiny cluster."""
    most = min(MOST_CLUSTERS, len(np.unique(points.round(4), axis=0)))
    tried = (KMeans(k, n_init=4, random_state=seed).fit_predict(points) for k in range(2, most + 1))
    fit = [labels for labels in tried if np.bincount(labels).min() >= MIN_TESTED]
    if not fit:
        return []
    labels = max(fit, key=lambda each: silhouette_score(points, each))
    return sorted((np.flatnonzero(labels == k) for k in np.unique(labels)), key=len, reverse=True)
