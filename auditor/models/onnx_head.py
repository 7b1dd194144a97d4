"""Runs an ONNX graph on made-up inputs, to learn which tensor holds its logits."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from auditor.config import ModelConfig, Returns, TaskName
from auditor.errors import InputError
from auditor.models import outputs, scales
from auditor.models.features import MIN_FEATURES
from auditor.models.onnx_graph import OnnxGraph
from auditor.models.onnx_session import OnnxSession
from auditor.models.probing import check_columns
from auditor.tasks import TASKS

# How far a probability may be from the activation of its logit. A byte holds it to 1 in 256.
PROBABILITY_ROUNDING = 0.02


@dataclass(frozen=True)
class OnnxHead:
    """Where the audited values are in a graph, and how to read them."""

    tensor: str
    width: int
    """The number of values that it has for each image."""
    columns: list[int] | None
    task: TaskName | None
    """The task that was declared or that the graph shows. None if neither says."""
    scale: Returns = "logits"
    activation: str | None = None
    """The "softmax" or "sigmoid" that the graph applies to the tensor, if any."""
    features: str | None = None
    """The tensor that the graph's last layer reads, if it can describe an image."""

    def values(self, tensors: dict[str, Tensor]) -> Tensor:
        rows = tensors[self.tensor].reshape(-1, self.width)
        return rows[:, self.columns] if self.columns else rows

    def logits(self, tensors: dict[str, Tensor]) -> Tensor:
        values = self.values(tensors)
        if self.scale == "logits":
            return values
        exclusive = TASKS[self.task or "multiclass"].exclusive
        logits = scales.to_logits(values.double().numpy(), self.scale, exclusive)
        return torch.from_numpy(logits).float()

    def pooled(self, tensors: dict[str, Tensor]) -> Tensor:
        """Return the features, averaged over any positions or tokens: (images, channels)."""
        if not self.features:
            return self.values(tensors)[:, :0]
        value = tensors[self.features]
        value = value.movedim(1, -1) if value.ndim == 4 else value
        return value.reshape(len(value), -1, value.shape[-1]).mean(1)


def open_head(
    graph: OnnxGraph, config: ModelConfig, probe: Tensor, device: torch.device
) -> tuple[OnnxSession, OnnxHead]:
    """Return a session that gives the audited values, and how to read them."""
    scores = {name: graph.before_argmax(name) or name for name in graph.outputs}
    served, one_at_a_time = _run_as_served(graph, [*scores.values()], probe, device)
    name = _choose_output(graph, config, scores, served)
    output, width = served[name], served[name][0].numel()
    check_columns(config.columns, width)
    task = config.task or (None if name in graph.outputs else "multiclass")  # from an argmax
    head = OnnxHead(name, width, config.columns, task)
    continuous = task is not None and TASKS[task].continuous
    logits, activation = (name, None) if continuous else graph.before_activation(name)
    # Asking for a quantised graph's inner tensors can change which operators are fused.
    features = None if graph.quantised else graph.head_input(logits)
    session = OnnxSession(graph, [*filter(None, (name, logits, features))], device, one_at_a_time)
    tensors = session.run(probe)
    if not graph.agree(output, tensors[name]):
        raise InputError(
            "The ONNX model's outputs are random, NaN or infinite. Export it in eval mode."
        )
    if features and len(tensors[features]) == len(probe) and tensors[features].ndim > 1:
        with_features = replace(head, features=features)
        if with_features.pooled(tensors).shape[1] >= MIN_FEATURES:
            head = with_features
    if continuous:
        return session, head
    if activation and _gives(activation, tensors[logits], output.reshape(len(probe), -1)):
        if task is None and head.values(tensors).shape[1] > 1:
            task = "multilabel" if activation == "sigmoid" else "multiclass"
        return session, replace(head, tensor=logits, activation=activation, task=task)
    extremes = session.run(torch.cat([probe, probe[::2] * 50, probe[::2] * -50]))
    return session, _with_scale(head, head.values(extremes), config.returns)


def _run_as_served(
    graph: OnnxGraph, names: list[str], probe: Tensor, device: torch.device
) -> tuple[dict[str, Tensor], bool]:
    """Return the outputs for the probe, and whether the graph needs its images one at a time.

    Many graphs declare a free batch size, but have a size of one built in.
    """
    session = OnnxSession(graph, names, device, one_at_a_time=True)
    alone = session.run(probe)
    if graph.input.batch_size or graph.quantised_by_batch:
        return alone, True
    session.batch_size = None
    try:
        together = session.run(probe)
    except InputError:
        return alone, True
    same = (
        graph.agree(value, together[name]) for name, value in outputs.float_tensors(alone).items()
    )
    return (together, False) if all(same) else (alone, True)


def _choose_output(
    graph: OnnxGraph, config: ModelConfig, scores: dict[str, str], served: dict[str, Tensor]
) -> str:
    """Return the tensor of scores. `scores` has the one behind each of the graph's outputs."""
    key = config.output
    if key is not None and str(key) not in scores and str(key).isdecimal():
        key = dict(enumerate(graph.outputs)).get(int(key), key)
    offered = {name: served[tensor] for name, tensor in scores.items()}
    if not outputs.float_tensors(offered):
        raise InputError(
            "The ONNX model gives only decisions, and no scores. Export it with its scores, or "
            "name a function that runs it."
        )
    if key is None:
        # Logits, their probabilities and the top class are one head. Probabilities show the task.
        by_head: dict[str, str] = {}
        for name, tensor in scores.items():
            logits, activation = graph.before_activation(tensor)
            if logits not in by_head or activation:
                by_head[logits] = name
        offered = {name: offered[name] for name in by_head.values()}
    classes = config.classes or graph.classes
    return scores[outputs.choose_output(offered, 3, key, len(classes) if classes else None)]


def _gives(activation: str, logits: Tensor, output: Tensor) -> bool:
    """Return whether the activation of each image's logits is that image's output."""
    if not logits.is_floating_point() or logits.numel() != output.numel():
        return False
    rows = logits.reshape(output.shape)
    expected = rows.softmax(1) if activation == "softmax" else rows.sigmoid()
    return bool((expected - output).abs().max() < PROBABILITY_ROUNDING)


def _with_scale(head: OnnxHead, values: Tensor, declared: Returns | None) -> OnnxHead:
    """Settle what the outputs are. On extreme inputs, true logits leave the range 0 to 100."""
    array = values.double().numpy()
    if declared == "decisions":
        raise InputError("To audit only a graph's decisions, name a function that runs it.")
    if declared and not scales.fits_scale(array, declared):
        raise InputError(
            f'model.returns is "{declared}", but the model gave values from {array.min():.3g} to '
            f"{array.max():.3g}."
        )
    scale = declared or "logits"
    if not declared and scales.fits_scale(array, "probabilities") and scales.sum_to_one(array):
        scale = "probabilities"
    elif not declared and scales.fits_scale(array, "percentages"):
        raise InputError(
            "The ONNX model's outputs stay between 0 and 100, but it does not end in a softmax or "
            'a sigmoid. Set model.returns to "probabilities", "percentages" or "logits", or set '
            'model.task = "regression". If it joins several heads, set model.columns to one.'
        )
    if scale == "logits":
        exclusive = outputs.are_log_probabilities(values)
    else:
        exclusive = scales.sum_to_one(array, scale)
    return replace(head, scale=scale, task=head.task or ("multiclass" if exclusive else None))
