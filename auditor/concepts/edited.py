"""Edited photos can flag a model and cannot clear it. This works out what could."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy import special

from auditor.concepts.analysis import OutputAnalysis
from auditor.data.image_sets import Pack
from auditor.policy.limits import TAIL, Limits
from auditor.record import Finding, Outcome, overall
from auditor.stats.planning import people_to_clear
from auditor.text import name_key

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


def cleared_by_labels(
    edited: Pack, packs: Sequence[Pack], findings: Sequence[Finding], outcomes: Sequence[Outcome]
) -> bool:
    """Return whether real, labelled photos clear the attribute that a pack edits.

    They must have as many groups as the pack. Every blocker must already have been applied to
    `findings` and `outcomes`.
    """
    assert edited.edits
    key, groups = name_key(edited.edits.attribute), len(edited.groups)
    in_data = [row for row in outcomes if name_key(row.attribute) == key and row.verdict]
    if _all_clear(in_data) and len({row.group for row in in_data}) >= groups:
        return True
    return any(
        _all_clear([row for row in findings if row.attribute == pack.name])
        for pack in packs
        if not (pack.within or pack.simulated)
        and key in map(name_key, [pack.name, *pack.columns])
        and len(pack.groups) >= groups
    )


def _all_clear(rows: Sequence[Finding | Outcome]) -> bool:
    return overall(row.verdict for row in rows) == "clear"
