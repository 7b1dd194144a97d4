"""Print an audit's findings and verdict in the terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from auditor.cli.console import print_table, printable

if TYPE_CHECKING:
    from auditor.record import Finding, Outcome
    from auditor.report.audit_record import AuditRecord
    from auditor.report.findings import FindingSummary
    from auditor.report.formats import Scale

ROWS_SHOWN = 12


def print_findings(record: "AuditRecord") -> None:
    """Print the most serious findings, any blockers, and the verdict."""
    from auditor.report import changes
    from auditor.report.summary import summarise

    summary = summarise(record)
    shown = _most_serious([finding for finding in summary.ranked_findings if not finding.same_as])
    print()
    if shown:
        ranked = not record.model.decisions_only
        rows = [_table_row(record, finding, summary.scale, ranked) for finding in shown]
        print_table(["Verdict", "Attribute", "Group", "Class or metric", "Measured"], rows)
    if more := summary.findings.total() - len(shown):
        flagged = summary.findings["flagged"] - sum(f.verdict == "flagged" for f in shown)
        of_them = f", {flagged:,} of them flagged" if flagged else ""
        if repeats := sum(f.verdict == "flagged" for f in summary.ranked_findings if f.same_as):
            of_them += f" ({repeats:,} for the same result as another finding)"
        print(f"and {more:,} more in the report{of_them}")
    if summary.banner:
        print()
    for each in summary.banner:
        print(printable(f"{each.attribute}: {each.sentence}"))
    if summary.obstacles:
        print("\nThe audit cannot be clear until these problems are put right:")
    for obstacle in summary.obstacles:
        print(printable(f"- {obstacle}"))
    tally = ", ".join(f"{summary.findings[v]:,} {v}" for v in ("flagged", "inconclusive", "clear"))
    print(f"\nVerdict: {record.verdict} (findings: {tally})")
    if record.verdict == "inconclusive":
        reason, step = summary.why_inconclusive
        print(printable(f"Main reason: {reason}"))
        print(printable(f"Next step: {step}"))
    for line in changes.waiver_lines(record):
        print(line)
    if record.status != record.verdict:
        result = "passes" if record.status == "clear" else "is inconclusive"
        print(f"With its waivers, the run {result}.")


def print_reports(written: Iterable[Path], stem: str = "report") -> None:
    """Print the paths in `written` that are named `stem`, other than the JSON."""
    pages = (str(path) for path in written if path.stem == stem and path.suffix != ".json")
    print(printable(f"Report: {', '.join(pages)}"))


def _most_serious(ranked: Sequence["FindingSummary"]) -> list["FindingSummary"]:
    """Return the findings for the table. Each attribute's worst has priority, so all appear."""
    worst = {finding.attribute: finding for finding in reversed(ranked)}.values()
    others = [finding for finding in ranked if finding not in worst]
    return sorted([*worst, *others][:ROWS_SHOWN], key=lambda finding: finding.sort_key)


def _table_row(
    record: "AuditRecord", finding: "FindingSummary", scale: "Scale", ranked: bool
) -> tuple[str, ...]:
    from auditor.record import Outcome
    from auditor.report.formats import label

    verdict = f"{finding.verdict}, waived" if finding.waived else finding.verdict
    if isinstance(finding.row, Outcome):
        cells = _outcome_cells(finding.row, finding.versus_row, scale)
    else:
        cells = _concept_cells(record, finding.row, scale, ranked)
    return verdict, label(finding.attribute), *cells


def _outcome_cells(row: "Outcome", versus: "Outcome | None", scale: "Scale") -> tuple[str, ...]:
    """Return the groups, the metric and the measured value of an outcome finding."""
    from auditor.report import formats

    metric = formats.METRICS[row.metric]
    if row.target:
        metric += f" of {scale.name(row.target)}"
    if row.ci:
        value, low, high = (formats.metric_value(v, row.metric) for v in (row.value, *row.ci))
        measured = f"{value} ({low} to {high})"
    else:
        measured = "withheld" if row.withheld else "not tested"
    if versus and not versus.withheld:
        measured += f" vs {formats.metric_value(versus.value, row.metric)}"
    if row.multiple is not None:
        measured += f", {formats.multiple(row.multiple)} times overall"
    groups = " vs ".join(formats.plain_name(side.group) for side in (row, versus) if side)
    return groups, metric, measured


def _concept_cells(
    record: "AuditRecord", row: "Finding", scale: "Scale", ranked: bool
) -> tuple[str, ...]:
    """Return the groups, the class and the measured gap of a concept finding."""
    from auditor.policy.ranking import quotes_withheld_rates
    from auditor.report import formats, phrases

    evidence = row.evidence
    if evidence.rank_gap is not None:
        rates, verb = [evidence.rate_group or 0, evidence.rate_versus or 0], "given to"
        if quotes_withheld_rates(row):
            rates, verb = [1 - rate for rate in rates], "withheld from"
        group_rate, versus_rate = map(formats.percent, rates)
        measured = f"{verb} {group_rate} vs {versus_rate}"
        if ranked:
            measured += f"; rank gap {formats.points(evidence.rank_gap)}"
    elif evidence.ci:
        effect, low, high = map(scale.size, (evidence.effect, *evidence.ci))
        measured = f"{effect} ({low} to {high})"
    else:
        measured = "not tested"
    groups = " vs ".join(map(formats.plain_name, (row.group, phrases.compared_with(row))))
    return f"{groups} {phrases.subgroup(record, row)}".strip(), scale.name(row.target), measured
