"""Find the logits in whatever a model returns."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from auditor.errors import InputError, nearest, quoted


def tensors(value: object) -> dict[str, Tensor]:
    """The floating-point tensors in a tensor, tuple, dict or ModelOutput, by key or position."""
    if isinstance(value, Mapping):
        items = dict(value)
    elif isinstance(value, tuple | list):
        items = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    else:
        items = getattr(value, "__dict__", None) or {"": value}
    return {str(k): v for k, v in items.items() if isinstance(v, Tensor) and v.is_floating_point()}


def choose_output(value: object, images: int, key: int | str | None, names: int | None) -> str:
    """The key of the scores. `names` is the number of classes, where that is known."""
    found = tensors(value)
    # One row an image: (N,), (N, C) or (N, C, 1, 1).
    rows = {k: v for k, v in found.items() if v.shape[:1] == (images,) and v[0].squeeze().ndim < 2}
    if not rows:
        shapes = [tuple(v.shape) for v in found.values()] or type(value).__name__
        raise InputError(
            f"The model must return one row of scores an image, but gave {shapes}."
            f"{_other_kind(value, found)}"
        )
    if key is not None:
        if str(key) not in rows:
            raise InputError(f'The model returns no output "{key}". {nearest(str(key), rows)}')
        return str(key)
    named = [k for k in rows if k == "logits"]
    fitting = [k for k, v in rows.items() if v[0].numel() in (names, 1 if names == 2 else None)]
    for candidates in (list(rows), named, fitting):
        if len(candidates) == 1:
            return candidates[0]
    shapes = quoted(f"{k}: {v[0].numel()} an image" for k, v in rows.items())
    raise InputError(f"The model returns several outputs ({shapes}). Set model.output to one.")


def _other_kind(value: object, found: Mapping[str, Tensor]) -> str:
    first = value[0] if isinstance(value, list | tuple) and value else value
    if isinstance(first, Mapping) and any("box" in str(key) for key in first):
        return " It is an object detector, and those are not supported."
    if any(each.ndim == 4 for each in found.values()):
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
        self.calls = [
            *self.calls[-7:],
            ("softmax" if name == "softmax" else "sigmoid", logits, result),
        ]
        return result

    def logits_for(self, output: Tensor) -> tuple[str, Tensor] | None:
        """The kind of squash that made `output`, and its input."""
        for kind, logits, result in reversed(self.calls):
            if result.data_ptr() == output.data_ptr() and result.numel() == output.numel():
                return kind, logits.reshape(output.shape)
        return None

    def logits_for_copy(self, columns: Tensor) -> tuple[str, Tensor] | None:
        """`behind`, for one of several heads whose probabilities the model has joined."""
        for kind, logits, result in reversed(self.calls):
            if result.numel() == columns.numel() and result.reshape(columns.shape).equal(columns):
                return kind, logits.reshape(columns.shape)
        return None


def are_log_probabilities(outputs: Tensor) -> bool:
    """Whether they come from a log-softmax, which shows that the classes exclude one another."""
    rows = outputs.reshape(len(outputs), -1)
    return rows.shape[1] > 1 and bool(rows.logsumexp(1).abs().max() < 1e-4)


def refuse_embedding(outputs: Tensor) -> None:
    """Read as logits, an embedding's small values would clear any model."""
    if outputs.shape[1] > 2 and (outputs.norm(dim=1) - 1).abs().max() < 1e-3:
        raise InputError(
            f"The model returns {outputs.shape[1]:,} numbers of unit length for each image. That "
            "is an embedding, which makes no decision to audit. Add the head that uses it or, if "
            'these are scores, set model.task to "multiclass", "multilabel" or "regression".'
        )


def refuse_probabilities(outputs: Tensor, capture: LogitCapture) -> None:
    """Read as logits, probabilities shrink every effect, and would clear a biased model.

    `outputs` come from ordinary and extreme inputs, on which true logits leave 0 to 1.
    """
    # A softmax or sigmoid of about the output's size. Those inside attention are larger.
    sizes = {outputs.numel(), 2 * len(outputs)}
    last = [result for _, _, result in capture.calls if result.numel() in sizes]
    percent = any(
        r.numel() == outputs.numel() and torch.allclose(100 * r.flatten(), outputs.flatten())
        for r in last
    )
    sums_to_one = outputs.shape[1] > 1 and (outputs.sum(1) - 1).abs().max() < 1e-3
    saturates = outputs.std(0).max() > 0.01 and ((outputs < 1e-3) | (outputs > 1 - 1e-3)).any()
    sliced = any(torch.isin(outputs, result).all() for _, _, result in capture.calls)
    bounded = outputs.min() >= 0 and outputs.max() <= 1
    if percent or (bounded and (last or sums_to_one or saturates or sliced)):
        raise InputError(
            "The model returns probabilities, from a softmax or sigmoid whose logits cannot be "
            'recovered. Have it return the logits, or set model.task = "regression" to audit '
            "these outputs as they are. If it joins several heads, set model.columns to one."
        )
