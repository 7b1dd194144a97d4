"""`auditor compare`, `review`, `promote`, `drift`, `sign` and `verify`."""

import os
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import auditor
from auditor.cli.audits import EXIT_STATUS
from auditor.cli.console import print_table, printable, show_progress
from auditor.cli.findings import ROWS_SHOWN, print_findings, print_reports
from auditor.cli.options import Config, Model, Templates, Weights, build_config, require_model
from auditor.distributed import is_rank_zero
from auditor.errors import InputError

if TYPE_CHECKING:
    from auditor.config import AuditConfig
    from auditor.record.changes import Comparison, Shift
    from auditor.record.trail import Review, Signature

EXIT_CHANGED = EXIT_STATUS["flagged"]
EXIT_FAILED = 5  # verification failed, or a review is overdue


def compare(
    old: Annotated[Path, Argument(help="The earlier audit's folder.")],
    new: Annotated[Path, Argument(help="The later one, or another candidate's.")],
    out: Annotated[Path, Option(help="The folder for the comparison.")] = Path("comparison"),
    templates: Templates = None,
    pdf: Annotated[bool, Option(help="Also write the PDF, which takes most of the time.")] = True,
) -> None:
    """Say what changed between two audits. Exits 3 if anything is new or worse."""
    comparison = auditor.compare(old, new)
    written = comparison.save(out, templates, pdf=pdf)
    _print_comparison(comparison)
    print_reports(written, "compare")
    raise Exit(EXIT_CHANGED if comparison.failed else 0)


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
    data: Annotated[Path | None, Option(help="This time's evaluation data.")] = None,
) -> None:
    """Audit a model into a history, and compare with the baseline and the last run."""
    if check:
        raise Exit(_check_schedule(history, config))
    if config is None:
        raise InputError("Name the config: auditor review audit.toml --history DIR")
    audit_config = _load_config(config, model, weights, data)

    from auditor.monitoring.history import History
    from auditor.report.audit_record import AuditRecord

    if not is_rank_zero():  # the other ranks share the work, and write nothing
        auditor.audit(audit_config, sensitivities=True)
        return
    model_history = History(history)
    if export:
        model_history.check_export(export)
    with show_progress() as display:
        result = model_history.review(audit_config, progress=display)
    print_findings(AuditRecord.load(history / result.run))
    _print_review(result)
    print_reports(sorted((history / result.run).iterdir()))
    if export:
        model_history.export(result.run, export)
    raise Exit(EXIT_STATUS[result.status])


def promote(
    run: Annotated[Path, Argument(help="A run's folder, or a history for its last run.")],
    name: Annotated[str, Option(help="Who approves it.")],
    reason: Annotated[str | None, Option(help="Why.")] = None,
) -> None:
    """Make a run the baseline that later reviews compare with."""
    from auditor.monitoring.history import History
    from auditor.store.ledger import history_of

    history = history_of(run)
    run_name = run.resolve().name if history else None
    promotion = History(history or run).promote(run_name, name=name, reason=reason)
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
    audit_config = _load_config(config, model, weights, later)

    from auditor.report.folder import check_output
    from auditor.store.atomic import publish
    from auditor.store.results import refuse_history

    if out:
        refuse_history(out)
        check_output(out, None)
    with show_progress() as display:
        result = auditor.drift(audit_config, earlier, later, progress=display)
    shifted = result.shifted
    if shifted:
        _print_shifts(shifted)
    tests = f"{len(result.shifts)} measures of how the model responds to the groups' features"
    if shifted:
        print(f"\nDrift: {len(shifted)} of {tests} shifted by more than chance.")
    else:
        print(f"\nNo drift found: none of {tests} shifted by more than chance.")
    if out:
        dump = result.model_dump_json(indent=1).encode()
        publish(out, {"drift.json": dump}, set_aside=["drift.json"])
    raise Exit(EXIT_CHANGED if shifted else 0)


