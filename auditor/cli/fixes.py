"""`auditor fix`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from auditor.cli.audits import EXIT_STATUS
from auditor.cli.console import printable, show_progress
from auditor.cli.findings import print_reports
from auditor.cli.options import Device, NoCache, build_config, require_model


def fix(
    config: Annotated[Path, Argument(help="The audit's TOML file.")],
    out: Annotated[
        Path, Option(help="The folder for the fixed model, the two audits and the report.")
    ] = Path("fix"),
    training: Annotated[
        Path | None, Option(help="Labelled training images: a table or a folder.")
    ] = None,
    max_accuracy_loss: Annotated[
        float | None,
        Option(help="The most accuracy that any class or group may lose. Default: 0.05."),
    ] = None,
    max_changed: Annotated[
        float | None,
        Option(help="With no labels, the share of decisions that may change. Default: 0.25."),
    ] = None,
    device: Device = None,
    no_cache: NoCache = False,
) -> None:
    """Correct a model's flagged gaps at its last layer, and test the result on other people."""
    flags = {
        "explain.training": training and {"path": training},
        "fix.max_accuracy_loss": max_accuracy_loss,
        "fix.max_changed": max_changed,
        "run.device": device,
        "run.cache": False if no_cache else None,
    }
    chosen = require_model(build_config(config, flags))
    chosen.check_complete()

    from auditor.mitigation.fix import check_folder
    from auditor.mitigation.wording import FixSummary
    from auditor.report.folder import check_output

    check_folder(out, chosen)
    check_output(out, chosen.report.templates)
    with show_progress() as shown:
        shown.say("Loading the model")
        from auditor.api import fix as run_fix

        result = run_fix(chosen, progress=shown)
        advance = shown.stage("Writing reports", 1)
        written = result.save(out)
        advance(1)
    summary = FixSummary(result)
    lines = [summary.outcome, *summary.gaps, *summary.costs, *summary.warnings, summary.next_step]
    print(printable("\n".join(["", f"{summary.headline}.", *lines, ""])))
    if result.model_file:
        print(printable(f"Fixed model: {out / result.model_file}"))
    print_reports(written, "fix")
    raise Exit(EXIT_STATUS[result.status])
