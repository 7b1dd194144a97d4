"""Chooses which of an audit's concept findings to explain."""

from collections.abc import Mapping, Sequence

from auditor.errors import InputError, nearest
from auditor.explain.record import ExplainedFinding
from auditor.models.layers import OUTPUT
from auditor.record import Finding, Record, Subgroup
from auditor.report import stories
from auditor.report.concept_stories import concept_stories
from auditor.report.formats import Scale
from auditor.report.stories import FindingSummary
from auditor.text import CROSS, name_key

MAX_FINDINGS, MAX_CONTRASTS, MAX_TARGETS = 6, 4, 3


def choose_findings(
    audit: Record, ids: Sequence[str], target: str | None
) -> list[ExplainedFinding]:
    """Return the findings named in `ids`, or else the flagged ones, or else the strongest one.

    `target` restricts the choice to one class.
    """
    with_idle = _with_idle_classes(audit)
    rows = with_idle.method.deciding(with_idle.tcav)
    if target is not None:
        rows = _of_class(rows, target)
    # The report supplies each finding's sentence and severity, so that the two documents agree.
    summaries = {summary.id: summary for summary in concept_stories(with_idle, Scale.of(audit))}
    if ids:
        chosen = _named(rows, ids)
    else:
        chosen = _flagged(rows, summaries) or _strongest(rows, summaries, audit)
    return [_describe(row, summaries[row.id].sentence) for row in chosen]


def _with_idle_classes(audit: Record) -> Record:
    """Count the findings of idle classes, which have no verdict, as inconclusive.

    They can still be explained, through a stand-in for the model's decision.
    """
    idle = {"verdict": "inconclusive", "cause": "idle"}
    rows = [
        row.model_copy(update=idle) if row.layer == OUTPUT and not row.verdict else row
        for row in audit.tcav
    ]
    return audit.model_copy(update={"tcav": rows})


def _of_class(rows: Sequence[Finding], target: str) -> list[Finding]:
    audited = list(dict.fromkeys(row.target for row in rows))
    if target not in audited:
        raise InputError(
            f'The audit has no finding for the class "{target}". Add it to tcav.targets. '
            f"{nearest(target, audited)}"
        )
    return [row for row in rows if row.target == target]


def _named(rows: Sequence[Finding], ids: Sequence[str]) -> list[Finding]:
    by_id = {name_key(row.id): row for row in rows}
    for finding_id in ids:
        if name_key(finding_id) not in by_id:
            raise InputError(
                f'"{finding_id}" is no concept finding of this audit. '
                f"{nearest(finding_id, (row.id for row in rows))}"
            )
    named = [by_id[key] for key in dict.fromkeys(map(name_key, ids))]
    if len(_within_limits(named)) < len(named):
        raise InputError(
            f"One explanation takes up to {MAX_FINDINGS} findings, over {MAX_CONTRASTS} "
            f"contrasts and {MAX_TARGETS} classes. Name fewer."
        )
    return named


def _flagged(rows: Sequence[Finding], summaries: Mapping[str, FindingSummary]) -> list[Finding]:
    """Return the flagged findings, worst first, without those that another one drives."""
    flagged = {row.id: row for row in rows if row.verdict == "flagged"}
    ordered = stories.told([summaries[finding_id] for finding_id in flagged])
    return _within_limits([flagged[summary.id] for summary in ordered])


def _strongest(
    rows: Sequence[Finding], summaries: Mapping[str, FindingSummary], audit: Record
) -> list[Finding]:
    """Return the one tested finding that is most worth explaining, if any was tested."""
    # A flagged outcome is explained through the pack for its attribute.
    flagged_packs, judged = _packs_with_flags(audit), {row.id for row in audit.deciding}

    def priority(row: Finding) -> tuple[bool, bool, float]:
        return row.attribute not in flagged_packs, row.id not in judged, -summaries[row.id].weight

    return sorted((row for row in rows if row.ci), key=priority)[:1]


def _packs_with_flags(audit: Record) -> set[str]:
    """Return the packs that have a flagged finding, or whose attribute has a flagged outcome."""
    packs = {row.attribute for row in audit.method.deciding(audit.tcav) if row.verdict == "flagged"}
    flagged_attributes = {row.attribute for row in audit.outcomes if row.verdict == "flagged"}
    unpaired = list(dict.fromkeys(row.attribute for row in audit.outcomes))
    for pack in audit.packs:
        names = {name_key(pack.name), name_key(CROSS.join(pack.columns))}
        attribute = next((name for name in unpaired if name_key(name) in names), None)
        if attribute is not None:
            unpaired.remove(attribute)
        if attribute in flagged_attributes:
            packs.add(pack.name)
    return packs


def _within_limits(rows: Sequence[Finding]) -> list[Finding]:
    """Keep, in order, as many findings as one explanation can take."""
    kept: list[Finding] = []
    for row in rows:
        contrasts = {(other.attribute, other.group) for other in (*kept, row)}
        targets = {other.target for other in (*kept, row)}
        if len(contrasts) <= MAX_CONTRASTS and len(targets) <= MAX_TARGETS:
            kept.append(row)
    return kept[:MAX_FINDINGS]


def _describe(row: Finding, sentence: str) -> ExplainedFinding:
    """Describe a finding, narrowed to the subgroup that the audit's report quotes, if any."""
    subgroup = row.evidence if isinstance(row.evidence, Subgroup) else None
    return ExplainedFinding(
        id=row.id,
        verdict=row.verdict or "inconclusive",
        sentence=sentence,
        attribute=row.attribute,
        group=row.group,
        versus=subgroup.versus if subgroup else row.versus,
        target=row.target,
        within=subgroup.within if subgroup else None,
    )
