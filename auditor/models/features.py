"""Pools the features of a model's backbone into a short description of each example."""

from collections.abc import Mapping

from torch import Tensor

from auditor.models.layers import Layer, spread_over_depth, stages

# A narrower layer keeps little but what the head needs, so unrelated images look alike there.
MIN_FEATURES = 16


def backbone_layer(layers: Mapping[str, Layer]) -> Layer | None:
    """Return the last layer before the head, if the model has one that is wide enough."""
    chosen = spread_over_depth(
        [layer for layer in stages(layers) if channel_count(layer) >= MIN_FEATURES]
    )
    return chosen[-1] if chosen else None


def channel_count(layer: Layer) -> int:
    return layer.shape[_channel_axis(layer)] if layer.shape else 1


def pool(layer: Layer, value: Tensor) -> Tensor:
    """Average a layer's output over its positions or tokens, giving (examples, channels)."""
    value = value.detach().movedim(layer.batch_axis, 0).movedim(_channel_axis(layer) + 1, -1)
    return value.reshape(len(value), -1, channel_count(layer)).float().mean(1)


def _channel_axis(layer: Layer) -> int:
    """Guess the axis of the channels: the first of a feature map, unless it is (n, n, channels)."""
    shape = layer.shape
    channels_first = len(shape) >= 3 and not shape[0] == shape[1] != shape[2]
    return 0 if channels_first else len(shape) - 1
