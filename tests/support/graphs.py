"""Small ONNX files, exported from torch modules."""

import warnings

import torch
from torch import nn

from support import SIZE


def export(module, path, batch=None, example=None, outputs=None):
    """Export for a fixed `batch` size, or for any. The older exporter is many times faster."""
    example = torch.zeros(batch or 2, 3, SIZE, SIZE) if example is None else example
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            (example,),
            path,
            input_names=["image"],
            output_names=outputs,
            dynamic_axes=None if batch else {"image": {0: "batch"}},
            dynamo=False,
        )
    return path


class Around(nn.Module):
    """A module with a function before it and another after it."""

    def __init__(self, module, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.module, self.before, self.after = module, before, after

    def forward(self, x):
        return self.after(self.module(self.before(x)))
