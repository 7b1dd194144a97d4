"""`auditor explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auditor.cli.console import printable, show_progress
from auditor.cli.findings import print_reports
from auditor.cli.options import Device, NoCache, build_config, require_model


def explain(
    config: Annotated[Path, Argument(help="The audit's TOML file.")],
    out: Annotated[Path, Option(help="The folder to write to. It may be the audit's.")] = Path(
        "audit"
    ),
    finding: Annotated[
        list[str] | None, Option(help="An id from the report; repeatable. Default: the flagged.")
    ] = None,
    target: Annotated[str | None, Option(help="Only this one of the audit's classes.")] = None,
    layer: Annotated[str | None, Option(help="The layer to work at; see `auditor layers`.")] = None,
    training: Annotated[
        Path | None, Option(help="Labelled training images: a table or a folder.")
    ] = None,
    image: Annotated[Path | None, Option(help="The image to give a local rule for.")] = None,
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
    for question, section in explanation.sections.items():
        print(printable(f"\n{question}\n  {section.answer}"))
    print(f"\nThis is exploratory. The audit's verdict is still: {explanation.audit_verdict}")
    print_reports(written, "explain")
