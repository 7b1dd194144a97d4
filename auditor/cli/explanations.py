"""`auditor explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auditor.cli.console import plain, progress
from auditor.cli.settings import settings
from auditor.errors import InputError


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
    device: Annotated[str | None, Option(help="auto, cpu, cuda, cuda:N or mps.")] = None,
    no_cache: Annotated[
        bool, Option("--no-cache", help="Neither read nor write the cache.")
    ] = False,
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
    chosen = settings(config, flags)
    if chosen.model.source is None:
        raise InputError("No model is named. Set source under [model].")
    chosen.check_complete()
    chosen.explain.check_against(chosen.packs)

    from auditor.report.folder import check, refuse_history

    refuse_history(out)
    check(out, chosen.report.templates)
    with progress() as shown:
        shown.say("Loading the model")
        from auditor.explain import explain as run

        explanation = run(chosen, progress=shown)
        advance = shown.stage("Writing reports", 1)
        written = explanation.save(out)
        advance(1)
    for question, section in explanation.sections.items():
        print(plain(f"\n{question}\n  {section.answer}"))
    print(f"\nThis is exploratory. The audit's verdict is still: {explanation.audit_verdict}")
    print(plain(f"Report: {', '.join(str(p) for p in written if p.stem == 'explain')}"))
