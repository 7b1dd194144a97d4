"""A function as a `Model`: for example, a client for a vendor's service."""

import copy
import json
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from auditor.config import CallsConfig, ModelConfig, PreprocessConfig, Returns
from auditor.config.inputs import DECODING_KEYS
from auditor.data.examples import Example
from auditor.data.images import Photo
from auditor.data.row_inputs import RowSource, frame_of, row_sources
from auditor.errors import InputError, quoted
from auditor.modalities.image import Images
from auditor.modalities.preprocess import decoding_notes, from_config
from auditor.modalities.rows import Rows
from auditor.modalities.text import Texts
from auditor.models import signatures
from auditor.models.answers import AnswerReader
from auditor.models.base import Model
from auditor.models.calling import Caller
from auditor.models.scales import tie_margins
from auditor.nouns import Noun
from auditor.record import ModelSummary
from auditor.record.inputs import Calls
from auditor.stats.contrasts import Floats
from auditor.store.cache import fingerprint
from auditor.tasks.base import DecisionRule

WORKING_SIZE = 224  # pixels a side, of the copies on which maps are drawn
TEXTS_IN_BATCH = 256  # or rows. Each takes so little work that batching would be most of it


class UnansweredError(InputError):
    """The function gave no answer for an input that cannot be left out."""


@dataclass
class _Tally:
    """What one audit has asked of the function."""

    calls_before: int = 0
    inputs: int = 0
    lost: int = 0
    resumed: int = 0
    altered: int = 0


