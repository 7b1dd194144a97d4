"""The parts of the record that say who asked for what, and what ran it."""

import base64
import io
import platform
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Self

from auditor import __version__
from auditor.config import DEFAULT_LIMITS, DEFAULT_TOLERANCE, AuditConfig, hash_settings
from auditor.data.images import Photo, UnreadableError
from auditor.errors import InputError
from auditor.record.policy import Declared, Policy, Presentation
from auditor.tasks.base import Task

LIBRARIES = (
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "captum",
    "numpy",
    "scipy",
    "statsmodels",
    "pillow",
    "pi-heif",
    "pandas",
    "scikit-image",
    "scikit-learn",
    "safetensors",
)
LOGO_SIZE = (720, 240)


@dataclass(frozen=True)
class Provenance:
    """What the record keeps of the config."""

    model_name: str
    settings: dict[str, Any]
    seed: int
    policy: Policy
    declared: Declared
    presentation: Presentation
    templates: Path | None

    @classmethod
    def of(cls, config: AuditConfig, task: Task, live_type: str | None) -> Self:
        """Read it from a config. `live_type` names a model passed from Python, with no source."""
        settings = config.recorded(live=live_type is not None)
        return cls(
            model_name=config.model.name or live_type or settings["model"]["source"],
            settings=settings,
            seed=config.run.seed,
            policy=policy(config, task),
            declared=declared(config),
            presentation=presentation(config),
            templates=config.report.templates,
        )


def policy(config: AuditConfig, task: Task) -> Policy:
    """Return the policy as the record holds it, with its hash."""
    # Left out where unset, so that the same limits have the same hash in every release.
    optional = ("waivers", "review_days", "fmr", "max_error_multiple")
    unset = {name for name in optional if not getattr(config.policy, name)}
    unset |= {
        name for name, usual in DEFAULT_LIMITS.items() if getattr(config.policy, name) == usual
    }
    fields = config.policy.model_dump(mode="json", exclude=unset)
    if fields["tolerance"] is None:
        if task.continuous and config.packs and not task.pairwise:
            raise InputError("A regression needs policy.tolerance, in the units of its output.")
        fields["tolerance"] = DEFAULT_TOLERANCE
    return Policy(**fields, sha256=hash_settings(fields))


def declared(config: AuditConfig) -> Declared:
    return Declared(
        intended_use=config.model.intended_use,
        data_period=config.data.period if config.data else None,
        data_origin=config.data.origin if config.data else None,
    )


def presentation(config: AuditConfig) -> Presentation:
    """Return the paper size and the logo, as pixels so that rendering never reads a file."""
    logo = None
    if path := config.report.logo:
        try:
            image = Photo(str(path)).open()
        except UnreadableError as error:
            raise InputError(f"The logo {path} is {error}. Use a PNG or a JPEG.") from None
        image.thumbnail(LOGO_SIZE)
        image.save(png := io.BytesIO(), "PNG", icc_profile=None)
        logo = base64.b64encode(png.getvalue()).decode()
    return Presentation(paper=config.report.paper, logo=logo)


@cache
def versions() -> dict[str, str]:
    found = {"concept-auditor": __version__, "python": platform.python_version()}
    for name in LIBRARIES:
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found
