"""The flags that commands share, and how they lie over a config file."""

from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from auditor.errors import InputError

if TYPE_CHECKING:
    from auditor.config import AuditConfig

Config = Annotated[Path | None, Argument(help="A TOML file. `auditor init` writes one.")]
Model = Annotated[
    str | None, Option(help="timm:NAME, torchvision:NAME, hf:NAME or python:FILE:FUNCTION.")
]
Weights = Annotated[Path | None, Option(help="A checkpoint for the model.")]
Packs = Annotated[
    list[str] | None,
    Option(help="A shipped pack, or NAME=PATH for a table or folder of your own. Repeatable."),
]
Source = Annotated[Path | None, Option(help="A local copy of the shipped packs' data set.")]
Templates = Annotated[Path | None, Option(help="A folder of templates to use instead.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda, cuda:N or mps.")]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the cache.")]
Limit = Annotated[int | None, Option(help="Use about this many photos a pack, for a quick look.")]


def settings(
    path: Path | None,
    flags: dict[str, Any],
    packs: list[str] | None = None,
    source: Path | None = None,
    limit: int | None = None,
) -> "AuditConfig":
    """`flags` maps "section.key" to a value, or to None where the flag was not given."""
    from auditor.config import AuditConfig, read_toml
    from auditor.text import name_key

    data = {}
    if path:
        typed = read_toml(path)
        # A file that a flag replaces may be gone.
        for name, value in flags.items():
            section, _, key = name.partition(".")
            if isinstance(value, Path) and isinstance(typed.get(section), dict):
                typed[section][key] = str(value.absolute())
        data = AuditConfig.parse(typed, path.parent, str(path)).model_dump(exclude_unset=True)
    for name, value in flags.items():
        if value is not None:
            *sections, key = name.split(".")
            reduce(lambda table, part: table.setdefault(part, {}), sections, data)[key] = value
    if packs:
        # Naming a pack that the file defines selects it, and must not swap in the shipped one.
        defined = {name_key(pack["name"]): pack for pack in data.get("packs", [])}
        data["packs"] = [defined.get(name_key(text)) or _pack(text) for text in packs]
    shipped = [pack for pack in data.get("packs", []) if not pack.get("path")]
    if source and not shipped:
        raise InputError("--source is for the shipped packs, and none is in use.")
    for pack in shipped if source else []:
        pack["source"] = source
    for pack in data.get("packs", []) if limit is not None else []:
        pack["limit"] = limit
    return AuditConfig.parse(data)


def with_model(chosen: "AuditConfig") -> "AuditConfig":
    """Found out here, before torch is imported."""
    if chosen.model.source is None:
        raise InputError("No model is named. Give --model, or a config with source under [model].")
    return chosen


def _pack(text: str) -> dict[str, str]:
    name, _, path = text.partition("=")
    if not path and ("/" in text or "\\" in text or Path(text).suffix):
        name, path = Path(text).stem, text
    return {"name": name, "path": path} if path else {"name": name}
