"""Finds the logits in whatever a model returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from auditor.errors import InputError, quoted, suggest_names
from auditor.models.errors import external_call

REMEMBERED_CALLS = 8


def float_tensors(value: object) -> dict[str, Tensor]:
    """Return the float tensors in a tensor, tuple, dict or ModelOutput, by key or position."""
    if isinstance(value, Mapping):
        items = dict(value)
    elif isinstance(value, tuple | list):
        items = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    else:
        items = getattr(value, "__dict__", None) or {"": value}
    return {str(k): v for k, v in items.items() if isinstance(v, Tensor) and v.is_floating_point()}


def choose_output(
    value: object, batch_size: int, key: int | str | None, class_count: int | None
) -> str:
    """Return the key of the output that holds the scores. `key` is the user's choice, if any."""
    tensors = float_tensors(value)
    # One row for each example: (N,), (N, C) or (N, C, 1, 1).
    rows = {
        k: v for k, v in tensors.items() if v.shape[:1] == (batch_size,) and v[0].squeeze().ndim < 2
    }
    if not rows:
        shapes = [tuple(v.shape) for v in tensors.values()] or type(value).__name__
        raise InputError(
            f"The model must return one row of scores for each image, but gave {shapes}."
            f"{_unsupported_kind_hint(value, tensors)}"
        )
    if key is not None:
        if str(key) not in rows:
            raise InputError(
                f'The model returns no output "{key}". {suggest_names(str(key), rows)}'
            )
        return str(key)
    named = [k for k in rows if k == "logits"]
    widths = (1, 2) if class_count == 2 else (class_count,)  # two classes can share one logit
    fitting = [k for k, v in rows.items() if v[0].numel() in widths]
    for candidates in (list(rows), named, fitting):
        if len(candidates) == 1:
            return candidates[0]
    shapes = quoted(f"{k}: {v[0].numel()} per image" for k, v in rows.items())
    raise InputError(f"The model returns several outputs ({shapes}). Set model.output to one.")


def _unsupported_kind_hint(value: object, tensors: Mapping[str, Tensor]) -> str:
    first = value[0] if isinstance(value, list | tuple) and value else value
    if isinstance(first, Mapping) and any("box" in str(key) for key in first):
        return " It is an object detector, and those are not supported."
    if any(tensor.ndim == 4 for tensor in tensors.values()):
        return " That is a segmentation model or a backbone, and those are not supported."
    return ""


