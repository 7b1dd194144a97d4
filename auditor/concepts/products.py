"""The matrix product that both the pass and the permutations spend their time in."""

from torch import Tensor
from torch.nn import functional


def row_products(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b.T`: the dot product of each row of `a` with each row of `b`."""
    if a.device.type != "cpu":
        return a @ b.T
    # As a 1 x 1 convolution it runs in oneDNN, which on AMD cores is twice as fast as BLAS.
    pixels = a.reshape(1, len(a), 1, -1).permute(0, 3, 1, 2)
    return functional.conv2d(pixels, b.reshape(len(b), -1, 1, 1))[0, :, :, 0].T
