"""An explanation's files. They can share an audit's folder, and leave its files alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from auditor.errors import InputError
from auditor.explain import answers
from auditor.explain.record import Discovered, Explanation, Link, Reliance
from auditor.report.audit_record import AuditRecord
from auditor.report.charts import Axis
from auditor.report.folder import EXPLANATION, documents, refuse_history, save_explanation
from auditor.report.formats import Scale
from auditor.report.pages import AuditPages

ANNEX = "explain-annex"


def save(explanation: Explanation, audit: AuditRecord | None, folder: Path) -> list[Path]:
    if audit is None:
        raise InputError("Only a fresh explanation can be saved: its pages need the audit too.")
    refuse_history(folder)
    dump = explanation.dump()
    # The pages' frame shows the record's date, which here is the explanation's.
    pages = AuditPages(audit.model_copy(update={"created": explanation.created}), audit._templates)
    findings = {finding.id: finding for finding in explanation.findings}
    decisions = {decision.target: decision for decision in explanation.decisions}
    context: dict[str, Any] = {
        "e": explanation,
        "findings": findings,
        "say": answers.Answers(findings, decisions, Scale.of(audit)),
        "strongest": strongest,
        "span": span,
    }
    files = documents(pages, "explain", dump, {EXPLANATION: dump}, **context)
    files |= documents(pages, ANNEX, dump, {}, annex=explanation.annex, **context)
    return save_explanation(folder, files | {EXPLANATION: dump})


def strongest(concept: Discovered) -> tuple[Reliance | None, Link | None]:
    return (
        max(concept.reliance, key=lambda r: (r.relied_on, abs(r.effect.value)), default=None),
        max(concept.links, key=lambda link: (link.linked, abs(link.auc - 0.5)), default=None),
    )


def span(values: Sequence[float], start: float, end: float) -> Axis:
    """An axis that holds `values`, with round ticks."""
    from matplotlib.ticker import MaxNLocator

    low, high = min(values), max(values)
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(low, high if high > low else low + 1)
    return Axis(ticks[0], ticks[-1], start, end, [(float(tick), "") for tick in ticks])
