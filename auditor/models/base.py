"""The `Model` and `DifferentiableModel` types."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor

from auditor.config.run import Precision
from auditor.data.examples import Example
from auditor.errors import InputError
from auditor.modalities.base import Modality
from auditor.models.layers import OUTPUT, Layer
from auditor.nouns import Noun
from auditor.record import ModelSummary
from auditor.tasks.base import Task


class Model(ABC):
    """Something that gives outputs for inputs. That is enough to audit its decisions."""

    task: Task
    modality: Modality
    device: torch.device = torch.device("cpu")
    """Where `predict` wants its input."""
    batch_size: int = 8
    """Halved whenever memory runs out."""
    precision: Precision = "float32"
    task_guessed: bool = False
    """Whether nothing said how to read the outputs. Such a model cannot be cleared."""
    decisions_only: bool = False
    """Whether it gives no scores, so that its logits say only which classes it chose."""
    failures: ClassVar[type[Exception]] = Exception
    """What running it can raise through no bug of ours. A caller's own Model can raise anything.
    Ours give a type to their failures themselves, which leaves only the file system's."""
    why_uncached: ClassVar[str | None] = None
    """What to tell the user if it has no fingerprint, where that would be a surprise."""
    max_altered: int | None = None
    """The most altered inputs that attribution may run, if each one costs the user something."""

    @abstractmethod
    def predict(self, x: Tensor) -> Tensor:
        """Return float32 logits, (examples, task.width), for a batch from `Modality.to_input`."""

    @property
    @abstractmethod
    def weights_sha256(self) -> str:
        """The hash that identifies this version of the model in records and reviews."""

    @property
    def fingerprint(self) -> str | None:
        """A cache key that changes with anything that can change a result. None turns it off."""
        return None

    @property
    def noun(self) -> Noun:
        """What sentences call its inputs, and how they say that some were lost."""
        return self.modality.noun

    @property
    def untrained(self) -> bool:
        """Whether the model is known to have random weights."""
        return False

    @property
    def looks_untrained(self) -> bool:
        """Whether its last layer's weights look like a random initialisation."""
        return False

    def set_precision(self, precision: Precision) -> None:
        """Compute in this precision from now on, or raise InputError if that cannot be chosen."""
        if precision != self.precision:
            raise InputError(
                "run.precision applies only to a PyTorch model. This one computes in its own way, "
                "so remove the setting."
            )

    def summary(self, name: str, outputs_sha256: str | None = None) -> ModelSummary:
        """Describe the model for the record."""
        mean, std = self.modality.normalisation
        return ModelSummary(
            name=name,
            input=self.modality.noun.kind,
            weights_sha256=self.weights_sha256,
            code_sha256=None,
            outputs_sha256=outputs_sha256,
            untrained=self.untrained,
            parameters=0,
            task=self.task.name,
            classes=len(self.task.classes),
            input_shape=list(self.probe.shape[1:]),
            preprocessing=self.modality.description,
            mean=mean,
            std=std,
        )

    @cached_property
    def probe(self) -> Tensor:
        """Three made-up inputs, on the model's device."""
        return self.modality.probe().to(self.device)

    @property
    def widths(self) -> dict[str, int]:
        """The number of columns in each result of `observe`."""
        raw = self.modality.raw_features(self.probe).shape[1]
        return {"logits": self.task.width, "pooled": 0, "raw_input": raw}

    def observe(self, x: Tensor) -> dict[str, Tensor]:
        """Return what an audit keeps of every example, as (examples, columns) tensors.

        Beside the "logits", they are two descriptions by which examples are compared: the
        "pooled" features of the model's backbone, if it has one, and those of the "raw_input".
        """
        logits = self.predict(x)
        return {
            "logits": logits,
            "pooled": logits[:, :0],
            "raw_input": self.modality.raw_features(x),
        }

    def observe_examples(self, examples: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        """Do as `observe` does. A model that needs the examples themselves overrides this."""
        return self.observe(x)

    def for_example(self, example: Example) -> Self:
        """Return the model to which altered versions of this example should be given."""
        return self

    def choose_layers(self, names: Sequence[str] | None) -> list[Layer]:
        """Return the named hidden layers, or a default few if `names` is None."""
        if names and set(names) != {OUTPUT}:
            raise InputError("This model has no hidden layers to audit. Remove tcav.layers.")
        return []


@dataclass(frozen=True)
class ForwardResult:
    """What one forward pass, and any backward passes, gave."""

    logits: Tensor
    activations: list[Tensor]
    """For each layer, (examples, features)."""
    gradients: list[list[Tensor]]
    """For each class asked for, then each layer, (examples, features)."""
    features: dict[str, Tensor] = field(default_factory=dict)
    """The "pooled" and "raw_input" features of `Model.observe`, if they were asked for."""


class DifferentiableModel(Model):
    """A model with hidden layers and gradients, which TCAV, attribution and `explain` need."""

    layers: dict[str, Layer]
    """By name, in the order in which they run."""

    @abstractmethod
    def choose_layers(self, names: Sequence[str] | None) -> list[Layer]: ...

    @abstractmethod
    def forward(self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()) -> ForwardResult:
        """Return the activations at these layers, and each class's score's gradients there."""

    @abstractmethod
    def forward_with_features(
        self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()
    ) -> ForwardResult:
        """Do as `forward` does, and fill in `features` from the same pass."""

    def observe(self, x: Tensor) -> dict[str, Tensor]:
        result = self.forward_with_features(x, [])
        return {"logits": result.logits, **result.features}


def differentiable(model: Model) -> DifferentiableModel:
    """Return the model itself, or raise InputError if it has no layers and gradients."""
    if not isinstance(model, DifferentiableModel):
        raise InputError("This needs a model with hidden layers and gradients.")
    return model


class LayersLostError(InputError):
    """A model's hidden layers proved unfaithful. `output_only` is the same model without them."""

    def __init__(self, why: str, output_only: Model) -> None:
        super().__init__(
            f"The model's hidden layers cannot be used, because {why}. An audit with "
            "tcav.layers = [] needs only its output."
        )
        self.why, self.output_only = why, output_only
