"""`auditor explain`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from auditor.cli.console import printable, show_progress
from auditor.cli.findings import print_reports
from auditor.cli.options import Device, NoCache, build_config, require_model

if TYPE_CHECKING:
    from auditor.explain import Explanation


def explain(
    config: Annotated[Path, Argument(help="The audit's TOML file.")],
    out: Annotated[Path, Option(help="The folder to write to. It may be the audit's.")] = Path(
        "audit"
    ),
    finding: Annotated[
        list[str] | None,
        Option(help="A finding's id; repeat it for several. Default: the flagged findings."),
    ] = None,
    target: Annotated[str | None, Option(help="Explain only this class.")] = None,
    layer: Annotated[str | None, Option(help="The layer to analyse; see `auditor layers`.")] = None,
    training: Annotated[
        Path | None, Option(help="Labelled training images: a table or a folder.")
    ] = None,
    image: Annotated[
        Path | None, Option(help="An image whose decision the annex should explain.")
    ] = None,
    device: Device = None,
    no_cache: NoCache = False,
) -> None:
    """Explain an audit's findings: their size, their sources and a fix. Changes no verdict."""
    flags = {
        "explain.findings": finding,
        "explain.target": target,
        "explain.layer": layer,
        "explain.training": training and {"path": training},
        "explain.image": image,
        "run.device": device,
        "run.cache": False if no_cache else None,
    }
    chosen = require_model(build_config(config, flags))
    chosen.check_complete()
    chosen.explain.check_against(chosen.packs)

    from auditor.report.folder import check_output
    from auditor.store.results import refuse_history

    refuse_history(out)
    check_output(out, chosen.report.templates)
    with show_progress() as shown:
        shown.say("Loading the model")
        from auditor.explain import explain as run_explanation

        explanation = run_explanation(chosen, progress=shown)
        advance = shown.stage("Writing reports", 1)
        written = explanation.save(out)
        advance(1)
    print(printable("\n".join(_summary_lines(explanation))))
    print_reports(written, "explain")


def _summary_lines(explanation: "Explanation") -> Iterator[str]:
    """Yield what the report's first page says, and what each skipped section needs."""
    from auditor.explain.summary import summarise_explanation

    summary = summarise_explanation(explanation)
    if summary.worse_unexplained:
        yield f"\nThe audit's worst finding is not explained here:\n  {summary.worse_unexplained}"
    for account in summary.accounts[:1]:
        yield f"\n{account.finding.sentence} ({account.finding.id})"
        for question, paragraphs in account.answers.items():
            yield "\n  ".join([f"\n{question}", *paragraphs])
    skipped: dict[str, list[str]] = {}
    for question, section in explanation.sections.items():
        if section.skipped:
            skipped.setdefault(section.answer, []).append(question)
    lists = {
        "The report also explains:": [
            f"{account.finding.sentence} ({account.finding.id})" for account in summary.accounts[1:]
        ],
        "Flagged, but not explained here:": summary.unexplained,
        "Not answered:": [f"{' '.join(asked)} {need}" for need, asked in skipped.items()],
    }
    for heading, items in lists.items():
        if items:
            yield "\n  ".join([f"\n{heading}", *items])
    yield f"\nThis is exploratory. The audit's verdict is still: {explanation.audit_verdict}"
