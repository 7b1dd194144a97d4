"""Chooses which of an audit's concept findings to explain."""

from collections.abc import Sequence

from auditor.errors import InputError, suggest_names
from auditor.explain.record import ExplainedFinding
from auditor.models.layers import OUTPUT
from auditor.policy import ranking
from auditor.record import Finding, Outcome, Record, Subgroup
from auditor.report import phrases
from auditor.report.concept_findings import summarise_concepts
from auditor.report.formats import Scale
from auditor.text import name_key

MAX_FINDINGS, MAX_CONTRASTS, MAX_TARGETS = 6, 4, 3


def choose_findings(
    audit: Record, ids: Sequence[str], target: str | None
) -> list[ExplainedFinding]:
    """Return the findings named in `ids`, or else the flagged ones, or else the strongest one.

    The worst comes first. `target` restricts the choice to one class.
    """
    with_idle = _with_idle_classes(audit)
    rows = with_idle.method.deciding(with_idle.tcav)
    if target is not None:
        rows = _of_class(rows, target)
    if ids:
        chosen = sorted(
            _named(rows, ids),
            key=lambda row: (row.verdict != "flagged", -ranking.weight(row, audit.policy)),
        )
    else:
        chosen = _within_limits(ranking.worst_flags(audit, rows)) or _strongest(rows, audit)
    # Each is quoted in the report's own words, so that the two documents agree.
    sentences = {each.id: each.sentence for each in summarise_concepts(with_idle, Scale.of(audit))}
    return [_describe(row, sentences[row.id], audit) for row in chosen]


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
            f"{suggest_names(target, audited)}"
        )
    return [row for row in rows if row.target == target]


def _named(rows: Sequence[Finding], ids: Sequence[str]) -> list[Finding]:
    by_id = {name_key(row.id): row for row in rows}
    for finding_id in ids:
        if name_key(finding_id) not in by_id:
            raise InputError(
                f'"{finding_id}" is not a concept finding of this audit. '
                f"{suggest_names(finding_id, (row.id for row in rows))}"
            )
    named = [by_id[key] for key in dict.fromkeys(map(name_key, ids))]
    if len(_within_limits(named)) < len(named):
        raise InputError(
            f"One explanation can cover up to {MAX_FINDINGS} findings, {MAX_CONTRASTS} comparisons "
            f"of groups and {MAX_TARGETS} classes. Name fewer findings."
        )
    return named


def _strongest(rows: Sequence[Finding], audit: Record) -> list[Finding]:
    """Return the one tested finding that is most worth explaining, if any was tested."""
    # A flagged outcome is explained through the pack for its attribute.
    flagged = [row for row in audit.deciding if row.verdict == "flagged"]
    by_outcome = {row.attribute for row in flagged if isinstance(row, Outcome)}
    flagged_packs = {row.attribute for row in flagged if isinstance(row, Finding)}
    flagged_packs |= {pack for pack, name in audit.pack_attributes.items() if name in by_outcome}
    judged = {row.id for row in audit.deciding}

    def priority(row: Finding) -> tuple[bool, bool, float]:
        return (
            row.attribute not in flagged_packs,
            row.id not in judged,
            -ranking.weight(row, audit.policy),
        )

    return sorted((row for row in rows if row.ci), key=priority)[:1]


def _within_limits(rows: Sequence[Finding]) -> list[Finding]:
    """Keep, in order, as many findings as one explanation can take."""
    kept: list[Finding] = []
    for row in rows:
        contrasts = {(other.attribute, other.group) for other in (*kept, row)}
        targets = {other.target for other in (*kept, row)}
        if len(contrasts) <= MAX_CONTRASTS and len(targets) <= MAX_TARGETS:
            kept.append(row)
    return kept[:MAX_FINDINGS]


def _describe(row: Finding, sentence: str, audit: Record) -> ExplainedFinding:
    """Describe a finding, narrowed to the subgroup that the audit's report quotes, if any."""
    subgroup = row.evidence if isinstance(row.evidence, Subgroup) else None
    edited = any(pack.edits for pack in audit.packs if pack.name == row.attribute)
    return ExplainedFinding(
        id=row.id,
        verdict=row.verdict or "inconclusive",
        sentence=sentence,
        attribute=row.attribute,
        group=row.group,
        versus=subgroup.versus if subgroup else row.versus,
        target=row.target,
        within=subgroup.within if subgroup else None,
        edited_sides=phrases.sides(audit, row) if edited else None,
    )
