"""The settings that say when two faces match, checked before any work is done."""

from dataclasses import dataclass, replace
from typing import Self

from auditor.config import AuditConfig
from auditor.config.inputs import PREDICTIONS, Distance
from auditor.config.policy import NIST_MULTIPLE
from auditor.errors import InputError


@dataclass(frozen=True)
class Matching:
    distance: Distance
    threshold: float | None
    """As a score, so a distance is negated. None if it is to be fitted."""
    fmr: float | None
    limit: float

    @property
    def sign(self) -> int:
        """The factor between the user's units and scores, for which higher is more alike."""
        return 1 if self.distance == "cosine" else -1

    def at(self, threshold: float) -> Self:
        return replace(self, threshold=threshold)

    @classmethod
    def of(cls, config: AuditConfig) -> Self:
        """Read the config, and raise InputError for a setting that verification would ignore."""
        policy, data, threshold = config.policy, config.data, config.policy.threshold
        distance, has_model = config.model.distance or "cosine", config.model.source != PREDICTIONS
        if (threshold is None) == (policy.fmr is None):
            raise InputError(
                "Verification needs either policy.threshold, the one that the product uses, or "
                "policy.fmr, the overall false match rate to fit one to. Give exactly one."
            )
        if threshold is not None and distance == "euclidean" and threshold <= 0:
            raise InputError("policy.threshold is a distance here, so it must be above 0.")
        if threshold is not None and has_model and distance == "cosine" and abs(threshold) >= 1:
            raise InputError(
                "policy.threshold is a cosine similarity, so it must lie between -1 and 1. If it "
                'is a distance, set model.distance = "euclidean".'
            )
        unused = {
            f"policy.{key}": getattr(policy, key) not in (None, [])
            for key in ("favourable", "tolerance", "min_accuracy", "limits")
        } | {
            "tcav.targets": config.tcav.targets,
            "tcav.paper_runs": config.tcav.paper_runs,
            "attribution.instead_of": config.attribution.instead_of is not None,
            "attribution.in_report": config.attribution.in_report,
            "within from the packs": any(pack.within for pack in config.packs),
            "reference from the packs": any(pack.reference for pack in config.packs),
            "data.score and data.decision": has_model and data and (data.score or data.decision),
            "data.label, and name the column of people as data.subject": (
                has_model and data and data.label
            ),
        }
        if key := next((key for key, is_set in unused.items() if is_set), None):
            raise InputError(f"One setting does not apply to verification. Remove {key}.")
        score = threshold if threshold is None or distance == "cosine" else -threshold
        return cls(distance, score, policy.fmr, policy.max_error_multiple or NIST_MULTIPLE)
