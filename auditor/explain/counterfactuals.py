"""Would decisions change? Activations move along the CAV, and the model runs on from there."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from auditor.data.examples import Example
from auditor.explain import inference
from auditor.explain.bench import ExplainContext
from auditor.explain.depth import Direction
from auditor.explain.questions import Question
from auditor.explain.record import Counterfactual, Flips
from auditor.explain.sample import Sides
from auditor.explain.tail import Tail
from auditor.inference.batches import feed
from auditor.stats.contrasts import Floats

STEPS = [0.5, 1.0, 2.0, 3.0, 4.0]  # in group gaps
POSITIONS = [-1.0, 0.0, 0.5, 1.0, 2.0]
# Each move reruns the later layers, so fewer people are moved at an early layer of a large input.
PIXELS, FEWEST, MOST = 1e8, 60, 250
BANK = 32  # images whose differences make up the random directions


def counterfactuals(
    bench: ExplainContext,
    questions: Sequence[Question],
    directions: dict[Sides, Direction],
    tail: Tail,
) -> list[Counterfactual]:
    pixels = len(directions) * tail.pixels(2 * len(STEPS) + len(POSITIONS))
    found, most = {}, int(np.clip(PIXELS / pixels, FEWEST, MOST))
    for sides, direction in directions.items():
        own = [question for question in questions if question.sides is sides]
        moved = _move(bench, own, direction, tail, most)
        for i, question in enumerate(own):
            found[question] = _judge(question, moved[:, :, i], bench.alpha, len(questions))
    return [found[question] for question in questions]


def _move(
    bench: ExplainContext,
    questions: Sequence[Question],
    direction: Direction,
    tail: Tail,
    most: int,
) -> Floats:
    """(people, variants, questions, 3): the margin, the model's own margin, and the prediction.

    The variants are: unmoved, each step along the CAV, each step at random, and each position.
    """
    sides, network = questions[0].sides, bench.network
    rows = sides.held.one_each(most)
    examples = bench.sample.examples_at(rows.place)
    towards_other = dict(zip(examples, np.where(rows.side, -1.0, 1.0), strict=True))
    others = bench.sample.examples_at(sides.fit.one_each(BANK).place)
    readings = feed(network, others, lambda _, x: network.forward(x, [tail.layer]).activations[0])
    bank = other_differences(torch.cat([activations for _, activations in readings]), direction.cav)
    decisions = [question.decision for question in questions]

    def step(run: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        reading = network.forward(x, [tail.layer])
        [start] = reading.activations
        along = (
            start.new_tensor([towards_other[example] for example in run])[:, None] * direction.cav
        )
        # A direction of its own for each image, so that people stay independent.
        mixes = np.array([bench.rng(example.sha256).normal(size=len(bank)) for example in run])
        random = functional.normalize(start.new_tensor(mixes) @ bank) * direction.cav.norm()
        variants = [start + size * way for way in (along, random) for size in STEPS]
        variants += [direction.placed(start, position) for position in POSITIONS]
        moved = tail(x, torch.stack(variants))
        logits = torch.cat([reading.logits[None], moved]).flatten(0, 1).cpu()
        values = [
            torch.stack([d.margin(logits), (d.own or d).margin(logits), d.prediction(logits)], 1)
            for d in decisions
        ]
        by_image = torch.stack(values, 1).unflatten(0, (-1, len(x))).transpose(0, 1)
        return {"logits": reading.logits.cpu(), "values": by_image.contiguous()}

    rules = [(d.index, d.kind, d.cut, d.own and (d.own.kind, d.own.cut)) for d in decisions]
    ids = [example.key for example in examples]
    inputs = (direction.cav, direction.origin, bank, rows.side.to_numpy(), ids)
    stage = "Moving activations along the CAV"
    return bench.sweep(stage, examples, step, tail.layer.name, rules, *inputs)["values"]


def other_differences(activations: Tensor, cav: Tensor) -> Tensor:
    """How these images differ from their mean, apart from the CAV.

    Mixes of them are the random directions. White noise of the same length would spread over so
    many features that it moved nothing, and any CAV would beat it.
    """
    centred, unit = activations - activations.mean(0), functional.normalize(cav, dim=0)
    return centred - torch.outer(centred @ unit, unit)


def distances(margins: Floats) -> Floats:
    """From (people, unmoved and each step) to the distance of the first flip, or infinity."""
    flipped, steps = (margins >= 0) != (margins[:, :1] >= 0), np.array([0, *STEPS])
    who = np.flatnonzero(flipped.any(1))
    step = flipped[who].argmax(1)
    before, after = margins[who, step - 1], margins[who, step]
    found = np.full(len(margins), np.inf)
    found[who] = steps[step - 1] + np.diff(steps)[step - 1] * before / (before - after)
    return found


def _judge(question: Question, moved: Floats, alpha: float, tests: int) -> Counterfactual:
    margin, own, prediction = moved.transpose(2, 0, 1)
    count, one_gap = len(STEPS), STEPS.index(1) + 1

    def flipped(margins: Floats) -> inference.Bools:
        return (margins[:, one_gap] >= 0) != (margins[:, 0] >= 0)

    def flips(margins: Floats) -> Flips:
        needed = distances(margins)
        middle = np.quantile(needed, 0.5, method="lower")
        return Flips(
            share=inference.share(flipped(margins)),
            curve=[(needed <= size).mean() for size in STEPS],
            distance=middle if np.isfinite(middle) else None,
        )

    along, random = margin[:, : count + 1], margin[:, [0, *range(count + 1, 2 * count + 1)]]
    p = inference.bonferroni(inference.more_often(flipped(along), flipped(random)), tests)
    return Counterfactual(
        finding=question.finding.id,
        people=len(moved),
        cav=flips(along),
        random=flips(random),
        p_adjusted=p,
        beats_random=p <= alpha,
        own_decisions=inference.share(flipped(own)) if question.decision.own else None,
        dependence=[inference.mean(each)[0] for each in prediction[:, -len(POSITIONS) :].T],
    )
