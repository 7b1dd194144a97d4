"""`auditor compare`, `review`, `promote`, `drift`, `sign` and `verify`."""

import os
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from auditor.cli.audits import ROWS_SHOWN, STATUS, print_findings, print_reports
from auditor.cli.console import plain, print_table, progress
from auditor.cli.settings import Config, Model, Templates, Weights, settings, with_model
from auditor.distributed import is_rank_zero
from auditor.errors import InputError

if TYPE_CHECKING:
    from auditor.config import AuditConfig
    from auditor.record.changes import Comparison

CHANGED, FAILED = STATUS["flagged"], 5


def compare(
    old: Annotated[Path, Argument(help="The earlier audit's folder.")],
    new: Annotated[Path, Argument(help="The later one, or another candidate's.")],
    out: Annotated[Path, Option(help="The folder for the comparison.")] = Path("comparison"),
    templates: Templates = None,
    pdf: Annotated[bool, Option(help="Also write the PDF, which takes most of the time.")] = True,
) -> None:
    """Say what changed between two audits. Exits 3 if anything is new or worse."""
    from auditor.monitoring import comparison

    found = comparison.compare(old, new)
    written = found.save(out, templates, pdf=pdf)
    _print_comparison(found)
    print_reports(written, "compare")
    raise Exit(CHANGED if found.failed else 0)


def review(
    config: Config = None,
    *,
    history: Annotated[Path, Option(help="The folder that holds this model's runs.")],
    check: Annotated[
        bool, Option("--check", help="Run nothing, and exit 5 if a review is overdue.")
    ] = False,
    export: Annotated[
        Path | None, Option(help="Also copy the run's files there, without the annex.")
    ] = None,
    model: Model = None,
    weights: Weights = None,
    data: Annotated[Path | None, Option(help="This time's evaluation images.")] = None,
) -> None:
    """Audit a model into a history, and compare with the baseline and the last run."""
    if check:
        raise Exit(_check(history, config))
    if config is None:
        raise InputError("Name the config: auditor review audit.toml --history DIR")
    chosen = _settings(config, model, weights, data)

    from auditor.monitoring.history import History
    from auditor.report import changes
    from auditor.report.audit_record import AuditRecord

    if not is_rank_zero():
        from auditor.api import audit

        audit(chosen, sensitivities=True)
        return
    runs = History(history)
    if export:
        runs.check_export(export)
    with progress() as shown:
        result = runs.review(chosen, progress=shown)
    print_findings(AuditRecord.load(history / result.run))
    print()
    for label, line in changes.since(result, whole=True):
        print(plain(f"{label}: {line}"))
    last = result.runs[-1]
    print(f"Status: {changes.outcome(last.status, last.verdict, last.flagged - last.waived)}")
    print_reports(sorted((history / result.run).iterdir()))
    if export:
        runs.export(result.run, export)
    raise Exit(STATUS[result.status])


def promote(
    run: Annotated[Path, Argument(help="A run's folder, or a history for its last run.")],
    name: Annotated[str, Option(help="Who approves it.")],
    reason: Annotated[str | None, Option(help="Why.")] = None,
) -> None:
    """Make a run the baseline that later reviews compare with."""
    from auditor.monitoring.history import History
    from auditor.store.storage import history_of

    history = history_of(run)
    chosen = run.resolve().name if history else None
    promotion = History(history or run).promote(chosen, name=name, reason=reason)
    print(f"The baseline is now {promotion.run}.")


def drift(
    config: Annotated[Path, Argument(help="A TOML file with the model and the packs.")],
    earlier: Annotated[Path, Argument(help="A table or a folder of images.")],
    later: Annotated[Path, Argument(help="Another.")],
    out: Annotated[Path | None, Option(help="A folder for drift.json, with every test.")] = None,
    model: Model = None,
    weights: Weights = None,
) -> None:
    """Test whether concept sensitivities differ between two batches. Exits 3 if they do."""
    chosen = _settings(config, model, weights, later)

    from auditor.monitoring import probe
    from auditor.report import changes, folder, formats

    if out:
        folder.refuse_history(out)
        folder.check(out, None)
    with progress() as shown:
        found = probe.drift(chosen, earlier, later, progress=shown)
    if shifted := sorted(found.shifted, key=lambda shift: shift.p):
        rows = [
            (
                shift.subject,
                *(changes.value(each, shift.unit) for each in (shift.before, shift.after)),
                " ".join(changes.difference(shift)),
                formats.p_value(shift.p_adjusted),
            )
            for shift in shifted[:ROWS_SHOWN]
        ]
        print()
        print_table(["Sensitivity", "Earlier", "Later", "Difference", "Adjusted p"], rows)
    print(f"\n{'Drift' if shifted else 'No drift'}: {len(shifted)} of {len(found.shifts)} shifted")
    if out:
        folder.publish(
            out, {"drift.json": found.model_dump_json(indent=1).encode()}, ["drift.json"]
        )
    raise Exit(CHANGED if shifted else 0)


