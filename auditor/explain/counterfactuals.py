"""Would decisions change? Activations move along the CAV, and the model runs on from there."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from auditor.data.examples import Example
from auditor.explain.context import ExplainContext
from auditor.explain.decisions import ClassDecision
from auditor.explain.layer_choice import Direction
from auditor.explain.partial_forward import PartialForward
from auditor.explain.questions import ExplainQuestion
from auditor.explain.record import Counterfactual, Flips
from auditor.explain.splits import SplitContrast
from auditor.inference.batches import feed
from auditor.stats.contrasts import Floats
from auditor.stats.corrections import bonferroni
from auditor.stats.counts import mcnemar_p
from auditor.surrogates import inference
from auditor.surrogates.inference import Bools

STEPS = [0.5, 1.0, 2.0, 3.0, 4.0]  # the distances moved, in group gaps
POSITIONS = [-1.0, 0.0, 0.5, 1.0, 2.0]  # along the CAV, for the partial dependence
# Each move reruns the later layers, so fewer people are moved at an early layer of a large input.
PIXEL_BUDGET, FEWEST_PEOPLE, MOST_PEOPLE = 1e8, 60, 250
BASIS_EXAMPLES = 32  # the examples whose differences make up the random directions


def measure_flips(
    context: ExplainContext,
    questions: Sequence[ExplainQuestion],
    directions: dict[SplitContrast, Direction],
    forward: PartialForward,
) -> list[Counterfactual]:
    """Measure, for each question, how many decisions flip as people move to the other side."""
    cost = len(directions) * forward.cost(2 * len(STEPS) + len(POSITIONS))
    people, results = int(np.clip(PIXEL_BUDGET / cost, FEWEST_PEOPLE, MOST_PEOPLE)), {}
    for sides, direction in directions.items():
        on_contrast = [question for question in questions if question.sides is sides]
        decisions = [question.decision for question in on_contrast]
        moved = _move(context, sides, decisions, direction, forward, people)
        for i, question in enumerate(on_contrast):
            results[question] = _summarise(question, moved[:, :, i], context.alpha, len(questions))
    return [results[question] for question in questions]


def _move(
    context: ExplainContext,
    sides: SplitContrast,
    decisions: Sequence[ClassDecision],
    direction: Direction,
    forward: PartialForward,
    people: int,
) -> Floats:
    """Move held-out people's activations, and return (people, variants, decisions, 3).

    The variants are: unmoved, each step along the CAV, each step at random, and each position.
    The last axis holds the margin, the margin of the model's real decision, and the prediction.
    """
    model, layer, cav = context.model, forward.layer, direction.cav
    rows = sides.held.one_per_person(people)
    examples = context.sample.examples_at(rows.example)
    sign_of = dict(zip(examples, np.where(rows.side, -1.0, 1.0), strict=True))
    others = context.sample.examples_at(sides.fit.one_per_person(BASIS_EXAMPLES).example)
    batches = feed(model, others, lambda _, x: model.forward(x, [layer]).activations[0])
    basis = random_basis(torch.cat([activations for _, activations in batches]), cav)

    def step(batch: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        result = model.forward(x, [layer])
        [start] = result.activations
        towards_other = start.new_tensor([sign_of[example] for example in batch])[:, None] * cav
        # Each example has a random direction of its own, so that people stay independent.
        mixes = np.array([context.rng(example.sha256).normal(size=len(basis)) for example in batch])
        random = functional.normalize(start.new_tensor(mixes) @ basis) * cav.norm()
        variants = [start + size * move for move in (towards_other, random) for size in STEPS]
        variants += [direction.move_to(start, position) for position in POSITIONS]
        moved = forward(x, torch.stack(variants))
        logits = torch.cat([result.logits[None], moved]).flatten(0, 1).cpu()
        values = [
            torch.stack([d.margin(logits), d.real.margin(logits), d.prediction(logits)], 1)
            for d in decisions
        ]
        by_example = torch.stack(values, 1).unflatten(0, (-1, len(x))).transpose(0, 1)
        return {"logits": result.logits.cpu(), "values": by_example.contiguous()}

    rules = [(d.index, d.kind, d.cutoff, d.real.kind, d.real.cutoff) for d in decisions]
    keys = [example.key for example in examples]
    dependencies = (layer.name, rules, cav, direction.origin, basis, rows.side.to_numpy(), keys)
    return context.map("Moving activations along the CAV", examples, step, *dependencies)["values"]


def random_basis(activations: Tensor, cav: Tensor) -> Tensor:
    """Return how these examples differ from their mean, apart from along the CAV.

    The random directions are mixes of these differences. White noise of the same length would
    spread over so many features that it moved nothing, and any CAV would beat it.
    """
    centred, unit = activations - activations.mean(0), functional.normalize(cav, dim=0)
    return centred - torch.outer(centred @ unit, unit)


def flip_distances(margins: Floats) -> Floats:
    """Interpolate each person's distance to the first flip, which is infinite if there is none.

    `margins` has a row for each person, with the unmoved margin and then the one at each step.
    """
    flipped, steps = (margins >= 0) != (margins[:, :1] >= 0), np.array([0, *STEPS])
    people = np.flatnonzero(flipped.any(1))
    first = flipped[people].argmax(1)
    before, after = margins[people, first - 1], margins[people, first]
    distances = np.full(len(margins), np.inf)
    distances[people] = steps[first - 1] + np.diff(steps)[first - 1] * before / (before - after)
    return distances


def _flipped_at_one_gap(margins: Floats) -> Bools:
    return (margins[:, STEPS.index(1) + 1] >= 0) != (margins[:, 0] >= 0)


def _flips(margins: Floats) -> Flips:
    distances = flip_distances(margins)
    median = np.quantile(distances, 0.5, method="lower")
    return Flips(
        share=inference.share(_flipped_at_one_gap(margins)),
        curve=[(distances <= size).mean() for size in STEPS],
        distance=median if np.isfinite(median) else None,
    )


def _summarise(
    question: ExplainQuestion, moved: Floats, alpha: float, tests: int
) -> Counterfactual:
    """Compare the flips along the CAV with the random ones. `moved` is (people, variants, 3)."""
    margins, real_margins, predictions = moved.transpose(2, 0, 1)
    steps = len(STEPS)
    along_cav = margins[:, : steps + 1]
    at_random = margins[:, [0, *range(steps + 1, 2 * steps + 1)]]
    p = mcnemar_p(_flipped_at_one_gap(along_cav), _flipped_at_one_gap(at_random))
    p_adjusted = bonferroni(p, tests)
    real_flips = None
    if question.decision.stands_in_for:
        real_flips = inference.share(_flipped_at_one_gap(real_margins))
    return Counterfactual(
        finding=question.finding.id,
        people=len(moved),
        cav=_flips(along_cav),
        random=_flips(at_random),
        p_adjusted=p_adjusted,
        beats_random=p_adjusted <= alpha,
        own_decisions=real_flips,
        dependence=[inference.mean(column)[0] for column in predictions[:, -len(POSITIONS) :].T],
    )
