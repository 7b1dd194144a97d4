"""The small commands: `auditor init`, `layers`, `schema` and `purge`."""

import json
from datetime import datetime, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from auditor.cli.console import plain, print_table
from auditor.cli.settings import Config, Model, Weights, settings
from auditor.errors import InputError


def init(path: Annotated[Path, Argument(help="Where to write it.")] = Path("audit.toml")) -> None:
    """Write a commented config to start from."""
    path = path / "audit.toml" if path.is_dir() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write((files("auditor.templates") / "audit.toml").read_bytes())
    except FileExistsError:
        raise InputError(f"{path} already exists, and was left as it is.") from None
    print(f"Wrote {path}. Edit it, then: auditor run {path} --out audit")


def layers(
    config: Annotated[str | None, Argument(help="A TOML file, or a model as for --model.")] = None,
    model: Model = None,
    weights: Weights = None,
    every: Annotated[bool, Option("--all", help="Also list the layers inside each block.")] = False,
) -> None:
    """List a model's layers, and mark those audited by default."""
    if config and ":" in config[2:] and not Path(config).exists():
        config, model = None, config
    flags = {"model.source": model, "model.weights": weights}
    chosen = settings(Path(config) if config else None, flags)

    from auditor.models.base import differentiable
    from auditor.models.layers import OUTPUT, stages
    from auditor.models.loading import open_model

    with open_model(chosen.model, device="cpu") as opened:
        network = differentiable(opened)
        default = {layer.name for layer in network.choose_layers(None)}
        shown = list(network.layers.values()) if every else stages(network.layers)
        rows = [
            (
                v.name,
                type(v.module).__name__,
                " x ".join(map(str, v.shape)),
                "default" * (v.name in default),
            )
            for v in shown
        ]
        rows.append((OUTPUT, "", str(network.task.width), "always"))
        print_table(["Layer", "Type", "Shape", "Audited"], rows)
        if hidden := len(network.layers) - len(shown):
            print(f"\n--all lists {hidden} more.")


def schema(
    of: Annotated[
        Literal["config", "record", "comparison", "review"], Argument(help="Which file's.")
    ],
) -> None:
    """Print the JSON Schema of the config, audit.json, compare.json or review.json."""
    from auditor.config import AuditConfig
    from auditor.record.changes import Comparison
    from auditor.record.trail import Review
    from auditor.report.audit_record import AuditRecord

    kinds: dict[str, Any] = {
        "config": AuditConfig,
        "record": AuditRecord,
        "comparison": Comparison,
        "review": Review,
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(json.dumps(dialect | kinds[of].model_json_schema(), indent=1))


def purge(
    config: Config = None,
    annexes: Annotated[
        Path | None, Option(help="Also delete old annexes, anywhere under this folder.")
    ] = None,
    before: Annotated[
        datetime | None, Option(formats=["%Y-%m-%d"], help="Those of audits before this day.")
    ] = None,
    older_than: Annotated[
        int | None,
        Option(min=0, max=36500, help="Or those of audits more than this many days old."),
    ] = None,
) -> None:
    """Delete personal data: the cache, or a config's cache, and annexes past a date."""
    if (before is not None) + (older_than is not None) != (annexes is not None):
        raise InputError("To delete annexes, give --annexes DIR with --before or --older-than.")
    from auditor.config import AuditConfig, read_toml
    from auditor.store.cache import Cache

    # Only [run] is read, since the photos and the model may be gone by now.
    data = {"run": read_toml(config).get("run", {})} if config else {}
    cache = Cache(AuditConfig.parse(data, config.parent if config else Path()).run.cache)
    if annexes:
        from auditor.monitoring.annexes import purge_annexes
        from auditor.record import clock

        day = (before or clock.now() - timedelta(older_than or 0)).date()
        for path in (deleted := purge_annexes(annexes, day)):
            print(plain(f"Deleted {path}"))
        print(f"Annex files from before {day} deleted: {len(deleted):,}")
    print(f"Deleted {cache.purge() / 1e6:,.0f} MB from {cache.folder}")
