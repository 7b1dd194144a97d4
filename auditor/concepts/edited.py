"""Edited photos can flag a model and cannot clear it. This works out what could."""

from itertools import compress

import numpy as np
from scipy import special

from auditor.concepts.analysis import OutputAnalysis
from auditor.policy.limits import TAIL, Limits
from auditor.record import Finding
from auditor.stats.planning import people_to_clear

PERCENTILE_SD = 100 / np.sqrt(12)
NO_GAP_FOUND = (
    "The measured gap is inside the limit. That does not clear the model, because only the face "
    "was changed, and the model may respond to hair, body or clothes."
)


def labelled_needed(analysis: OutputAnalysis) -> int:
    """Return the size of an unpaired pack that would probably clear a model with no gap.

    The rates and spreads are those of the analysed pack, and the groups are taken to be equal.
    """
    policy, continuous = analysis.settings.policy, analysis.settings.task.continuous
    limits, measures = Limits.of(policy, continuous), []
    for k in analysis.tested_classes:
        if limits.tolerance_binds:
            measures.append((analysis.values.scores([k]).std(), limits.tolerance))
        if not continuous:
            rate = float(analysis.values.decisions([k]).mean().clip(0.001, 0.999))
            judged = compress((rate, 1 - rate), analysis.limited_rates([k])[:, 0])
            widest = min(limits.rates.gaps_at(each)[1] for each in judged)
            measures += [(np.sqrt(rate * (1 - rate)), widest), (PERCENTILE_SD, limits.rank_gap)]
    sd, limit = np.array(measures or [(PERCENTILE_SD, limits.rank_gap)]).T
    clear_z = -special.ndtri(min(policy.alpha, TAIL))
    return people_to_clear(sd, limit, len(analysis.pack.groups), clear_z)


def never_clear(finding: Finding) -> Finding:
    """Reword a finding on edited photos, which no number of them could clear."""
    update: dict[str, object] = {"more_images": None}
    if finding.verdict == "clear" or finding.cause == "wide interval":
        update |= {"verdict": "inconclusive", "cause": "edited", "reason": NO_GAP_FOUND}
    return finding.model_copy(update=update)
