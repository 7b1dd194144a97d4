"""The one model adapter: images in; logits, activations and gradients out."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import chain
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from auditor.config import ModelConfig, TaskName
from auditor.errors import InputError, quoted
from auditor.modalities.image import Images
from auditor.models import devices, features, identity, layers, outputs, sources
from auditor.models.base import DifferentiableModel, ForwardResult
from auditor.models.checkpoints import WAY_FORWARD
from auditor.models.computation import computation_sha256
from auditor.models.layers import Layer
from auditor.models.untrained import looks_untrained
from auditor.models.weights import hash_weights
from auditor.record import ModelSummary
from auditor.store.cache import fingerprint
from auditor.tasks import TASKS, create_task


@contextmanager
def open_torch_model(
    config: ModelConfig, live: nn.Module | None, device: torch.device, batch_size: int | None
) -> Iterator["TorchModel"]:
    """Load a model in eval mode. A caller's own module is restored to its mode on exit."""
    with torch.inference_mode(False):
        source = sources.load(config, live)
    with ExitStack() as stack:
        for module in source.module.modules():
            if isinstance(module, torch.jit.ScriptModule):
                raise InputError(f"The model is TorchScript, which hides its layers. {WAY_FORWARD}")
            stack.callback(setattr, module, "training", module.training)
        # Some modules do more in train() than set the flag, and some never clear it.
        stack.callback(source.module.train, source.module.training)
        source.module.eval()
        for module in source.module.modules():
            module.training = False
        stack.enter_context(devices.full_precision(device))
        yield TorchModel(source, config, device, batch_size)


