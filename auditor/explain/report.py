"""Renders an explanation's pages from its record alone."""

from collections.abc import Sequence
from pathlib import Path

from auditor.explain.annex import ExplanationAnnex, InfluentialFile
from auditor.explain.answers import Answers, side
from auditor.explain.migrations import add_rendering_fields
from auditor.explain.record import DiscoveredConcept, ExplanationRecord, GroupLink, Reliance
from auditor.explain.summary import summarise_explanation
from auditor.report import exports
from auditor.report.charts import Axis
from auditor.report.folder import render_document
from auditor.report.pages import Pages
from auditor.store.names import EXPLANATION, INFLUENTIAL_FILES


def render(
    explanation: ExplanationRecord,
    dump: bytes,
    annex: ExplanationAnnex | None,
    templates: Path | None,
) -> dict[str, bytes]:
    """Return the report and any annex, by file name. `dump` is the JSON that they cite."""
    explanation = add_rendering_fields(explanation)
    assert explanation.header
    wording = Answers.of_record(explanation)
    pages = Pages(
        explanation.header,
        templates,
        explanation=explanation,
        findings=wording.findings,
        wording=wording,
        scale=wording.scale,
        summary=summarise_explanation(explanation),
        side=side,
        strongest_results=_strongest_results,
        axis_for=_axis_for,
    )
    files = render_document(pages, "explain", dump, {EXPLANATION: dump})
    if annex:
        files |= render_document(pages, "explain-annex", dump, {}, annex=annex)
    if annex and annex.influential:
        rows = [
            InfluentialFile(finding=each.finding, file=file, label=label)
            for each in annex.influential
            for file, label in zip(each.files, each.labels, strict=True)
        ]
        files[INFLUENTIAL_FILES] = exports.table(rows, InfluentialFile)
    return files


def _strongest_results(concept: DiscoveredConcept) -> tuple[Reliance | None, GroupLink | None]:
    """Return the class that relies most on a concept, and the contrast that it follows most."""
    return (
        max(concept.reliance, key=lambda r: (r.relied_on, abs(r.effect.value)), default=None),
        max(concept.links, key=lambda link: (link.linked, abs(link.auc - 0.5)), default=None),
    )


def _axis_for(values: Sequence[float], start: float, end: float) -> Axis:
    """Return an axis with round ticks that covers `values`, drawn from `start` to `end`."""
    from matplotlib.ticker import MaxNLocator

    low, high = min(values), max(values)
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(low, high if high > low else low + 1)
    return Axis(ticks[0], ticks[-1], start, end, [(float(tick), "") for tick in ticks])
