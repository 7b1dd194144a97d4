"""`auditor layers`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from auditor.cli.console import print_table
from auditor.cli.options import Model, Weights, build_config

if TYPE_CHECKING:
    from auditor.config import ModelConfig


def layers(
    config: Annotated[
        str | None, Argument(help="A config file, or a model in the form that --model takes.")
    ] = None,
    model: Model = None,
    weights: Weights = None,
    list_all: Annotated[
        bool, Option("--all", help="Also list the layers inside each block.")
    ] = False,
) -> None:
    """List a model's layers, and mark those audited by default."""
    # A colon means a model's source, unless it follows a Windows drive letter.
    if config and ":" in config[2:] and not Path(config).exists():
        config, model = None, config
    overrides = {"model.source": model, "model.weights": weights}
    audit_config = build_config(Path(config) if config else None, overrides)
    _print_layers(audit_config.model, list_all)


def _print_layers(config: "ModelConfig", list_all: bool) -> None:
    from auditor.models.base import differentiable
    from auditor.models.layers import OUTPUT, stages
    from auditor.models.loading import open_model

    with open_model(config, device="cpu") as opened:
        model = differentiable(opened)
        defaults = {layer.name for layer in model.choose_layers(None)}
        listed = list(model.layers.values()) if list_all else stages(model.layers)
        rows = []
        for layer in listed:
            shape = " x ".join(map(str, layer.shape))
            audited = "default" if layer.name in defaults else ""
            rows.append((layer.name, type(layer.module).__name__, shape, audited))
        rows.append((OUTPUT, "", str(model.task.width), "always"))
        print_table(["Layer", "Type", "Shape", "Audited"], rows)
        if unlisted := len(model.layers) - len(listed):
            print(f"\n--all lists {unlisted} more.")
