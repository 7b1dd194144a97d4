"""Images as a model's input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Self, cast

import numpy as np
import PIL
import torch
from PIL import Image
from torch import Tensor

from auditor.data.examples import Example
from auditor.data.image_sets import ImageSet
from auditor.data.images import Tone, UnreadableError
from auditor.errors import InputError
from auditor.modalities import image_variations
from auditor.modalities.base import Keys, Modality
from auditor.modalities.preprocess import Preprocess, amended
from auditor.nouns import IMAGE
from auditor.policy import blockers
from auditor.record import Blocker

THUMBNAIL = 16  # pixels a side, at most


@dataclass(frozen=True)
class Images(Modality):
    """Inputs are (examples, channels, height, width). A variant is another skin tone or face."""

    noun = IMAGE

    preprocess: Preprocess
    crop_is_known: bool = False
    """Whether a centre crop is the published model's own, and so no guess."""

    @property
    def description(self) -> str:
        return self.preprocess.description

    @property
    def normalisation(self) -> tuple[list[float], list[float]]:
        return list(self.preprocess.mean), list(self.preprocess.std)

    @property
    def fingerprint(self) -> object:
        steps = self.preprocess
        return (
            steps.description,
            steps.settings,
            steps.decoding,
            self.normalisation,
            PIL.__version__,
        )

    def check(self, datasets: Sequence[ImageSet]) -> None:
        """Check the bit depth. Scaled from the full 16 bits, a 12-bit scan is nearly black."""
        depth = self.preprocess.decoding.bit_depth
        for each in datasets:
            peak = int(each.used.peak.to_numpy().max(initial=0))
            fitting = max(8, peak.bit_length() + peak.bit_length() % 2)
            found = f'The 16-bit photos in "{each.name}" have values up to {peak:,}'
            if depth and peak >= 2**depth:
                raise InputError(f"{found}, past {depth} bits. Set bit_depth = {fitting}.")
            if not depth and 0 < peak < 2**14:
                raise InputError(
                    f"{found}, so they would be nearly black. Under [model.preprocess], set "
                    f"bit_depth = {fitting} if the model is served them divided by "
                    f"{2**fitting - 1:,}, or 16 if by 65,535."
                )

    def batch(self, examples: Sequence[Example]) -> np.ndarray:
        """Resize without normalising, so that bytes go to the device in place of floats."""
        # On this thread, torch.stack would start more OpenMP threads and slow the model.
        return np.stack([self.preprocess.pixels(self.open(example)) for example in examples])

    def open(self, example: Example) -> Image.Image:
        """Return the example's decoded image, at its own size."""
        photo, tone = replace(example.source, data=example.read()), cast(Tone, example.variant)
        try:
            return photo.open(tone or None, self.preprocess.decoding)
        except UnreadableError as error:
            raise InputError(f"{photo.location} is {error}.") from None

    def to_input(self, batch: Tensor) -> Tensor:
        return self.preprocess.normalise(batch)

    def probe(self) -> Tensor:
        """Preprocess noise of three shapes, which also shows whether the input size is fixed."""
        rng = np.random.default_rng(0)
        shapes = [(40, 40, 3), (40, 60, 3), (60, 40, 3)]
        pixels = [rng.integers(80 * i, 80 * i + 96, s, np.uint8) for i, s in enumerate(shapes)]
        inputs = [self.preprocess(Image.fromarray(each)) for each in pixels]
        if len({x.shape for x in inputs}) > 1:
            raise InputError(
                "The model's preprocessing has no fixed size. Give size, mean and std under "
                "[model.preprocess]."
            )
        return torch.stack(inputs).float()

    def raw_features(self, x: Tensor) -> Tensor:
        """Shrink each image to a thumbnail."""
        window = [ceil(side / THUMBNAIL) for side in x.shape[2:]]
        return torch.nn.functional.avg_pool2d(x, window, ceil_mode=True).flatten(1)

    def preview(self, x: Tensor) -> Tensor:
        """Undo the normalisation, giving RGB or grey values from 0 to 1."""
        return self.preprocess.picture(x)

    def blank(self, x: Tensor) -> Tensor:
        """Return black images."""
        black = -x.new_tensor(self.preprocess.mean) / x.new_tensor(self.preprocess.std)
        return black.view(-1, 1, 1).expand_as(x).clone()

    def blockers(
        self, datasets: Sequence[ImageSet], reproduced_on: ImageSet | None
    ) -> Iterator[Blocker]:
        """Block a clear if a guessed centre crop cuts off much of the average photo."""
        crop = self.preprocess.crop
        if not crop or self.crop_is_known:
            return
        if reproduced_on and _share_cropped([reproduced_on], crop) > blockers.MOST_CROPPED:
            return  # the served model crops them too
        if (share := _share_cropped(datasets, crop)) > blockers.MOST_CROPPED:
            yield blockers.unasked_crop(share)

    def starting_points(self) -> list[Keys]:
        """One fault can hide another, so also start from the other usual way to fit a photo."""
        if not (keys := self.preprocess.keys):
            return []
        fit = "crop" if keys.get("fit") == "stretch" else "stretch"
        return [{}, {"fit": fit, "resize": keys["size"]}]

    def variations(self, changes: Keys) -> Iterator[Keys]:
        return image_variations.variations(self.preprocess.keys | changes)

    def amended(self, changes: Keys) -> Self:
        return replace(self, preprocess=amended(self.preprocess, changes))


def _share_cropped(datasets: Sequence[ImageSet], crop: float) -> float:
    """Return the share of the average photo that is cut off, in the set that loses most."""
    ratios = [each.used.aspect.to_numpy(float) / crop for each in datasets if len(each.used)]
    return max((float(1 - np.minimum(r, 1 / r).mean()) for r in ratios), default=0)