def sign(
    folder: Annotated[
        Path, Argument(help="An audit's folder, a run's, or a history for its latest run.")
    ],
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
    """Record a person's decision on an audit. The report stops being a draft."""
    from auditor.store.ledger import find_audit

    audit = find_audit(folder)
    entry = auditor.sign(
        audit,
        name=name,
        role=role,
        decision=decision,
        date=date.date() if date else None,
        certificate=certificate,
        password=os.environ.get("AUDITOR_CERTIFICATE_PASSWORD"),
        templates=templates,
    )
    proof = ", with a digital signature in the PDF" if certificate else ""
    print(printable(f"Signed by {name}{proof}: {audit}"))
    print_reports(sorted(entry.iterdir()))


def verify(
    folder: Annotated[Path, Argument(help="An audit's folder, a history, or one of its runs.")],
    trust: Annotated[
        Path | None, Option(help="Certificates, to one of which every signature must lead.")
    ] = None,
    expect: Annotated[str | None, Option(help="A hash that an earlier verify printed.")] = None,
) -> None:
    """Check that no file, earlier run or signature has been edited. Exits 5 if one has."""
    from auditor.report.formats import count

    result = auditor.verify(folder, trust=trust, expect=expect)
    for signature in result.signatures:
        print(printable(_describe_signature(signature, trusted=bool(trust))))
    if not result.intact:
        for problem in result.problems:
            print(printable(f"FAILED: {problem}."))
        raise Exit(EXIT_FAILED)
    checked = [count(result.audits, "audit"), count(len(result.signatures), "signature")]
    if result.explanations:
        checked.append(count(result.explanations, "explanation"))
    print(f"Intact: {', '.join(checked)}.")
    if result.uncovered:
        names = ", ".join(path.name for path in result.uncovered)
        print(f"Not checked, since no manifest lists them: {names}. Explain again to cover them.")
    print(f"Keep this hash elsewhere, and check it later with --expect: {result.sha256}")


def _load_config(
    config: Path, model: str | None, weights: Path | None, data: Path | None
) -> "AuditConfig":
    """Read the config file, with the command-line options overriding it."""
    overrides = {"model.source": model, "model.weights": weights, "data.path": data}
    return require_model(build_config(config, overrides))


def _check_schedule(history: Path, config: Path | None) -> int:
    """Print when the next review is due, and return the exit status."""
    from auditor.config import AuditConfig, read_toml
    from auditor.monitoring.history import History

    # Only [policy] is read, since the machine that checks may have no model and no photos.
    data = {"policy": read_toml(config).get("policy", {})} if config else {}
    days = AuditConfig.parse(data, origin=str(config)).policy.review_days
    schedule = History(history).schedule(days)
    for run in schedule.damaged:
        print(printable(f"{run} is damaged, and does not count."))
    if not schedule.last:
        print(printable(f"Overdue: {history} has no review."))
    elif schedule.overdue:
        print(f"Overdue: a review was due by {schedule.due}. The last is {schedule.last.name}.")
    else:
        print(f"The next review is due by {schedule.due}. The last is {schedule.last.name}.")
    return EXIT_FAILED if schedule.overdue else 0


def _print_comparison(comparison: "Comparison") -> None:
    from auditor.report import changes
    from auditor.report.formats import label

    notable = comparison.notable
    rows = [
        (
            changes.status_name(change) + (", waived" if change.waived else ""),
            change.question.id,
            f"{label(change.question.attribute)}: {changes.title_with_measure(change)}",
            changes.format_reading(change.before),
            changes.format_reading(change.after),
            " ".join(changes.format_difference(change)),
        )
        for change in notable[:ROWS_SHOWN]
    ]
    if rows:
        print_table(["Status", "Id", "Finding", "Before", "After", "Change (likely range)"], rows)
        omitted = len(notable) - len(rows)
        print(f"and {omitted:,} more in the report\n" if omitted else "")
    inputs = changes.inputs_and_drift(comparison)
    for line in [inputs, *comparison.notices, *changes.waiver_lines(comparison)]:
        print(printable(line.strip()))
    headline, counts = changes.headline(comparison), changes.status_counts(comparison)
    print(f"Result: {headline.lower()} (findings: {counts})")
    for topic, line in changes.headline_lines(comparison):
        print(printable(f"{topic}. {line}"))
    if not comparison.failed and comparison.new.verdict != "clear":
        print(f"The later audit is itself {comparison.new.verdict}.")


def _print_review(review: "Review") -> None:
    from auditor.report import changes

    print()
    for label, line in changes.history_lines(review, in_full=True):
        print(printable(f"{label}: {line}"))
    run = review.runs[-1]
    status = changes.status_phrase(run.status, run.verdict, run.flagged - run.waived)
    fell = any(comparison.accuracy.shifted for comparison in review.comparisons.values())
    print(f"Status: {status}{', and accuracy fell' if fell else ''}")


def _print_shifts(shifts: list["Shift"]) -> None:
    from auditor.report import changes

    rows = [
        (
            shift.subject,
            changes.format_value(shift.before, shift.unit),
            changes.format_value(shift.after, shift.unit),
            " ".join(changes.format_difference(shift)),
        )
        for shift in sorted(shifts, key=lambda shift: shift.p)[:ROWS_SHOWN]
    ]
    print()
    print_table(["What shifted", "Before", "After", "Change (likely range)"], rows)


def _describe_signature(signature: "Signature", trusted: bool) -> str:
    proof = "with no certificate"
    if signature.certificate:
        trust = "trusted" if trusted else "not checked for trust"
        proof = f"with the certificate of {signature.certificate.subject} ({trust})"
    signed = f"{signature.run}: signed" if signature.run else "Signed"
    who = f"{signature.name}, {signature.role}"
    return f"{signed} by {who}, on {signature.date}, {proof}: {signature.decision}"


COMMANDS = (compare, review, promote, drift, sign, verify)
