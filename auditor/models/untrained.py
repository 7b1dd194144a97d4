"""Tests whether a model's last layer still has the random weights that it was built with."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from scipy import special
from torch import nn

MIN_WEIGHTS = 16  # fewer can look random by accident, so every layer must then look so
MAX_WEIGHTS = 20_000  # that are tested in one layer


def looks_untrained(weighted: Sequence[nn.Module]) -> bool:
    """Return whether the last layer's weights look like a random initialisation.

    `weighted` has the linear and convolutional layers, in the order in which they run.
    """
    if not weighted or not _looks_initialised(weighted[-1]):
        return False
    return weighted[-1].get_parameter("weight").numel() >= MIN_WEIGHTS or all(
        map(_looks_initialised, weighted)
    )


def _looks_initialised(layer: nn.Module) -> bool:
    """Return whether the layer's weights follow one of the usual rules of initialisation."""
    weight, bias = layer.get_parameter("weight").detach(), getattr(layer, "bias", None)
    values = np.sort(weight.flatten()[:MAX_WEIGHTS].cpu().double().numpy())
    if np.abs(values * 1000 - np.round(values * 1000)).max() < 1e-3:
        return False  # round numbers were set by hand
    largest_bias = 0.0 if bias is None else float(bias.detach().abs().max())
    fan_in, fan_out = weight[0].numel(), len(weight)
    # torch's own rule. Training soon carries some weight past the bound.
    if largest_bias <= 1.01 / sqrt(fan_in) and _is_uniform_within(values, 1 / sqrt(fan_in)):
        return True
    if largest_bias > 0 or len(values) < 4 * MIN_WEIGHTS:
        return False
    # The rules of timm, torchvision and transformers, which all zero the bias.
    bounds = (1 / sqrt(fan_out), sqrt(6 / (fan_in + fan_out)), sqrt(6 / fan_in))
    deviations = (0.01, 0.02, sqrt(2 / (fan_in + fan_out)), sqrt(2 / fan_in))
    return any(_is_uniform_within(values, bound) for bound in bounds) or any(
        _quantiles_are_uniform(special.ndtr(values / deviation)) for deviation in deviations
    )


def _is_uniform_within(values: np.ndarray, bound: float) -> bool:
    """Return whether sorted values fill -bound to bound evenly, and reach its ends."""
    reach = np.abs(values).max() / bound
    return bool(1 - 8 / len(values) - 0.01 <= reach <= 1.01) and _quantiles_are_uniform(
        (values / bound + 1) / 2
    )


def _quantiles_are_uniform(quantiles: np.ndarray) -> bool:
    """Apply Kolmogorov's test to sorted quantiles, at a level of about 1 in 1,000."""
    even = (np.arange(len(quantiles)) + 0.5) / len(quantiles)
    return bool(np.abs(quantiles - even).max() * sqrt(len(quantiles)) < 1.95)
