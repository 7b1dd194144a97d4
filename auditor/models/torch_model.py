"""Runs a torch module as a `DifferentiableModel`, for its logits, activations and gradients."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from auditor.config import ModelConfig
from auditor.config.run import Precision
from auditor.errors import InputError
from auditor.modalities.image import Images
from auditor.models import devices, features, identity, layers, outputs, sources
from auditor.models.base import DifferentiableModel, ForwardResult
from auditor.models.computation import computation_sha256
from auditor.models.errors import NoGradientError
from auditor.models.layers import Layer
from auditor.models.probing import probe_module
from auditor.models.safe_loading import HOW_TO_SAVE
from auditor.models.taps import GradientTap
from auditor.models.text_model import TextModel
from auditor.models.untrained import looks_untrained
from auditor.models.weights import hash_weights
from auditor.record import ModelSummary
from auditor.store.cache import fingerprint
from auditor.tasks import create_task


@contextmanager
def open_torch_model(
    config: ModelConfig, live: nn.Module | None, device: torch.device, batch_size: int | None
) -> Iterator[DifferentiableModel]:
    """Load a model in eval mode. A caller's own module is restored to its mode on exit."""
    with torch.inference_mode(False):
        source = sources.load_module(config, live)
    with ExitStack() as stack:
        for module in source.module.modules():
            if isinstance(module, torch.jit.ScriptModule):
                raise InputError(f"The model is TorchScript, which hides its layers. {HOW_TO_SAVE}")
            stack.callback(setattr, module, "training", module.training)
        # Some modules do more in train() than set the flag, and some never clear it.
        stack.callback(source.module.train, source.module.training)
        source.module.eval()
        for module in source.module.modules():
            module.training = False
        stack.enter_context(devices.full_precision(device))
        kind = TextModel if source.tokenizer else TorchModel
        yield kind(source, config, device, batch_size)