class TorchModel(DifferentiableModel):
    """A torch module that takes images. It is tried on made-up inputs to learn how to read it."""

    modality: Images

    def __init__(
        self,
        source: sources.Source,
        config: ModelConfig,
        device: torch.device,
        batch_size: int | None,
    ) -> None:
        assert source.preprocess
        self.source, self.device = source, device
        resized = config.preprocess and config.preprocess.given.keys() & {"size", "resize"}
        self.modality = Images(source.preprocess, crop_is_known=source.published and not resized)
        self._columns = config.columns
        self.batch_size = batch_size or devices.BATCH_SIZES[device.type]
        self._final_activation: str | None = None
        self._trials: dict[int, tuple[Any, outputs.LogitCapture]] = {}
        self._chosen: dict[tuple[str, ...] | None, list[Layer]] = {}
        self.layers = self._trace()
        names = config.classes or source.classes
        self._key = outputs.choose_output(
            self._trials[3][0], 3, config.output, len(names) if names else None
        )
        self._probe_output = self._repeatable_output()
        self._needs_two = self._drops_lone_axis()
        width = self._probe_output[0].numel()
        if self._columns and max(self._columns) >= width:
            raise InputError(f"model.columns must be from 0 to {width - 1}: the model's outputs.")
        task = self._find_logits(config.task or source.task)
        self.task = create_task(width, task, config.classes, source.classes, self._columns)
        self.task_guessed = task is None and self.task.width > 1
        if self.task_guessed:
            outputs.refuse_embedding(self._probe_output.flatten(1))
        self._backbone = features.backbone(self.layers)

    @cached_property
    def widths(self) -> dict[str, int]:
        pooled = features.channels(self._backbone) if self._backbone else 0
        return super().widths | {"pooled": pooled}

    def predict(self, x: Tensor) -> Tensor:
        """(images, outputs), before any final softmax or sigmoid."""
        if len(x) == 1 and self._needs_two:
            return self.predict(self._paired(x))[:1]
        capture = outputs.LogitCapture()
        with capture if self._final_activation else nullcontext():
            output = outputs.tensors(self._call(x))[self._key]
        if not self._final_activation:
            return self._chosen_columns(output, len(x)).float()
        if (logits_for := self._logits_for(capture, output, len(x))) is None:
            raise InputError(f"The model ends in a {self._final_activation} for only some inputs.")
        return logits_for[1].float()

    def _chosen_columns(self, output: Tensor, images: int) -> Tensor:
        rows = output.reshape(images, -1)
        return rows[:, self._columns] if self._columns else rows

    def _logits_for(
        self, capture: outputs.LogitCapture, output: Tensor, images: int
    ) -> tuple[str, Tensor] | None:
        """The softmax or sigmoid that made the head's columns, and their logits."""
        if found := capture.logits_for(output):
            return found[0], self._chosen_columns(found[1], images)
        return (
            capture.logits_for_copy(self._chosen_columns(output, images)) if self._columns else None
        )

    def forward_with_features(
        self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()
    ) -> ForwardResult:
        """`read`, and from the same pass, what says how alike two images are."""
        layer, seen = self._backbone, []

        def hook(module: nn.Module, args: Any, output: Any) -> None:
            value = layers.first_tensor(output)
            seen.append(None if value is None else value.detach().clone())

        with layer.module.register_forward_hook(hook) if layer else nullcontext():
            reading = self.forward(x, at, classes)
        # A model may send only some images through a layer. The features then stay zero.
        pooled = reading.logits.new_zeros(len(x), self.widths["pooled"])
        value = seen[layer.call - 1] if layer and len(seen) >= layer.call else None
        if layer and value is not None and value.numel() >= len(x) * prod(layer.shape):
            pooled = features.pooled(layer, value)[: len(x)]
        thumbnail = self.modality.raw_features(x.to(self.device))
        return replace(reading, features={"pooled": pooled, "raw_input": thumbnail})

    def forward(self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()) -> ForwardResult:
        """One forward pass, and one backward pass for each class."""
        if len(x) == 1 and self._needs_two:
            both = self.forward(self._paired(x), at, classes)
            firsts = [[values[:1] for values in run] for run in (both.activations, *both.gradients)]
            return ForwardResult(both.logits[:1], firsts[0], firsts[1:])
        seen: dict[str, Tensor] = {}
        nudges: dict[str, Tensor] = {}

        def tap(layer: Layer, value: Tensor) -> Tensor:
            # A copy, and a sum, so that an in-place operation further on can alter neither.
            seen[layer.name] = layer.flat(value.detach().clone()).float()
            if not classes:
                return value
            nudges[layer.name] = torch.zeros_like(value, requires_grad=True)
            return value + nudges[layer.name]

        with torch.set_grad_enabled(bool(classes)):
            with layers.hooked(at, tap):
                logits = self.predict(x)
            gradients = []
            for k in classes:
                score = self.task.scores(logits, [k]).sum()
                inputs = [nudges[layer.name] for layer in at]
                found: Sequence[Tensor | None] = [None] * len(at)
                if score.requires_grad:
                    found = torch.autograd.grad(score, inputs, retain_graph=True, allow_unused=True)
                pairs = list(zip(at, found, strict=True))
                if cut := [layer.name for layer, gradient in pairs if gradient is None]:
                    raise NoGradientError(cut)
                gradients.append([layer.flat(g).float() for layer, g in pairs if g is not None])
        return ForwardResult(logits.detach(), [seen[layer.name] for layer in at], gradients)

    def choose_layers(self, names: Sequence[str] | None) -> list[Layer]:
        """The named hidden layers, or by default a few that the scores depend on."""
        key = None if names is None else tuple(names)
        if key not in self._chosen:
            self._chosen[key] = self._choose(names)
        return self._chosen[key]

    def _choose(self, names: Sequence[str] | None) -> list[Layer]:
        candidates = layers.stages(self.layers)
        while True:
            chosen = layers.spread(candidates) if names is None else layers.find(self.layers, names)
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
        """None where a forward pass can depend on more than can be seen."""
        hashed = self.source.module.state_dict().keys()
        weights = {name: value for name, value in self._state.items() if name in hashed}

        def forward(x: Tensor) -> Tensor:
            return outputs.tensors(self._call(x))[self._key]

        size = 2 if self._needs_two else 1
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
        """Covers the weights, the code, the preprocessing and the device."""
        if self.computation_sha256 is None:
            return None
        behaviour = [identity.describe_tensor(t) for t in (self.probe, self._probe_output)]
        # The code matters too, for the layers' names and for a backward pass of the model's own.
        code = (
            self.computation_sha256,
            self.source.code_sha256,
            identity.describe_code(self.source.module),
        )
        setup = (
            self.task.name,
            self._key,
            self._columns,
            devices.device_name(self.device),
            torch.__version__,
        )
        return fingerprint(self.weights_sha256, code, self.modality.fingerprint, behaviour, setup)

    def summary(self, name: str, outputs_sha256: str | None = None) -> ModelSummary:
        known = {
            "code_sha256": self.source.code_sha256,
            "computation_sha256": self.computation_sha256,
            "parameters": sum(prod(p.shape) for p in self.source.module.parameters()),
        }
        return super().summary(name, outputs_sha256).model_copy(update=known)

    def _drops_lone_axis(self) -> bool:
        """Many models call .squeeze(), which also drops the batch axis of a single image."""
        kept = []

        def tap(layer: Layer, value: Tensor) -> Tensor:
            kept.append(value.ndim == len(layer.shape) + 1)
            return value

        try:
            with layers.hooked(list(self.layers.values()), tap):
                output = outputs.tensors(self._call(self.probe[:1]))[self._key]
        except InputError:
            return True
        return not all(kept) or output.ndim != self._probe_output.ndim

    def _paired(self, x: Tensor) -> Tensor:
        return torch.cat([x.to(self.device), self.probe[:1]])

    def _call(self, x: Tensor) -> Any:
        # A copy, because some models normalise their input in place.
        x = x.to(self.device, memory_format=self._layout, copy=True)
        try:
            return torch.func.functional_call(self.source.module, self._state, (x,))
        except Exception as error:  # the user's code can raise anything
            if isinstance(error, RuntimeError) and devices.out_of_memory(error):
                raise
            raise InputError(
                f"The model failed on a batch of shape {tuple(x.shape)} on {self.device}: "
                f"{type(error).__name__}: {error}\nIt must take any number of images, of the size "
                "that its preprocessing gives."
            ) from error

    def _trial(self, images: int) -> None:
        with outputs.LogitCapture() as capture:
            self._trials[images] = self._call(self.probe[:images]), capture

    def _trace(self) -> dict[str, Layer]:
        """Channels-last is faster, but a model that calls .view() cannot take it."""
        try:
            return self._trace_in(torch.channels_last)
        except InputError:
            return self._trace_in(torch.contiguous_format)

    def _trace_in(self, layout: torch.memory_format) -> dict[str, Layer]:
        module, self._layout = self.source.module, layout
        # Stand-ins for the weights: frozen, float32 and on the device. The originals stay.
        weights = chain(module.named_parameters(), module.named_buffers())
        self._state = {name: self._stand_in(value) for name, value in weights}
        return layers.trace(module, self._trial)

    def _stand_in(self, value: Tensor) -> Tensor:
        return value.detach().to(
            self.device,
            torch.float32 if value.is_floating_point() else value.dtype,
            memory_format=self._layout if value.ndim == 4 else torch.preserve_format,
            copy=value.is_inference() or not isinstance(value, nn.Parameter),
        )

    def _repeatable_output(self) -> Tensor:
        output, apart = (outputs.tensors(self._trials[n][0])[self._key] for n in (3, 2))
        together = output[:2]
        if not together.isfinite().all():
            raise InputError("The model's outputs are NaN or infinite. Check its weights.")
        if (together - apart).abs().max() > 1e-3 * (1 + together.abs().max()):
            raise InputError(
                "The model's output for an image is random, or depends on the rest of the batch, "
                "even in eval mode. Look for dropout or batch statistics that are always on."
            )
        return output

    def _find_logits(self, task: TaskName | None) -> TaskName | None:
        output = self._chosen_columns(self._probe_output, 3)
        if task and TASKS[task].continuous:
            return task
        if logits_for := self._logits_for(self._trials[3][1], self._probe_output, 3):
            self._final_activation = logits_for[0]
        elif task is None and outputs.are_log_probabilities(output):
            return "multiclass"
        elif output.min() >= 0 and output.max() <= 100:
            extremes = torch.cat([self.probe, self.probe[::2] * 50, self.probe[::2] * -50])
            with outputs.LogitCapture() as capture:
                rows = outputs.tensors(self._call(extremes))[self._key]
            outputs.refuse_probabilities(self._chosen_columns(rows, len(extremes)), capture)
        if task or not self._final_activation or output[0].numel() == 1:
            return task
        return "multilabel" if self._final_activation == "sigmoid" else "multiclass"


class NoGradientError(InputError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"No gradient reaches {quoted(names)}: the scores do not depend on it, or the model "
            "detaches it. Choose other layers, or layers = [] to audit the output alone."
        )
        self.layers = names