class LogitCapture(TorchFunctionMode):
    """Remembers what went into each softmax and sigmoid.

    Logits taken from there are exact, where the logarithm of a saturated probability is not.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, Tensor, Tensor]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "").removeprefix("special_")
        if name not in ("softmax", "sigmoid", "sigmoid_", "expit", "log_sigmoid"):
            return func(*args, **(kwargs or {}))
        logits = args[0] if args else kwargs["input"]
        logits = logits.clone() if name.endswith("_") else logits
        result = func(*args, **(kwargs or {}))
        activation = "softmax" if name == "softmax" else "sigmoid"
        self.calls = [*self.calls, (activation, logits, result)][-REMEMBERED_CALLS:]
        return result

    def logits_for(self, output: Tensor) -> tuple[str, Tensor] | None:
        """Return the activation, softmax or sigmoid, that made `output`, and its input."""
        for activation, logits, result in reversed(self.calls):
            if result.data_ptr() == output.data_ptr() and result.numel() == output.numel():
                return activation, logits.reshape(output.shape)
        return None

    def logits_for_copy(self, columns: Tensor) -> tuple[str, Tensor] | None:
        """Do as `logits_for` does, for one of several heads that the model has concatenated."""
        for activation, logits, result in reversed(self.calls):
            if result.numel() == columns.numel() and result.reshape(columns.shape).equal(columns):
                return activation, logits.reshape(columns.shape)
        return None


@dataclass(frozen=True)
class LogitReader:
    """Takes the audited head's logits from whatever one model returns."""

    key: str
    """Which of the model's outputs holds the scores, as a key of `float_tensors`."""
    columns: list[int] | None
    """The columns of that output that form the head. None for all of them."""
    final_activation: str | None = None
    """Either "softmax" or "sigmoid" if the model ends in one, whose input is then the logits."""

    def run(self, module: Callable[[Tensor], object], x: Tensor) -> Tensor:
        """Call the module, and return float32 logits: (examples, columns)."""
        if not self.final_activation:
            return self.head_columns(self.output(module(x)), len(x)).float()
        with LogitCapture() as capture:
            output = self.output(module(x))
        captured = self.captured_logits(capture, output, len(x))
        if captured is None:
            raise InputError(f"The model ends in a {self.final_activation} for only some inputs.")
        return captured[1].float()

    def output(self, returned: object) -> Tensor:
        tensors = float_tensors(returned)
        with external_call(KeyError):  # a model may return something else for some inputs
            return tensors[self.key]

    def head_columns(self, output: Tensor, batch_size: int) -> Tensor:
        with external_call(RuntimeError):  # a model may leave out some examples' rows
            rows = output.reshape(batch_size, -1)
        return rows[:, self.columns] if self.columns else rows

    def captured_logits(
        self, capture: LogitCapture, output: Tensor, batch_size: int
    ) -> tuple[str, Tensor] | None:
        """Return the softmax or sigmoid that made the head's columns, and its input."""
        if captured := capture.logits_for(output):
            activation, logits = captured
            return activation, self.head_columns(logits, batch_size)
        if self.columns:
            return capture.logits_for_copy(self.head_columns(output, batch_size))
        return None


def are_log_probabilities(outputs: Tensor) -> bool:
    """Return whether they come from a log-softmax, which shows that classes are exclusive."""
    rows = outputs.reshape(len(outputs), -1)
    return rows.shape[1] > 1 and bool(rows.logsumexp(1).abs().max() < 1e-4)


def refuse_embedding(outputs: Tensor) -> None:
    """Raise InputError for an embedding, whose small values would clear any model as logits."""
    if outputs.shape[1] > 2 and (outputs.norm(dim=1) - 1).abs().max() < 1e-3:
        raise InputError(
            f"The model returns {outputs.shape[1]:,} numbers of unit length for each image. That "
            "is an embedding, which makes no decision to audit. Add the head that uses it or, if "
            'these are scores, set model.task to "multiclass", "multilabel" or "regression". '
            'For a face matcher, set it to "verification".'
        )


def refuse_probabilities(outputs: Tensor, capture: LogitCapture) -> None:
    """Raise InputError if the outputs are probabilities.

    Read as logits, they would shrink every effect and clear a biased model.
    `outputs` come from ordinary and extreme inputs, on which true logits leave 0 to 1.
    """
    # A softmax or sigmoid of about the output's size. Those inside attention are larger.
    sizes = {outputs.numel(), 2 * len(outputs)}
    candidates = [result for _, _, result in capture.calls if result.numel() in sizes]
    percent = any(
        r.numel() == outputs.numel() and torch.allclose(100 * r.flatten(), outputs.flatten())
        for r in candidates
    )
    sums_to_one = outputs.shape[1] > 1 and (outputs.sum(1) - 1).abs().max() < 1e-3
    saturates = outputs.std(0).max() > 0.01 and ((outputs < 1e-3) | (outputs > 1 - 1e-3)).any()
    sliced = any(torch.isin(outputs, result).all() for _, _, result in capture.calls)
    bounded = outputs.min() >= 0 and outputs.max() <= 1
    if percent or (bounded and (candidates or sums_to_one or saturates or sliced)):
        raise InputError(
            "The model returns probabilities, from a softmax or sigmoid whose logits cannot be "
            'recovered. Have it return the logits, or set model.task = "regression" to audit '
            "these outputs as they are. If it joins several heads, set model.columns to one."
        )
