"""Face verification: the coverage and width of its intervals, and its false flags and clears.

The studies call the audit's own statistics on simulated scores, as whole audits would take hours.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from context import StudyContext
from results import Result, rate

from auditor.outcomes.groups import GroupColumn
from auditor.stats.pair_rates import PairCounts, PairRate
from auditor.stats.proportions import wilson_interval
from auditor.verification.assessment import assess
from auditor.verification.pairs import Attribute, Comparisons, Pairs
from auditor.verification.thresholds import Threshold

WIDTH, PHOTOS, TAIL, LIMIT = 32, 5, 0.025, 1.25
# How far each person lies along a direction that all share. Those far along it match many others.
POPULATIONS = {
    "alike": lambda rng, shape: np.zeros(shape),
    "some match many": lambda rng, shape: rng.lognormal(np.log(1.5), 0.6, shape),
    "one in ten matches many": lambda rng, shape: 6.0 * (rng.random(shape) < 0.1),
}
PROMISED = ("alike", "some match many")  # small samples of the third often hold no such person


def draw(rng: np.random.Generator, population: str, shape: tuple, photos: int) -> np.ndarray:
    """Return unit embeddings, as (*shape, photos, WIDTH)."""
    centres = rng.standard_normal((*shape, 1, WIDTH), np.float32)
    centres[..., 0, 0] += POPULATIONS[population](rng, shape)
    values = centres + 0.5 * rng.standard_normal((*shape, photos, WIDTH), np.float32)
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


def true_scores(rng: np.random.Generator, population: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of millions of non-mated pairs, and of many mated ones."""
    a, b = draw(rng, population, (2, 1000, 60), 2)
    return (a[:, :, 0] @ b[:, :, 0].mT).ravel(), (a[:, :, 0] * a[:, :, 1]).sum(-1).ravel()


def fogliato(measured: PairRate) -> tuple[float, float]:
    """Return the interval of Fogliato, Patil and Perona (2024)."""
    p, squares = measured.value, measured.unit_squares
    variance = squares + max(measured.residuals @ measured.residuals - 2 * squares, 0)
    size = p * (1 - p) * measured.pairs**2 / variance if variance else 0
    return wilson_interval(np.asarray(p), max(size, measured.people / 2), TAIL)


def false_matches(values: np.ndarray, threshold: float) -> Iterator[PairRate]:
    """Yield the rate of each trial in (trials, people, photos, WIDTH)."""
    people, size = values.shape[1], PHOTOS**2
    for faces in values.swapaxes(1, 2).reshape(len(values), -1, WIDTH):
        matches = (faces @ faces.T.copy() >= threshold).view(np.uint8)
        errors = matches.reshape(PHOTOS, people, -1).sum(0, np.uint8)
        errors = errors.reshape(people, PHOTOS, people).sum(1, float)
        np.fill_diagonal(errors, 0)
        sums = (errors**2).sum(), size * errors.sum(), size**2 * people * (people - 1)
        pairs, products = np.full((people, 1), size * (people - 1.0)), np.reshape(sums, (3, 1, 1))
        yield PairCounts(
            np.arange(people), errors.sum(1)[:, None], pairs, products / 2, True
        ).rate()


def intervals(context: StudyContext) -> Iterator[Result]:
    """Set the interval of the FMR beside the published one, at a fixed threshold."""
    for population in POPULATIONS:
        non_mated, _ = true_scores(context.rng, population)
        for truth, people in product((0.01, 0.001), (20, 50, 100)):
            threshold = float(np.quantile(non_mated, 1 - truth))
            values = draw(context.rng, population, (len(context.trials(1000)), people), PHOTOS)
            rates = list(false_matches(values, threshold))
            ours = np.array([(each.lower(TAIL), each.upper(TAIL)) for each in rates])
            theirs = np.array([fogliato(each) for each in rates])
            covered, published = ((e[:, 0] <= truth) & (truth <= e[:, 1]) for e in (ours, theirs))
            width = np.median(np.diff(ours) / np.diff(theirs))
            name = f"FMR of {truth:.1%}, {population}, {people} people: covered"
            result = rate(name, covered, least=0.93 if population in PROMISED else None)
            yield Result(
                name,
                f"{result.measured}; theirs {published.mean():.1%}; {width:.2f} times as wide",
                result.holds and bool(width <= 1.5 or published.mean() < 0.93),
            )


