"""Whether a model's last layer still has the random weights that it was built with."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from scipy import special
from torch import nn

ENOUGH = 16  # weights. Fewer can look random by accident, unless every layer does.
MOST = 20_000  # weights looked at


def looks_untrained(weighted: Sequence[nn.Module]) -> bool:
    """`weighted` has the linear and convolutional layers, in the order in which they run."""
    if not weighted or not _fresh(weighted[-1]):
        return False
    return weighted[-1].get_parameter("weight").numel() >= ENOUGH or all(map(_fresh, weighted))


def _fresh(layer: nn.Module) -> bool:
    weight, bias = layer.get_parameter("weight").detach(), getattr(layer, "bias", None)
    values = np.sort(weight.flatten()[:MOST].cpu().double().numpy())
    if np.abs(values * 1000 - np.round(values * 1000)).max() < 1e-3:
        return False  # typed in
    largest_bias = 0.0 if bias is None else float(bias.detach().abs().max())
    fan_in, fan_out = weight[0].numel(), len(weight)
    # torch's own rule. Training soon carries some weight past the bound.
    if largest_bias <= 1.01 / sqrt(fan_in) and _uniform(values, 1 / sqrt(fan_in)):
        return True
    if largest_bias > 0 or len(values) < 4 * ENOUGH:
        return False
    # The rules of timm, torchvision and transformers, which all zero the bias.
    bounds = (1 / sqrt(fan_out), sqrt(6 / (fan_in + fan_out)), sqrt(6 / fan_in))
    spreads = (0.01, 0.02, sqrt(2 / (fan_in + fan_out)), sqrt(2 / fan_in))
    return any(_uniform(values, bound) for bound in bounds) or any(
        _fits(special.ndtr(values / spread)) for spread in spreads
    )


def _uniform(values: np.ndarray, bound: float) -> bool:
    reach = np.abs(values).max() / bound
    return bool(1 - 8 / len(values) - 0.01 <= reach <= 1.01) and _fits((values / bound + 1) / 2)


def _fits(quantiles: np.ndarray) -> bool:
    """Kolmogorov's test, at about 1 in 1,000, that sorted quantiles are uniform."""
    even = (np.arange(len(quantiles)) + 0.5) / len(quantiles)
    return bool(np.abs(quantiles - even).max() * sqrt(len(quantiles)) < 1.95)
