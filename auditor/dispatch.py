"""Sends each audit to the runner for its source, so that only a model needs torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from auditor.config import AuditConfig
from auditor.config.inputs import PREDICTIONS
from auditor.errors import InputError
from auditor.progress import Progress

if TYPE_CHECKING:
    from auditor.models.loading import LiveModel
    from auditor.report.audit_record import AuditRecord


def run_audits(
    configs: Sequence[AuditConfig],
    model: LiveModel | None,
    progress: Progress,
    sensitivities: bool = False,
) -> list[AuditRecord]:
    """Run audits that share one model. `sensitivities` adds the pass that drift tests need."""
    first = configs[0]
    if first.model.source == PREDICTIONS:
        from auditor.predictions.runner import audit_predictions
        from auditor.tasks import TASKS

        if model is not None:
            raise InputError(
                f'To audit the model that you passed, remove source = "{PREDICTIONS}".'
            )
        if first.model.task and TASKS[first.model.task].pairwise:
            from auditor.verification.scored import audit_scored_pairs

            return [audit_scored_pairs(config, progress) for config in configs]
        for config in configs:
            config.check_not_verification()
        return [audit_predictions(config, progress) for config in configs]

    from auditor.runner import run_audit
    from auditor.stages.session import open_session

    with open_session(first.model, first.run, model, series=len(configs) > 1) as session:
        if session.model.task.pairwise:
            from auditor.verification.runner import audit_embeddings

            return [audit_embeddings(config, session, progress) for config in configs]
        return [run_audit(config, session, progress, sensitivities) for config in configs]
