"""The steps that follow scoring, whether a model or a table gave the scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from auditor.config import hash_settings
from auditor.errors import InputError
from auditor.policy import blockers
from auditor.record import Blocker, ImageSummary, Method, ModelSummary, PackSummary, Run, clock
from auditor.record.annex import Annex
from auditor.record.attribution import Attribution
from auditor.record.outcomes import AttributeSummary, OutcomeOverview
from auditor.record.verification import MateSensitivity, ToneShift, VerificationSummary
from auditor.report.audit_record import AuditRecord
from auditor.stages.provenance import Provenance
from auditor.stages.sealing import seal
from auditor.verification import checks
from auditor.verification.assessment import Assessed, assess
from auditor.verification.details import describe
from auditor.verification.pairs import Comparisons
from auditor.verification.settings import Matching
from auditor.verification.thresholds import Threshold


@dataclass
class Measurement:
    """All that an audit found. An audit of a model fills in the last three fields."""

    sets: Sequence[Comparisons]
    matching: Matching
    threshold: float
    assessed: Assessed
    blockers: list[Blocker]
    tone_shift: ToneShift | None = None
    sensitivities: list[MateSensitivity] = field(default_factory=list)
    attribution: Attribution | None = None

    @classmethod
    def of(cls, sets: Sequence[Comparisons], matching: Matching, alpha: float) -> Self:
        """Judge every set at one threshold, which is fitted on the first if it is not given."""
        if not all(each.non_mated_total for each in sets):
            raise InputError(
                "No pair shows two different people, so false matches cannot be counted."
            )
        threshold = fixed_threshold(sets[0], matching, alpha)
        assessed = assess(sets, threshold, matching.limit, alpha)
        if not any(row.verdict for row in assessed.outcomes):
            raise InputError("No pair has both its faces in one group. Check data.groups.")
        found = [
            *checks.check_working(sets[0], threshold.value),
            *(b for each in sets for one in each.attributes for b in checks.check_lost(one)),
        ]
        return cls(sets, matching, threshold.value, assessed, found)


def fixed_threshold(comparisons: Comparisons, matching: Matching, alpha: float) -> Threshold:
    if matching.threshold is not None:
        return Threshold(matching.threshold)
    assert matching.fmr
    return Threshold.fit(comparisons, matching.fmr, alpha / 2)


def build_record(
    measured: Measurement,
    provenance: Provenance,
    model: ModelSummary,
    data: ImageSummary | None,
    packs: list[PackSummary],
    run: Run,
    annex: Annex,
) -> AuditRecord:
    matching, threshold = measured.matching, measured.threshold
    outcomes = blockers.block_clears(measured.assessed.outcomes, measured.blockers)
    judged = {row.attribute for row in outcomes}
    attributes = [
        (each, attribute)
        for each in measured.sets
        for attribute in each.attributes
        if attribute.column.attribute in judged
    ]
    summaries = []
    for column in (attribute.column for _, attribute in attributes):
        # A table's rows are counted by their first faces, which come first.
        codes = column.codes[: len(column.codes) // (1 + model.predictions_only)]
        *sizes, unknown = np.bincount(codes, minlength=len(column.names) + 1).tolist()
        summaries.append(
            AttributeSummary(
                attribute=column.attribute,
                sizes=dict(zip(column.names, sizes, strict=True)),
                unknown=unknown,
                unlabelled=0,
                demographic_parity=None,
                equalised_odds=None,
                sweep=[],
            )
        )
    record = AuditRecord(
        verdict=blockers.audit_verdict(outcomes, measured.blockers),
        blockers=measured.blockers,
        created=clock.now(),
        model=model,
        declared=provenance.declared,
        policy=provenance.policy,
        method=Method(permutations=0, layers=[], targets=[]),
        packs=packs,
        data=data,
        tcav=[],
        overlaps=[],
        outcomes=outcomes,
        outcome_overview=OutcomeOverview(
            favourable=None,
            summaries=summaries,
            threshold=matching.sign * threshold,
            tests=measured.assessed.tests,
        ),
        verification=VerificationSummary(
            distance=matching.distance,
            threshold=matching.sign * threshold,
            fitted_to=matching.fmr,
            all_pairs=measured.sets[0].all_pairs,
            attributes=[describe(*each, outcomes, threshold, matching.sign) for each in attributes],
            tone_shift=measured.tone_shift,
            sensitivities=measured.sensitivities,
        ),
        attribution=measured.attribution,
        config=provenance.settings,
        config_sha256=hash_settings(provenance.settings),
        run=run,
        presentation=provenance.presentation,
    )
    return seal(record, annex, provenance)