def sign(
    folder: Annotated[Path, Argument(help="An audit's folder, or a run's.")],
    name: Annotated[str, Option(help="Who signs.")],
    role: Annotated[str, Option(help="In what capacity.")],
    decision: Annotated[str, Option(help='Such as "Approved for release" or "Rejected".')],
    date: Annotated[
        datetime | None, Option(formats=["%Y-%m-%d"], help="By default, today.")
    ] = None,
    certificate: Annotated[
        Path | None,
        Option(
            help="A PKCS #12 file (.p12, .pfx) to sign the PDF with. Its password is read from "
            "AUDITOR_CERTIFICATE_PASSWORD."
        ),
    ] = None,
    templates: Templates = None,
) -> None:
    """Record who accepts an audit, bound to its record's hash. The report stops being a draft."""
    from auditor.monitoring import signing

    entry = signing.sign(
        folder,
        name=name,
        role=role,
        decision=decision,
        date=date.date() if date else None,
        certificate=certificate,
        password=os.environ.get("AUDITOR_CERTIFICATE_PASSWORD"),
        templates=templates,
    )
    print(plain(f"Signed by {name}" + ", with a digital signature in the PDF" * bool(certificate)))
    print_reports(sorted(entry.iterdir()))


def verify(
    folder: Annotated[Path, Argument(help="An audit's folder, a history, or one of its runs.")],
    trust: Annotated[
        Path | None, Option(help="Certificates, to one of which every signature must lead.")
    ] = None,
    expect: Annotated[str | None, Option(help="A hash that an earlier verify printed.")] = None,
) -> None:
    """Check the manifest, the chain to earlier runs and any signature. Exits 5 if one fails."""
    from auditor.monitoring import verification
    from auditor.report.formats import count

    found = verification.verify(folder, trust=trust, expect=expect)
    for each in found.signatures:
        proof = "with no certificate"
        if each.certificate:
            trusted = "trusted" if trust else "not checked for trust"
            proof = f"with the certificate of {each.certificate.subject} ({trusted})"
        where = f"{each.run}: signed" if each.run else "Signed"
        print(
            plain(f"{where} by {each.name}, {each.role}, on {each.date}, {proof}: {each.decision}")
        )
    if not found.intact:
        for problem in found.problems:
            print(plain(f"FAILED: {problem}."))
        raise Exit(FAILED)
    parts = [count(found.audits, "audit"), count(len(found.signatures), "signature")]
    print(f"Intact: {', '.join(parts + ['1 explanation'] * found.explanations)}.")
    if found.uncovered:
        names = ", ".join(path.name for path in found.uncovered)
        print(f"Not checked, since no manifest lists them: {names}. Explain again to cover them.")
    print(f"Keep this hash elsewhere, for --expect: {found.sha256}")


def _settings(
    config: Path, model: str | None, weights: Path | None, data: Path | None
) -> "AuditConfig":
    flags = {"model.source": model, "model.weights": weights, "data.path": data}
    return with_model(settings(config, flags))


def _check(history: Path, config: Path | None) -> int:
    from auditor.config import AuditConfig, read_toml
    from auditor.monitoring.history import History

    # Only [policy] is read, since the machine that checks may have no model and no photos.
    data = {"policy": read_toml(config).get("policy", {})} if config else {}
    days = AuditConfig.parse(data, origin=str(config)).policy.review_days
    schedule = History(history).schedule(days)
    for run in schedule.damaged:
        print(plain(f"{run} is damaged, and does not count."))
    if not schedule.last:
        print(plain(f"Overdue: {history} has no review."))
    elif schedule.overdue:
        print(f"Overdue: a review was due by {schedule.due}. The last is {schedule.last.name}.")
    else:
        print(f"The next review is due by {schedule.due}. The last is {schedule.last.name}.")
    return FAILED if schedule.overdue else 0


def _print_comparison(comparison: "Comparison") -> None:
    from auditor.report import changes

    news = comparison.news
    rows = [
        (
            changes.STATUSES[change.status] + ", waived" * change.waived,
            change.question.id,
            f"{change.question.attribute}: {changes.label(change)}",
            changes.shown(change.before),
            changes.shown(change.after),
            " ".join(changes.difference(change)),
        )
        for change in news[:ROWS_SHOWN]
    ]
    if rows:
        print_table(["Status", "Id", "Finding", "Before", "After", "Difference"], rows)
        print(f"and {len(news) - len(rows):,} more in the report\n" if news[ROWS_SHOWN:] else "")
    inputs = f"{changes.inputs(comparison)} {changes.drift(comparison)}"
    for line in [inputs, *comparison.notices, *changes.waivers(comparison)]:
        print(plain(line.strip()))
    print(f"Result: {changes.headline(comparison).lower()} (findings: {changes.tally(comparison)})")


COMMANDS = (compare, review, promote, drift, sign, verify)
