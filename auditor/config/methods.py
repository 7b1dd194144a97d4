"""The settings of the concept tests and of attribution."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from auditor.config.base import (
    Names,
    Section,
    listed,
)
from auditor.text import name_key

AttributionMethod = Literal[
    "gradient",
    "smoothgrad",
    "integrated_gradients",
    "cam",
    "grad_cam",
    "occlusion",
    "prediction_difference",
    "lime",
    "shapley",
    "meaningful_perturbation",
    "concept",
]

MAX_PERMUTATIONS = 2_000_000


class TcavConfig(Section):
    targets: Annotated[list[int | str], BeforeValidator(listed), Field(min_length=1)] | None = None
    """Class names or indices. By default every class. "all" is the same, with no hidden layer."""
    layers: Names | None = None
    """Hidden layers; "output" is always audited. By default, a few spread over the depth."""
    target_images: int = Field(default=100, ge=2, le=10_000)
    permutations: int = Field(default=9_999, ge=99, le=MAX_PERMUTATIONS)
    paper_runs: int | None = Field(default=None, ge=2, le=1000)
    """Also follow the TCAV paper's protocol, with this many random sets. It sets no verdict."""

    @model_validator(mode="after")
    def _layers_for_paper(self) -> Self:
        hidden = self.layers is None or {*self.layers} - {"output"}
        if self.paper_runs and (self.screen or not hidden):
            raise ValueError('paper_runs needs hidden layers, and targets other than "all".')
        return self

    @property
    def screen(self) -> bool:
        return [name_key(str(target)) for target in self.targets or []] == ["all"]


class AttributionConfig(Section):
    samples: int = Field(default=8, ge=0, le=200)
    """Images shown in the annex. 0 turns attribution off."""
    methods: (
        Annotated[list[AttributionMethod], BeforeValidator(listed), Field(min_length=1)] | None
    ) = None
    """By default, a few fast ones."""
    baseline: Literal["blur", "black", "mean", "inpainting"] = "blur"
    """What stands in for a missing part of an image."""
    instead_of: int | str | None = None
    """A class. The maps then show why the target and not this one."""
    in_report: bool = False
    """Put the samples, which show faces, in the report too."""

    @property
    def concept_maps(self) -> bool:
        return self.samples > 0 and "concept" in (self.methods or ["concept"])
