"""Which discovered concepts the model relies on, and which of those stand in for a group.

Both are tested on people who had no part in finding the concepts.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from sklearn.metrics.pairwise import cosine_similarity
from torch import Tensor
from torch.nn import functional

from auditor.concepts import significance
from auditor.data.examples import Example
from auditor.explain import inference, segments
from auditor.explain.bench import ExplainContext
from auditor.explain.discovery import Discovery
from auditor.explain.questions import Decision, Question
from auditor.explain.readings import Readings
from auditor.explain.record import Discovered, Link, Reliance
from auditor.explain.sample import Half, Sides
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats
from auditor.stats.corrections import holm
from auditor.stats.gaps import Gaps
from auditor.stats.separation import van_elteren

FOLLOWS = 0.1  # in AUC, from a half: a weaker link is too weak to stand in for a group
CONFIRMED = 0.1  # two-sided
PERMUTATIONS = 1_999
CELLS = 8


def describe(
    bench: ExplainContext, questions: Sequence[Question], found: Discovery, readings: Readings
) -> list[Discovered]:
    """In the order of `found`, and as yet without names."""
    if not len(found.members):
        return []
    decisions = list({q.decision.target: q.decision for q in questions}.values())
    reliance = _reliance(bench, decisions, found)
    protected = {pack.name for pack in bench.sample.protected}
    contrasts = [s for s in dict.fromkeys(q.sides for q in questions) if s.attribute in protected]
    links = {s: _links(bench, s, found, readings, len(contrasts)) for s in contrasts}
    concepts = []
    for k, own in enumerate(found.members):
        shapes = found.fit.shapes[torch.from_numpy(own)].float()
        cells = functional.adaptive_avg_pool2d(shapes.mean(0)[None], CELLS)[0].double()
        colour = (found.fit.colours[own].mean(0) * 255).round().astype(int)
        relied_on = {each.target for each in reliance[k] if each.relied_on}
        linked = {sides for sides in contrasts if links[sides][k].linked}
        concepts.append(
            Discovered(
                name="",
                colour="#{:02x}{:02x}{:02x}".format(*colour),
                cells=(cells / cells.max()).round(decimals=2).tolist(),
                area=float(shapes.mean((1, 2)).median()),
                found_in=float(found.regions[:, k].flatten(1).any(1).double().mean()),
                accuracy=found.accuracy[k],
                reliance=reliance[k],
                links=[links[sides][k] for sides in contrasts],
                proxy_for=[
                    q.finding.id
                    for q in questions
                    if q.sides in linked and q.decision.target in relied_on
                ],
            )
        )
    return concepts


def aucs(half: Half, values: np.ndarray) -> Floats:
    """How well each column tells the sides apart, within strata. `values` has a row a view."""
    contrast = half.contrast
    units, kept = contrast.design.units(values, half.places), contrast.compared
    sides, blocks = contrast.side[kept], contrast.design.block[kept]
    return np.array([np.divide(*van_elteren(each, sides, blocks)) for each in units[kept].T])


def _reliance(
    bench: ExplainContext, decisions: Sequence[Decision], found: Discovery
) -> list[list[Reliance]]:
    """A concept can move with the score because both follow the group, so its segments are taken
    out of the image. And some models mind any hole, so one of the same shape is cut elsewhere."""
    changes, gradients = _take_out(bench, decisions, found)
    present, tests = found.regions.flatten(2).any(2).numpy(), []
    for k, t in product(np.flatnonzero(present.sum(0) >= MIN_TESTED), range(len(decisions))):
        own, elsewhere = changes[present[:, k], k, :, t].T
        (effect, p), (excess, p_excess) = inference.mean(own), inference.mean(own - elsewhere)
        tests.append(
            (k, t, effect, excess, max(p, p_excess) if effect.value * excess.value > 0 else 1)
        )
    adjusted = holm([test[-1] for test in tests])
    results: list[list[Reliance]] = [[] for _ in found.members]
    for (k, t, effect, excess, _), p in zip(tests, adjusted, strict=True):
        sensitivities = gradients[:, t] @ found.cavs[k]
        large = min(abs(effect.value), abs(excess.value)) >= bench.tolerance
        results[k].append(
            Reliance(
                target=decisions[t].target,
                people=present[:, k].sum(),
                effect=effect,
                excess=excess,
                p_adjusted=p,
                relied_on=p <= bench.alpha and large,
                tcav_score=(sensitivities > 0).mean() if sensitivities.any() else None,
            )
        )
    return results


def _take_out(
    bench: ExplainContext, decisions: Sequence[Decision], found: Discovery
) -> tuple[Floats, Floats]:
    """Changes in score, (images, concepts, its own hole and one elsewhere, classes), and gradients,
    (images, classes, channels)."""
    network, layer = bench.network, found.grid.layer
    examples, classes = bench.sample.examples_at(found.held.places), [d.index for d in decisions]
    regions = dict(zip(examples, found.regions, strict=True))
    others = bench.sample.examples_at(found.fit.places)
    average = sum(bench.load([example])[0] for example in others) / len(others)
    assert isinstance(average, Tensor)

    def summed(gradient: Tensor) -> Tensor:
        # Over every token, since after the last attention only the class token has a gradient.
        tokens = len(layer.shape) == 2
        return layer.unflat(gradient).sum(1) if tokens else found.grid(gradient).sum((2, 3))

    def step(run: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        reading = network.forward(x, [layer], classes)
        scores = network.task.scores(reading.logits, classes)
        changes = scores.new_zeros(len(run), 2 * len(found.members), len(classes))
        for i, example in enumerate(run):
            own = segments.enlarged(regions[example], x)
            shift = (bench.rng(example.sha256).uniform(0.25, 0.75, 2) * x.shape[2:]).astype(int)
            masks = torch.stack([own, own.roll(shift.tolist(), (1, 2))], 1).flatten(0, 1)
            for part in masks.flatten(1).any(1).nonzero()[:, 0].split(network.batch_size):
                if len(part):
                    logits = network.predict(torch.where(masks[part, None], average, x[i]))
                    changes[i, part] = scores[i] - network.task.scores(logits, classes)
        changes = changes.unflatten(1, (-1, 2))
        gradients = torch.stack([summed(gradient) for [gradient] in reading.gradients], 1)
        return {"logits": reading.logits, "changes": changes, "gradients": gradients}

    inputs = (layer.name, classes, average, found.regions, [v.key for v in examples])
    arrays = bench.sweep("Taking concepts out", examples, step, *inputs)
    return arrays["changes"].astype(np.float64), arrays["gradients"].astype(np.float64)


def _links(
    bench: ExplainContext, sides: Sides, found: Discovery, readings: Readings, contrasts: int
) -> list[Link]:
    held, values = sides.held, readings.areas.astype(np.float64)
    count = max(PERMUTATIONS, significance.permutations_needed("max-t", bench.alpha, contrasts, 1))
    labellings = significance.PermutationFamily([held.contrast], values[held.places])
    null = significance.permutation_test(labellings, count, bench.rng("proxies"))
    skewed = Gaps.plain(held.contrast.estimate(values[held.places])).p
    tested = null.at_least(skewed[None], null.independent)
    cav = sides.fit.contrast.image_weights() @ readings.channels[sides.fit.places]
    cosines, separations = cosine_similarity(found.cavs, cav[None])[:, 0], aucs(held, values)

    # A detector sees the whole image, so it can follow a group when its concept does not. The
    # segments, judged out of context, must lean the same way.
    areas = np.zeros_like(values)
    areas[found.held.places] = found.amounts.T
    segmented = Half(held.rows[held.rows.place.isin(found.held.places)].assign(stratum=""))
    links = []
    for k, (cosine, auc) in enumerate(zip(cosines, separations, strict=True)):
        p = inference.bonferroni(tested.step_down[0, k], contrasts)
        linked = p <= bench.alpha and abs(auc - 0.5) >= FOLLOWS
        if linked := linked and min(segmented.contrast.subjects) >= MIN_TESTED // 2:
            lean, chance = inference.gap(segmented.contrast, areas[segmented.places, k])
            linked = chance <= CONFIRMED and lean.value * (auc - 0.5) > 0
        links.append(Link(**sides.names, cosine=cosine, auc=auc, p_adjusted=p, linked=linked))
    return links