class CallableModel(Model):
    """Gives the function each input as it is, and remembers its answers for one session."""

    modality: Images | Texts
    failures = OSError

    def __init__(
        self, function: Callable[[Any], Any], config: ModelConfig, code_sha256: str | None = None
    ) -> None:
        self.modality, self.reader = _modality(config), AnswerReader(config)
        self.task, settings = self.reader.task, config.calls or CallsConfig()
        as_list = frame_of if isinstance(self.modality, Rows) else list
        self.caller = Caller(function, settings, as_list)
        least = self.batch_size if isinstance(self.modality, Images) else TEXTS_IN_BATCH
        self.batch_size = max(least, settings.workers * (self.caller.list_size or 1))
        self.max_altered = settings.attribution
        self._code_sha256 = code_sha256 or signatures.source_sha256(function)
        self.name = signatures.name_of(function)
        self.resume_key = fingerprint(
            "answers",
            self._code_sha256,
            self.name,
            signatures.plain_settings(function),
            self.task,
            self.modality.fingerprint,
        )
        """The key under which a stopped run leaves its answers."""
        self.answers: dict[Example, Floats | None] = {}
        """Each example's value for each class. None for one that is lost."""
        self.tally = _Tally()
        self._rule = DecisionRule()
        self._scale: Returns | None = None
        self._tie_margins = np.zeros(self.task.width)
        self._image_size: tuple[int, int] | None = None

    def start_audit(self, rule: DecisionRule) -> None:
        self.tally, self._rule = _Tally(self.caller.made), rule
        self._tie_margins = tie_margins(self.task, rule)

    def ask(
        self, examples: Sequence[Example]
    ) -> Generator[tuple[Example, Floats | None], None, None]:
        """Call the function on these examples, and yield each with its values as they arrive."""
        with closing(self.caller.answers(examples, self._original)) as answers:
            for example, answer in answers:
                self.answers[example] = values = self.reader.read(answer)
                yield example, values

    def settle_scale(self) -> None:
        """Decide from all the answers so far what they are, or raise InputError if in doubt."""
        if given := [values for values in self.answers.values() if values is not None]:
            self._scale = self.reader.scale_of(np.array(given))
            self.task_guessed = self.reader.guesses_task(self._scale)
            self.decisions_only = self._scale == "decisions"
        if self.decisions_only and self._rule.threshold is not None:
            raise InputError(
                "The function returns only decisions, so no threshold applies. Remove "
                "policy.threshold or, if these are scores, set model.returns."
            )

    def observe_examples(self, examples: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        list(self.ask([example for example in examples if example not in self.answers]))
        logits = self._logits([self.answers[example] for example in examples])
        return {
            "logits": logits,
            "pooled": logits[:, :0],
            "raw_input": self.modality.raw_features(x),
        }

    def predict(self, x: Tensor) -> Tensor:
        """Call the function on inputs that are no example's, such as partly hidden images."""
        if isinstance(self.modality, Rows):
            return self.predict_rows(pd.DataFrame(map(json.loads, self.modality.decode(x))))
        return self._predict_altered(len(x), lambda i: self._decoded(x[i]))

    def predict_rows(self, frame: pd.DataFrame) -> Tensor:
        """Call the function on rows that are no example's, such as mixtures of two."""
        rows = row_sources(frame, [""] * len(frame))
        return self._predict_altered(len(rows), lambda i: self._row(rows[i]))

    def _predict_altered(self, count: int, load: Callable[[int], Any]) -> Tensor:
        if self.tally.altered + count > (self.max_altered or 0):
            raise InputError("The calls that model.calls.attribution allows have been used.")
        self.tally.altered += count
        answers = dict(self.caller.answers(range(count), load))
        return self._logits([self.reader.read(answers[i]) for i in range(count)])

    def for_example(self, example: Example) -> Self:
        """Return a model that restores this image's own shape before each call."""
        model = copy.copy(self)
        if isinstance(self.modality, Images):
            model._image_size = self.modality.open(example).size
        return model

    @property
    def noun(self) -> Noun:
        return self.modality.noun.or_unanswered()

    @property
    def weights_sha256(self) -> str:
        return self._code_sha256

    def summary(self, name: str, outputs_sha256: str | None = None) -> ModelSummary:
        tally = self.tally
        calls = Calls(
            made=self.caller.made - tally.calls_before,
            inputs=tally.inputs,
            lost=tally.lost,
            resumed=tally.resumed,
            altered=tally.altered,
            returns=None if self.task.continuous else self._scale,
        )
        details = {"calls": calls, "input_shape": [], "mean": [], "std": []}
        return super().summary(name, outputs_sha256).model_copy(update=details)

    def _logits(self, answers: Sequence[Floats | None]) -> Tensor:
        if any(values is None for values in answers):
            raise UnansweredError("The function gave no answer for an input.")
        values = np.array(answers)
        logits = self.reader.logits(values, self._scale or self.reader.scale_of(values))
        return torch.from_numpy(logits + self._tie_margins).float()

    def _original(self, example: Example) -> Any:
        if isinstance(self.modality, Images):
            return self.modality.open(example)
        if isinstance(self.modality, Rows):
            return self._row(example.source)
        return example.read().decode()

    def _decoded(self, x: Tensor) -> Any:
        if not isinstance(self.modality, Images):
            return self.modality.decode(x[None])[0]
        pixels = (255 * self.modality.preview(x)).round().byte().movedim(0, -1)
        image = Image.fromarray(pixels.contiguous().numpy())
        return image.resize(self._image_size or image.size, Image.Resampling.BILINEAR)

    def _row(self, row: Photo) -> Any:
        """Return a row as a dict, or as it is if several are to be joined into a DataFrame."""
        assert isinstance(row, RowSource)
        return row if self.caller.list_size else row.features.records[row.position]


def _modality(config: ModelConfig) -> Images | Texts:
    """Return the kind of input. Images are resized only for the audit's own use."""
    given = config.preprocess.given if config.preprocess else {}
    is_image = config.input in (None, "image")
    if unused := [key for key in given if key not in DECODING_KEYS or not is_image]:
        raise InputError(
            f"A function is given each input as it is, so {quoted(unused)} would be ignored. "
            "Remove them from [model.preprocess], and prepare the input inside the function."
        )
    if config.input == "table":
        return Rows(columns=config.features, blocks=config.blocks or {})
    if not is_image:
        return Texts()
    settings = PreprocessConfig(
        size=WORKING_SIZE, mean=[0] * 3, std=[1] * 3, fit="stretch", **given
    )
    description = "; ".join(["The model is given each image whole", *decoding_notes(settings)])
    return Images(replace(from_config(settings), description=description, keys={}))
