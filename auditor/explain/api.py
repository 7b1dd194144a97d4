"""The public function. It imports torch only when it is called."""

from __future__ import annotations

from typing import TYPE_CHECKING

from auditor.config import AuditConfig, Settings
from auditor.explain.explanation import Explanation
from auditor.progress import Progress, Silent

if TYPE_CHECKING:
    from auditor.models.loading import LiveModel


def explain(
    config: Settings, *, model: LiveModel | None = None, progress: Progress | None = None
) -> Explanation:
    """Audit a model, from the cache where possible, and explain its concept findings.

    Parameters
    ----------
    config
        As for `auditor.audit`. Its optional `[explain]` section chooses the findings and the
        layer, and gives the training images.
    model
        A torch module to explain in place of the config's `source`. It is left unchanged.
    progress
        Receives progress updates. By default nothing is shown.

    Returns
    -------
    Explanation
        The answers to six questions about the findings. No report is written until you call its
        `save`.

    Examples
    --------
    >>> from auditor.explain import explain
    >>> explanation = explain("audit.toml")
    >>> explanation.audit_verdict
    'flagged'
    """
    from auditor.explain.runner import run_explanation

    return run_explanation(AuditConfig.of(config), model, progress or Silent())
