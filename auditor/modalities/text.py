"""Texts as a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from auditor.data.examples import Example
from auditor.data.image_sets import ImageSet
from auditor.data.tokenizer import Tokenizer
from auditor.errors import InputError
from auditor.modalities.base import Modality
from auditor.nouns import TEXT

MAX_CHARACTERS = 1_000_000
FILLER = 0xFF  # no UTF-8 text has this byte
TRIGRAM_BINS = 251  # a prime, so that all three bytes decide the bin
PROBE = (
    "The letter came on Monday.",
    "What a wonderful day it was, and how kind they were to us!",
    "This is terrible, and I want my money back.",
)


@dataclass(frozen=True)
class Texts(Modality):
    """Inputs are (examples, bytes) of UTF-8, filled up to the longest. Models `decode` them."""

    noun = TEXT

    tokenizer: Tokenizer | None = None
    """None for a model that takes the texts as they are, such as a service."""

    @property
    def description(self) -> str:
        return (
            self.tokenizer.description if self.tokenizer else "The model is given each text whole"
        )

    @property
    def fingerprint(self) -> object:
        return "text", self.tokenizer and self.tokenizer.sha256

    def check(self, datasets: Sequence[ImageSet]) -> None:
        """Refuse an enormous text, and add to each set's notes how many of its texts are cut."""
        for each in datasets:
            texts = [source.read().decode() for source in each.used.photo]
            if (longest := max(map(len, texts), default=0)) > MAX_CHARACTERS:
                raise InputError(
                    f'A text in "{each.name}" has {longest:,} characters, over the limit of '
                    f"{MAX_CHARACTERS:,}. Shorten it, or remove its row."
                )
            if self.tokenizer and (cut := self.tokenizer.are_cut(texts).sum()):
                lost = "beginning" if self.tokenizer.keeps_end else "end"
                each.notes.append(
                    f"The model reads at most {self.tokenizer.max_tokens:,} tokens (words or parts "
                    f"of words), so {cut:,} of these {len(texts):,} texts lost their {lost}."
                )

    def batch_order(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Put texts with the same number of tokens together, since only those can share a pass."""
        if not self.tokenizer:
            return examples
        lengths = self.tokenizer.lengths([example.read().decode() for example in examples])
        return [examples[i] for i in np.argsort(lengths, kind="stable")]

    def batch(self, examples: Sequence[Example]) -> np.ndarray:
        return _stack([example.read() for example in examples])

    def to_input(self, batch: Tensor) -> Tensor:
        return batch

    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return the input that holds these texts."""
        return torch.from_numpy(_stack([text.encode() for text in texts]))

    def decode(self, x: Tensor) -> list[str]:
        """Return the texts that an input holds."""
        return [row[row != FILLER].tobytes().decode(errors="replace") for row in x.cpu().numpy()]

    def probe(self) -> Tensor:
        return self.encode(PROBE)

    def raw_features(self, x: Tensor) -> Tensor:
        """Count the runs of three bytes in a few bins, as shares of each text's total."""
        x = torch.nn.functional.pad(x, (2, 0)).long()
        bins = (x[:, :-2] * 65536 + x[:, 1:-1] * 256 + x[:, 2:]) % TRIGRAM_BINS
        counts = torch.zeros(len(x), TRIGRAM_BINS, device=x.device)
        counts.scatter_add_(1, bins, (x[:, 2:] != FILLER).float())
        return counts / counts.sum(1, keepdim=True).clamp(min=1)

    def preview(self, x: Tensor) -> Tensor:
        return x

    def blank(self, x: Tensor) -> Tensor:
        """Return empty texts."""
        return torch.full_like(x, FILLER)


def _stack(encoded: Sequence[bytes]) -> np.ndarray:
    rows = np.full((len(encoded), max(map(len, encoded))), FILLER, np.uint8)
    for row, data in zip(rows, encoded, strict=True):
        row[: len(data)] = np.frombuffer(data, np.uint8)
    return rows
