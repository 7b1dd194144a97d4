"""Converts an ONNX graph to a torch module, whose layers can be hooked and differentiated.

The graph is cut wherever all that it computes passes through one tensor, and each piece becomes a
block. A layer inside a residual branch would carry only part of a concept's effect.
"""

import tempfile
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx2pytorch import ConvertModel
from torch import Tensor, nn

from auditor.models.onnx_graph import WEIGHTED, OnnxGraph
from auditor.models.onnx_session import CPU, session_options


class Block(nn.Module):
    """A piece of a graph that was built for one batch size, made to take any."""

    def __init__(self, piece: onnx.ModelProto, batch_size: int) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):  # the result is checked instead
            self.operators = ConvertModel(piece, experimental=True)
        self.batch_size = batch_size

    def forward(self, x: Tensor) -> Tensor:
        count, size = len(x), self.batch_size
        if count % size:
            x = torch.cat([x, x.new_zeros(-count % size, *x.shape[1:])])
        with warnings.catch_warnings(action="ignore"):
            batches = torch.vmap(self.operators)(x.unflatten(0, (-1, size)))
        squeezed = batches.shape[1:2] != (size,)  # the graph may drop a batch axis of one
        return (batches if squeezed else batches.flatten(0, 1))[:count]


class ConvertedGraph(nn.Module):
    """The blocks in order, from (images, channels, height, width) to (images, outputs)."""

    def __init__(self, blocks: OrderedDict[str, nn.Module], channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last
        for name, block in blocks.items():
            self.add_module(name, block)

    def forward(self, x: Tensor) -> Tensor:
        count, x = len(x), x.movedim(1, -1) if self.channels_last else x
        for block in self.children():
            x = block(x)
        return x.reshape(count, -1)


def convert(graph: OnnxGraph, logits: str, input_shape: Sequence[int]) -> nn.Module:
    """Return the graph as far as `logits`, for inputs of (channels, height, width).

    Each block is named after the tensor that it gives.
    """
    batch_size = graph.input.batch_size or 1
    channels, *size = input_shape
    shape = [batch_size, *([*size, channels] if graph.input.channels_last else input_shape)]
    model = _folded(graph, logits, shape)
    _widen_to_float32(model.graph)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*inferred.input, *inferred.value_info)
        if value.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    blocks: OrderedDict[str, nn.Module] = OrderedDict()
    start = graph.input.name
    for nodes, end in _pieces(model.graph, logits, shapes, batch_size):
        name = end.replace(".", "_")  # torch keeps dots for the paths of modules
        while name in blocks or hasattr(nn.Module, name):
            name += "_"
        blocks[name] = Block(_submodel(model, nodes, start, end), batch_size)
        start = end
    return ConvertedGraph(blocks, graph.input.channels_last)


def _folded(graph: OnnxGraph, logits: str, shape: Sequence[int]) -> onnx.ModelProto:
    """Fix the input's shape, and have onnxruntime compute all that does not depend on the image."""
    model = graph.with_outputs([])
    del model.graph.output[:], model.graph.value_info[:]
    model.graph.output.add(name=logits)
    [image] = (value for value in model.graph.input if value.name == graph.input.name)
    for dim, size in zip(image.type.tensor_type.shape.dim, shape, strict=True):
        dim.dim_value = size
    if graph.half_precision:  # or onnxruntime would put a pair of casts around every operator
        onnx.load_external_data_for_model(model, str(graph.path.parent))
        _widen_to_float32(model.graph)
    options = session_options(graph)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(path := Path(folder) / "folded.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, [CPU])
        folded = onnx.load(path, load_external_data=False)
    onnx.load_external_data_for_model(folded, str(graph.path.parent))
    return folded


def _widen_to_float32(graph: onnx.GraphProto) -> None:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for value in graph.input:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _pieces(
    graph: onnx.GraphProto, logits: str, shapes: dict[str, list[int]], batch_size: int
) -> Iterator[tuple[list[NodeProto], str]]:
    """Yield each block's operators, and the tensor that they give."""
    needed = {logits}
    nodes: list[NodeProto] = []
    cuts: dict[int, str] = {}
    weights = {tensor.name for tensor in graph.initializer} | {""}
    for node in reversed(graph.node):
        if needed.isdisjoint(node.output):
            continue
        if len(needed) == 1 and shapes.get(name := next(iter(needed)), [])[:1] == [batch_size]:
            cuts[len(nodes)] = name
        nodes.append(node)
        needed = (needed - {*node.output}) | ({*node.input} - weights)
    nodes.reverse()
    ends = {len(nodes) - after: name for after, name in sorted(cuts.items(), reverse=True)}
    ends[len(nodes)] = logits
    start, positions = 0, list(ends)
    for end, following in zip(positions, [*positions[1:], None], strict=True):
        if following:
            # An activation or a norm belongs to the block before it.
            has_weights = any(node.op_type in WEIGHTED for node in nodes[end:following])
            if not has_weights and shapes.get(ends[following]) == shapes[ends[end]]:
                continue
        yield nodes[start:end], ends[end]
        start = end


def _submodel(
    model: onnx.ModelProto, nodes: list[NodeProto], start: str, end: str
) -> onnx.ModelProto:
    """Return a model of these nodes alone, with names that can be attributes of a module."""
    used = dict.fromkeys(name for node in nodes for name in (*node.input, *node.output) if name)
    names = {name: f"t{i}" for i, name in enumerate(used)} | {"": ""}
    graph = helper.make_graph(
        nodes,
        "block",
        [onnx.ValueInfoProto(name=names[start])],
        [onnx.ValueInfoProto(name=names[end])],
        [tensor for tensor in model.graph.initializer if tensor.name in used],
    )
    for node in graph.node:
        node.input[:] = [names[name] for name in node.input]
        node.output[:] = [names[name] for name in node.output]
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
    return helper.make_model(graph, opset_imports=model.opset_import)
