"""Feed photos to a model: decoded ahead, in batches that shrink to fit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from auditor.data.images import Photo, Tone, UnreadableError
from auditor.errors import InputError
from auditor.modalities.preprocess import Preprocess
from auditor.models.devices import out_of_memory
from auditor.models.torch_model import TorchModel
from auditor.workers import in_chunks

R = TypeVar("R")


@dataclass(frozen=True, slots=True, order=True)
class Example:
    """A photo as the model sees it. Copies of one file are the same view."""

    sha256: str
    tone: Tone | Literal[""]
    photo: Photo = field(compare=False)


def examples_of(rows: pd.DataFrame) -> list[Example]:
    return list(map(Example, rows.sha256.tolist(), rows.tone.tolist(), rows.photo.tolist()))


def decode(preprocess: Preprocess, examples: Sequence[Example]) -> Tensor:
    """Resized, but not yet normalised: as bytes, a quarter as much goes to the device."""
    pixels = []
    for example in examples:
        try:
            image = example.photo.open(example.tone or None, example.sha256, preprocess.decoding)
        except UnreadableError:
            raise InputError(f"{example.photo.location} changed during the audit.") from None
        pixels.append(preprocess.pixels(image))
    # Not torch.stack: on this thread it would start a second OpenMP team, which slows the model's.
    return torch.from_numpy(np.stack(pixels))


def load(network: TorchModel, examples: Sequence[Example]) -> Tensor:
    return network.preprocess.normalise(decode(network.preprocess, examples))


def feed(
    network: TorchModel,
    examples: Sequence[Example],
    step: Callable[[Sequence[Example], Tensor], R],
    batches: int = 1,
) -> Iterator[tuple[Sequence[Example], R]]:
    """`step` on each run of views, `batches` batches long. If memory runs out, it is retried."""
    done, size, pin = 0, batches * network.batch_size, network.device.type == "cuda"
    with closing(in_chunks(partial(decode, network.preprocess), examples, size, pin=pin)) as chunks:
        for pixels in chunks:
            while len(pixels):
                part = pixels[: batches * network.batch_size]
                run = examples[done : done + len(part)]
                try:
                    x = network.preprocess.normalise(part.to(network.device, non_blocking=pin))
                    result = step(run, x)
                except RuntimeError as error:
                    if not out_of_memory(error):
                        raise
                    if network.batch_size == 1:
                        raise InputError(
                            f"{network.device} has too little memory for the smallest batch. Try "
                            'fewer layers or target_images, or device = "cpu".'
                        ) from error
                    network.batch_size = max(min(network.batch_size, len(part)) // 2, 1)
                else:
                    done, pixels = done + len(part), pixels[len(part) :]
                    yield run, result