def two_groups(
    values: np.ndarray, floor: float, shifts: tuple[float, float] = (0, 0)
) -> Comparisons:
    """Score two equal groups. `shifts` are added to the second's non-mated and mated scores."""
    count, photos = values.shape[:2]
    faces, people = values.reshape(-1, WIDTH), np.repeat(np.arange(count), photos)
    codes, scores = (people >= count // 2).astype(int), faces @ faces.T.copy()
    same, found = people[:, None] == people, []
    for chosen, shift in zip((~same & (scores > floor), same), shifts, strict=True):
        first, second = np.divmod(np.flatnonzero(chosen), len(faces))
        first, second = first[first < second], second[first < second]
        shifted = scores[first, second] + shift * codes[first] * codes[second]
        found.append(Pairs(first, second, shifted))
    listed, column = np.bincount(codes, minlength=3), GroupColumn("group", ["a", "b"], codes)
    return Comparisons(people, [Attribute(column, listed, 0 * listed)], found[1], found[0], True)


def fitted(context: StudyContext) -> Iterator[Result]:
    """Measure coverage of a group's rates at the population's threshold, when it is fitted."""
    for population in PROMISED:
        non_mated, mated = true_scores(context.rng, population)
        floor, threshold = np.quantile(non_mated, [0.9, 0.99])
        shift = threshold - np.quantile(mated, 0.05)  # so that 5% of mated pairs fail
        for people in (20, 50):
            covered: dict[str, list[bool]] = {"fmr": [], "fnmr": []}
            for _ in context.trials(400):
                values = draw(context.rng, population, (2 * people,), PHOTOS)
                compared = two_groups(values, floor, (0, shift))
                cut, [attribute] = Threshold.fit(compared, 0.01, TAIL), compared.attributes
                for metric, truth in (("fmr", 0.01), ("fnmr", 0.05)):
                    counts = compared.count_groups(attribute, metric, cut.value)[1]
                    pairs = compared.pairs_for(metric).by_group(attribute.column)[1]
                    low, high = cut.interval(counts, pairs, metric, TAIL)
                    covered[metric].append(low <= truth <= high)
            for metric, hits in covered.items():
                name = f"{metric.upper()}, fitted threshold, {population}, {people} people: covered"
                yield rate(name, hits, least=0.93)


def verdicts(context: StudyContext) -> Iterator[Result]:
    """Put a group exactly at the limit, where a flag and a clear are both wrong."""
    odds = LIMIT / (2 - LIMIT)  # of two equal groups' rates
    for population in PROMISED:
        non_mated, mated = true_scores(context.rng, population)
        floor, theirs, threshold = np.quantile(non_mated, [0.97, 1 - 0.01 * odds, 0.99])
        usual, raised = np.quantile(mated, [0.05, 0.05 * odds])
        for people, photos in ((20, 5), (100, 3), (300, 2)):
            rows = []
            for _ in context.trials(300):
                values = draw(context.rng, population, (2 * people,), photos)
                compared = two_groups(values, floor, (threshold - theirs, usual - raised))
                compared.mated.scores[:] += threshold - usual
                outcomes = assess([compared], Threshold(threshold), LIMIT, 2 * TAIL).outcomes
                rows.append([row.verdict for row in outcomes if row.group == "b"])
            name, found = f"At the limit, {population}, {people} people", np.array(rows)
            yield rate(f"{name}: either rate flagged", (found == "flagged").any(1), most=0.05)
            yield rate(f"{name}: FMR cleared", found[:, 0] == "clear", most=0.05)
            yield rate(f"{name}: FNMR cleared", found[:, 1] == "clear", most=0.05)
