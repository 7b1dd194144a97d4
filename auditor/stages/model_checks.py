"""Whether the model works and was read as it is served. If not, no finding can be clear."""

from collections.abc import Iterator, Sequence

import numpy as np

from auditor.config import AuditConfig
from auditor.data.packs import ImageSet
from auditor.inference.outputs import Outputs
from auditor.inference.rows import chunks
from auditor.models.torch_model import TorchModel
from auditor.outcomes.evaluation import Evaluation
from auditor.policy import blockers as say
from auditor.record import Blocker
from auditor.record.outcomes import Assessment

PROVEN = 0.001  # the p-value at which labels outweigh weights that look random


def blockers(
    network: TorchModel,
    outputs: Outputs,
    images: Sequence[ImageSet],
    evaluation: Evaluation,
    assessment: Assessment | None,
    config: AuditConfig,
    reproduced: bool,
) -> Iterator[Blocker]:
    """`outputs` are those of every image that was audited. `reproduced` says that they match the
    served scores."""
    skill, continuous = assessment and assessment.skill, network.task.continuous
    if network.source.untrained:
        yield say.random_weights()
    elif not (skill and skill.p <= PROVEN) and network.looks_untrained:
        yield say.untrained_head()
    elif skill and skill.p > config.policy.alpha:
        yield say.no_skill(None if assessment and assessment.small_cells else skill, continuous)
    elif not skill and outputs.examples:
        yield from _signs_of_life(outputs, evaluation, config)
    if network.task_guessed:
        yield say.unknown_task(network.task.width)
    # A published model's own crop is part of it. Any other was a guess.
    given = config.model.preprocess.given if config.model.preprocess else {}
    its_own = network.source.published and not given.keys() & {"size", "resize"}
    crop = None if its_own else network.preprocess.crop
    if (
        crop
        and reproduced
        and evaluation.data
        and _cropped([evaluation.data], crop) > say.MOST_CROPPED
    ):
        return  # the served model crops them too
    if crop and (share := _cropped(images, crop)) > say.MOST_CROPPED:
        yield say.unasked_crop(share)


def _signs_of_life(
    outputs: Outputs, evaluation: Evaluation, config: AuditConfig
) -> Iterator[Blocker]:
    continuous, least = outputs.task.continuous, say.LEAST_SPREAD
    if continuous:  # whose units may be small
        least *= min(config.policy.tolerance or 0, 1)
    varies, spread = continuous, 0.0
    for run in chunks(range(len(outputs.task.classes)), len(outputs.examples)):
        varies = varies or bool(np.ptp(outputs.given(run, evaluation.rule) * 1, axis=0).any())
        spread = max(spread, float(outputs.scores(run).std(0).max()))
        if varies and spread > least:
            return
    yield say.flat_scores(spread) if varies else say.constant_decision()


def _cropped(images: Sequence[ImageSet], crop: float) -> float:
    """The share of the average photo that is cut off, in the set that loses most."""
    ratios = [each.used.aspect.to_numpy(float) / crop for each in images if len(each.used)]
    return max((float(1 - np.minimum(r, 1 / r).mean()) for r in ratios), default=0)
