"""The `Modality` type: how one kind of input is checked, batched and shown."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from auditor.data.examples import Example
from auditor.data.image_sets import ImageSet
from auditor.nouns import Noun
from auditor.record import Blocker

Keys = dict[str, Any]
"""Keys of [model.preprocess], with their values."""


class Modality(ABC):
    """One kind of input, together with the preprocessing of one model."""

    noun: ClassVar[Noun]
    """What the report calls the inputs."""
    columns: Sequence[str] | None = None
    """The columns of a table that the model reads. None stands for all that have no other role."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The preprocessing, in words for the report."""

    @property
    def normalisation(self) -> tuple[list[float], list[float]]:
        """The means and standard deviations by which inputs are normalised, for the record."""
        return [], []

    @property
    @abstractmethod
    def fingerprint(self) -> object:
        """A value whose repr changes with anything that can change the model's input."""

    @abstractmethod
    def check(self, datasets: Sequence[ImageSet]) -> None:
        """Raise InputError if the preprocessing would misread these screened examples."""

    def batch_order(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Return the examples in the order in which a model runs them fastest."""
        return examples

    @abstractmethod
    def batch(self, examples: Sequence[Example]) -> np.ndarray:
        """Load examples into one compact array. This runs on worker threads or processes."""

    @abstractmethod
    def to_input(self, batch: Tensor) -> Tensor:
        """Turn a batch into the model's input, on the device that the batch is on."""

    @abstractmethod
    def probe(self) -> Tensor:
        """Make up three different inputs, on which a model is tried before any data is read."""

    @abstractmethod
    def raw_features(self, x: Tensor) -> Tensor:
        """Describe each input by a few numbers, without any model: (examples, features)."""

    @abstractmethod
    def preview(self, x: Tensor) -> Tensor:
        """Undo enough of the preprocessing to show an input to a person."""

    @abstractmethod
    def blank(self, x: Tensor) -> Tensor:
        """Return inputs shaped like `x` with no content, as a baseline for attribution."""

    def blockers(
        self, datasets: Sequence[ImageSet], reproduced_on: ImageSet | None
    ) -> Iterator[Blocker]:
        """Yield a blocker for each guess about preprocessing that could matter to these examples.

        `reproduced_on` is the dataset on which the model gave its served scores, if there is one.
        """
        return iter(())

    # When a model does not reproduce its served results, these three let the audit search for the
    # preprocessing that does.

    def starting_points(self) -> list[Keys]:
        """List the changes from which to start a search. With none, nothing is searched."""
        return []

    def variations(self, changes: Keys) -> Iterator[Keys]:
        """Yield the usual ways in which a server differs from these settings plus `changes`."""
        return iter(())

    def amended(self, changes: Keys) -> Self:
        """Return this modality with some settings changed."""
        return self
