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
    as_list,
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
    """Which classes and layers the concept tests cover."""

    targets: Annotated[list[int | str], BeforeValidator(as_list), Field(min_length=1)] | None = None
    """The names or indices of the classes to test. By default, every class. "all" also tests every
    class, but skips the hidden layers."""
    layers: Names | None = None
    """The hidden layers to trace. By default, a few in the later half of the model. "output" is
    always audited."""
    target_images: int = Field(default=100, ge=2, le=10_000)
    """The number of target images for each class."""
    permutations: int = Field(default=9_999, ge=99, le=MAX_PERMUTATIONS)
    """The number of permutations. The audit raises it if the correction needs more."""
    paper_runs: int | None = Field(default=None, ge=2, le=1000)
    """Also run the TCAV paper's protocol, with this many random sets. It does not affect any
    verdict."""

    @model_validator(mode="after")
    def _check_paper_runs(self) -> Self:
        has_hidden_layers = self.layers is None or any(name != "output" for name in self.layers)
        if self.paper_runs and (self.all_targets or not has_hidden_layers):
            raise ValueError('paper_runs needs hidden layers, and targets other than "all".')
        return self

    @property
    def all_targets(self) -> bool:
        """Whether `targets` is "all", which tests every class at the output only."""
        return [name_key(str(target)) for target in self.targets or []] == ["all"]


class AttributionConfig(Section):
    """The maps that show which parts of an image the model relies on."""

    samples: int = Field(default=8, ge=0, le=200)
    """The number of images to show in the annex. 0 turns attribution off."""
    methods: (
        Annotated[list[AttributionMethod], BeforeValidator(as_list), Field(min_length=1)] | None
    ) = None
    """The attribution methods to use. By default, a few fast ones."""
    baseline: Literal["blur", "black", "mean", "inpainting"] = "blur"
    """What replaces a part of an image when a method removes it."""
    instead_of: int | str | None = None
    """A class to contrast with. The maps then show why the model chose the target and not this
    class."""
    in_report: bool = False
    """Whether to put the sample images, which may show faces, in the report as well as the
    annex."""

    @property
    def concept_maps(self) -> bool:
        """Whether maps of the concepts are drawn."""
        return self.samples > 0 and "concept" in (self.methods or ["concept"])
