"""`auditor init` and `schema`, which help with writing a config and reading the JSON files."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument

from auditor.errors import InputError


def init(
    path: Annotated[Path, Argument(help="The file to write, or its folder.")] = Path("audit.toml"),
) -> None:
    """Write a commented config file to start from."""
    path = path / "audit.toml" if path.is_dir() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write((files("auditor.templates") / "audit.toml").read_bytes())
    except FileExistsError:
        raise InputError(f"{path} already exists, and was left as it is.") from None
    print(f"Wrote {path}. Edit it, then: auditor run {path} --out audit")


def schema(
    of: Annotated[
        Literal["config", "record", "comparison", "review", "fix"],
        Argument(help="The kind of file to describe."),
    ],
) -> None:
    """Print the JSON Schema of the config, audit.json, compare.json, review.json or fix.json."""
    from auditor.config import AuditConfig
    from auditor.record.changes import Comparison
    from auditor.record.fix import FixRecord
    from auditor.record.trail import Review
    from auditor.report.audit_record import AuditRecord

    types: dict[str, Any] = {
        "config": AuditConfig,
        "record": AuditRecord,
        "comparison": Comparison,
        "review": Review,
        "fix": FixRecord,
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(json.dumps(dialect | types[of].model_json_schema(), indent=1))
