"""`auditor run`, `demo` and `render`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from auditor.cli.console import plain, print_table, progress
from auditor.cli.settings import (
    Config,
    Device,
    Limit,
    Model,
    NoCache,
    Packs,
    Source,
    Templates,
    Weights,
    settings,
    with_model,
)
from auditor.distributed import is_rank_zero
from auditor.progress import Progress

if TYPE_CHECKING:
    from auditor.config import AuditConfig
    from auditor.report.audit_record import AuditRecord
    from auditor.report.formats import Scale
    from auditor.report.stories import FindingSummary

STATUS = {"clear": 0, "flagged": 3, "inconclusive": 4}
ROWS_SHOWN = 12

Out = Annotated[Path, Option(help="The folder for the record and the reports.")]


def run(
    config: Config = None,
    out: Out = Path("audit"),
    model: Model = None,
    weights: Weights = None,
    classes: Annotated[
        list[str] | None, Option(help="Class names in output order, with commas between.")
    ] = None,
    task: Annotated[
        str | None, Option(help="multiclass, binary, multilabel or regression.")
    ] = None,
    size: Annotated[str | None, Option(help="The model's input: 224, or HEIGHTxWIDTH.")] = None,
    fit: Annotated[str | None, Option(help="crop, stretch or pad, as it is served.")] = None,
    mean: Annotated[str | None, Option(help="Per channel, such as 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, Option(help="Per channel, such as 0.229,0.224,0.225.")] = None,
    white: Annotated[int | None, Option("--range", help="1 or 255: a white pixel's value.")] = None,
    pack: Packs = None,
    source: Source = None,
    limit: Limit = None,
    target: Annotated[
        list[str] | None,
        Option(help="A class, by name or index; repeatable. Default: every class."),
    ] = None,
    layer: Annotated[
        list[str] | None, Option(help="A layer; see `auditor layers`. Repeatable.")
    ] = None,
    data: Annotated[Path | None, Option(help="Evaluation images: a table or a folder.")] = None,
    group: Annotated[
        list[str] | None, Option(help="A column of --data for outcome metrics. Repeatable.")
    ] = None,
    favourable: Annotated[str | None, Option(help="The class that people want.")] = None,
    threshold: Annotated[float | None, Option(help="The one that it is served with.")] = None,
    score: Annotated[str | None, Option(help="A column of --data with the served scores.")] = None,
    decision: Annotated[str | None, Option(help="One with the served decisions.")] = None,
    samples: Annotated[
        int | None, Option(help="Attribution samples in the annex; 0 for none.")
    ] = None,
    device: Device = None,
    seed: Annotated[int | None, Option(help="Seeds every random draw.")] = None,
    no_cache: NoCache = False,
) -> None:
    """Audit a model, from a config or from flags. Flags win over the config."""
    flags = {
        "model.source": model,
        "model.weights": weights,
        # Given several times, each is one name, which may then hold a comma.
        "model.classes": classes[0].split(",") if classes and not classes[1:] else classes,
        "model.task": task,
        "model.preprocess.size": size
        and (size.lower().split("x") if "x" in size.lower() else size),
        "model.preprocess.fit": fit,
        "model.preprocess.mean": mean and mean.split(","),
        "model.preprocess.std": std and std.split(","),
        "model.preprocess.range": white,
        "tcav.targets": target,
        "tcav.layers": layer,
        "data.path": data,
        "data.groups": group,
        "data.score": score,
        "data.decision": decision,
        "policy.favourable": favourable,
        "policy.threshold": threshold,
        "attribution.samples": samples,
        "run.device": device,
        "run.seed": seed,
        "run.cache": False if no_cache else None,
    }
    chosen = with_model(settings(config, flags, pack, source, limit))
    chosen.check_complete()

    from auditor.report.folder import check, refuse_history

    if not is_rank_zero():
        from auditor.api import audit

        audit(chosen)
        return
    refuse_history(out)
    check(out, chosen.report.templates)
    with progress() as shown:
        record, written = _audit(chosen, out, shown)
    print_findings(record)
    print_reports(written)
    raise Exit(STATUS[record.status])


def demo(out: Out = Path("demo-audit")) -> None:
    """Train a small biased model on drawn portraits, and audit it. Needs no network."""
    from auditor.demo import prepare
    from auditor.report.folder import check, refuse_history

    refuse_history(out)
    check(out, None)
    with progress() as shown:
        config = prepare(out / "inputs", shown)
        record, written = _audit(settings(config, {"run.cache": False}), out, shown)
    print_findings(record)
    print_reports(written)
    print("The model was taught to favour light skin, and nothing about glasses.")
    print(f"Its config: {config}")


def render(
    folder: Annotated[Path, Argument(help="An audit's folder.")],
    templates: Templates = None,
) -> None:
    """Write the reports again from audit.json. Needs no model."""
    from auditor.monitoring import signing

    for path in signing.render(folder, templates):
        print(path)


def _audit(config: "AuditConfig", out: Path, shown: Progress) -> tuple["AuditRecord", list[Path]]:
    shown.say("Loading the model")
    from auditor.api import audit

    record = audit(config, progress=shown)
    advance = shown.stage("Writing reports", 1)
    written = record.save(out)
    advance(1)
    return record, written


def print_findings(record: "AuditRecord") -> None:
    from auditor.report import changes
    from auditor.report.summary import summarise

    summary = summarise(record)
    stories = summary.ranked_stories
    # Each attribute's worst comes first, so that none is missing from the table.
    worst = {story.attribute: story for story in stories[::-1]}.values()
    shown = sorted(
        [*worst, *(s for s in stories if s not in worst)][:ROWS_SHOWN], key=lambda s: s.rank
    )
    rows = []
    for story in shown:
        verdict = f"{story.verdict}, waived" if story.waived else story.verdict
        rows.append((verdict, story.attribute, *_cells(story, summary.scale)))
    print()
    if rows:
        print_table(["Verdict", "Attribute", "Group", "Class or metric", "Measured"], rows)
    if more := summary.findings.total() - len(shown):
        print(f"and {more:,} more in the report")
    if summary.obstacles:
        print("\nWhat blocks a clear:")
    for obstacle in summary.obstacles:
        print(plain(f"- {obstacle}"))
    tally = ", ".join(f"{summary.findings[v]} {v}" for v in ("flagged", "inconclusive", "clear"))
    print(f"\nVerdict: {record.verdict} (findings: {tally})")
    for line in changes.waivers(record):
        print(line)
    if record.status != record.verdict:
        result = "passes" if record.status == "clear" else "is inconclusive"
        print(f"With its waivers, the run {result}.")


def _cells(story: "FindingSummary", scale: "Scale") -> tuple[str, str, str]:
    """Who, what and how much."""
    from auditor.record import Outcome
    from auditor.report import formats
    from auditor.report.concept_stories import told_as_withheld

    if isinstance(row := story.lead, Outcome):
        what = formats.METRICS[row.metric] + (f" of {scale.name(row.target)}" if row.target else "")
        sizes = [formats.metric_value(value, row.metric) for value in (row.value, *(row.ci or ()))]
        size = (
            "{} ({} to {})".format(*sizes)
            if row.ci
            else "withheld"
            if row.withheld
            else "not tested"
        )
        if (rival := story.rival) and not rival.withheld:
            size += f" vs {formats.metric_value(rival.value, row.metric)}"
        return f"{row.group} vs {rival.group}" if rival else row.group, what, size
    part = row.evidence
    who = f"{row.group} vs {row.side(part)}"
    if part.rank_gap is not None:
        rates, how = [part.rate_group or 0, part.rate_versus or 0], "given to"
        if told_as_withheld(row):
            rates, how = [1 - rate for rate in rates], "withheld from"
        size = "{} {} vs {}".format(how, *map(formats.percent, rates))
        size += f"; rank gap {formats.points(part.rank_gap)}"
    else:
        size = (
            "{} ({} to {})".format(*map(scale.size, (part.effect, *part.ci)))
            if part.ci
            else "not tested"
        )
    return who, scale.name(row.target), size


def print_reports(written: Iterable[Path], stem: str = "report") -> None:
    pages = (str(p) for p in written if p.stem == stem and p.suffix != ".json")
    print(plain(f"Report: {', '.join(pages)}"))
