"""Reads an ONNX file: what it takes, where its logits are, and what it says about itself."""

import ast
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import NodeProto, TensorProto

from auditor.errors import InputError, quoted
from auditor.models.training_settings import CLASS_KEYS, class_names

INPUT_TYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.UINT8: torch.uint8,
}
# Operators that pass their input's values on, at most rounded or in another shape.
PASSING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
PASSING |= {"QuantizeLinear", "DequantizeLinear"}
ACTIVATIONS = {"Softmax": "softmax", "Sigmoid": "sigmoid"}
WEIGHTED = {"Conv", "Gemm", "MatMul"}
# How far rounding may move an output, as a share of the largest.
ROUNDING, ROUNDING_IN_HALF_PRECISION = 1e-3, 2e-2


@dataclass(frozen=True)
class GraphInput:
    """The graph's one input. A size of None is free."""

    name: str
    dtype: torch.dtype
    batch_size: int | None
    channels: int | None
    size: tuple[int, int] | None
    channels_last: bool


class OnnxGraph:
    """A graph, without any weights that it keeps in other files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.proto = onnx.load(path, format="protobuf", load_external_data=False)
        except (DecodeError, OSError) as error:
            raise InputError(f"{path} cannot be read as an ONNX file: {error}") from None
        graph = self.proto.graph
        if not graph.output:
            raise InputError(f"{path} is not an ONNX model: it has no outputs.")
        self._producers = {name: node for node in graph.node for name in node.output}
        self.input = _read_input(graph)
        self.outputs: list[str] = [output.name for output in graph.output]

    @property
    def quantised(self) -> bool:
        words = ("Quantize", "QLinear", "Integer", "NBits")
        return any(word in node.op_type for node in self.proto.graph.node for word in words)

    @property
    def quantised_by_batch(self) -> bool:
        """Whether a whole batch shares one scale, so that its images would affect one another."""
        return any(node.op_type.startswith("DynamicQuantize") for node in self.proto.graph.node)

    @cached_property
    def half_precision(self) -> bool:
        return any(t.data_type == TensorProto.FLOAT16 for t in self.proto.graph.initializer)

    @property
    def parameters(self) -> int:
        weights = self.proto.graph.initializer
        return sum(prod(t.dims) for t in weights if t.dims and t.data_type != TensorProto.INT64)

    @cached_property
    def sha256(self) -> str:
        """The hash of the file, followed by any files of external weights."""
        graph = self.proto.graph
        constants = (attribute.t for node in graph.node for attribute in node.attribute)
        locations = {
            entry.value
            for tensor in (*graph.initializer, *constants)
            for entry in tensor.external_data
            if entry.key == "location"
        }
        digest = hashlib.sha256()
        for path in (self.path, *(self.path.parent / name for name in sorted(locations))):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    @property
    def classes(self) -> list[str] | None:
        """The class names in the file's metadata, if it has them as a list or a table."""
        for entry in self.proto.metadata_props:
            if entry.key.lower() in ("names", *CLASS_KEYS):
                with suppress(ValueError, SyntaxError, TypeError):
                    return class_names(ast.literal_eval(entry.value))
        return None

    def agree(self, one: torch.Tensor, other: torch.Tensor) -> bool:
        """Return whether two ways of computing an output differ by no more than rounding."""
        if one.numel() != other.numel():
            return False
        share = ROUNDING_IN_HALF_PRECISION if self.half_precision else ROUNDING
        return bool((one.flatten() - other.flatten()).abs().max() <= share * (1 + one.abs().max()))

    def before_argmax(self, output: str) -> str | None:
        """Return the scores from which this output picks the highest, if it does."""
        node = self._origin(output)
        return node.input[0] if node and node.op_type == "ArgMax" else None

    def before_activation(self, output: str) -> tuple[str, str | None]:
        """Return what goes into a final softmax or sigmoid, and which. Or else `output` itself."""
        node = self._origin(output)
        if node and node.op_type in ACTIVATIONS:
            return node.input[0], ACTIVATIONS[node.op_type]
        return output, None

    def head_input(self, logits: str) -> str | None:
        """Return the features that the last weighted operator reads."""
        node = self._producers.get(logits)
        while node and node.input and node.op_type not in WEIGHTED:
            inputs = (self._producers.get(name) for name in node.input)
            node = next((source for source in inputs if source and source.input), None)
        return node.input[0] if node and node.input and node.input[0] in self._producers else None

    def with_outputs(self, names: Sequence[str]) -> onnx.ModelProto:
        """Return a copy that gives these tensors as well as its own outputs."""
        copy = onnx.ModelProto()
        copy.CopyFrom(self.proto)
        new = [name for name in dict.fromkeys(names) if name not in self.outputs]
        copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in new)
        return copy

    def _origin(self, name: str) -> NodeProto | None:
        """Return the last operator that changes the values on their way to this tensor."""
        node = self._producers.get(name)
        while node and node.op_type in PASSING:
            node = self._producers.get(node.input[0])
        return node


def _read_input(graph: onnx.GraphProto) -> GraphInput:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    advice = "For any other, name a function that runs it, as python:FILE:FUNCTION."
    if len(inputs) != 1:
        raise InputError(
            f"The ONNX model has the inputs {quoted(value.name for value in inputs)}. An onnx: "
            f"source must take one batch of images. {advice}"
        )
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    shape = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    if len(shape) != 4 or tensor.elem_type not in INPUT_TYPES:
        raise InputError(
            f'The ONNX model\'s input "{name}" is {TensorProto.DataType.Name(tensor.elem_type)} '
            f"of shape {shape}. An onnx: source must take a batch of images, with four axes, as "
            f"floats or bytes. {advice}"
        )
    channels_last = shape[3] in (1, 3) and shape[1] not in (1, 3)
    channels, height, width = (shape[3], *shape[1:3]) if channels_last else shape[1:]
    size = (height, width) if height and width else None
    return GraphInput(name, INPUT_TYPES[tensor.elem_type], shape[0], channels, size, channels_last)
