"""`auditor run`, `demo` and `render`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from auditor.cli.collector import import_for_good, stop_collecting
from auditor.cli.console import show_progress
from auditor.cli.findings import print_findings, print_reports
from auditor.cli.options import (
    Config,
    Device,
    Limit,
    Model,
    NoCache,
    Packs,
    Source,
    Templates,
    Weights,
    build_config,
    require_model,
)
from auditor.distributed import is_rank_zero
from auditor.errors import InputError
from auditor.progress import Progress

if TYPE_CHECKING:
    from auditor.config import AuditConfig
    from auditor.report.audit_record import AuditRecord

EXIT_STATUS = {"clear": 0, "flagged": 3, "inconclusive": 4}

Out = Annotated[Path, Option(help="The folder to write the record and the reports to.")]


def run(
    config: Config = None,
    out: Out = Path("audit"),
    model: Model = None,
    predictions: Annotated[
        Path | None,
        Option(help="A table of a model's decisions or scores, to audit without the model."),
    ] = None,
    weights: Weights = None,
    classes: Annotated[
        list[str] | None, Option(help="The class names in output order, separated by commas.")
    ] = None,
    task: Annotated[
        str | None,
        Option(help="What the outputs mean: multiclass, binary, multilabel or regression."),
    ] = None,
    size: Annotated[
        str | None, Option(help="The size of the model's input: 224, or HEIGHTxWIDTH.")
    ] = None,
    fit: Annotated[
        str | None,
        Option(help="How the served model fits an image to that size: crop, stretch or pad."),
    ] = None,
    mean: Annotated[
        str | None, Option(help="The mean of each channel, such as 0.485,0.456,0.406.")
    ] = None,
    std: Annotated[
        str | None,
        Option(help="The standard deviation of each channel, such as 0.229,0.224,0.225."),
    ] = None,
    pixel_range: Annotated[
        int | None,
        Option("--range", help="The value of a white pixel before normalising: 1 or 255."),
    ] = None,
    pack: Packs = None,
    source: Source = None,
    limit: Limit = None,
    target: Annotated[
        list[str] | None,
        Option(help="A class to test, by name or index. Can be repeated. Default: every class."),
    ] = None,
    layer: Annotated[
        list[str] | None,
        Option(help="A hidden layer to trace, from `auditor layers`. Can be repeated."),
    ] = None,
    data: Annotated[Path | None, Option(help="The evaluation data: a table or a folder.")] = None,
    group: Annotated[
        list[str] | None,
        Option(help="A column of the table with the groups to compare. Can be repeated."),
    ] = None,
    favourable: Annotated[
        str | None, Option(help="The class that people want to get. For scores alone, high or low.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="The decision threshold that the served model uses.")
    ] = None,
    score: Annotated[
        str | None, Option(help="A column of the table with the served model's scores.")
    ] = None,
    decision: Annotated[
        str | None, Option(help="A column of the table with the served model's decisions.")
    ] = None,
    label: Annotated[str | None, Option(help="A column of the table with the true labels.")] = None,
    subject: Annotated[
        str | None, Option(help="A column of the table that identifies each person.")
    ] = None,
    decision_class: Annotated[
        list[str] | None, Option(help="What a decision means, as VALUE=CLASS. Can be repeated.")
    ] = None,
    label_class: Annotated[
        list[str] | None, Option(help="What a label means, as VALUE=CLASS. Can be repeated.")
    ] = None,
    samples: Annotated[
        int | None,
        Option(help="The number of images to draw attribution maps for. 0 turns them off."),
    ] = None,
    device: Device = None,
    seed: Annotated[int | None, Option(help="The seed for all random sampling.")] = None,
    no_cache: NoCache = False,
) -> None:
    """Audit a model. Command-line options override the config file."""
    if predictions and (model or data):
        raise InputError("--predictions takes the place of --model and --data. Remove those.")
    overrides = {
        "model.source": "predictions" if predictions else model,
        "model.weights": weights,
        "model.classes": classes and _parse_classes(classes),
        "model.task": task,
        "model.preprocess.size": size and _parse_size(size),
        "model.preprocess.fit": fit,
        "model.preprocess.mean": mean and mean.split(","),
        "model.preprocess.std": std and std.split(","),
        "model.preprocess.range": pixel_range,
        "tcav.targets": target,
        "tcav.layers": layer,
        "data.path": predictions or data,
        "data.groups": group,
        "data.score": score,
        "data.decision": decision,
        "data.decisions": _parse_meanings(decision_class),
        "data.label": label,
        "data.labels": _parse_meanings(label_class),
        "data.subject": subject,
        "policy.favourable": favourable,
        "policy.threshold": threshold,
        "attribution.samples": samples,
        "run.device": device,
        "run.seed": seed,
        "run.cache": False if no_cache else None,
    }
    audit_config = require_model(build_config(config, overrides, pack, source, limit))
    audit_config.check_complete()
    if audit_config.model.source == "predictions":
        stop_collecting()

    from auditor.report.folder import check_output
    from auditor.store.results import refuse_history

    if not is_rank_zero():  # the other ranks do their share, and write nothing
        from auditor.api import audit

        audit(audit_config)
        return
    refuse_history(out)
    check_output(out, audit_config.report.templates)
    with show_progress() as display:
        record, written = _audit_and_save(audit_config, out, display)
    print_findings(record)
    print_reports(written)
    raise Exit(EXIT_STATUS[record.status])


def demo(out: Out = Path("demo-audit")) -> None:
    """Train a small biased model on drawn portraits, and audit it. Works offline."""
    from auditor.demo import prepare
    from auditor.report.folder import check_output
    from auditor.store.results import refuse_history

    refuse_history(out)
    check_output(out, None)
    with show_progress() as display:
        config = prepare(out / "inputs", display)
        record, written = _audit_and_save(build_config(config, {"run.cache": False}), out, display)
    print_findings(record)
    print_reports(written)
    print("The model was taught to favour light skin, and nothing about glasses.")
    print(f"Its config: {config}")


def render(
    folder: Annotated[
        Path, Argument(help="The folder of an audit, comparison, explanation or fix.")
    ],
    templates: Templates = None,
) -> None:
    """Regenerate a folder's reports from its JSON. No model is needed."""
    stop_collecting()

    from auditor.monitoring.rendering import render as render_audit
    from auditor.record import RECORD
    from auditor.store.names import COMPARISON, EXPLANATION, FIX

    written = []
    if (folder / COMPARISON).exists():
        from auditor.report.audit_comparison import rerender_comparison

        written += rerender_comparison(folder, templates)
    if (folder / EXPLANATION).exists():
        from auditor.explain.folder import rerender

        written += rerender(folder, templates)
    if (folder / FIX).exists():
        from auditor.mitigation.report import rerender as rerender_fix

        written += rerender_fix(folder, templates)
    if not written or (folder / RECORD).exists():
        written += render_audit(folder, templates)
    for path in written:
        print(path)


def _parse_classes(values: list[str]) -> list[str]:
    """Split a single --classes at its commas. If it is repeated, each value is one whole name."""
    return values[0].split(",") if len(values) == 1 else values


def _parse_meanings(pairs: list[str] | None) -> dict[str, str] | None:
    if unpaired := [pair for pair in pairs or [] if "=" not in pair]:
        raise InputError(f'"{unpaired[0]}" should be a value and its class, as VALUE=CLASS.')
    return dict(pair.split("=", 1) for pair in pairs) if pairs else None


def _parse_size(size: str) -> str | list[str]:
    return size.lower().split("x") if "x" in size.lower() else size


def _audit_and_save(
    config: "AuditConfig", out: Path, display: Progress
) -> tuple["AuditRecord", list[Path]]:
    if config.model.source != "predictions":
        display.say("Loading the model")
        import_for_good("auditor.runner")
    from auditor.api import audit

    record = audit(config, progress=display)
    advance = display.stage("Writing reports", 1)
    written = record.save(out)
    advance(1)
    return record, written
