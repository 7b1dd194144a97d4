"""Runs an ONNX graph in onnxruntime, on batches of any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from auditor.errors import InputError
from auditor.models.onnx_graph import OnnxGraph

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
OUT_OF_MEMORY = ("Failed to allocate memory", "out of memory")


def session_options(graph: OnnxGraph) -> onnxruntime.SessionOptions:
    """Return options for a copy of the graph that is passed as bytes."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised as well
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads that spin would take the cores that decode the next batch.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(graph.path.parent)
    )
    return options


class OnnxSession:
    """Gives the named tensors of a graph, which need not be among its own outputs."""

    def __init__(
        self,
        graph: OnnxGraph,
        outputs: Sequence[str],
        device: torch.device,
        one_at_a_time: bool = False,
    ) -> None:
        self._input, self.outputs = graph.input, list(dict.fromkeys(outputs))
        self.batch_size = graph.input.batch_size or (1 if one_at_a_time else None)
        """The number of images that each run must have. None for any number."""
        providers: list[Any] = [CPU]
        if device.type == "cuda" and CUDA in onnxruntime.get_available_providers():
            # TF32 and the search for the fastest convolution would make results unrepeatable.
            settings = {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
            providers.insert(0, (CUDA, settings | {"device_id": device.index or 0}))
        model = graph.with_outputs(outputs).SerializeToString()
        try:
            self._session = onnxruntime.InferenceSession(model, session_options(graph), providers)
        except Exception as error:  # onnxruntime's errors have no common base
            raise InputError(f"onnxruntime cannot load {graph.path}: {error}") from None
        self.device = device if CUDA in self._session.get_providers() else torch.device("cpu")

    def run(self, x: Tensor) -> dict[str, Tensor]:
        """Return each output on the CPU, for (images, channels, height, width) on any device."""
        x = x.detach().to(self.device)
        if self._input.dtype == torch.uint8:
            x = x.round().clamp(0, 255)
        x = (x.movedim(1, -1) if self._input.channels_last else x).to(self._input.dtype)
        runs = [self._run_batch(batch) for batch in x.split(self.batch_size or len(x))]
        return {name: torch.cat(parts) for name, *parts in zip(self.outputs, *runs, strict=True)}

    def _run_batch(self, x: Tensor) -> list[Tensor]:
        count, size = len(x), self.batch_size or len(x)
        x = (x if count == size else x[torch.arange(size) % count]).contiguous()
        if x.is_cuda:  # onnxruntime reads the memory from a stream of its own
            torch.cuda.synchronize(x.device)
        binding, dtype = self._session.io_binding(), torch.empty(0, dtype=x.dtype).numpy().dtype
        try:
            binding.bind_input(
                self._input.name, x.device.type, x.device.index or 0, dtype, x.shape, x.data_ptr()
            )
            for name in self.outputs:
                binding.bind_output(name)
            self._session.run_with_iobinding(binding)
            arrays = binding.copy_outputs_to_cpu()
        except Exception as error:
            if any(phrase in str(error) for phrase in OUT_OF_MEMORY):
                raise torch.OutOfMemoryError(str(error)) from error
            raise InputError(
                f"The ONNX model failed on a batch of shape {tuple(x.shape)}: {error}"
            ) from None
        return [_rows(array, size)[:count] for array in arrays]


def _rows(array: Any, batch_size: int) -> Tensor:
    """Return an output as a tensor with a row for each image, or as an empty one if it is not."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
        return torch.empty(0, dtype=torch.int64)
    if batch_size == 1 and array.shape[:1] != (1,):  # the graph squeezed its batch axis out
        array = array[None]
    values = torch.from_numpy(np.atleast_1d(array))
    return values.float() if values.is_floating_point() else values