class TorchModel(DifferentiableModel):
    """A torch module that takes images."""

    modality: Images
    failures = OSError
    why_uncached = (
        "the model's forward pass reads values out of its tensors, so no key could cover all that "
        "it computes"
    )

    def __init__(
        self,
        source: sources.LoadedModule,
        config: ModelConfig,
        device: torch.device,
        batch_size: int | None,
    ) -> None:
        assert source.preprocess
        self.source, self.device = source, device
        resized = config.preprocess and config.preprocess.given.keys() & {"size", "resize"}
        self.modality = Images(source.preprocess, crop_is_known=source.published and not resized)
        self.batch_size = batch_size or devices.BATCH_SIZES[device.type]
        self._probed = probed = probe_module(source, config, self.probe, device)
        self.layers = probed.layers
        width = probed.output[0].numel()
        self.task = create_task(width, probed.task, config.classes, source.classes, config.columns)
        self.task_guessed = probed.task is None and self.task.width > 1
        if self.task_guessed:
            outputs.refuse_embedding(probed.output.flatten(1))
        self._backbone = features.backbone_layer(self.layers)
        self._chosen_layers: dict[tuple[str, ...] | None, list[Layer]] = {}

    @cached_property
    def widths(self) -> dict[str, int]:
        pooled = features.channel_count(self._backbone) if self._backbone else 0
        return super().widths | {"pooled": pooled}

    def set_precision(self, precision: Precision) -> None:
        self.precision = self._probed.module.precision = precision

    def predict(self, x: Tensor) -> Tensor:
        """Return (examples, outputs), from before any final softmax or sigmoid."""
        if len(x) == 1 and self._probed.needs_pairs:
            return self.predict(self._pad_to_two(x))[:1]
        return self._probed.reader.run(self._probed.module, x)

    def forward_with_features(
        self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()
    ) -> ForwardResult:
        """Do as `forward` does, and add the pooled and raw features from the same pass."""
        layer, calls = self._backbone, []

        def hook(module: nn.Module, args: Any, output: Any) -> None:
            value = layers.first_tensor(output)
            calls.append(None if value is None else value.detach().clone())

        with layer.module.register_forward_hook(hook) if layer else nullcontext():
            result = self.forward(x, at, classes)
        # A model may send only some examples through a layer. The features then stay zero.
        pooled = result.logits.new_zeros(len(x), self.widths["pooled"])
        value = calls[layer.call - 1] if layer and len(calls) >= layer.call else None
        if layer and value is not None and value.numel() >= len(x) * prod(layer.shape):
            pooled = features.pool(layer, value)[: len(x)]
        thumbnail = self.modality.raw_features(x.to(self.device))
        return replace(result, features={"pooled": pooled, "raw_input": thumbnail})

    def forward(self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()) -> ForwardResult:
        """Run one forward pass, and one backward pass for each class."""
        if len(x) == 1 and self._probed.needs_pairs:
            return _first_example(self.forward(self._pad_to_two(x), at, classes))
        tap = GradientTap(Layer.flat, with_gradients=bool(classes))
        with torch.set_grad_enabled(bool(classes)):
            with layers.hooked(at, tap):
                logits = self.predict(x)
            gradients = [
                tap.gradients(self.task.scores(logits, [k]).sum(), at, Layer.flat) for k in classes
            ]
        return ForwardResult(logits.detach(), tap.activations(at), gradients)

    def choose_layers(self, names: Sequence[str] | None) -> list[Layer]:
        """Return the named hidden layers, or by default a few that the scores depend on."""
        key = None if names is None else tuple(names)
        if key not in self._chosen_layers:
            self._chosen_layers[key] = self._layers_with_gradients(names)
        return self._chosen_layers[key]

    def _layers_with_gradients(self, names: Sequence[str] | None) -> list[Layer]:
        candidates = layers.stages(self.layers)
        while True:
            chosen = (
                layers.spread_over_depth(candidates)
                if names is None
                else layers.find_layers(self.layers, names)
            )
            try:
                self.forward(self.probe[:2], chosen, [0] if chosen else [])
            except NoGradientError as error:
                if names is not None:
                    raise
                candidates = [layer for layer in candidates if layer.name not in error.layers]
            else:
                return chosen

    @cached_property
    def weights_sha256(self) -> str:
        return hash_weights(self.source.module)

    @cached_property
    def computation_sha256(self) -> str | None:
        """The hash of a forward pass's steps, or None if it can depend on more than they show."""
        hashed = self.source.module.state_dict().keys()
        weights = {
            name: value for name, value in self._probed.module.weights.items() if name in hashed
        }

        def forward(x: Tensor) -> Tensor:
            return self._probed.reader.output(self._probed.module(x))

        size = 2 if self._probed.needs_pairs else 1
        return computation_sha256(forward, [self.probe[:size], self.probe[-size:]], weights)

    @property
    def untrained(self) -> bool:
        return self.source.untrained

    @cached_property
    def looks_untrained(self) -> bool:
        modules = dict.fromkeys(layer.module for layer in self.layers.values())
        return looks_untrained([m for m in modules if isinstance(m, nn.Linear | nn.Conv2d)])

    @cached_property
    def fingerprint(self) -> str | None:
        """A key that covers the weights, the code, the preprocessing and the device."""
        if self.computation_sha256 is None:
            return None
        behaviour = [identity.hash_tensor(t) for t in (self.probe, self._probed.output)]
        # The code matters too, for the layers' names and for a backward pass of the model's own.
        code = (
            self.computation_sha256,
            self.source.code_sha256,
            identity.describe_code(self.source.module),
        )
        setup = (
            self.task.name,
            self._probed.reader.key,
            self._probed.reader.columns,
            devices.device_name(self.device),
            torch.__version__,
        )
        return fingerprint(self.weights_sha256, code, self.modality.fingerprint, behaviour, setup)

    def summary(self, name: str, outputs_sha256: str | None = None) -> ModelSummary:
        details = {
            "code_sha256": self.source.code_sha256,
            "computation_sha256": self.computation_sha256,
            "parameters": sum(prod(p.shape) for p in self.source.module.parameters()),
        }
        return super().summary(name, outputs_sha256).model_copy(update=details)

    def _pad_to_two(self, x: Tensor) -> Tensor:
        return torch.cat([x.to(self.device), self.probe[:1]])


def _first_example(result: ForwardResult) -> ForwardResult:
    return ForwardResult(
        result.logits[:1],
        [values[:1] for values in result.activations],
        [[values[:1] for values in by_layer] for by_layer in result.gradients],
    )
