"""Runs a transformers text classifier as a `DifferentiableModel`.

No text is ever padded: only texts with the same number of tokens share a pass. So each gets the
numbers that it would get alone, even from a model that does not fully ignore padding.
"""

import hashlib
import inspect
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn

from auditor.config import ModelConfig
from auditor.config.run import Precision
from auditor.data.tokenizer import Encoding
from auditor.modalities.text import PROBE, Texts
from auditor.models import devices, identity, layers
from auditor.models.base import DifferentiableModel, ForwardResult
from auditor.models.frozen import FrozenModule
from auditor.models.layers import Layer
from auditor.models.probing import check_columns, check_repeatable
from auditor.models.sources import LoadedModule
from auditor.models.taps import GradientTap
from auditor.models.untrained import looks_untrained
from auditor.models.weights import hash_weights
from auditor.record import ModelSummary
from auditor.store.cache import fingerprint
from auditor.tasks import create_task

MIN_BATCH = 32  # a text is far less work than an image
TOKENS_PER_TEXT = 64  # a batch of longer texts takes several passes, so that its memory is bounded


class TextModel(DifferentiableModel):
    """A transformers sequence classifier, with its tokenizer.

    A layer's activation is its mean over a text's tokens. Adding a vector to every token adds it
    to that mean, so the matching gradient is the sum over the tokens.
    """

    modality: Texts
    failures = OSError

    def __init__(
        self,
        source: LoadedModule,
        config: ModelConfig,
        device: torch.device,
        batch_size: int | None,
    ) -> None:
        assert source.tokenizer
        self.source, self.tokenizer, self.device = source, source.tokenizer, device
        self.modality = Texts(source.tokenizer)
        self.batch_size = batch_size or max(MIN_BATCH, 2 * devices.BATCH_SIZES[device.type])
        self._module = FrozenModule(source.module, device, torch.contiguous_format)
        self._config: Any = source.module.config
        takes_cache = "use_cache" in inspect.signature(source.module.forward).parameters
        self._options = {"return_dict": True} | ({"use_cache": False} if takes_cache else {})
        self._columns = config.columns
        width: int = cast(Any, self._config).num_labels
        check_columns(config.columns, width)
        task = config.task or source.task
        self.task = create_task(width, task, config.classes, source.classes, config.columns)
        self.task_guessed = task is None and self.task.width > 1
        check_repeatable(self.predict(self.probe)[:2], self.predict(self.probe[:2]))
        self._traced = self._trace()
        self.layers = {
            name: replace(layer, shape=layer.shape[-1:]) for name, layer in self._traced.items()
        }

    def set_precision(self, precision: Precision) -> None:
        self.precision = self._module.precision = precision

    def predict(self, x: Tensor) -> Tensor:
        return self.forward(x, []).logits

    def forward_with_features(
        self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()
    ) -> ForwardResult:
        result = self.forward(x, at, classes)
        features = {"pooled": result.logits[:, :0], "raw_input": self.modality.raw_features(x)}
        return replace(result, features=features)

    def forward(self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()) -> ForwardResult:
        encodings = self.tokenizer.encode(self.modality.decode(x))
        passes = list(self._passes(encodings))
        results = [self._run([encodings[i] for i in indices], at, classes) for indices in passes]
        order = torch.tensor([i for indices in passes for i in indices]).argsort().to(self.device)

        def join(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat([*parts])[order]

        def join_layers(by_pass: Sequence[list[Tensor]]) -> list[Tensor]:
            return [join(parts) for parts in zip(*by_pass, strict=True)]

        return ForwardResult(
            join([result.logits for result in results]),
            join_layers([result.activations for result in results]),
            [join_layers([r.gradients[k] for r in results]) for k in range(len(classes))],
        )

    def choose_layers(self, names: Sequence[str] | None) -> list[Layer]:
        if names is None:
            names = [layer.name for layer in layers.spread_over_depth(layers.stages(self._traced))]
        chosen = layers.find_layers(self.layers, names)
        if chosen:
            self.forward(self.probe[:1], chosen, [0])  # raises if no gradient reaches one
        return chosen

    @cached_property
    def weights_sha256(self) -> str:
        return hash_weights(self.source.module)

    @cached_property
    def computation_sha256(self) -> str:
        """The hash of the architecture's settings and of the tokenizer."""
        settings = json.loads(self._config.to_json_string())
        del settings["transformers_version"]
        return hashlib.sha256(repr((settings, self.tokenizer.sha256)).encode()).hexdigest()

    @property
    def untrained(self) -> bool:
        return self.source.untrained

    @cached_property
    def looks_untrained(self) -> bool:
        modules = dict.fromkeys(layer.module for layer in self.layers.values())
        return looks_untrained([module for module in modules if isinstance(module, nn.Linear)])

    @cached_property
    def fingerprint(self) -> str:
        """A key that covers the weights, the code, the tokenizer and the device."""
        code = self.source.code_sha256, identity.describe_code(self.source.module)
        behaviour = identity.hash_tensor(self.predict(self.probe))
        setup = self.task.name, self._columns, devices.device_name(self.device), torch.__version__
        return fingerprint(self.weights_sha256, self.computation_sha256, code, behaviour, setup)

    def summary(self, name: str, outputs_sha256: str | None = None) -> ModelSummary:
        details: dict[str, object] = {
            "code_sha256": self.source.code_sha256,
            "computation_sha256": self.computation_sha256,
            "input_shape": [],
            "parameters": sum(p.numel() for p in self.source.module.parameters()),
        }
        return super().summary(name, outputs_sha256).model_copy(update=details)

    def _passes(self, encodings: Sequence[Encoding]) -> Iterator[list[int]]:
        """Yield the indices of the texts that share each pass."""
        by_length: dict[int, list[int]] = {}
        for i, encoding in enumerate(encodings):
            by_length.setdefault(len(encoding["input_ids"]), []).append(i)
        for length, indices in by_length.items():
            size = max(self.batch_size * TOKENS_PER_TEXT // max(length, TOKENS_PER_TEXT), 1)
            if not self._takes_batches:
                size = 1
            yield from (indices[start : start + size] for start in range(0, len(indices), size))

    @property
    def _takes_batches(self) -> bool:
        """A decoder such as GPT-2 refuses a batch unless its config names a padding token."""
        return getattr(self._config, "pad_token_id", None) is not None

    def _logits(self, encodings: Sequence[Encoding]) -> Tensor:
        """Run texts of one length."""
        inputs = {
            name: torch.tensor([encoding[name] for encoding in encodings], device=self.device)
            for name in encodings[0]
        }
        length = len(encodings[0]["input_ids"])
        returned = self._module.call(
            (),
            inputs | self._options,
            f"a text of {length:,} tokens",
            "If that is more than it reads, set model.max_tokens.",
        )
        logits: Tensor = returned.logits.float()
        return logits[:, self._columns] if self._columns else logits

    def _run(
        self, encodings: Sequence[Encoding], at: Sequence[Layer], classes: Sequence[int]
    ) -> ForwardResult:
        """Run texts of one length, and pool each layer over their tokens."""

        def tokens(layer: Layer, value: Tensor) -> Tensor:
            return value.movedim(layer.batch_axis, 0).reshape(len(encodings), -1, *layer.shape)

        def token_sum(layer: Layer, value: Tensor) -> Tensor:
            return tokens(layer, value).sum(1)

        tap = GradientTap(lambda layer, value: tokens(layer, value).mean(1), bool(classes))
        with torch.set_grad_enabled(bool(classes)):
            with layers.hooked(at, tap):
                logits = self._logits(encodings)
            gradients = [
                tap.gradients(self.task.scores(logits, [k]).sum(), at, token_sum) for k in classes
            ]
        return ForwardResult(logits.detach(), tap.activations(at), gradients)

    def _trace(self) -> dict[str, Layer]:
        """Return the layers that give a vector for each token, or one for the whole text."""
        [short, long] = self.tokenizer.encode(PROBE[:2])
        with_short, with_long = self._trace_on(short), self._trace_on(long)

        def is_poolable(name: str) -> bool:
            shapes = with_short[name].shape, with_long[name].shape
            width = shapes[0][-1:]
            by_token = tuple((len(text["input_ids"]), *width) for text in (short, long))
            return bool(width) and shapes in (by_token, (width, width))

        return {n: layer for n, layer in with_short.items() if n in with_long and is_poolable(n)}

    def _trace_on(self, text: Encoding) -> dict[str, Layer]:
        # Tracing needs batches, which a decoder runs once it has a padding token to look for.
        padding = getattr(self._config, "pad_token_id", None)
        self._config.pad_token_id = padding or 0
        try:
            return layers.trace(self.source.module, lambda n: self._logits([text] * n))
        finally:
            self._config.pad_token_id = padding
